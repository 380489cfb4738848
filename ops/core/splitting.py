"""Shapes and boxes, for cutting work into pieces within a device's limits."""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

Shape = tuple[int, ...]
Box = tuple[slice, ...]
# A box, in which an axis may be several slices that are joined in their order.
Region = tuple[slice | tuple[slice, ...], ...]


def ceil_div(number: int, divisor: int) -> int:
    """Divide integers, rounding up."""
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    """Round `number` up to a multiple of `multiple`."""
    return ceil_div(number, multiple) * multiple


def dot(index: Sequence[int], strides: Sequence[int]) -> int:
    """Return the offset of the element at `index`: the dot product of index and strides."""
    return sum(itertools.starmap(operator.mul, zip(index, strides, strict=True)))


def dense_strides(shape: Sequence[int]) -> Shape:
    """Return the strides, in elements, of a dense row-major array."""
    return (*itertools.accumulate(reversed(shape), operator.mul, initial=1),)[-2::-1]


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Return how many elements a strided box spans, from its lowest offset to its highest."""
    return dot([size - 1 for size in shape], [*map(abs, strides)]) + 1 if all(shape) else 0


def merged_axes(shape: Shape, all_strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Describe strided views of one shape with the fewest axes, but at least one.

    Axes of size 1 are dropped, and neighbouring axes are merged if they are contiguous in every
    view. The result is the new shape, and each view's new strides.
    """
    axes: list[tuple[int, Shape]] = []
    for axis, size in enumerate(shape):
        steps = tuple(strides[axis] for strides in all_strides)
        if axes and axes[-1][1] == tuple(size * step for step in steps):
            axes[-1] = axes[-1][0] * size, steps
        elif size != 1:
            axes.append((size, steps))
    sizes, merged = zip(*axes or [(1, (0,) * len(all_strides))], strict=True)
    return sizes, list(zip(*merged, strict=True))


def largest_block(shape: Shape, fits: Callable[[Shape], bool]) -> Shape:
    """Return the block shape that cuts `shape` into few, even pieces that all satisfy `fits`.

    Outer axes are cut first, so each block is contiguous in row-major order. If `fits` accepts a
    block, it must accept every smaller one. If it accepts none, the result is a single element.
    """
    if fits(shape):
        return shape

    def cut(axis: int, size: int) -> Shape:
        return (1,) * axis + (size,) + shape[axis + 1 :]

    axis = next((axis for axis in range(len(shape)) if fits(cut(axis, 1))), None)
    if axis is None:
        return (1,) * len(shape)
    sizes = range(1, shape[axis] + 1)
    largest = bisect.bisect(sizes, False, key=lambda size: not fits(cut(axis, size)))
    return cut(axis, even_size(shape[axis], largest))


def largest_count(total: int, fits: Callable[[int], bool]) -> int:
    """Return the size that cuts `total` into few, even pieces that all satisfy `fits`."""
    return largest_block((total,), lambda block: fits(block[0]))[0]


def runs(total: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and length of each piece of `range(total)`, cut every `size` elements."""
    return ((start, min(size, total - start)) for start in range(0, total, size))


def even_size(total: int, largest: int) -> int:
    """Return the smallest size that cuts `total` into no more pieces than `largest` does."""
    return ceil_div(total, ceil_div(total, largest))


def blocks(shape: Shape, block: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Yield the start and the shape of each block, in row-major order."""
    starts = [range(0, size, step) for size, step in zip(shape, block, strict=True)]
    for start in itertools.product(*starts):
        remaining = [size - first for size, first in zip(shape, start, strict=True)]
        yield start, tuple(map(min, block, remaining))


def split(shape: Shape, fits: Callable[[Shape], bool]) -> Iterator[tuple[Shape, Shape]]:
    """Yield the start and the shape of few, even blocks that all satisfy `fits`."""
    return blocks(shape, largest_block(shape, fits))


def box_at(corner: Shape, size: Shape) -> Box:
    """Return the box of shape `size` that starts at `corner`."""
    return tuple(slice(start, start + n) for start, n in zip(corner, size, strict=True))


def shape_of(box: Box) -> Shape:
    """Return the shape of a box whose slices all have a start and a stop."""
    return tuple(part.stop - part.start for part in box)


def whole_box(shape: Shape) -> Box:
    """Return the box that covers all of `shape`."""
    return tuple(slice(0, size) for size in shape)


def overlap(one: Box, other: Box) -> tuple[Box, Box]:
    """Return where two boxes overlap, relative to each. Both are empty if they do not."""
    ends = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True)]

    def within(box: Box) -> Box:
        pairs = zip(ends, (part.start for part in box), strict=True)
        return tuple(slice(start - at, max(start, stop) - at) for (start, stop), at in pairs)

    return within(one), within(other)


def with_axis(box: Box, axis: int, part: slice) -> Box:
    """Return `box` with its slice along `axis` replaced by `part`."""
    return (*box[:axis], part, *box[axis + 1 :])


def broadcast_box(box: Box, shape: Shape) -> Box:
    """Return the box of an operand of `shape` that a box of the broadcast result reads."""
    own = box[len(box) - len(shape) :]
    return tuple(part if size > 1 else slice(None) for size, part in zip(shape, own, strict=True))


def slices_of(part: slice | tuple[slice, ...]) -> tuple[slice, ...]:
    """Return one axis of a Region as a tuple of slices."""
    return (part,) if isinstance(part, slice) else part


def count_blocks(shape: Shape, block: Shape) -> int:
    """Return the number of blocks that cover `shape`."""
    return math.prod(map(ceil_div, shape, block))
