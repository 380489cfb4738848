"""Runs a network over overlapping windows of a large scan, and blends its results."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.geometry import per_axis
from ..core.arrays import Array, Arrays
from ..core.device import Device
from ..core.splitting import Box, Shape, box_at
from ..core.tensor_info import TensorInfo, is_real
from ..host.sources import new_result, progress_bar

# MONAI's, so that results agree with its sliding_window_inference(mode="gaussian").
SIGMA_PER_SIZE = 0.125
LEAST_WEIGHT = 1e-3
ALL = (slice(None),) * 2


def blend(
    run: Callable[[Arrays], Arrays],
    device: Device,
    inputs: Mapping[str, Array],
    given: Any,
    overlap: Any,
    progress: bool,
) -> Arrays:
    """Call `run` on each window of the inputs, and return the weighted mean of its results."""
    scans, size, window = check_window(inputs, given, device)
    if not is_real(overlap, 0, 1) or overlap == 1:
        raise ValidationError(f"overlap is {overlap!r}; expected at least 0 and less than 1.")
    starts = [_starts(*pair, overlap) for pair in zip(size, window, strict=True)]
    corners = list(itertools.product(*starts))
    weights, total = _gaussian(window), np.zeros(size, np.float32)
    sums: Arrays = {}
    with progress_bar("Model", len(corners), progress, "window") as advance:
        for corner in corners:
            in_scan, in_window = _overlap(corner, window, size)
            patches = {n: _patch(scan, window, in_scan, in_window) for n, scan in scans.items()}
            for name, result in run({**inputs, **patches}).items():
                if name not in sums:
                    sums[name] = _zeros_for(name, result, window, size)
                sums[name][ALL + in_scan] += result[ALL + in_window] * weights[in_window]
            total[in_scan] += weights[in_window]
            advance()
    return {name: np.divide(each, total, out=each) for name, each in sums.items()}


def check_window(
    inputs: Mapping[str, Array], given: Any, device: Device
) -> tuple[Arrays, Shape, Shape]:
    """Return the inputs that are cut, their size, and that of the window."""
    scans = {name: array for name, array in inputs.items() if array.ndim > 2}
    size = _common_size(scans)
    window = per_axis("window", given, len(size))
    if 4 * math.prod(window) > device._manager.limits.max_buffer_size:
        raise ValidationError(f"a window of {window} is larger than this device's max-buffer-size.")
    return scans, size, window


def _common_size(scans: Mapping[str, Array]) -> Shape:
    sizes = {scan.shape[2:] for scan in scans.values()}
    if len(sizes) != 1 or not 0 < len(size := min(sizes)) <= 3 or 0 in size:
        raise ValidationError(
            "windows need images or volumes of one size, as (N, C, ...); the inputs with more than "
            f"two axes have the shapes {[scan.shape for scan in scans.values()]}."
        )
    return size


def _starts(size: int, window: int, overlap: float) -> list[int]:
    """The last window ends with the scan. A window larger than the scan is centred on it."""
    if window >= size:
        return [-((window - size) // 2)]
    return [*range(0, size - window, max(int(window * (1 - overlap)), 1)), size - window]


def _overlap(corner: Shape, window: Shape, size: Shape) -> tuple[Box, Box]:
    shared = tuple(map(min, window, size))
    inside, before = tuple(max(n, 0) for n in corner), tuple(max(-n, 0) for n in corner)
    return box_at(inside, shared), box_at(before, shared)


def _patch(scan: Array, window: Shape, in_scan: Box, in_window: Box) -> Array:
    patch = np.zeros(scan.shape[:2] + window, scan.dtype)
    patch[ALL + in_window] = scan[ALL + in_scan]
    return patch


def _gaussian(window: Shape) -> Array:
    bells = [
        np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / (SIGMA_PER_SIZE * n)) ** 2) for n in window
    ]
    weights: Array = functools.reduce(np.multiply.outer, bells)
    return weights.clip(LEAST_WEIGHT).astype(np.float32)


def _zeros_for(name: str, result: Array, window: Shape, size: Shape) -> Array:
    if result.shape[2:] != window:
        raise ValidationError(
            f"the output {name!r} has shape {result.shape} for a window of {window}. Only outputs "
            "of the window's own size can be blended."
        )
    zeros = new_result(TensorInfo(result.shape[:2] + size, np.float32))
    zeros.fill(0)
    return zeros
