"""A pad as the shader sees it: rows of blocks of bytes, with unchanged axes merged."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..core.splitting import ceil_div
from ..core.tensor_info import TensorInfo

Interval = tuple[int, int]  # start and end


class Axis(NamedTuple):
    """One axis of a pad: its size in src, its leading padding and crop, and its size in dst."""

    size: int
    before: int
    cropped: int  # from the start
    dst_size: int

    @property
    def is_unchanged(self) -> bool:
        """Whether the axis is neither padded nor cropped."""
        return self == (self.size, 0, 0, self.size)

    def sources(self, mode: str, start: int, end: int) -> list[Interval]:
        """Return the intervals of src that dst's indices from `start` to `end` read."""
        size = self.size
        start, end = (index + self.cropped - self.before for index in (start, end))
        if mode == "constant":
            return [(max(start, 0), min(end, size))] if max(start, 0) < min(end, size) else []
        if mode == "edge" or size == 1:
            return [(min(max(start, 0), size - 1), min(max(end, 1), size))]
        # The padded axis is copies of src, of which every other one may be mirrored.
        period = size - 1 if mode == "reflect" else size
        if end - start >= 2 * period:
            return [(0, size)]
        intervals = []
        for copy in range(start // period, (end - 1) // period + 1):
            low, high = max(start - copy * period, 0), min(end - copy * period, period)
            is_mirrored = mode != "wrap" and copy % 2 == 1
            intervals.append((size - high, size - low) if is_mirrored else (low, high))
        return intervals


@dataclass(frozen=True)
class Layout:
    """The axes and mode of a pad, in the form that the shader takes.

    A row is the innermost axis that changes, and a block is all the bytes inside that axis.
    """

    axes: tuple[Axis, ...]  # The last is the row.
    block_bytes: int
    mode: str

    @classmethod
    def of(cls, src: TensorInfo, amounts: Sequence[tuple[int, int]], mode: str) -> Self:
        """Build the layout for padding `src`, merging neighbouring axes that do not change."""
        axes: list[Axis] = []
        for size, (before, after) in zip(src.shape, amounts, strict=True):
            if before == after == 0 and axes and axes[-1].is_unchanged:
                size *= axes.pop().size
            axes.append(Axis(size, max(before, 0), max(-before, 0), before + size + after))
        inner = axes.pop().size if axes and axes[-1].is_unchanged else 1
        return cls(tuple(axes) or (Axis(1, 0, 0, 1),), inner * src.dtype.itemsize, mode)

    @property
    def row_in_bytes(self) -> Axis:
        """The last axis, counted in bytes instead of blocks."""
        return Axis(*(count * self.block_bytes for count in self.axes[-1]))

    @property
    def repeats(self) -> bool:
        """Whether the padding may hold more than one copy of an axis."""
        return self.mode not in ("constant", "edge") and any(
            max(axis.before, axis.cropped + axis.dst_size - axis.before - axis.size) >= axis.size
            for axis in self.axes
        )

    def sources(self, start: int, end: int, depth: int = 0) -> Iterator[Interval]:
        """Yield ranges of src's bytes that include all that a range of dst's bytes reads."""
        if depth == len(self.axes):
            yield start, end
            return
        axis, inner = self.axes[depth], self.axes[depth + 1 :]
        src_step = self.block_bytes * math.prod(each.size for each in inner)
        dst_step = self.block_bytes * math.prod(each.dst_size for each in inner)
        # Whole slices of this axis, and part of one at either end.
        first_whole, end_whole = ceil_div(start, dst_step), end // dst_step
        if first_whole < end_whole:
            for low, high in axis.sources(self.mode, first_whole, end_whole):
                yield low * src_step, high * src_step
        for index in {start // dst_step, (end - 1) // dst_step}:
            if first_whole <= index < end_whole:
                continue
            part = max(start - index * dst_step, 0), min(end - index * dst_step, dst_step)
            for source, _ in axis.sources(self.mode, index, index + 1):
                for low, high in self.sources(*part, depth + 1):
                    yield source * src_step + low, source * src_step + high
