"""Where the windows of a scan lie, and how they are weighted.

Every shape here is (samples, depth, height, width). An image has a depth of 1.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from ..core.arrays import Array
from ..core.splitting import Box, Shape, round_up

SPATIAL_AXES = (1, 2, 3)
# The Gaussian's standard deviation as a fraction of the window, in both MONAI and nnU-Net.
SIGMA_PER_SIZE = 0.125
# MONAI's lowest weight, so that results agree with its sliding_window_inference(mode="gaussian").
LEAST_WEIGHT = 1e-3
# The weights in a halo, from its outer edge inwards. They vanish beside 1, and float32 still holds
# a product of three. Where only halos cover the scan's edge, the innermost decides.
HALO_WEIGHTS = 2**-36, 2**-20
# Slabs across an earlier axis are read faster, so a later one is swept only if this much longer.
LONGER = 1.5


class Scale(NamedTuple):
    """Along one axis, a network turns `size` elements into `size * factor - margin`."""

    factor: Fraction = Fraction(1)
    margin: int = 0

    def of(self, size: int) -> int:
        """Return the output's size for an input of this size."""
        return math.floor(size * self.factor) - self.margin


class Extent(NamedTuple):
    """The size of an output for a whole scan, and how each axis follows the input's size."""

    size: Shape
    scales: Sequence[Scale]


class Halo(NamedTuple):
    """The margin of a window in which a network's results are poor, along each spatial axis.

    Attributes:
        sizes: The margin's width, in elements of the input.
        multiples: Windows start at multiples of these, so that all pool the same elements.
    """

    sizes: Shape
    multiples: Shape


class PlacedWindow(NamedTuple):
    """One pass through the network: a window's index in each axis's `starts`, and axes to flip."""

    numbers: Shape
    flipped: Shape


