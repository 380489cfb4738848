"""Tells PyInstaller to bundle the shaders, and the modules that are imported dynamically."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

datas = collect_data_files("wgpu_ops.shaders")
hiddenimports = [
    module
    for package in (
        "wgpu_backend.runtimes",
        "wgpu_ops.benchmarks",
        "wgpu_ops.files",
        "wgpu_ops.loaders",
        "wgpu_ops.shaders",
    )
    for module in collect_submodules(package)
]
