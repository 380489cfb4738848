"""Compiles a trace for a device, and runs it without returning to the host."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wgpu_backend.commands import Batch
from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import buffer_size
from wgpu_backend.memory import Buffer

from ..core.arrays import Array, Arrays, as_bytes, converted
from ..core.checks import speaking_for
from ..core.device import Device
from ..core.operator import Infos
from ..core.plan import Dispatch
from ..core.program import Program
from ..core.tensor import Tensor
from ..host.sources import new_result, progress_bar
from .graph import Call, Ref, Slot, Trace
from .memory import Layout, Use

TRY_WINDOWS = "Run it in windows that are smaller: window=(128, 128, 128), or --window."


@dataclass
class Stage:
    """A compiled call. `own` holds its constants and packed weights, and `slots` all else."""

    name: str
    infos: Infos
    program: Program
    own: dict[str, Buffer]
    slots: dict[str, Slot]
    repacks: bool

    @property
    def use(self) -> Use:
        written = ("dst", *self.program.plan.scratch)
        reads = [slot for name, slot in self.slots.items() if name not in written]
        return Use(reads, [self.slots[name] for name in written])

    def buffers(self, shared: Mapping[Slot, Buffer]) -> dict[str, Buffer]:
        return {name: shared[slot] for name, slot in self.slots.items()} | self.own


class Executable:
    """Call all of this under the device's lock."""

    def __init__(self, trace: Trace, device: Device) -> None:
        _check_sizes(trace, device)
        self._device, self._manager = device, device._manager
        self._inputs, self._outputs = trace.inputs, trace.outputs
        self.stages = [self._compile(call) for call in trace.calls]
        uploads = Use((), [ref.slot for ref in trace.inputs.values()])
        uses = [uploads, *(stage.use for stage in self.stages), Use(trace.output_slots, ())]
        self.layout = Layout(uses, self._manager.limits)
        self._bound: tuple[dict[Slot, Buffer], list[Batch]] | None = None

    def run(self, inputs: Mapping[str, Array], progress: bool) -> Arrays:
        manager, profile = self._manager, self._device._profile
        buffers, batches = self._bound = self._bound or self._bind()
        for name, ref in self._inputs.items():
            manager.upload(buffers[ref.slot], as_bytes(inputs[name]))
        with progress_bar("Model", len(batches), progress, "layer") as advance:
            for stage, batch in zip(self.stages, batches, strict=True):
                if profile is None:
                    manager.record(batch)
                else:
                    recorder = profile._recorder(stage.name, stage.infos)
                    if stage.repacks:
                        stage.program.pack(stage.buffers(buffers), recorder)
                    stage.program.run(stage.buffers(buffers), recorder)
                if progress:
                    manager.synchronize()
                    advance()
        results = {}
        for name, output in self._outputs.items():
            if isinstance(output, Ref):
                results[name] = new_result(output.info)
                manager.download(buffers[output.slot], as_bytes(results[name]))
            else:
                results[name] = np.array(output)
        return results

    def release(self) -> None:
        """Give up the memory between the layers, until the next run."""
        self._bound = None

    def _bind(self) -> tuple[dict[Slot, Buffer], list[Batch]]:
        buffers: dict[Slot, Buffer] = {}
        for arena in self.layout.arenas:
            whole = self._manager.allocate(arena.nbytes)
            buffers |= {slot: whole.starting_at(at) for slot, at in arena.offsets.items()}
        return buffers, [s.program.bind(s.buffers(buffers), repacks=s.repacks) for s in self.stages]

    def _compile(self, call: Call) -> Stage:
        problem = call.operator._check(call.infos, call.options)
        program = call.operator._program(problem, self._device)
        plan, own, slots = program.plan, program.allocate(program.plan.packed), {}
        for name, ref in {**call.inputs, "dst": call.dst}.items():
            if ref.data is None:
                slots[name] = ref.slot
                continue
            with speaking_for(call.label):
                data = converted(f"its {name}", ref.data, ref.info.dtype)
            own[name] = Tensor.from_numpy(data, device=self._device)._storage.buffer
        repacks = any(name in slots for name in plan.packed_from)
        if not repacks:
            program.pack(own)
            # Only the packed copy of the weights is kept.
            read = {
                r.name for s in plan.steps if isinstance(s, Dispatch) for r in s.ranges.values()
            }
            own = {n: buffer for n, buffer in own.items() if n in read or n not in plan.packed_from}
        slots |= {name: Slot(size) for name, size in plan.scratch.items()}
        infos = {**call.infos, "dst": call.dst.info}
        return Stage(call.operator.__name__, infos, program, own, slots, repacks)


def _check_sizes(trace: Trace, device: Device) -> None:
    largest = device._manager.limits.max_buffer_size
    tensors = [(f"the input {name!r}", ref) for name, ref in trace.inputs.items()]
    tensors += [
        (call.label, ref) for call in trace.calls for ref in (*call.inputs.values(), call.dst)
    ]
    for label, ref in tensors:
        if buffer_size(ref.info.nbytes) > largest:
            raise ValidationError(
                f"{label} needs a tensor of {ref.info.nbytes:,} bytes, but this device's "
                f"max-buffer-size is {largest:,}." + f" {TRY_WINDOWS}" * (ref.slot.data is None)
            )
