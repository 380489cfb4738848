"""Locates the folder in which wgpu-ops caches results, such as tuned kernel choices."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return the folder that WGPU_OPS_CACHE names, or else the user's cache folder for wgpu-ops.

    The folder may not exist yet.
    """
    import platformdirs  # Not at the top, to keep the import of wgpu_ops quick.

    return Path(os.environ.get("WGPU_OPS_CACHE") or platformdirs.user_cache_dir("wgpu-ops", False))
