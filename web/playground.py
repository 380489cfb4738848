"""The page's Python side. It reads the visitor's data, runs their code and checks its result.

Each public function is a request of worker.js. Computing happens only in the code that is shown.
"""

import contextlib
import io
import math
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpu_ops as ops

Array = NDArray[Any]
Reply = dict[str, Any]
Spacing = tuple[float, ...]

CODE_NAME = "<your code>"
# Pyodide has 4 GiB in all, and a run holds several float32 copies.
MAX_VOXELS = 2**26
# NumPy checks only so many multiply-adds, or it would be what the visitor waits for.
MAX_CHECKED_PRODUCTS = 2**23
MAX_PRINTED = 10_000
CUBIC = (1.0, 1.0, 1.0)
NOT_REAL = "It does not hold one array of real numbers."

inputs: dict[str, Array] = {}


class PlainError(Exception):
    """Its message is all that a visitor needs."""


def handle(request: str, *arguments: Any) -> Reply:
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            reply = dict(REQUESTS[request](*arguments))
    except (PlainError, ops.Error) as error:
        reply = {"error": str(error)}
    except MemoryError:
        reply = {"error": "This is too large for the memory that a browser gives Python."}
    return reply | {"printed": printed.getvalue()[:MAX_PRINTED]}


def open_device() -> Reply:
    adapter = ops.default_device().adapter
    return {"name": adapter.name, "isSoftware": adapter.kind == "software"}


def load_image(rgba: Any, height: int, width: int) -> Reply:
    inputs["image"] = np.frombuffer(rgba.to_bytes(), np.uint8).reshape(height, width, 4)[..., :3]
    return {"before": _picture(inputs["image"])}


def load_volume(path: str | None) -> Reply:
    volume, spacing = (_phantom(), CUBIC) if path is None else _read_volume(Path(path))
    inputs["volume"] = volume
    return {"before": _slices(volume), "spacing": spacing}


def run_image(code: str) -> Reply:
    names, reply = _run(code, "image")
    result = _array_named("result", names)
    if result.ndim == 2:
        result = np.stack([result] * 3, axis=-1)
    if result.ndim != 3 or result.shape[2] != 3:
        raise PlainError(f"result has shape {result.shape}; expected (height, width, 3).")
    reply["after"] = _picture(result)
    if "histogram" in names:
        counts = np.atleast_2d(_array_named("histogram", names))
        if counts.ndim != 2 or len(counts) > 3 or counts.shape[1] > 4096:
            raise PlainError(f"histogram has shape {counts.shape}; expected (3, 256) or (256,).")
        reply["histogram"] = counts.astype(float).tolist()
    return reply | _compare(result, inputs["image"], names)


def run_volume(code: str) -> Reply:
    names, reply = _run(code, "volume")
    result = _array_named("result", names)
    if result.ndim != 3:
        raise PlainError(f"result has shape {result.shape}; expected 3 axes.")
    return reply | {"after": _slices(result)} | _compare(result, inputs["volume"], names)


REQUESTS: dict[str, Any] = {
    each.__name__: each for each in (open_device, load_image, load_volume, run_image, run_volume)
}


def _run(code: str, name: str) -> tuple[dict[str, Any], Reply]:
    names = {"__name__": "__main__", name: inputs[name].copy()}
    start = time.perf_counter()
    try:
        exec(compile(code, CODE_NAME, "exec"), names)
        ops.default_device().synchronize()
    except SyntaxError as error:
        raise PlainError(f"Line {error.lineno}: SyntaxError: {error.msg}") from None
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"Line {frame.lineno}: " for frame in frames if frame.filename == CODE_NAME]
        raise PlainError(f"{''.join(lines[-1:])}{type(error).__name__}: {error}") from None
    return names, {"milliseconds": 1e3 * (time.perf_counter() - start)}


def _array_named(name: str, names: dict[str, Any]) -> Array:
    if name not in names:
        raise PlainError(f"The code must leave an array in the variable {name}.")
    if not isinstance(names[name], np.ndarray | ops.Tensor):
        raise PlainError(f"{name} is of type {type(names[name]).__name__}; expected an array.")
    array = np.asarray(names[name])
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise PlainError(
            f"{name} is {array.dtype} of shape {array.shape}; expected some real numbers."
        )
    return array


