"""Tells PyInstaller to bundle the shaders, and the modules that are imported dynamically."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

datas = collect_data_files("wgpu_ops.shaders") + collect_data_files(
    "wgpu_ops", includes=["**/*.json"]
)
hiddenimports = collect_submodules("wgpu_backend.runtimes")
for package in "benchmarks", "files", "loaders", "shaders":
    hiddenimports += collect_submodules(f"wgpu_ops.{package}")
