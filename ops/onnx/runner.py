"""Runs a graph on inputs of any shapes, with a plan for each."""

from collections.abc import Hashable, Mapping

from wgpu_backend.cache import Cache
from wgpu_backend.errors import OutOfMemoryError

from ..core.arrays import Array, Arrays
from ..core.device import Device
from ..core.splitting import Shape
from ..graph.executable import TRY_WINDOWS, Executable
from ..graph.graph import Ref
from .specs import check_shape
from .tracing import Tracer

# Each has its own packed weights.
MAX_PLANS = 4


class Runner:
    def __init__(self, tracer: Tracer, device: Device) -> None:
        self.tracer, self.graph, self.device = tracer, tracer.graph, device
        self._plans: Cache[Hashable, Executable] = Cache(MAX_PLANS)
        self.latest: Executable | None = None

    def output_shapes(self, inputs: Mapping[str, Array]) -> dict[str, Shape]:
        outputs = self.tracer.trace(*self._sorted(inputs)).outputs
        return {
            n: (each.info if isinstance(each, Ref) else each).shape for n, each in outputs.items()
        }

    def run(self, inputs: Mapping[str, Array], progress: bool = False) -> Arrays:
        shapes, on_host = self._sorted(inputs)
        key = (*shapes.values(), *((array.shape, array.tobytes()) for array in on_host.values()))

        def plan() -> Executable:
            return Executable(self.tracer.trace(shapes, on_host), self.device)

        with self.device._manager.lock:
            try:
                executable = self._plans.get(key, plan)
                if executable is not self.latest:
                    self.release()
                self.latest = executable
                results = executable.run(inputs, progress)
            except OutOfMemoryError as error:
                raise OutOfMemoryError(f"{error} {TRY_WINDOWS}") from None
        return {s.name: results[s.name].astype(s.dtype, copy=False) for s in self.graph.outputs}

    def release(self) -> None:
        with self.device._manager.lock:
            if self.latest is not None:
                self.latest.release()

    def _sorted(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Shape], Arrays]:
        """Return the shapes of the inputs for the device, and the values of those for the host."""
        for spec in self.graph.inputs:
            check_shape(spec, inputs[spec.name].shape)
        on_host = {
            name: array.astype(array.dtype.newbyteorder("="))
            for name, array in inputs.items()
            if name in self.tracer.survey.host_inputs
        }
        return {name: array.shape for name, array in inputs.items() if name not in on_host}, on_host
