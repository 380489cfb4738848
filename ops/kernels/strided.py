"""Strided views of buffers: cutting their boxes into pieces, and copying from one to another."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ..core.plan import Dispatch, Memory, Params, Range, Ranges, Shader, fold_grid
from ..core.splitting import Shape, blocks, ceil_div, dot, even_size, merged_axes, span
from ..core.tensor_info import TensorInfo

RANK = 7
ELEMENTS_PER_THREAD = 4
# Eight words fill a 32-byte sector of memory.
SECTOR_BITS = 3
# A copy that transposes nothing takes 64 elements of a row together, since few rows start a sector.
ROW_BITS = 6
# An axis of at least this many elements can fill one side of a workgroup's patch.
LONG = 16
# The types that carry bits unchanged, by size.
PLAIN_TYPES = {1: "uint8", 2: "uint16", 4: "int32"}


class View(NamedTuple):
    """A strided view of a buffer, which says where the elements of a box lie.

    Attributes:
        memory: The buffer.
        strides: The stride along each axis, in elements. It may be zero or negative.
        start: The position of the box's first element.
        beyond: How many further elements a kernel may read after each, up to the buffer's end.
    """

    memory: Memory
    strides: Shape
    start: int = 0
    beyond: int = 0

    def bind(self, corner: Shape, size: Shape) -> tuple[Range, int]:
        """Return the range to bind for a part of the box, and the corner's offset in that range."""
        below = sum(min((n - 1) * stride, 0) for n, stride in zip(size, self.strides, strict=True))
        lowest = self.start + dot(corner, self.strides) + below
        beyond = min(self.beyond, max(self.memory.length - lowest - span(size, self.strides), 0))
        bound, base = self.memory.bind(lowest, span(size, self.strides) + beyond)
        return bound, base - below

    def fits(self, size: Shape) -> bool:
        """Return whether one binding can hold a part of this size."""
        can_bind = span(size, self.strides) + self.beyond <= self.memory.bindable_length
        return can_bind or (self.beyond > 0 and self.memory.fits_one_binding)


def block_that_fits(shape: Shape, views: Collection[View], fits: Callable[[Shape], bool]) -> Shape:
    """Return a size of pieces of `shape` that every view can bind and that `fits` accepts.

    Unlike `largest_block`, this halves any axis, since views may disagree on which is outermost.
    """
    size = shape
    while (view := next((each for each in views if not each.fits(size)), None)) or not fits(size):
        if max(size) == 1:
            if view is None:
                break
            raise ValidationError(
                f"one row of {view.memory.name} is more than this device can bind."
            )
        spans = [(n - 1) * abs(view.strides[a]) if view else n for a, n in enumerate(size)]
        axis = spans.index(max(spans))
        size = (*size[:axis], even_size(shape[axis], ceil_div(size[axis], 2)), *size[axis + 1 :])
    return size


def strided_piece(views: Mapping[str, View], corner: Shape, size: Shape) -> tuple[Ranges, Params]:
    """Return each view's binding for one piece, and the params that `strided_params` declares."""
    ranges: Ranges = {}
    params: Params = {f"size_{axis}": n for axis, n in enumerate(size)}
    for name, view in views.items():
        ranges[name], params[f"{name}_base"] = view.bind(corner, size)
        params |= {f"{name}_stride_{axis}": n for axis, n in enumerate(view.strides)}
    return ranges, params


def pieces_of(shape: Shape, views: Mapping[str, View], most: int) -> Iterator[tuple[Shape, Shape]]:
    """Yield the corner and size of each piece that the views can bind, of up to `most` elements."""
    block = block_that_fits(shape, views.values(), lambda size: math.prod(size) <= most)
    return blocks(shape, block)


def plan_copy(
    shape: Shape,
    src: View,
    dst: View,
    limits: Limits,
    *,
    widen: str | None = None,
    is_float16: bool = False,
) -> list[Dispatch]:
    """Return the dispatches that copy a box of up to seven axes from one View to another.

    If dst holds src's elements widened to 32 bits, `widen` names src's type. With `is_float16`,
    a device that has f16 stores single elements without atomics.
    """
    if 0 in shape:
        return []
    shape, src, dst = _with_densest_axes_last(shape, src, dst)
    gathered, gather_stride = _elements_per_word(shape, src, dst), src.strides[-1]
    if gathered > 1:
        shape, src, dst = _in_words(shape, src, dst, gathered)
    src = src._replace(beyond=(gathered - 1) * gather_stride)
    threads = limits.usual_threads
    shader = Shader.of(
        "strided_copy.wgsl",
        src_dtype=widen or PLAIN_TYPES[src.memory.itemsize],
        dst_dtype="float32" if widen and "float" in widen else PLAIN_TYPES[dst.memory.itemsize],
        gathered=gathered,
        is_float16=is_float16 and dst.memory.itemsize == 2,
        threads=threads,
        elements_per_thread=ELEMENTS_PER_THREAD,
    )
    least_bits = ROW_BITS if abs(src.strides[-1]) <= abs(src.strides[-2]) else SECTOR_BITS
    patch_bits = _patch_bits(shape[-2], shape[-1], threads * ELEMENTS_PER_THREAD, least_bits)

    def patches(size: Shape) -> Shape:
        return tuple(ceil_div(n, 1 << bits) for n, bits in zip(size[-2:], patch_bits, strict=True))

    def workgroups(size: Shape) -> int:
        return math.prod(size[:-2] + patches(size))

    def work(size: Shape) -> int:
        return math.prod(size) * 2 * dst.memory.itemsize * WORK_PER_BYTE

    def fits(size: Shape) -> bool:
        has_grid = workgroups(size) <= limits.workgroups
        return has_grid and work(size) <= limits.max_work_per_submission

    steps = []
    for corner, size in blocks(shape, block_that_fits(shape, (src, dst), fits)):
        src_range, src_base = src.bind(corner, size)
        dst_range, dst_base = dst.bind(corner, size)
        axes = list(zip(size, src.strides, dst.strides, itertools.repeat(0)))
        params: Params = {
            "outer_axes": tuple(itertools.chain(*reversed(axes[:-2]))),
            "size": size[-2:],
            "src_strides": src.strides[-2:],
            "dst_strides": dst.strides[-2:],
            "patches": patches(size),
            "patch_bits": patch_bits,
            "src_base": src_base,
            "dst_base": dst_base,
            "gather_stride": gather_stride,
            "workgroups": workgroups(size),
        }
        ranges, grid = {"src": src_range, "dst": dst_range}, fold_grid(workgroups(size), limits)
        steps.append(Dispatch(shader, ranges, params, grid, work(size)))
    return steps


