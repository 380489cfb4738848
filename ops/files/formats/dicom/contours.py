"""Traces the outlines of a mask along the edges of its pixels, so that they enclose it exactly."""

import numpy as np

from ....core.arrays import Array

# The step (row, column) along each side of a pixel, clockwise: top, right, bottom and left.
STEPS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
# The direction in which each side faces.
OUTWARD = np.roll(STEPS, 1, axis=0)
# Outlines run this far from the centres of the outermost pixels. Just short of half a pixel, they
# never touch, and a program that rounds them to pixels gets the same mask as one that does not.
REACH = 0.49


def outlines_of(mask: Array) -> list[Array]:
    """Return a polygon of (row, column) for each part of a mask whose pixels share edges.

    A hole is joined to the outline around it by a thin slit, which DICOM calls a keyhole. So the
    polygons give the mask whether a program unites them or takes nested ones for holes.
    """
    rows = np.flatnonzero(mask.any(1))
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(0))
    inside = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    sides = np.zeros((*inside.shape, 4), bool)
    sides[1:, :, 0], sides[:-1, :, 2] = inside[1:] > inside[:-1], inside[:-1] > inside[1:]
    sides[:, 1:, 3], sides[:, :-1, 1] = (
        inside[:, 1:] > inside[:, :-1],
        inside[:, :-1] > inside[:, 1:],
    )
    loops = _loops(sides)
    if holes := [loop for loop in loops[1:] if _area(loop) < 0]:  # The topmost loop is none.
        for hole in holes:
            # From the hole's first corner, the slit runs up between two columns of pixels.
            row, column = min(np.floor(hole + 1).astype(int).tolist())
            while inside[row - 1, column - 1] and inside[row - 1, column]:
                row -= 1
                sides[row, column - 1, 1] = sides[row, column, 3] = True
        loops = _loops(sides)
    return [loop + np.array([rows[0] - 1, columns[0] - 1]) for loop in loops]


def _loops(sides: Array) -> list[Array]:
    """Join the marked sides, of shape (rows, columns, 4), into loops, and return their corners."""
    flat = np.flatnonzero(sides)
    pixel, side = np.divmod(flat, 4)
    steps, outward = (each @ (sides.shape[1], 1) for each in (STEPS, OUTWARD))
    # A side leads on to the pixel's next side, or else straight on, or else round an inner corner.
    around, straight = 4 * pixel + (side + 1) % 4, 4 * (pixel + steps[side]) + side
    inner = 4 * (pixel + steps[side] + outward[side]) + (side - 1) % 4
    is_outer, marked = sides.ravel()[around], sides.ravel()
    is_corner = is_outer | ~marked[straight]
    following = np.where(is_outer, around, np.where(is_corner, inner, straight))
    along = np.where(is_outer, REACH, 1 - REACH)[:, np.newaxis] * STEPS[side]
    ends = np.column_stack(np.divmod(pixel, sides.shape[1])) + along + REACH * OUTWARD[side]

    loops, successors = [], np.searchsorted(flat, following).tolist()
    for start in range(len(successors)):
        loop, at = [], start
        while successors[at] >= 0:
            loop.append(at)
            successors[at], at = -1, successors[at]
        if loop:
            loops.append(ends[loop][is_corner[loop]])
    return loops


def _area(loop: Array) -> float:
    """Return twice a loop's area, which is negative for a hole."""
    rows, columns = loop.T
    return float(columns @ np.roll(rows, -1) - rows @ np.roll(columns, -1))
