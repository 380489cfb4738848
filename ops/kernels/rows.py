"""The kernel that normalises rows in one pass, since a team of threads can hold a whole row."""

import math
from collections.abc import Mapping

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.plan import DENSE, Dispatch, Memory, PlanBuilder, Shader, fold_grid
from ..core.splitting import Shape, ceil_div, merged_axes
from .elementwise import ElementwiseOp, broadcast_strides
from .reduction import FIELD_BYTES, FIELDS
from .strided import View, strided_piece
from .teams import Team

# A thread usually holds this many elements, and at most this many loads of one element or four.
USUAL_ELEMENTS, MAX_LOADS = 16, 16


def in_one_pass(
    op: ElementwiseOp, function: str, axes: Shape, builder: PlanBuilder
) -> Dispatch | None:
    """Return one dispatch that reduces src's last axes and then applies `op`, or None if none can.

    `op` reads the `FIELDS` of the reduction `function` as inputs.
    """
    limits, shape, fields = builder.limits, op.dst.shape, FIELDS[function]
    first = len(shape) - len(axes)
    length = math.prod(shape[first:])
    width = 1 if length % 4 else 4
    loads = length // width
    threads = limits.usual_threads
    team = Team.for_row(length, USUAL_ELEMENTS, threads)
    is_last = sorted(axes) == [*range(first, len(shape))]
    state_bytes = (threads + team.outputs) * FIELD_BYTES * len(fields)
    has_room = state_bytes <= limits.max_compute_workgroup_storage_size
    # On a software adapter a barrier costs more than the second pass.
    if not (is_last and has_room) or builder.target.is_software or op.is_checked:
        return None
    names = ["src", *(name for name in op.expression.inputs if name not in ("src", *fields))]
    memories = {name: builder.memory(name, op.tensors[name], width) for name in (*names, "dst")}
    found = _views(memories, op, first, width)
    if found is None or loads > team.size * MAX_LOADS:
        return None
    rows, views = found
    size, workgroups = (*rows, loads), ceil_div(math.prod(rows), team.outputs)
    work = WORK_PER_BYTE * sum(op.tensors[name].nbytes for name in views)
    fits = workgroups <= limits.workgroups and work <= limits.max_work_per_submission
    if not (fits and all(view.fits(size) for view in views.values())):
        return None
    bindings = (*(f"input_{number}" for number in range(len(names))), "dst")
    ranges, params = strided_piece(
        dict(zip(bindings, views.values(), strict=True)), (0,) * len(size), size
    )
    expression, params["constants"] = op.expression.for_shader([*names, *fields])
    params["rows"] = math.prod(rows)
    shader = Shader.of(
        "normalize_rows.wgsl",
        algebra=function,
        fields=tuple(fields),
        expression=expression,
        dtypes=tuple(zip(bindings, (op.tensors[name].dtype.name for name in views), strict=True)),
        rank=len(size),
        team=team,
        load_width=width,
        loads=ceil_div(loads, team.size),
    )
    return Dispatch(shader, ranges, params, fold_grid(workgroups, limits), work)


def _views(
    memories: Mapping[str, Memory], op: ElementwiseOp, first: int, width: int
) -> tuple[Shape, dict[str, View]] | None:
    """Return the shape that indexes the rows, and each tensor's View of (rows, loads in a row).

    A row spans the axes from `first` on. The result is None unless every tensor is dense, holds
    floats, and is not broadcast within a row.
    """
    shape, all_strides = op.dst.shape, []
    for name, memory in memories.items():
        info = op.tensors[name]
        has_rows = info.dtype.kind == "f" and info.shape[first - len(shape) :] == shape[first:]
        if not has_rows or memory.band != DENSE:
            return None
        all_strides.append(broadcast_strides(info.shape, shape)[:first])
    rows, all_strides = merged_axes(shape[:first], all_strides)
    return rows, {
        name: View(memory, (*(stride // width for stride in strides), 1))
        for (name, memory), strides in zip(memories.items(), all_strides, strict=True)
    }
