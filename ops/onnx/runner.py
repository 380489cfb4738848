"""Runs a graph on inputs of any shapes: whole, a scan at a time, or in windows."""

import functools
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple, cast

from wgpu_backend.cache import Cache
from wgpu_backend.errors import OutOfMemoryError, ValidationError

from ..core.device import Device
from ..core.splitting import whole_box
from ..core.tensor import Tensor
from ..core.tensor_info import Infos, TensorInfo
from ..core.vocabulary import setting
from ..graph.executable import Executable
from ..graph.free_size import with_free_size
from ..graph.graph import Graph
from ..graph.labels import unsigned
from ..graph.plans import MAX_PLANS, ExecutableCache, out_of_memory_advice
from ..host.results import ResultQueue, results_for, widened
from ..host.sources import Source, loaded, read
from ..layers.movement import strided_slice
from ..scans.windows import Scale
from .options import RunOptions
from .sliding import Slider
from .specs import InputSignature, Spec
from .tracing import Tracer


class _LastCall(NamedTuple):
    """What a run from Tensors to Tensors found out, which holds for all inputs like its own."""

    inputs: Infos
    executable: Callable[[], Executable]
    outputs: Infos


class Runner:
    """An ONNX graph on one device, with the executables cached for its input shapes."""

    def __init__(self, tracer: Tracer, device: Device) -> None:
        self.tracer, self.graph, self.device = tracer, tracer.graph, device
        self.plans = ExecutableCache(device, lasting=tracer.rewritten.constants.values())
        self.slider = Slider(tracer, self.plans)
        self._describing = threading.Lock()
        self._output_infos: Cache[Hashable, Infos] = Cache(MAX_PLANS)
        self._variants: Cache[tuple[Spec, ...], Runner] = Cache(MAX_PLANS)
        self._last_call: _LastCall | None = None

    def with_inputs(self, names: Collection[str]) -> "Runner":
        """Return the runner for these inputs, some of which may replace initializers."""
        if not (replaced := tuple(spec for spec in self.graph.defaults if spec.name in names)):
            return self

        def create() -> Runner:
            graph = self.graph.with_inputs(replaced)
            return Runner(Tracer(graph, self.tracer.options), self.device)

        with self.device._manager.lock:
            return self._variants.get(replaced, create)

    def feeds(self, inputs: Mapping[str, Source], options: RunOptions) -> InputSignature:
        """Describe the inputs for planning, with the checks that need no tracing."""
        are_scores = (s.dtype.kind == "f" or self.graph.argmax_of(s) for s in self.graph.outputs)
        if options.argmax and not any(are_scores):
            raise ValidationError("argmax needs scores, but no output of the model holds floats.")
        for_host = self.tracer.survey.host_inputs
        return InputSignature.of(inputs, self.graph.inputs, for_host, options.in_turns)

    def infos(self, feeds: InputSignature, options: RunOptions) -> Infos:
        """Describe what `run` would return, without compiling."""
        if options.has_windows:
            return self.slider.infos(self.slider.job(feeds, options), options)
        trace = functools.partial(
            self.tracer.trace, feeds.checked_shapes(), feeds.on_host, options.argmax
        )
        with self._describing:
            stored = self._output_infos.get(
                (options.argmax, feeds.key), lambda: trace().output_infos
            )
        return self._as_declared(stored, feeds, options)

    def scales(self, feeds: InputSignature, output: str) -> list[Scale] | None:
        """Return how an output's spatial size follows the input's, or None if that is unknown."""
        try:
            scales = self.slider.job(feeds, RunOptions()).network.scales(output)
        except ValidationError:
            return None
        return scales[2 - max(map(len, feeds.shapes.values())) :]

    def run(
        self, inputs: Mapping[str, Source], options: RunOptions, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Run the graph and return its outputs, filling those in `given` and creating the rest."""
        feeds = self.feeds(inputs, options)
        if options.has_windows:
            job = self.slider.job(feeds, options)
            infos = self.slider.infos(job, options)
            outs = results_for(infos, given, inputs, options.on_device, self.device)
            sources = {name: inputs[name] for name in feeds.shapes}
            job.run(sources, outs, options.budget, options.progress)
            return outs
        with out_of_memory_advice(_try_windows()):
            return self._run_whole(inputs, feeds, options, given)

    def run_again(self, inputs: object) -> dict[str, Tensor] | None:
        """Run from Tensors to Tensors without any checks, if they are like those of the last run.

        Otherwise return None. The run has no options but `on_device`.
        """
        if (last := self._last_call) is None or self._described(inputs) != last.inputs:
            return None
        try:
            with self.device._manager.lock:
                tensors = last.executable().run_on_device(cast(Mapping[str, Tensor], inputs))
        except (OutOfMemoryError, ValidationError):  # `run` will raise these with its advice.
            return None
        return {name: widened(tensors[name], info.dtype) for name, info in last.outputs.items()}

    def _described(self, inputs: object) -> Infos | None:
        """Return the inputs' TensorInfos, or None unless all are Tensors of this device."""
        if not isinstance(inputs, dict):
            return None
        device = self.device
        own = {n: x._info for n, x in inputs.items() if type(x) is Tensor and x.device is device}
        return own if len(own) == len(inputs) else None

    def _run_whole(
        self,
        inputs: Mapping[str, Source],
        feeds: InputSignature,
        options: RunOptions,
        given: Mapping[str, Any],
    ) -> dict[str, Any]:
        """Run the graph without windows: once, or once for each scan of the batch."""
        shapes, manager = feeds.checked_shapes(), self.device._manager

        def trace() -> Graph:
            graph = self.tracer.trace(shapes, feeds.on_host, options.argmax)
            return with_free_size(graph) if feeds.has_free_size else graph

        key = options.argmax, feeds.key
        executable = functools.partial(self.plans.get, key, trace, _try_windows())
        with manager.lock:
            infos = self._as_declared(executable().output_infos, feeds, options)
            reporting = executable().reporting(options.progress, feeds.turns, feeds.turns, "scan")
        is_direct = not (given or feeds.in_turns)
        on_device = options.on_device
        outs = {} if is_direct else results_for(infos, given, inputs, on_device, self.device)
        # Without the lock, since reading a Dask array may use the device from other threads.
        shared = {n: loaded(n, inputs[n]) for n in shapes if n not in feeds.in_turns}
        if is_direct:
            with reporting as (steps, _), manager.lock:
                if on_device:
                    tensors = executable().run_on_device(shared, steps)
                    described = None if feeds.on_host or options.argmax else self._described(inputs)
                    self._last_call = _LastCall(described, executable, infos) if described else None
                    return {n: widened(tensors[n], info.dtype) for n, info in infos.items()}
                arrays = executable().run(shared, steps)
            return {n: arrays[n].astype(info.dtype, copy=False) for n, info in infos.items()}
        deliveries = ResultQueue(self.device)
        with reporting as (steps, advance):
            for turn in range(feeds.turns):
                own = {name: _sample(name, inputs[name], turn) for name in feeds.in_turns}
                with manager.lock:
                    tensors = executable().run_on_device(shared | own, steps)
                for name, tensor in tensors.items():
                    box = whole_box(tensor.shape)
                    box = (slice(turn, turn + 1), *box[1:]) if feeds.in_turns else box
                    deliveries.put(tensor, outs[name], box)
                deliveries.end_turn(advance)
            deliveries.finish()
        return outs

    def _as_declared(self, stored: Infos, feeds: InputSignature, options: RunOptions) -> Infos:
        """Return the outputs' shapes and types as the caller gets them.

        They differ from the `stored` ones, since integers stay as narrow as they can on the device,
        and the results of scans that run in turn are stacked.
        """
        infos = {}
        for spec in self.graph.outputs:
            shape, dtype = stored[spec.name].shape, spec.dtype
            is_argmax = dtype.kind != "f" and self.graph.argmax_of(spec)
            if options.argmax and (self.graph.holds_scores(spec) or is_argmax):
                dtype = unsigned(stored[spec.name].dtype)
            if feeds.in_turns:
                if shape[:1] != (1,):
                    raise ValidationError(
                        f"the model takes one scan at a time, but its output {spec.name!r} has "
                        f"shape {shape}, which cannot be stacked. Give it one scan."
                    )
                shape = (feeds.turns, *shape[1:])
            infos[spec.name] = TensorInfo(shape, dtype)
        return infos


def _try_windows() -> str:
    return f"Run it in windows that are smaller, as with {setting('window', (128, 128, 128))}."


def _sample(name: str, source: Source, number: int) -> Any:
    part = slice(number, number + 1)
    return (
        strided_slice(source, part) if isinstance(source, Tensor) else read(name, source, (part,))
    )
