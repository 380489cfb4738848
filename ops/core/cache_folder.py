"""Finds the folder in which wgpu-ops keeps what it learns on this machine."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return the folder that WGPU_OPS_CACHE names, or else the user's. It may not exist yet."""
    import platformdirs  # Not at the top, to keep the import of wgpu_ops quick.

    return Path(os.environ.get("WGPU_OPS_CACHE") or platformdirs.user_cache_dir("wgpu-ops", False))
