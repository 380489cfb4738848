"""Windows along one axis: which elements of src each output of a pooling or resampling reads."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.splitting import ceil_div

# An entry of a Sampling's table, as shaders read it: the first tap and the position's fraction.
SAMPLE = np.dtype([("first", np.int32), ("fraction", np.float32)])


@dataclass(frozen=True)
class Window:
    """A sliding window along one axis, at a regular stride. Taps outside src are left out.

    Attributes:
        src_size: The length of the axis in src.
        dst_size: The number of outputs.
        taps: The number of elements that one window reads.
        stride: The distance between the windows of neighbouring outputs.
        dilation: The distance between taps.
        padding: How far before src the first window starts.
        counted: How far before and after src taps still count towards an average's divisor.
    """

    src_size: int = 1
    dst_size: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    counted: tuple[int, int] = (0, 0)

    @property
    def is_plain(self) -> bool:
        """Whether there is no dilation, no padding before src, and no padding that is counted."""
        return self.dilation == 1 and self.padding == 0 and self.counted == (0, 0)

    @property
    def extent(self) -> int:
        """The length that one window spans, from its first tap to its last."""
        return (self.taps - 1) * self.dilation + 1

    def first(self, output: int) -> int:
        """Return the position in src of an output's first tap, which is negative in padding."""
        return output * self.stride - self.padding

    def travel(self, outputs: int) -> int:
        """Return the furthest that the window moves across this many consecutive outputs."""
        return (outputs - 1) * self.stride

    def src_span(self, outputs: int, taps: int) -> int:
        """Return the longest span of src that this many consecutive outputs and taps can read."""
        return min(self.travel(outputs) + (taps - 1) * self.dilation + 1, self.src_size)

    def useful_taps(self) -> range:
        """Return the range of taps that can fall inside src, or only the first tap if none can."""
        first = max(ceil_div(-self.first(self.dst_size - 1), self.dilation), 0)
        end = max(ceil_div(self.src_size - self.first(0), self.dilation), 0)
        return range(self.taps)[first:end] or range(1)

    def covered(self, output: int, outputs: int, tap: int, taps: int) -> range:
        """Return the range of src that a run of taps reads for a run of outputs.

        The runs start at `output` and `tap`, and have the lengths `outputs` and `taps`.
        """
        low = self.first(output) + tap * self.dilation
        high = self.first(output + outputs - 1) + (tap + taps - 1) * self.dilation + 1
        return range(self.src_size)[max(low, 0) : max(high, 0)]

    def cut(self, outputs: slice) -> tuple[slice, Self]:
        """Return the slice of src that some outputs read, and their Window within that slice."""
        count, (before, after) = outputs.stop - outputs.start, self.counted
        covered = self.covered(outputs.start, count, 0, self.taps)
        return slice(covered.start, covered.stop), replace(
            self,
            src_size=len(covered),
            dst_size=count,
            padding=covered.start - self.first(outputs.start),
            counted=(before + covered.start, after + self.src_size - covered.stop),
        )


@dataclass(frozen=True)
class Sampling(Window):
    """A Window of adjacent taps, whose start for each output comes from a table.

    The starts never decrease. `table` holds one `SAMPLE` for each output.
    """

    table: bytes = bytes(SAMPLE.itemsize)

    @classmethod
    def at(cls, positions: NDArray[Any], src_size: int) -> Self:
        """Build the Sampling that interpolates linearly at `positions`, clamped to src's edges.

        It has one tap if all the positions are whole, and otherwise two.
        """
        inside = np.clip(positions, 0, max(src_size - 1, 0))
        return cls.around(inside, src_size, before=0, taps=2 if np.any(inside % 1) else 1)

    @classmethod
    def identity(cls, size: int) -> Self:
        """Return the Sampling that leaves an axis as it is."""
        return cls.at(np.arange(size), size)

    @classmethod
    def around(cls, positions: NDArray[Any], src_size: int, before: int, taps: int) -> Self:
        """Build a Sampling whose taps start `before` elements below the floor of each position.

        The taps may lie outside src.
        """
        samples, below = np.empty(len(positions), SAMPLE), np.floor(positions)
        samples["first"], samples["fraction"] = below - before, positions - below
        return cls(src_size, len(positions), taps, table=samples.tobytes())

    @property
    def samples(self) -> NDArray[Any]:
        """The table, as an array of `SAMPLE`."""
        return np.frombuffer(self.table, SAMPLE)

    def cut(self, outputs: slice) -> tuple[slice, Self]:
        """Return the slice of src that some outputs read, and their Sampling within that slice."""
        covered, window = super().cut(outputs)
        samples = self.samples[outputs.start : outputs.start + window.dst_size].copy()
        samples["first"] -= max(self.first(outputs.start), 0)
        return covered, replace(window, table=samples.tobytes())

    def starting_in(self, part: slice) -> slice:
        """Return the outputs whose first tap lies in a part of src."""
        return slice(*np.searchsorted(self.samples["first"], (part.start, part.stop)).tolist())

    def between(self, part: slice, outputs: slice) -> Self:
        """Return the Sampling of some outputs from a part of src that holds all their taps."""
        samples = self.samples[outputs].copy()
        samples["first"] -= part.start
        src_size = part.stop - part.start
        return replace(self, src_size=src_size, dst_size=len(samples), table=samples.tobytes())

    def first(self, output: int) -> int:
        """Look up the position in src of an output's first tap."""
        return int(self.samples["first"][output])

    def travel(self, outputs: int) -> int:
        """Search the table for the furthest move across this many consecutive outputs."""
        firsts = self.samples["first"]
        return int(np.max(firsts[outputs - 1 :] - firsts[: len(firsts) - outputs + 1]))


@dataclass(frozen=True)
class Filter(Sampling):
    """A Sampling with explicit weights, whose taps all lie inside src.

    `filters` holds a float32 weight for each tap of each output.
    """

    filters: bytes = np.float32(1).tobytes()

    @classmethod
    def from_weights(cls, positions: NDArray[Any], weights: NDArray[Any], src_size: int) -> Self:
        """Build a Filter from the positions and weights of its taps, both (outputs, taps).

        The weight of a position beyond an edge of src is added to the element at that edge.
        """
        positions, taps = positions.clip(0, src_size - 1), min(positions.shape[1], src_size)
        samples = np.zeros(len(positions), SAMPLE)
        samples["first"] = np.minimum(positions[:, 0], src_size - taps)
        filters, outputs = np.zeros((len(positions), taps)), np.arange(len(positions))[:, None]
        np.add.at(filters, (outputs, positions - samples["first"][:, None]), weights)
        packed = filters.astype(np.float32).tobytes()
        return cls(src_size, len(positions), taps, table=samples.tobytes(), filters=packed)

    @property
    def weights(self) -> NDArray[np.float32]:
        """The weights, as an array of shape (outputs, taps)."""
        return np.frombuffer(self.filters, np.float32).reshape(-1, self.taps)

    def cut(self, outputs: slice) -> tuple[slice, Self]:
        """Return the slice of src that some outputs read, and the Filter with their weights."""
        covered, window = super().cut(outputs)
        return covered, replace(window, filters=self.weights[outputs].tobytes())
