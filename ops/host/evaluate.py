"""Runs a checked call: whole, or a slab at a time if it has large arrays on the host."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core.device import Device
from ..core.op import Op
from ..core.splitting import Region, blocks, box_at, count_blocks
from ..core.tensor import Tensor, tensors_among
from ..core.tensor_info import Infos
from .progress import Progress, reporting
from .results import ResultQueue
from .slabs import choose_slab, sliced_tensors
from .sources import Sliceable, Source, gather, loaded, new_result, slab_bytes, store, upload


class Call(NamedTuple):
    """A checked call of a function: its Op, its input data, and where the result goes."""

    op: Op
    inputs: Mapping[str, Source]
    device: Device
    out: Any = None
    progress: Progress = False
    as_tensor: bool = False  # Whether a result without `out` stays on the device.

    def is_large(self, tensors: Infos) -> bool:
        """Return whether any of the tensors is larger than a slab on this device."""
        return max(info.nbytes for info in tensors.values()) > slab_bytes(self.device)

    def deliver(self, result: Tensor) -> Any:
        """Return a result that was computed whole in the form that the caller asked for.

        That is `out`, filled if it is on the host, or else the Tensor or a NumPy copy of it.
        """
        if self.out is None:
            return result if self.as_tensor else result.numpy()
        if not isinstance(self.out, Tensor):
            store(result, self.out)
        return self.out


def evaluate(call: Call) -> Any:
    """Run a call and return its result, in slabs if it is large or reports progress.

    A call whose result is a Tensor always runs whole.
    """
    op = call.op
    if call.as_tensor or isinstance(call.out, Tensor):
        return run_whole(call)
    # Large weights alone are no reason to stream. Leaving them out is slow, so that comes last.
    is_large = call.is_large(op.tensors) and (
        op.dst.nbytes == 0 or call.is_large(sliced_tensors(op))
    )
    return stream(call) if call.progress or is_large else run_whole(call)


def run_whole(call: Call) -> Any:
    """Upload every input in full, run the Op once, and deliver its result."""
    call.op.check_size(call.device)  # before anything is read
    tensors = {name: _whole(name, data, call.device) for name, data in call.inputs.items()}
    return call.deliver(call.op.run(tensors | tensors_among({"dst": call.out}), call.device))


def _whole(name: str, source: Source, device: Device) -> Tensor:
    data = loaded(name, source)
    return data if isinstance(data, Tensor) else upload(data, device)


def stream(call: Call) -> Any:
    """Compute the result one slab at a time, into `out` or a new host array, and return it."""
    op, inputs, device = call.op, call.inputs, call.device
    out = new_result(op.dst) if call.out is None else call.out
    if op.dst.nbytes == 0:
        return out
    slab = choose_slab(op, inputs, out, device, bool(call.progress))
    # Each input's latest part, which the next slab may need too.
    regions: dict[str, Region | None] = {}
    tensors: dict[str, Tensor] = {}

    @functools.cache
    def on_host(name: str) -> Sliceable:
        return source.numpy() if isinstance(source := inputs[name], Tensor) else source

    deliveries = ResultQueue(device)
    with reporting(call.progress, op.name, count_blocks(op.dst.shape, slab), "slab") as advance:
        for corner, size in blocks(op.dst.shape, slab):
            box = box_at(corner, size)
            part, sources = op.part(box), op.sources(box)
            # The host reads this slab while the device computes the one before.
            for name, source in inputs.items():
                region = sources[name] if part.inputs[name] != op.inputs[name] else None
                if name not in regions or region != regions[name]:
                    regions[name] = region
                    tensors.pop(name, None)  # Free the old buffer first, so that it is reused.
                    data = source if region is None else gather(name, on_host(name), region)
                    tensors[name] = _whole(name, data, device)
            deliveries.put(part.run(tensors, device), out, box)
            deliveries.end_turn(advance)
        deliveries.finish()
    return out
