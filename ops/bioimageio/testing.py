"""Runs a package's own test: its test inputs must give its test outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bioimageio.spec.model.v0_5 import ReproducibilityTolerance

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import error_prefix
from ..core.device import Device
from ..files.claims import DEFAULT_MAX_GIB
from ..files.image import as_stored
from ..onnx.options import LoadOptions, RunOptions
from ..pipeline.blueprint import Batch
from .description import Description, read_description, source_of, validating
from .folder import Folder, opened
from .package import Package
from .predictor import PackagePredictor
from .tiles import Tiling


class Outcome(NamedTuple):
    """How one output compares with the package's own."""

    text: str
    is_right: bool

    def __str__(self) -> str:
        return self.text


def outcomes_of(path: Path, device: Device) -> list[Outcome]:
    """Run a package on its test inputs, without tiles as its authors did, and compare."""
    with error_prefix(str(path)), opened(path, DEFAULT_MAX_GIB) as folder:
        description = read_description(folder.description)
        package = Package.read(folder, description, LoadOptions())
        inputs, expected = (dict(_tests(folder, description, x)) for x in ("inputs", "outputs"))
        sizes = zip(package.tiling.axes, next(iter(inputs.values())).shape[2:], strict=True)
        whole = Tiling(tuple(axis._replace(size=n, step=0, follows=None) for axis, n in sizes))
        predictor = PackagePredictor(replace(package, tiling=whole), RunOptions(), False, device)
        actual = predictor.run(Batch(inputs, True), {}, {}, False)
        return [
            _compared(name, actual[name], array, _tolerance(description.stated, name))
            for name, array in expected.items()
        ]


def _tests(folder: Folder, description: Description, key: str) -> Iterator[tuple[str, Array]]:
    """Yield the name and the test array of each of the "inputs" or "outputs"."""
    stated, tensors = description.stated, getattr(description, key)
    entries = stated.get(f"test_{key}") or [each.get("test_tensor") for each in stated[key]]
    if not (isinstance(entries, list) and len(entries) == len(tensors) and all(entries)):
        raise ValidationError(f"it has no test, since it names no test tensor for some {key}.")
    for tensor, entry in zip(tensors, entries, strict=True):
        path = folder.verified(source_of(entry, f"the test of {tensor.name!r}"))
        yield tensor.name, tensor.arranged(np.array(as_stored(path, DEFAULT_MAX_GIB).array))


def _tolerance(stated: Mapping[str, Any], output: str) -> ReproducibilityTolerance:
    """Return the first tolerance that the package states for an output, or else the default."""
    with validating("config.bioimageio.reproducibility_tolerance"):
        own = (stated.get("config") or {}).get("bioimageio") or {}
        for entry in own.get("reproducibility_tolerance") or ():
            each = ReproducibilityTolerance.model_validate(entry)
            if output in (each.output_ids or [output]) and "onnx" in (
                each.weights_formats or "onnx"
            ):
                return each
        return ReproducibilityTolerance()


def _compared(
    name: str, actual: Array, expected: Array, limit: ReproducibilityTolerance
) -> Outcome:
    if actual.shape != expected.shape:
        return Outcome(f"{name}: the shape is {actual.shape}, not {expected.shape}", False)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    is_close = np.isclose(
        actual, expected, limit.relative_tolerance, limit.absolute_tolerance, True
    )
    wrong = int(is_close.size - is_close.sum())
    allowed = limit.mismatched_elements_per_million * is_close.size // 10**6
    return Outcome(
        f"{name}: {wrong:,} of {is_close.size:,} values are off, and {allowed:,} may be. The "
        f"largest difference is {np.abs(actual - expected).max(initial=0):.2g}.",
        wrong <= allowed,
    )
