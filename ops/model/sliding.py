"""Runs a network over overlapping windows of a large scan, and blends its results."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.geometry import per_axis
from ..planning.splitting import Box, Shape, box_at
from ..streaming.host import new_result, progress_bar
from ..tensor_info import TensorInfo, is_real
from .graph import Graph, Node
from .runner import Runner
from .specs import Array, Arrays, Spec
from .tracing import Tracer

# MONAI's, so that results agree with its sliding_window_inference(mode="gaussian").
SIGMA_PER_SIZE = 0.125
LEAST_WEIGHT = 1e-3
MOVES = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice")
ALL = (slice(None),) * 2


class Slider:
    """Labels cannot be blended, so a last ArgMax is taken off the graph, and done afterwards."""

    def __init__(self, whole: Runner) -> None:
        graph, tracer = whole.graph, whole.tracer
        self._outputs = graph.outputs
        self._argmaxes = {spec.name: _last_argmax(graph, spec) for spec in graph.outputs}
        self._sources = {n: node.inputs[0] if node else n for n, node in self._argmaxes.items()}
        self.runner = whole
        if any(self._argmaxes.values()):
            scores = (Spec(name, None, np.dtype(np.float32)) for name in self._sources.values())
            blended = Tracer(graph.giving(scores), tracer.precision, tracer.fast_math)
            self.runner = Runner(blended, whole.device)

    def run(self, inputs: Mapping[str, Array], window: Any, overlap: Any, progress: bool) -> Arrays:
        scores = self._blend(inputs, window, overlap, progress)
        results = {}
        for spec in self._outputs:
            result, node = scores[self._sources[spec.name]], self._argmaxes[spec.name]
            if node is not None:
                result = _labels_of(result, spec.dtype)
                result = result[:, np.newaxis] if node.attributes["keepdims"] else result
            results[spec.name] = result.astype(spec.dtype, copy=False)
        return results

    def _blend(
        self, inputs: Mapping[str, Array], given: Any, overlap: Any, progress: bool
    ) -> Arrays:
        scans, size, window = _check_window(inputs, given, self.runner)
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
                for name, result in self.runner.run({**inputs, **patches}).items():
                    if name not in sums:
                        sums[name] = _zeros_for(name, result, window, size)
                    sums[name][ALL + in_scan] += result[ALL + in_window] * weights[in_window]
                total[in_scan] += weights[in_window]
                advance()
        return {name: np.divide(each, total, out=each) for name, each in sums.items()}


def blended_shapes(runner: Runner, inputs: Mapping[str, Array], given: Any) -> dict[str, Shape]:
    scans, size, window = _check_window(inputs, given, runner)
    patches = {name: np.broadcast_to(0, scan.shape[:2] + window) for name, scan in scans.items()}
    return {
        name: shape[: -len(size)] + size if shape[-len(size) :] == window else shape
        for name, shape in runner.output_shapes({**inputs, **patches}).items()
    }


def _check_window(
    inputs: Mapping[str, Array], given: Any, runner: Runner
) -> tuple[Arrays, Shape, Shape]:
    """Return the inputs that are cut, their size, and that of the window."""
    scans = {name: array for name, array in inputs.items() if array.ndim > 2}
    size = _common_size(scans)
    window = per_axis("window", given, len(size))
    if 4 * math.prod(window) > runner.device._manager.limits.max_buffer_size:
        raise ValidationError(f"a window of {window} is larger than this device's max-buffer-size.")
    return scans, size, window


def _last_argmax(graph: Graph, output: Spec) -> Node | None:
    """The ArgMax over channels that an output is, but for its type."""
    producers = graph.producers
    node, is_moved = producers.get(output.name), False
    while node is not None and node.kind in ("Cast", "Identity", *MOVES):
        is_moved |= node.kind in MOVES
        node = producers.get(node.inputs[0])
    is_argmax = node is not None and node.kind == "ArgMax"
    if node is not None and is_argmax and not is_moved:
        scores = graph.inferred.get(node.inputs[0])
        axis, rank = node.attributes["axis"], len(scores.shape or ()) if scores else 0
        if 1 in (axis, axis + rank * (axis < 0)):
            return node
    if is_argmax or output.dtype.kind != "f":
        raise ValidationError(
            f"the output {output.name!r} holds labels, which cannot be blended. Windows need "
            "scores, or labels straight from an ArgMax over the channels."
        )
    return None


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


def _labels_of(scores: Array, dtype: np.dtype[Any]) -> Array:
    """Slice by slice, since NumPy would copy all the scores to search along their channels."""
    labels = np.empty(scores.shape[:1] + scores.shape[2:], dtype)
    for index in range(scores.shape[2]):
        labels[:, index] = scores[:, :, index].argmax(axis=1)
    return labels
