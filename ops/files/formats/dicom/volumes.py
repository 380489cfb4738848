"""Arranges the frames of a series as volumes, by their positions, or says why they form none."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Array
from ...geometry import LPS_TO_RAS, Geometry
from .frames import Frame

# How far a slice may lie from its evenly spaced position, as a fraction of the slice spacing.
MAX_UNEVENNESS = 0.1
# By how much equal positions (in mm), and equal directions or spacings, may differ in headers.
SAME_POSITION, SAME_PLANE = 0.02, 2e-3
# A gap that is so many times its neighbours' has lost a slice.
MISSING_SLICE = 1.45
# How many gaps of one size it takes to be a part of the scan, and not slices that are missing.
LEAST_RUN = 3
MAX_PLANES = 16
# How many slices it takes to be a scan of its own within a series.
LEAST_SLICES = 3
# By how many millimetres positions may be off, if they are rounded to one decimal.
ROUNDING = 0.101


class Layout(NamedTuple):
    """The frames of a series as one or more volumes on one grid.

    Attributes:
        frames: For each volume, its slices in order along their normal.
        places: Where each slice lies on the grid's third axis. They are fractions if the slices are
            uneven, and must be resampled.
        geometry: The geometry of the grid, whose axes are columns, rows and slices.
        has_depth: False for a single slice that does not give its thickness.
    """

    frames: list[list[Frame]]
    places: Array
    geometry: Geometry
    has_depth: bool = True

    @property
    def size(self) -> tuple[int, int, int]:
        """The grid's columns, rows and slices."""
        rows, columns = self.frames[0][0].size
        return columns, rows, round(self.places[-1]) + 1

    @property
    def is_even(self) -> bool:
        """Whether the slices lie on the grid as they are."""
        return np.array_equal(self.places, np.arange(len(self.places)))


class Run(NamedTuple):
    """Equal gaps between neighbouring slices, and whether the slices' thickness explains them."""

    gap: float
    length: int
    is_explained: bool


