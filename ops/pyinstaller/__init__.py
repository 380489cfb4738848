"""The hook with which PyInstaller bundles wgpu-ops. It finds this through an entry point."""

from pathlib import Path


def hook_folders() -> list[str]:
    """Return the folders in which PyInstaller is to look for hooks."""
    return [str(Path(__file__).parent)]