@dataclass(frozen=True)
class Windows:
    """A grid of windows that covers a scan.

    Attributes:
        size: The size of the scan.
        window: The size of each window. The scan is padded with zeros where one lies outside it.
        starts: Where the windows start along each axis, in rising order. A window's number is its
            index here.
        gaussian_weights: The float32 weights along each spatial axis. A voxel's weight is the
            product of the three.
        least_weight: The lower bound on a voxel's weight.
        mirror: Each window also runs mirrored along every subset of these axes.
        order: The axes, starting with the one along which the windows advance slowest. The first
            spatial axis in it is called the swept axis.
        ignored: For each axis, the numbers of the windows that run only for other outputs.
        halo: The margins that count only where no other window's middle covers them, if any.
    """

    size: Shape
    window: Shape
    starts: tuple[Shape, ...]
    gaussian_weights: tuple[Array, ...]
    least_weight: float
    mirror: Shape
    order: Shape
    ignored: tuple[Shape, ...] = ((),) * 4
    halo: Shape = ()

    @classmethod
    def like_monai(
        cls,
        size: Shape,
        window: Shape,
        outputs: Sequence[Extent],
        overlap: float,
        mirror: Shape,
        halo: Halo | None = None,
    ) -> Self:
        """Place windows as MONAI does: at a fixed step, with the last one at the scan's end.

        The starts are adjusted so that the windows' results start at whole elements of each of the
        `outputs`, leave no gaps, and reach the output's end. With a `halo`, the windows' middles
        adjoin, and are not blended.
        """
        margins = (0, 0, 0, *halo.sizes)[-3:] if halo else ()
        starts = [tuple(range(0, size[0], window[0]))]
        for axis in SPATIAL_AXES:
            own = [each.scales[axis] for each in outputs]
            covered = min(Fraction(window[axis]), *(s.of(window[axis]) / s.factor for s in own))
            multiple = math.lcm(*(each.factor.denominator for each in own))
            advance = int(float(covered) * (1 - overlap))
            if halo:
                multiple = math.lcm(multiple, three_axes(halo.multiples)[axis - 1])
                advance = int(covered) - 2 * margins[axis - 1]
            step = max(advance // multiple, 1) * multiple
            # The last window ends with the scan. A window larger than the scan is centred on it.
            spare = size[axis] - window[axis]
            last = (spare if spare > 0 else -(-spare // 2)) // multiple * multiple
            # An output that this rounding would cut short gets a later window of its own.
            ends = {_last_start(each, axis, window[axis]) for each in outputs}
            if spare > 0:
                starts.append((*range(0, last, step), last, *sorted(n for n in ends if n > last)))
            else:
                starts.append((max(last, round_up(max(ends), multiple)),))
        gaussian_weights = tuple(_gaussian(n, centre=(n - 1) / 2) for n in window[1:])
        order = sweeping_order(size, window)
        least = 0 if halo else LEAST_WEIGHT
        return cls(
            size, window, tuple(starts), gaussian_weights, least, mirror, order, halo=margins
        )

    @classmethod
    def like_nnunet(cls, size: Shape, window: Shape, step: float, mirror: Shape) -> Self:
        """Place windows as nnU-Net does: evenly spread, at most `step` times their size apart."""
        starts = [tuple(range(0, size[0], window[0]))]
        for axis in SPATIAL_AXES:
            if (spare := size[axis] - window[axis]) <= 0:
                starts.append((-(-spare // 2),))
                continue
            steps = math.ceil(spare / (window[axis] * step))
            starts.append(tuple(round(spare / steps * number) for number in range(steps + 1)))
        gaussian_weights = tuple(_gaussian(n, centre=n // 2) for n in window[1:])
        order = sweeping_order(size, window)
        return cls(size, window, tuple(starts), gaussian_weights, 0, mirror, order)

    def scaled(self, output: Extent) -> Self:
        """Return the windows in an output's coordinates.

        As in MONAI, the weights are resized by nearest neighbour.
        """
        scales = output.scales
        window = tuple(map(Scale.of, scales, self.window))
        axes = zip(scales, self.starts, strict=True)
        starts = tuple(tuple(int(start * scale.factor) for start in own) for scale, own in axes)
        ignored = (), *(self._ignored_by(output, axis) for axis in SPATIAL_AXES)
        weights = tuple(
            gaussian[(2 * np.arange(n) + 1) * len(gaussian) // (2 * n)]
            for gaussian, n in zip(self.gaussian_weights, window[1:], strict=True)
        )
        if self.halo:
            margins = (math.floor(n * s.factor) for n, s in zip(self.halo, scales[1:], strict=True))
            weights = tuple(map(_plateau, window[1:], margins))
        return replace(
            self,
            ignored=ignored,
            size=output.size,
            window=window,
            starts=starts,
            gaussian_weights=weights,
        )

    def _ignored_by(self, output: Extent, axis: int) -> Shape:
        """Return the windows that come after an output's last, or fall between its elements."""
        starts, multiple = self.starts[axis], output.scales[axis].factor.denominator
        needed = _last_start(output, axis, self.window[axis])
        last = next(start for start in starts if start >= needed and start % multiple == 0)
        return tuple(n for n, start in enumerate(starts) if start > last or start % multiple)

    def over(self, size: Shape, samples: int) -> Self:
        """Return the windows over an input of this `size`, each holding `samples` samples.

        An input with fewer samples than the scan is shared by all of the scan's samples.
        """
        starts = self.starts[0] if size[0] == self.size[0] else (0,) * len(self.starts[0])
        window = (samples, *self.window[1:])
        return replace(self, size=size, window=window, starts=(starts, *self.starts[1:]))

    @functools.cached_property
    def flips(self) -> list[Shape]:
        """Every subset of the `mirror` axes, starting with the empty one."""
        counts = range(len(self.mirror) + 1)
        return [axes for n in counts for axes in itertools.combinations(self.mirror, n)]

    def along(self, axis: int, part: slice) -> range:
        """Return the numbers of the windows that overlap a slice of one axis."""
        starts = self.starts[axis]
        first = bisect.bisect_right(starts, part.start - self.window[axis])
        return range(first, bisect.bisect_left(starts, part.stop))

    def overlapping(self, box: Box) -> list[range]:
        """Return the numbers of the windows that overlap a box, along each axis."""
        return [self.along(axis, part) for axis, part in enumerate(box)]

    def bounding_box(self, ranges: Sequence[range]) -> Box:
        """Return the bounding box of the windows in `ranges`, clipped to the scan."""
        axes = zip(ranges, self.starts, self.window, self.size, strict=True)
        return tuple(
            slice(max(starts[own[0]], 0), min(starts[own[-1]] + window, size))
            for own, starts, window, size in axes
        )

    def count(self, ranges: Sequence[range]) -> int:
        """Return the number of passes for the windows in `ranges`, counting each flip."""
        return math.prod(map(len, ranges)) * len(self.flips)

    def in_order(self, ranges: Sequence[range]) -> Iterator[PlacedWindow]:
        """Yield the passes for the windows in `ranges`, in sweeping order.

        A voxel meets its windows in the same order whichever part of the scan is computed, and so
        gets the same sums.
        """
        _, swept, *across = self.order
        for sample, rows in itertools.product(ranges[0], self._rows(ranges[swept])):
            for second, third, row in itertools.product(*(ranges[axis] for axis in across), rows):
                by_axis = dict(zip(self.order, (sample, row, second, third), strict=True))
                numbers = tuple(by_axis[axis] for axis in sorted(by_axis))
                yield from (PlacedWindow(numbers, flipped) for flipped in self.flips)

    def turns_of(self, numbers: Sequence[Array], ranges: Sequence[range]) -> Array:
        """Return how many passes `in_order` yields before each of some windows."""
        sample, row, second, third = (numbers[a] - ranges[a].start for a in self.order)
        _, rows, seconds, thirds = (len(ranges[axis]) for axis in self.order)
        together = len(self._rows(ranges[self.order[1]])[-1])
        first_row = np.minimum(row, rows - together)
        across = (second * thirds + third) * np.where(row < rows - together, 1, together)
        before = (sample * rows + first_row) * seconds * thirds + across + row - first_row
        return np.asarray(before * len(self.flips))

    def _rows(self, numbers: range) -> list[range]:
        """Group windows along the swept axis into rows: one each, but the scan's last two together.

        The last two may lie close together. Run one after the other, they would keep twice as many
        sums open.
        """
        count = len(self.starts[self.order[1]])
        alone = range(numbers.start, min(numbers.stop, count - 2))
        last_two = range(max(numbers.start, count - 2), numbers.stop)
        return [range(n, n + 1) for n in alone] + ([last_two] if last_two else [])


def _last_start(output: Extent, axis: int, window: int) -> int:
    """Return the least start along an axis from which a window reaches the end of an output."""
    scale = output.scales[axis]
    needed = (output.size[axis] - scale.of(window)) / scale.factor
    return round_up(math.ceil(needed), scale.factor.denominator)


def _gaussian(size: int, centre: float) -> Array:
    deviations = (np.arange(size) - centre) / (SIGMA_PER_SIZE * size)
    return np.asarray(np.exp(-0.5 * deviations**2), np.float32)


def _plateau(size: int, margin: int) -> Array:
    depths = np.minimum(np.arange(size), np.arange(size)[::-1])
    rising = np.append(np.geomspace(*HALO_WEIGHTS, margin), 1)
    return np.asarray(rising[np.minimum(depths, margin)], np.float32)


def three_axes(size: Shape) -> Shape:
    """Pad a spatial size to three axes with leading ones."""
    return (1,) * (3 - len(size)) + size


def spatial_axes(rank: int) -> Shape:
    """Return which of (samples, depth, height, width) are the spatial axes of a scan of `rank`."""
    return SPATIAL_AXES[-rank:]


def sweeping_order(size: Shape, window: Shape) -> Shape:
    """Return the order of axes in which windows advance, with a long spatial axis swept first.

    Sums stay open over a whole cross-section of the swept axis, so a long axis saves memory.
    """
    lengths = {axis: size[axis] / window[axis] for axis in SPATIAL_AXES}
    longest = max(lengths.values())
    swept = next(axis for axis in SPATIAL_AXES if lengths[axis] * LONGER > longest)
    return (0, swept, *(axis for axis in SPATIAL_AXES if axis != swept))
