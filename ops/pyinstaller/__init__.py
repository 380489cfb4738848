"""The hook that lets PyInstaller bundle wgpu-ops. PyInstaller finds it through an entry point."""

from pathlib import Path


def hook_folders() -> list[str]:
    """Return the folders in which PyInstaller is to look for hooks."""
    return [str(Path(__file__).parent)]