class Placement(NamedTuple):
    """A strided view of a named tensor of any type. `strides` and `start` count elements."""

    name: str
    info: TensorInfo
    strides: Shape
    start: int = 0


def plan_move(shape: Shape, src: Placement, dst: Placement, limits: Limits) -> list[Dispatch]:
    """Return the dispatches that copy a box of any rank and type, bit for bit.

    The bytes move in the widest unit, up to four bytes, that the sizes, strides and starts allow.
    """
    if 0 in shape:
        return []
    itemsize = src.info.dtype.itemsize
    byte_strides = [(*(stride * itemsize for stride in side.strides), 1) for side in (src, dst)]
    shape, all_strides = merged_axes((*shape, itemsize), byte_strides)
    starts = [side.start * itemsize for side in (src, dst)]
    outer_strides = [stride for strides in all_strides for stride in strides[:-1]]
    is_run = all(strides[-1] == 1 for strides in all_strides)
    unit = math.gcd(4, shape[-1], *starts, *outer_strides) if is_run else 1
    in_units = [(*(n // unit for n in strides[:-1]), strides[-1]) for strides in all_strides]
    shape, all_strides = merged_axes((*shape[:-1], shape[-1] // unit), in_units)
    spare = max(len(shape) - RANK, 0)
    steps = []
    for index in itertools.product(*map(range, shape[:spare])):
        source, destination = (
            View(
                Memory(side.name, ceil_div(side.info.nbytes, unit), unit, limits),
                strides[spare:],
                start // unit + dot(index, strides[:spare]),
            )
            for side, strides, start in zip((src, dst), all_strides, starts, strict=True)
        )
        is_float16 = src.info.dtype.name == "float16"
        steps += plan_copy(shape[spare:], source, destination, limits, is_float16=is_float16)
    return steps


def _with_densest_axes_last(shape: Shape, src: View, dst: View) -> tuple[Shape, View, View]:
    """Reorder the axes so that the densest come last, and pad them to the shader's `RANK` axes."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    axes.sort(key=lambda axis: dst.strides[axis], reverse=True)
    axes[:-1] = sorted(axes[:-1], key=lambda axis: abs(src.strides[axis]), reverse=True)
    # A workgroup copies a patch of the last two axes. If that is tiny, it takes longer rows.
    if len(axes) > 2 and shape[axes[-2]] < LONG and shape[axes[-2]] * shape[axes[-1]] < LONG**2:
        long_axes = [axis for axis in axes[:-2] if shape[axis] >= LONG] or [axes[-2]]
        rows = min(long_axes, key=lambda axis: min(abs(src.strides[axis]), dst.strides[axis]))
        axes.remove(rows)
        axes.insert(-1, rows)

    def arranged(values: Shape, spare: int) -> Shape:
        return (spare,) * (RANK - len(axes)) + tuple(values[axis] for axis in axes)

    src, dst = (view._replace(strides=arranged(view.strides, 0)) for view in (src, dst))
    return arranged(shape, 1), src, dst


def _elements_per_word(shape: Shape, src: View, dst: View) -> int:
    """Return how many narrow elements a thread can store as one word, which avoids atomics."""
    count = 4 // dst.memory.itemsize
    are_words = all(number % count == 0 for number in (shape[-1], dst.start, *dst.strides[:-1]))
    can_bind = 0 <= count * src.strides[-1] <= src.memory.bindable_length
    return count if are_words and dst.strides[-1] == 1 and can_bind else 1


def _in_words(shape: Shape, src: View, dst: View, count: int) -> tuple[Shape, View, View]:
    """Restate a copy so that each element of dst is a word of `count` narrow elements."""
    words = Memory(dst.memory.name, ceil_div(dst.memory.length, count), 4, dst.memory.limits)
    src = src._replace(strides=(*src.strides[:-1], src.strides[-1] * count))
    dst = View(words, (*(stride // count for stride in dst.strides[:-1]), 1), dst.start // count)
    return (*shape[:-1], shape[-1] // count), src, dst


def _patch_bits(rows: int, columns: int, elements: int, least_bits: int) -> Shape:
    """Return log2 of the rows and of the columns of the patch that one workgroup copies.

    A patch has `least_bits` for its columns, or as many more as it takes to keep its threads busy.
    """
    bits = elements.bit_length() - 1
    column_bits = min((columns - 1).bit_length(), max(least_bits, bits - (rows - 1).bit_length()))
    return bits - column_bits, column_bits