def _compare(result: Array, src: Array, names: dict[str, Any]) -> Reply:
    """Hold rows of the result against the float64 filter that the code's variables describe."""
    try:
        kernel = np.asarray(names["kernel"], np.float64)
        stride, bias = int(names.get("stride", 1)), float(names.get("bias", 0))
        margins = [(n // 2, (n - 1) // 2) for n in kernel.shape]
        padded = np.pad(src, margins + [(0, 0)] * (src.ndim - kernel.ndim), names["mode"])
        shape = src[(slice(None, None, stride),) * kernel.ndim].shape
    except (KeyError, TypeError, ValueError):
        return {}
    if shape != result.shape or kernel.ndim == 0 or kernel.size == 0:
        return {}
    step = math.ceil(result.size * kernel.size / MAX_CHECKED_PRODUCTS)
    expected = np.float64(bias)
    with np.errstate(all="ignore"):
        for tap, weight in np.ndenumerate(kernel):
            window = tuple(slice(at, at + n, stride) for at, n in zip(tap, src.shape, strict=False))
            expected = expected + weight * padded[window][::step]
    is_finite = np.isfinite(expected)
    if not is_finite.any():
        return {}
    wanted = np.asarray(expected)[is_finite]
    difference = np.abs(result[::step][is_finite] - wanted).max() / (np.abs(wanted).max() or 1)
    return {"difference": float(difference), "compared": wanted.size}


def _picture(rgb: Array) -> Reply:
    rgba = np.full((*rgb.shape[:2], 4), 255, np.uint8)
    rgba[..., :3] = np.nan_to_num(rgb.astype(np.float32)).clip(0, 255).round()
    return {"shape": rgb.shape[:2], "pixels": rgba.ravel()}


def _slices(volume: Array) -> Reply:
    """Greys from the lowest finite value to the highest."""
    values = volume.astype(np.float32)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    greys = (np.nan_to_num(values, nan=low).clip(low, high) - low) / (high - low or 1) * 255
    return {
        "shape": volume.shape,
        "range": (low, high),
        "pixels": greys.round().astype(np.uint8).ravel(),
    }


def _phantom(size: int = 96) -> Array:
    """A head of ellipsoids, with noise."""
    axes = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j, -1 : 1 : size * 1j]
    volume = np.zeros((size,) * 3, np.float32)
    for centre, radii, density in (
        ((0, 0, 0), (0.85, 0.92, 0.72), 1.0),
        ((0, 0, 0), (0.78, 0.85, 0.65), 0.4),
        ((0, 0, 0.22), (0.35, 0.33, 0.12), 0.1),
        ((0, 0, -0.22), (0.42, 0.42, 0.15), 0.1),
        ((-0.1, -0.5, 0), (0.3, 0.18, 0.22), 0.7),
        ((0.05, 0.6, 0.12), (0.12, 0.07, 0.07), 0.9),
        ((-0.4, 0.4, -0.2), (0.15, 0.15, 0.15), 0.8),
    ):
        squares = (((at - c) / r) ** 2 for at, c, r in zip(axes, centre, radii, strict=True))
        volume[sum(squares) <= 1] = density
    return volume + 0.1 * np.random.default_rng(0).standard_normal(volume.shape, np.float32)


def _read_volume(path: Path) -> tuple[Array, Spacing]:
    try:
        volume, spacing = (np.load(path), CUBIC) if path.suffix == ".npy" else _read_nifti(path)
    except (PlainError, MemoryError):
        raise
    except Exception:  # Each decoder has errors of its own, which speak of our temporary file.
        kind = "an array of numbers saved by NumPy" if path.suffix == ".npy" else "NIfTI"
        raise PlainError(f"It is damaged, or is not {kind}.") from None
    finally:
        path.unlink()
    if not isinstance(volume, np.ndarray) or volume.dtype.kind not in "biuf":
        raise PlainError(NOT_REAL)
    volume = volume.squeeze() if volume.ndim > 3 else volume
    _check_shape(volume.shape)
    narrowed = np.ascontiguousarray(volume, np.float32)
    if np.isinf(narrowed).sum() > np.isinf(volume).sum():
        raise PlainError("It holds numbers that are too large for float32.")
    return narrowed, spacing


def _read_nifti(path: Path) -> tuple[Array, Spacing]:
    """Slices run from the feet up, face at the top, with the subject's right on the right."""
    import nibabel  # which worker.js fetches only now

    scan = nibabel.squeeze_image(nibabel.load(path, mmap=False))
    _check_shape(scan.shape)
    if scan.get_data_dtype().kind not in "iuf":
        raise PlainError(NOT_REAL)
    scan = nibabel.as_closest_canonical(scan)
    spacing = tuple(map(float, scan.header.get_zooms()[::-1]))
    return scan.get_fdata(dtype=np.float32).T[:, ::-1], spacing


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or 0 in shape:
        raise PlainError(f"Its shape is {shape}, but a volume has 3 axes, none of them empty.")
    if math.prod(shape) > MAX_VOXELS:
        raise PlainError(f"It has {math.prod(shape):,} voxels, and this page takes {MAX_VOXELS:,}.")