def by_plane(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group frames that have one size, orientation and spacing, with the largest group first.

    Frames that would open more than `MAX_PLANES` groups are put with the last.
    """
    groups: list[tuple[tuple[float, ...], list[Frame]]] = []
    for frame in frames:
        plane = (*frame.size, frame.file.samples, *(frame.orientation or [9] * 6))
        plane += frame.spacing or (0, 0)
        for other, members in groups:
            if plane == other or np.allclose(plane, other, rtol=0, atol=SAME_PLANE):
                members.append(frame)
                break
        else:
            if len(groups) < MAX_PLANES:
                groups.append((plane, []))
            groups[-1][1].append(frame)
    return sorted((members for _, members in groups), key=len, reverse=True)


def separate_scans(planes: Sequence[Sequence[Frame]]) -> list[Layout]:
    """Return the volumes of a series that holds several scans, in the order of time, or else none.

    They are stacks in different planes, or the acquisitions of a CT that overlap. Each must be
    whole, so that a series with a missing slice is never passed off as two.
    """
    groups = [each for plane in planes for each in _by_acquisition(plane)]
    if len(groups) == 1 or len(planes) == MAX_PLANES:  # The last of so many may be a mixture.
        return []
    try:
        layouts = [*map(layout_of, sorted(groups, key=lambda x: min(frame.time for frame in x)))]
    except ValueError:
        return []
    return layouts if all(len(each.places) >= LEAST_SLICES for each in layouts) else []


def _by_acquisition(frames: Sequence[Frame]) -> list[Sequence[Frame]]:
    """Part the frames of a CT if its acquisitions overlap, as the phases of a contrast may.

    They stay together if they repeat the same positions, or if thin slices fill each other's gaps.
    """
    first = frames[0]
    by_number: dict[float, list[Frame]] = defaultdict(list)
    for frame in frames:
        by_number[frame.acquisition].append(frame)
    if first.file.modality != "CT" or len(by_number) == 1 or not all(x.position for x in frames):
        return [frames]
    normal = first.normal
    depths = ([np.dot(x.position or (), normal) for x in each] for each in by_number.values())
    spans = sorted((min(each), max(each)) for each in depths)
    if all(start > end + SAME_POSITION for (_, end), (start, _) in itertools.pairwise(spans)):
        return [frames]
    with suppress(ValueError):
        whole = layout_of(frames)
        are_thin = (first.thickness or 0) <= (1 + MAX_UNEVENNESS) * whole.geometry.spacing[2]
        if len(whole.frames) > 1 or (whole.is_even and are_thin):
            return [frames]
    return [*by_number.values()]


def layout_of(frames: Sequence[Frame]) -> Layout:
    """Arrange frames that share a plane, or raise ValueError with the reason why that fails."""
    first = frames[0]
    if not all(frame.position and frame.orientation for frame in frames):
        if len(frames) > 1 and not (first.file.is_film and frames[-1].file is first.file):
            raise ValueError("its slices do not give their positions and orientations.")
        return _of_one_slice([[frame] for frame in frames], is_placed=False)
    normal = first.normal
    positions = np.array([frame.position for frame in frames])
    order = np.argsort(positions @ normal, kind="stable")
    apart = np.linalg.norm(np.diff(positions[order], axis=0), axis=1) > SAME_POSITION
    piles = [[frames[n] for n in each] for each in np.split(order, np.flatnonzero(apart) + 1)]
    volumes = _as_volumes(piles)
    if len(piles) == 1:
        return _of_one_slice(volumes, is_placed=True)
    if first.spacing is None:
        raise ValueError("it does not give the size of its pixels.")
    positions = np.array([frame.position for frame in volumes[0]])
    places = _places(positions, normal, np.array([frame.thickness or 0 for frame in volumes[0]]))
    step = (positions[-1] - positions[0]) / places[-1]
    return Layout(volumes, places, _geometry(volumes[0][0], step, is_placed=True))


def _of_one_slice(volumes: list[list[Frame]], is_placed: bool) -> Layout:
    frame = volumes[0][0]
    if not is_placed:
        frame = frame._replace(position=(0, 0, 0), orientation=(1, 0, 0, 0, 1, 0))
    step = frame.normal * (frame.thickness or 1)
    return Layout(volumes, np.zeros(1), _geometry(frame, step, is_placed), bool(frame.thickness))


def _geometry(first: Frame, step: Array, is_placed: bool) -> Geometry:
    affine = np.eye(4)
    affine[:3, :2] = np.reshape(first.orientation or (), (2, 3)).T * (first.spacing or (1, 1))[::-1]
    affine[:3, 2], affine[:3, 3] = step, first.position
    return Geometry(LPS_TO_RAS @ affine, "mm" if first.spacing else None, is_placed)


def _as_volumes(piles: list[list[Frame]]) -> list[list[Frame]]:
    """Deal the frames at each position out to volumes: by echo, and then in the order of time."""
    if len(counts := {*map(len, piles)}) > 1:
        raise ValueError(
            f"it has {min(counts)} images at some positions and {max(counts)} at others. Some are "
            "missing, or it mixes scans."
        )
    for pile in piles:
        if len({(frame.contrast, frame.settings, frame.time) for frame in pile}) < len(pile):
            raise ValueError(f"it has {len(pile)} images at one position, and no tag orders them.")
    # A setting marks volumes if it has the same values at every position.
    marking = [
        index
        for index in range(len(piles[0][0].settings))
        if len({(*sorted(frame.settings[index] for frame in pile),) for pile in piles}) == 1
    ]

    def marks(frame: Frame) -> tuple[float | str, ...]:
        return tuple(frame.settings[index] for index in marking)

    def dealt(key: Callable[[Frame], Any]) -> list[list[Frame]]:
        return [[*volume] for volume in zip(*(sorted(x, key=key) for x in piles), strict=True)]

    volumes = dealt(lambda x: (x.contrast[:2], x.time, x.contrast, x.settings))
    if not all(_has_one_contrast(each) and len({*map(marks, each)}) == 1 for each in volumes):
        # Some scanners number their images in no order, so that only what they show sorts them.
        volumes = dealt(lambda x: (x.contrast, marks(x), x.time, x.settings))
    if not all(map(_has_one_contrast, volumes)):
        raise ValueError(
            "its slices differ in their echo, b-value or type, and form no one volume."
        )
    return volumes


def _has_one_contrast(volume: list[Frame]) -> bool:
    """Return whether slices show the same, within the rounding of their tags."""
    contrasts = np.array([frame.contrast for frame in volume])
    tolerances = np.abs(contrasts[0]) * [0, 0.02, 0.02, 0, 0, 0] + [0, 0, 0, 0.02, 0.02, 0.02]
    return bool((np.ptp(contrasts, axis=0) <= tolerances).all())


def _places(positions: Array, normal: Array, thicknesses: Array) -> Array:
    """Return where slices lie on an even grid from the first to the last, in its steps.

    A tilted gantry shears that grid. Where the slice spacing changes along the scan, as in many CTs
    of the head, the grid has the finest of the spacings.
    """
    depths = (positions - positions[0]) @ normal
    gaps, count = np.diff(depths), len(positions)
    shares = depths / max(depths[-1], SAME_POSITION)
    line = positions[0] + np.outer(shares, positions[-1] - positions[0])
    # A missing slice moves some other by at least a third of a step.
    slack = max(MAX_UNEVENNESS * gaps.mean(), min(ROUNDING, gaps.mean() / 4))
    if gaps.min() < SAME_POSITION or np.abs(positions - line).max() > slack:
        raise ValueError("its slices do not lie one behind another on a straight line.")
    if np.abs(depths - gaps.mean() * np.arange(count)).max() < slack:
        return np.arange(count, dtype=np.float64)
    is_change = np.abs(np.diff(gaps)) > 2 * MAX_UNEVENNESS * np.minimum(gaps[1:], gaps[:-1])
    # Where the slices' own thickness changes, it explains a gap that it fills.
    fills = gaps <= (1 + MAX_UNEVENNESS) * (thicknesses[1:] + thicknesses[:-1]) / 2
    is_explained = fills & (np.ptp(thicknesses) > 0)
    parts = np.split(np.arange(count - 1), np.flatnonzero(is_change) + 1)
    runs = [Run(gaps[part].mean(), len(part), is_explained[part].mean() > 0.5) for part in parts]
    steps = [run.gap for run in runs if run.length >= LEAST_RUN]
    if not steps or any(_has_lost_slices(runs, index) for index in range(len(runs))):
        raise ValueError(
            f"its slices lie from {gaps.min():.3g} to {gaps.max():.3g} mm apart. Some are missing, "
            "or it mixes scans."
        )
    return np.asarray(shares * round(depths[-1] / min(steps)))


def _has_lost_slices(runs: Sequence[Run], index: int) -> bool:
    """Return whether a run of equal gaps is too wide beside its neighbours to be meant."""
    run, sides = runs[index], [runs[:index][::-1], runs[index + 1 :]]
    if run.is_explained or (run.length >= LEAST_RUN and not all(sides)):
        return False
    if run.length < LEAST_RUN:  # One hole must not excuse the hole beside it.
        sides = [[x for x in side if x.length >= LEAST_RUN or x.is_explained] for side in sides]
    return run.gap >= MISSING_SLICE * max((x[0].gap for x in sides if x), default=run.gap)
