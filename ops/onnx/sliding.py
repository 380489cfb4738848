"""Builds the sliding-window Job for an ONNX model and its inputs."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from wgpu_backend.cache import Cache
from wgpu_backend.errors import ValidationError

from ..conv.geometry import per_axis
from ..core.splitting import Shape
from ..core.tensor_info import Infos, TensorInfo
from ..core.vocabulary import option
from ..graph.labels import check_scores
from ..graph.plans import MAX_PLANS, ExecutableCache
from ..graph.value import Value, try_another_size
from ..scans.job import Job
from ..scans.network import Network, Traced, format_shape
from ..scans.outputs import Request
from ..scans.windows import Windows
from .nodes import OnnxGraph, OnnxNode
from .options import RunOptions
from .specs import InputSignature, Spec
from .tracing import Tracer


class Slider:
    """A factory of sliding-window Jobs for one ONNX model.

    Labels cannot be blended, so a final ArgMax is removed from the graph and applied after
    blending.
    """

    def __init__(self, tracer: Tracer, plans: ExecutableCache) -> None:
        self._tracer, self._graph, self._plans = tracer, tracer.graph, plans
        self._networks: Cache[Hashable, Network] = Cache(MAX_PLANS)

    def job(self, feeds: InputSignature, options: RunOptions) -> Job:
        """Check the window options against the inputs, and return the Job that runs them."""
        weights = {spec.name for spec in self._graph.defaults}
        scans = {n: s for n, s in feeds.shapes.items() if len(s) > 2 and n not in weights}
        if not scans:
            feeds.checked_shapes()  # which may have a better message
        window = _check_window(options.window, scans, self._graph.inputs)
        overlap, mirror = options.checked_overlap(), options.mirrored_axes(len(window))
        place = functools.partial(
            Windows.like_monai, overlap=overlap, mirror=mirror, halo=options.halo
        )
        cut = {name: shape[:2] + window for name, shape in scans.items()}
        patches = feeds._replace(shapes={**feeds.shapes, **cut})
        patches.checked_shapes(feeds.shapes)
        with self._plans.device._manager.lock:
            network = self._networks.get(patches.key, lambda: self._network(patches, [*scans]))
        requests = {}
        for spec in self._graph.outputs:
            holds_scores = self._graph.holds_scores(spec)
            if options.argmax and holds_scores:
                check_scores(spec.name, network.shape_of(spec.name))
            dtype = spec.dtype if holds_scores and not options.argmax else None
            requests[spec.name] = Request(dtype, (options.grids or {}).get(spec.name))
        return Job(network, scans, requests, place)

    def infos(self, job: Job, options: RunOptions) -> Infos:
        """Describe the results, in the types and axes that the file declares."""
        infos = {}
        for spec in self._graph.outputs:
            info = job.outputs[spec.name].info
            if node := _last_argmax(self._graph, spec):
                kept = (1,) if node.attributes["keepdims"] else ()
                dtype = info.dtype if options.argmax and spec.dtype.kind != "f" else spec.dtype
                info = TensorInfo((info.shape[0], *kept, *info.shape[1:]), dtype)
            infos[spec.name] = info
        return infos

    def _network(self, patches: InputSignature, scans: Sequence[str]) -> Network:
        """Build the Network for one window shape, with any final ArgMax removed."""
        shapes = patches.checked_shapes()
        window = shapes[scans[0]][2:]
        argmaxes = {spec.name: _last_argmax(self._graph, spec) for spec in self._graph.outputs}
        sources = {name: node.inputs[0] if node else name for name, node in argmaxes.items()}
        tracer = self._tracer
        if any(argmaxes.values()):
            outputs = (Spec(name, None, np.dtype(np.float32)) for name in sources.values())
            tracer = Tracer(self._graph.with_outputs(outputs), tracer.options)
        # An input with one sample is shared by all samples of the other inputs.
        batches = {shapes[name][0] for name in scans}

        def trace(batch: int | None, size: Shape) -> Traced:
            if batch and len(batches - {1}) > 1:
                raise ValidationError("the inputs have different numbers of samples.")
            cut = {name: (batch or shapes[name][0], shapes[name][1], *size) for name in scans}
            try:
                build, inputs, known = tracer.lower({**shapes, **cut}, patches.on_host)
            except ValidationError as error:
                cause = str(error).replace(try_another_size(), "multiples of 16 or 32 often do.")
                message = f"the window {format_shape(size)} does not suit: {cause}"
                raise ValidationError(message) from None
            values = {}
            for name, source in sources.items():
                found = known[source]
                values[name] = found if isinstance(found, Value) else Value.constant(build, found)
            return Traced(build, inputs, values)

        remedy = f"Use a smaller window than {format_shape(window)}."
        precision = tracer.options.device_precision
        return Network(trace, scans, window, batches == {1}, self._plans, precision, remedy)


def _check_window(given: Any, scans: Mapping[str, Shape], specs: Sequence[Spec]) -> Shape:
    """Check `window=` against the scans, and return its size. None means the whole scan."""
    sizes = {shape[2:] for shape in scans.values()}
    if len(sizes) != 1 or not 0 < len(size := min(sizes)) <= 3 or 0 in size:
        raise ValidationError(
            "windows and mirroring need images or volumes of one size, as (N, C, ...); the inputs "
            f"with more than two axes have the shapes {[*scans.values()]}."
        )
    if given is None:
        return size
    window = per_axis(option("window"), given, len(size))
    for spec in specs:
        if spec.name in scans and spec.shape and len(spec.shape) == len(size) + 2:
            pairs = zip(spec.shape[2:], window, strict=True)
            fixed = tuple(own if isinstance(own, int) else n for own, n in pairs)
            if fixed != window:
                raise ValidationError(
                    f"the window is {format_shape(window)}, but the model's input {spec.name!r} "
                    f"is fixed at {spec.shape}. Use a window of {format_shape(fixed)}."
                )
    return window


def _last_argmax(graph: OnnxGraph, output: Spec) -> OnnxNode | None:
    """Return the channel ArgMax that produces `output`, looking through Casts.

    Return None if the output holds scores. Any other output cannot be blended, and is refused.
    """
    if graph.holds_scores(output):
        return None
    node, is_moved = graph.argmax_of(output) or (None, False)
    if node is not None and not is_moved and not node.attributes.get("select_last_index"):
        scores = graph.inferred.get(node.inputs[0])
        axis, rank = node.attributes["axis"], len(scores.shape or ()) if scores else 0
        if (axis + rank if axis < 0 else axis) == 1:
            return node
    raise ValidationError(
        f"the output {output.name!r} holds labels, which cannot be blended. Windows need "
        "scores, or labels straight from an ArgMax over the channels."
    )
