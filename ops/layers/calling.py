"""Runs an operator for its function: whole, or in slabs if host arrays are large."""

from collections.abc import Mapping
from typing import Any

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import buffer_size

from ..core.arrays import is_untyped
from ..core.checks import speaking_for
from ..core.device import Device, check_device, default_device
from ..core.operator import common_device, tensors_among
from ..core.splitting import Box, Shape, blocks, box_at, ceil_div
from ..core.tensor import Tensor
from ..host.out import check_out
from ..host.sources import (
    Source,
    as_source,
    check_all_fit,
    deliver,
    info_of,
    loaded,
    new_result,
    read,
    store,
    within_buffer,
)
from .base import Layer, LayerProblem

# For all the tensors of one slab together.
SLAB_BYTES = 2**27


def call(
    operator: type[Layer],
    given: Mapping[str, Any],
    options: object,
    out: Any,
    device: Device | None,
) -> Any:
    with speaking_for(operator.__name__):
        inputs = _as_sources(operator, {n: data for n, data in given.items() if data is not None})
        problem = operator._check({name: info_of(data) for name, data in inputs.items()}, options)
        check_out(out, problem.dst, inputs.items())
        tensors = tensors_among({**inputs, "out": out})
        device = common_device(tensors, check_device(device)) or default_device()
        first = next((data for data in given.values() if not _is_python(data)), None)
        is_for_host = not isinstance(first, Tensor) and not isinstance(out, Tensor)
        if is_for_host and _bytes_of(problem) > within_buffer(SLAB_BYTES, device):
            return _stream(operator, problem, inputs, out, device)
        check_all_fit({**inputs, "dst": problem.dst}, device)
        operands = {name: loaded(name, data) for name, data in inputs.items()}
    result = operator._apply({**operands, "dst": tensors.get("out")}, options, device)
    return deliver(result, out, as_tensor=isinstance(first, Tensor))


def _is_python(data: object) -> bool:
    """`numpy.sqrt(2)` is a float too."""
    return is_untyped(data) or isinstance(data, float)


def _as_sources(operator: type[Layer], given: Mapping[str, Any]) -> dict[str, Source]:
    typed = {name: as_source(name, data) for name, data in given.items() if not _is_python(data)}
    beside = next((data.dtype for data in typed.values()), None)

    def of_python(name: str, data: Any) -> Source:
        data = float(data) if isinstance(data, float) else data
        return as_source(name, data, operator._python_dtype(data, beside))

    return {n: typed[n] if n in typed else of_python(n, data) for n, data in given.items()}


def _bytes_of(problem: LayerProblem) -> int:
    return problem.dst.nbytes + sum(info.nbytes for info in problem.inputs.values())


def _choose_slab(problem: LayerProblem, device: Device) -> Shape:
    """Halve whichever axis saves the most, until the slab is small or nothing helps."""
    whole = slab = problem.dst.shape

    def cost(size: Shape) -> int:
        return _bytes_of(problem.part(_central(size, whole)))

    while cost(slab) > within_buffer(SLAB_BYTES, device):
        halves = [
            (*slab[:axis], ceil_div(size, 2), *slab[axis + 1 :])
            for axis, size in enumerate(slab)
            if size > 1 and axis not in problem.whole_axes
        ]
        # Outer axes are quicker to read, which is worth a little more memory.
        least = min(map(cost, halves), default=0)
        half = next((half for half in halves if cost(half) <= 1.1 * least), slab)
        saves_little = cost(half) > 0.9 * cost(slab)
        if not halves or (saves_little and cost(slab) <= device._manager.limits.max_buffer_size):
            break
        slab = half
    return slab


def _central(size: Shape, whole: Shape) -> Box:
    """A box that no edge makes cheaper than the others."""
    return box_at(tuple((n - own) // 2 for n, own in zip(whole, size, strict=True)), size)


def _stream(
    operator: type[Layer],
    problem: LayerProblem,
    inputs: Mapping[str, Any],
    out: Any,
    device: Device,
) -> Any:
    if problem.dst.nbytes == 0:
        return new_result(problem.dst) if out is None else out
    slab, largest = _choose_slab(problem, device), device._manager.limits.max_buffer_size
    smallest = problem.part(_central(slab, problem.dst.shape))
    for name, info in {**smallest.inputs, "dst": smallest.dst}.items():
        if buffer_size(info.nbytes) > largest:
            raise ValidationError(
                f"{name} cannot be cut into parts smaller than {info.shape}, of {info.nbytes:,} "
                f"bytes, but this device's max-buffer-size is {largest:,}."
            )
    out = new_result(problem.dst) if out is None else out
    on_host = {n: data.numpy() if isinstance(data, Tensor) else data for n, data in inputs.items()}
    for corner, size in blocks(problem.dst.shape, slab):
        box = box_at(corner, size)
        tensors = {
            name: Tensor.from_numpy(read(name, on_host[name], source), device=device)
            for name, source in problem.sources(box).items()
        }
        store(operator._run_once(problem.part(box), tensors, device), out, box)
    return out
