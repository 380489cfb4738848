"""Plans a copy between two layouts: a transposition, or the packing of weights."""

import math
from typing import NamedTuple

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from .splitting import Memory, Shape, blocks, ceil_div, dot, even_size, fold_grid, span
from .steps import Dispatch, Param, Shader

RANK = 5
ELEMENTS_PER_THREAD = 4
MAX_THREADS = 256
# Eight elements fill a 32-byte sector of memory.
SECTOR_BITS = 3


class View(NamedTuple):
    """Where the elements of a box lie in memory."""

    memory: Memory
    strides: Shape
    start: int = 0


def plan_copy(shape: Shape, src: View, dst: View, limits: Limits) -> list[Dispatch]:
    """Copy a box of up to five axes of 32-bit elements."""
    if 0 in shape:
        return []
    shape, src, dst = _with_densest_axes_last(shape, src, dst)
    threads = min(MAX_THREADS, limits.threads)
    shader = Shader.of(
        "strided_copy.wgsl", threads=threads, elements_per_thread=ELEMENTS_PER_THREAD
    )
    patch_bits = _patch_bits(shape[-2], shape[-1], threads * ELEMENTS_PER_THREAD)

    def patches(size: Shape) -> Shape:
        return tuple(ceil_div(n, 1 << bits) for n, bits in zip(size[-2:], patch_bits, strict=True))

    def workgroups(size: Shape) -> int:
        return math.prod(size[:-2] + patches(size))

    def work(size: Shape) -> int:
        return math.prod(size) * (src.memory.itemsize + dst.memory.itemsize) * WORK_PER_BYTE

    def axis_to_cut(size: Shape) -> int | None:
        for view in (src, dst):
            if span(size, view.strides) > view.memory.reach:
                return max(range(RANK), key=lambda axis: (size[axis] - 1) * view.strides[axis])
        if workgroups(size) > limits.workgroups or work(size) > limits.max_work_per_submission:
            return size.index(max(size))
        return None

    # The two sides disagree on which axis is outermost, so halve whichever is at fault.
    block = shape
    while (axis := axis_to_cut(block)) is not None:
        block = (
            *block[:axis],
            even_size(shape[axis], ceil_div(block[axis], 2)),
            *block[axis + 1 :],
        )

    steps = []
    for start, size in blocks(shape, block):
        ranges = {}
        params: dict[str, Param] = {
            "outer_size": size[:-2],
            "size": size[-2:],
            "patches": patches(size),
            "patch_bits": patch_bits,
            "workgroups": workgroups(size),
        }
        for side, view in (("src", src), ("dst", dst)):
            first = view.start + dot(start, view.strides)
            ranges[side], params[f"{side}_base"] = view.memory.bind(first, span(size, view.strides))
            params[f"{side}_outer_strides"] = view.strides[:-2]
            params[f"{side}_strides"] = view.strides[-2:]
        steps.append(
            Dispatch(shader, ranges, params, fold_grid(workgroups(size), limits), work(size))
        )
    return steps


def _with_densest_axes_last(shape: Shape, src: View, dst: View) -> tuple[Shape, View, View]:
    """Reorder the axes as the shader wants them, and make them five."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    axes.sort(key=lambda axis: dst.strides[axis], reverse=True)
    axes[:-1] = sorted(axes[:-1], key=lambda axis: src.strides[axis], reverse=True)

    def arranged(values: Shape) -> Shape:
        return (1,) * (RANK - len(axes)) + tuple(values[axis] for axis in axes)

    src, dst = (view._replace(strides=arranged(view.strides)) for view in (src, dst))
    return arranged(shape), src, dst


def _patch_bits(rows: int, columns: int, elements: int) -> Shape:
    """A patch is one sector wide, or as much wider as it takes to keep its threads busy."""
    bits = elements.bit_length() - 1
    column_bits = min((columns - 1).bit_length(), max(SECTOR_BITS, bits - (rows - 1).bit_length()))
    return bits - column_bits, column_bits
