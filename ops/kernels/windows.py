"""Where along one axis the elements lie that each output of a reduction is made of."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.splitting import ceil_div

# As reduce.wgsl reads it.
SAMPLE = np.dtype([("first", np.int32), ("fraction", np.float32)])


@dataclass(frozen=True)
class Window:
    """Taps at a regular stride. Those outside src are left out.

    Attributes:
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
        return self.dilation == 1 and self.padding == 0 and self.counted == (0, 0)

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def first(self, output: int) -> int:
        return output * self.stride - self.padding

    def travel(self, outputs: int) -> int:
        """The furthest that windows move over so many outputs."""
        return (outputs - 1) * self.stride

    def reach(self, outputs: int, taps: int) -> int:
        return min(self.travel(outputs) + (taps - 1) * self.dilation + 1, self.src_size)

    def useful_taps(self) -> range:
        """Those that meet src for some output, or else the first."""
        first = max(ceil_div(-self.first(self.dst_size - 1), self.dilation), 0)
        end = max(ceil_div(self.src_size - self.first(0), self.dilation), 0)
        return range(self.taps)[first:end] or range(1)

    def covered(self, output: int, outputs: int, tap: int, taps: int) -> range:
        """The part of src that some taps of some outputs meet."""
        low = self.first(output) + tap * self.dilation
        high = self.first(output + outputs - 1) + (tap + taps - 1) * self.dilation + 1
        return range(self.src_size)[max(low, 0) : max(high, 0)]

    def cut(self, outputs: slice) -> tuple[slice, Self]:
        """Return the part of src that some outputs cover, and the window that has only those."""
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
    """Neighbouring taps, wherever a table says. They never move backwards."""

    table: bytes = bytes(SAMPLE.itemsize)

    @classmethod
    def at(cls, positions: NDArray[Any], src_size: int) -> Self:
        """Positions between elements are interpolated, and those outside src take its edge."""
        fractions, firsts = np.modf(np.clip(positions, 0, max(src_size - 1, 0)))
        samples = np.empty(len(positions), SAMPLE)
        samples["first"], samples["fraction"] = firsts, fractions
        return cls(src_size, len(positions), 1 + bool(fractions.any()), table=samples.tobytes())

    @classmethod
    def identity(cls, size: int) -> Self:
        """Return the Sampling that leaves an axis as it is."""
        return cls.at(np.arange(size), size)

    @classmethod
    def around(cls, positions: NDArray[Any], src_size: int, before: int, taps: int) -> Self:
        """The taps start `before` the element below each position, and may lie outside src."""
        samples, below = np.empty(len(positions), SAMPLE), np.floor(positions)
        samples["first"], samples["fraction"] = below - before, positions - below
        return cls(src_size, len(positions), taps, table=samples.tobytes())

    @property
    def samples(self) -> NDArray[Any]:
        return np.frombuffer(self.table, SAMPLE)

    def samples_from(self, output: int, outputs: int) -> bytes:
        """Part of the table, counted from its first tap that lies in src."""
        samples = self.samples[output : output + outputs].copy()
        samples["first"] -= max(self.first(output), 0)
        return samples.tobytes()

    def cut(self, outputs: slice) -> tuple[slice, Self]:
        covered, window = super().cut(outputs)
        return covered, replace(window, table=self.samples_from(outputs.start, window.dst_size))

    def starting_in(self, part: slice) -> slice:
        """Return the outputs whose first tap lies in a part of src."""
        return slice(*np.searchsorted(self.samples["first"], (part.start, part.stop)).tolist())

    def between(self, part: slice, outputs: slice) -> Self:
        """Return the Sampling of some outputs from a part of src that holds all their taps."""
        samples = self.samples[outputs].copy()
        samples["first"] -= part.start
        return replace(
            self, src_size=part.stop - part.start, dst_size=len(samples), table=samples.tobytes()
        )

    def first(self, output: int) -> int:
        return int(self.samples["first"][output])

    def travel(self, outputs: int) -> int:
        firsts = self.samples["first"]
        return int(np.max(firsts[outputs - 1 :] - firsts[: len(firsts) - outputs + 1]))


@dataclass(frozen=True)
class Filter(Sampling):
    """Neighbouring taps, which all lie in src. `filters` has a float32 weight for each."""

    filters: bytes = np.float32(1).tobytes()

    @classmethod
    def weighing(cls, positions: NDArray[Any], weights: NDArray[Any], src_size: int) -> Self:
        """Both are (outputs, taps). A position past an edge takes the edge."""
        positions, taps = positions.clip(0, src_size - 1), min(positions.shape[1], src_size)
        samples = np.zeros(len(positions), SAMPLE)
        samples["first"] = np.minimum(positions[:, 0], src_size - taps)
        filters, outputs = np.zeros((len(positions), taps)), np.arange(len(positions))[:, None]
        np.add.at(filters, (outputs, positions - samples["first"][:, None]), weights)
        packed = filters.astype(np.float32).tobytes()
        return cls(src_size, len(positions), taps, table=samples.tobytes(), filters=packed)

    @property
    def weights(self) -> NDArray[np.float32]:
        return np.frombuffer(self.filters, np.float32).reshape(-1, self.taps)

    def cut(self, outputs: slice) -> tuple[slice, Self]:
        covered, window = super().cut(outputs)
        return covered, replace(window, filters=self.weights[outputs].tobytes())
