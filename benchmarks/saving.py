"""Saves a run's results as JSON, with its date, hardware and versions."""

import datetime
import json
import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import wgpu_ops as ops

from .runner import NOT_TIMED, Result, Results

PACKAGES = (
    *("numpy", "wgpu", "wgpudawn", "torch", "triton", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"),
    *("monai", "nnunetv2", "cupy-cuda12x", "cupy-cuda13x", "onnxruntime-ep-webgpu", "ncnn"),
    *("tinygrad", "TotalSegmentator"),
)


def save(path: Path, results: Results) -> None:
    """Write the results by contender and workload, without the pairs that were not timed."""
    adapter = ops.default_device().adapter
    run = {
        "date": datetime.date.today().isoformat(),
        "card": adapter.name,
        "backend": adapter.backend,
        "driver": adapter.driver,
        "host": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "versions": _versions(),
        "results": {
            title: {name: _entry(result) for name, result in column.items() if result != NOT_TIMED}
            for title, column in results.items()
        },
    }
    path.write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")


def _entry(result: Result) -> dict[str, object]:
    if isinstance(result, str):
        return {"reason": result}
    return {"seconds": result, **getattr(result, "figures", {})}


def _versions() -> dict[str, str]:
    versions = {"wgpu-ops": ops.__version__, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
