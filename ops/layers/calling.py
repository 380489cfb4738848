"""Runs an operator for its function: whole, or in slabs if host arrays are large."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import is_untyped
from ..base import common_device, tensors_among
from ..checks import speaking_for
from ..device import Device, check_device, default_device
from ..planning.splitting import Box, Shape, blocks, box_at, ceil_div
from ..streaming.host import (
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
from ..streaming.out import check_out
from ..tensor import Tensor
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
        inputs = _as_sources({name: data for name, data in given.items() if data is not None})
        problem = operator._check({name: info_of(data) for name, data in inputs.items()}, options)
        check_out(out, problem.dst, inputs.items())
        tensors = tensors_among({**inputs, "out": out})
        device = common_device(tensors, check_device(device)) or default_device()
        slab = problem.dst.shape if tensors else _choose_slab(problem, device)
        if slab != problem.dst.shape:
            return _stream(operator, problem, inputs, slab, out, device)
        check_all_fit({**inputs, "dst": problem.dst}, device)
        operands = {name: loaded(name, data) for name, data in inputs.items()}
    result = operator._apply({**operands, "dst": tensors.get("out")}, options, device)
    first = next((data for data in given.values() if not is_untyped(data)), None)
    return deliver(result, out, as_tensor=isinstance(first, Tensor))


def _as_sources(given: Mapping[str, Any]) -> dict[str, Source]:
    """Python's numbers and lists take the type of the first operand that has one."""
    typed = {name: as_source(name, data) for name, data in given.items() if not is_untyped(data)}
    dtype = next((data.dtype for data in typed.values()), np.float32)
    return {
        name: typed[name] if name in typed else as_source(name, data, dtype)
        for name, data in given.items()
    }


def _choose_slab(problem: LayerProblem, device: Device) -> Shape:
    """Halve whichever axis saves the most, until the slab is small or nothing helps."""
    whole = slab = problem.dst.shape

    def cost(size: Shape) -> int:
        part = problem.part(_central(size, whole))
        return part.dst.nbytes + sum(info.nbytes for info in part.inputs.values())

    while problem.dst.nbytes and cost(slab) > within_buffer(SLAB_BYTES, device):
        halves = [
            (*slab[:axis], ceil_div(size, 2), *slab[axis + 1 :])
            for axis, size in enumerate(slab)
            if size > 1 and axis not in problem.whole_axes
        ]
        # Outer axes are quicker to read, which is worth a little more memory.
        least = min(map(cost, halves), default=0)
        half = next((half for half in halves if cost(half) <= 1.1 * least), slab)
        if cost(half) > 0.9 * cost(slab):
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
    slab: Shape,
    out: Any,
    device: Device,
) -> Any:
    smallest = problem.part(_central(slab, problem.dst.shape))
    needed = {**smallest.inputs, "dst": smallest.dst}
    check_all_fit({f"the least part of {name}": info for name, info in needed.items()}, device)
    out = new_result(problem.dst) if out is None else out
    for corner, size in blocks(problem.dst.shape, slab):
        box = box_at(corner, size)
        part = problem.part(box)
        tensors = {
            name: Tensor.from_numpy(read(name, inputs[name], source), device=device)
            for name, source in problem.sources(box).items()
        }
        store(operator._run_once(part, tensors, device), out, box)
    return out
