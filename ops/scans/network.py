"""A network, made ready to run on the windows of a scan."""

import functools
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from wgpu_backend.errors import ValidationError

from ..core.arrays import converted
from ..core.splitting import Shape
from ..graph.builder import GraphBuilder
from ..graph.executable import Executable
from ..graph.graph import Graph, Ref
from ..graph.passes import fused
from ..graph.passes.rewriting import Context
from ..graph.passes.sizes import check_sizes
from ..graph.plans import ExecutableCache
from ..graph.samples import keeps_samples_apart
from ..graph.value import Value
from ..layers.elementwise import check_cast
from .finishing import Features, features_of
from .scales import PROBE_GROWTH, scales_of
from .windows import Extent, Scale, three_axes

MAX_BATCH = 64
# A batch grows until its largest tensor has this many bytes, which keep any GPU busy.
BATCH_BYTES = 2**27
# Enough samples to show whether a graph mixes them.
TRIAL_BATCH = 3


class Traced(NamedTuple):
    """A network traced for specific input shapes. Its outputs are scores, as (N, C, ...)."""

    build: GraphBuilder
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Value]


class Network:
    """A network from any file format, prepared to run on windows of one size.

    Args:
        trace: Traces the network for a number of windows and a spatial size. A number of None
            stands for the scans' own batch size.
        scans: The names of the inputs that are cut into windows.
        window: The spatial size, with as many axes as the scans have.
        has_one_scan: Whether a window must hold one sample, since there is only one or there is no
            room for more.
        plans: The cache for the network's executables.
        precision: The type of the network's floats on the device.
        remedy: The advice if a window is too large for the device.
    """

    def __init__(
        self,
        trace: Callable[[int | None, Shape], Traced],
        scans: Collection[str],
        window: Shape,
        has_one_scan: bool,
        plans: ExecutableCache,
        precision: str,
        remedy: str,
    ) -> None:
        self._trace, self.scans, self.window, self.plans = trace, scans, window, plans
        self.device, self.precision, self.remedy = plans.device, precision, remedy
        self._graph = functools.cache(self._fused_graph)
        self._can_batch = functools.cache(self._keeps_samples_apart)
        self._scales = functools.cache(self._find_scales)
        self._result_for = functools.lru_cache(self._traced_size)
        self.takes_one_sample = has_one_scan or self._can_batch(TRIAL_BATCH)
        self._single = self._graph(1 if self.takes_one_sample else None)
        self.outputs = {n: ref for n, ref in self._single.outputs.items() if isinstance(ref, Ref)}
        self.features = self._features(self._single)

    def samples_of(self, name: str) -> int:
        """Return how many samples of an input one window holds."""
        return self._single.inputs[name].info.shape[0]

    def shape_of(self, name: str) -> Shape:
        """Return the shape of an output for one window, as (N, C, ...)."""
        samples, *size, channels = self.outputs[name].info.shape
        return (samples, channels, *size)

    def scales(self, name: str, size: Shape | None = None) -> list[Scale]:
        """Return how each of an output's three spatial axes follows the size of the input.

        The scales hold for a scan of the given `size` or, without one, for any scan.
        """
        ref = self.outputs[name]
        window, result = three_axes(self.window), three_axes(ref.info.shape[1:-1])
        found = self._scales(name)
        # Along an axis that one window spans, any size of result will do.
        axes = zip(found, result, window, three_axes(size) if size else [0] * 3, strict=True)
        scales = [Scale(Fraction(own, n)) if n == whole else scale for scale, own, n, whole in axes]
        if None in scales:
            raise _unblendable(name, self.shape_of(name), self.window)
        return [scale for scale in scales if scale is not None]

    def extent(self, name: str, size: Shape) -> Extent:
        """Return the spatial size and the scales of an output, for a scan of this size."""
        scales, window = self.scales(name, size), three_axes(self.window)
        sizes = [*map(Scale.of, scales, three_axes(size))]
        # Only the network knows which way its strides round, if it takes the scan whole.
        whole = None if set(scales) == {Scale()} else self._result_for(name, size)
        of_window = three_axes(self.shape_of(name)[2:])
        for axis, own in enumerate(whole or ()):
            if scales[axis] != Scale():
                widened = tuple(n + PROBE_GROWTH * (a == axis) for a, n in enumerate(window))
                larger = self._result_for(name, widened)
                is_built_in = larger is not None and larger[axis] == of_window[axis]
                sizes[axis] = sizes[axis] if is_built_in else own
        return Extent(tuple(sizes), scales)

    def batch_for(self, wanted: int) -> int:
        """Return how many windows share a run: a power of two, so that scans share plans."""
        limits = self.device._manager.limits
        tensors = *self._single.inputs.values(), *(node.dst for node in self._single.nodes)
        room = min(BATCH_BYTES, limits.binding_bytes) // max(1, *(r.info.nbytes for r in tensors))
        batch = 1 << (max(min(wanted, room, MAX_BATCH), 1).bit_length() - 1)
        return batch if batch > 1 and self.takes_one_sample and self._can_batch(batch) else 1

    def check_sizes(self) -> None:
        """Refuse a tensor that is too large for the device, without compiling."""
        check_sizes(self._single, Context(self.device._manager.limits, remedy=self.remedy))

    def convert_weights(self) -> None:
        """Convert the weights to their types on the device now, which needs no lock on it."""
        for ref in (ref for node in self._single.nodes for ref in node.inputs.values()):
            if ref.slot.data is not None:
                with suppress(ValidationError):  # Compiling raises it again, with the node's name.
                    ref.slot.data = converted("", ref.slot.data, ref.info.dtype)

    def executable(self, batch: int) -> Executable:
        """Return the executable for a batch of windows. Use it under the device's lock.

        Its outputs are the features to blend, channels last.
        """

        def graph() -> Graph:
            whole = self._graph(batch) if self.takes_one_sample else self._single
            return replace(whole, outputs={n: f.ref for n, f in self._features(whole).items()})

        return self.plans.get((self, batch), graph, self.remedy)

    def _find_scales(self, name: str) -> list[Scale | None]:
        result_for = functools.partial(self._result_for, name)
        window = three_axes(self.window)
        return scales_of(self._single, self.scans, self.outputs[name], window, result_for)

    def _traced_size(self, name: str, size: Shape) -> Shape | None:
        """Return an output's spatial size for an input of `size`, or None if that is refused."""
        try:
            traced = self._trace(1 if self.takes_one_sample else None, size[-len(self.window) :])
        except ValidationError:  # The network's input size is fixed.
            return None
        return three_axes(traced.outputs[name].shape[2:])

    def _fused_graph(self, batch: int | None) -> Graph:
        build, inputs, values = self._trace(batch, self.window)
        outputs = {}
        for name, value in values.items():
            if value.rank != len(self.window) + 2 or 0 in value.shape[1:]:
                raise _unblendable(name, value.shape, self.window)
            if value.data is not None:  # Each run must write its outputs, even constant ones.
                value = value.apply(check_cast, build.precision)
            outputs[name] = value.channels_last().ref
        return fused(Graph(inputs, build.nodes, outputs), self.device._manager.limits)

    def _features(self, graph: Graph) -> dict[str, Features]:
        outputs, limits = graph.outputs.items(), self.device._manager.limits
        return {n: features_of(graph, ref, limits) for n, ref in outputs if isinstance(ref, Ref)}

    def _keeps_samples_apart(self, batch: int) -> bool:
        try:
            return keeps_samples_apart(self._graph(1), self._graph(batch), self.scans, batch)
        except ValidationError:  # The network's batch size is fixed.
            return False


def format_shape(size: Shape) -> str:
    """Format a shape for a message, such as "64 × 64"."""
    return " × ".join(map(str, size))


def _unblendable(name: str, shape: Shape, window: Shape) -> ValidationError:
    return ValidationError(
        f"the output {name!r} has shape {shape} for an input of {format_shape(window)}. "
        "Windows and mirroring need one of the input's own size, a multiple or fraction, or less "
        "a margin."
    )
