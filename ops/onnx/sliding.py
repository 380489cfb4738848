"""Runs a model in windows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, Arrays
from ..core.splitting import Shape
from ..scans.blending import blend, check_window
from .reader import OnnxGraph, OnnxNode
from .runner import Runner
from .specs import Spec
from .tracing import Tracer

MOVES = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice")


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
        scores = blend(self.runner.run, self.runner.device, inputs, window, overlap, progress)
        results = {}
        for spec in self._outputs:
            result, node = scores[self._sources[spec.name]], self._argmaxes[spec.name]
            if node is not None:
                result = _labels_of(result, spec.dtype)
                result = result[:, np.newaxis] if node.attributes["keepdims"] else result
            results[spec.name] = result.astype(spec.dtype, copy=False)
        return results


def blended_shapes(runner: Runner, inputs: Mapping[str, Array], given: Any) -> dict[str, Shape]:
    scans, size, window = check_window(inputs, given, runner.device)
    patches = {name: np.broadcast_to(0, scan.shape[:2] + window) for name, scan in scans.items()}
    return {
        name: shape[: -len(size)] + size if shape[-len(size) :] == window else shape
        for name, shape in runner.output_shapes({**inputs, **patches}).items()
    }


def _last_argmax(graph: OnnxGraph, output: Spec) -> OnnxNode | None:
    """Return the channel ArgMax that produces `output`, looking through Casts."""
    producers = graph.producers
    node, is_moved = producers.get(output.name), False
    while node is not None and node.kind in ("Cast", "Identity", *MOVES):
        is_moved |= node.kind in MOVES
        node = producers.get(node.inputs[0])
    is_argmax = node is not None and node.kind == "ArgMax"
    if node is not None and is_argmax and not is_moved:
        scores = graph.inferred.get(node.inputs[0])
        axis, rank = node.attributes["axis"], len(scores.shape or ()) if scores else 0
        if (axis + rank if axis < 0 else axis) == 1:
            return node
    if is_argmax or output.dtype.kind != "f":
        raise ValidationError(
            f"the output {output.name!r} holds labels, which cannot be blended. Windows need "
            "scores, or labels straight from an ArgMax over the channels."
        )
    return None


def _labels_of(scores: Array, dtype: np.dtype[Any]) -> Array:
    """Slice by slice, since NumPy would copy all the scores to search along their channels."""
    labels = np.empty(scores.shape[:1] + scores.shape[2:], dtype)
    for index in range(scores.shape[2]):
        labels[:, index] = scores[:, :, index].argmax(axis=1)
    return labels
