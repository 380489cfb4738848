"""Fills the holes of a mask, as SciPy's `binary_fill_holes` does.

It works on runs of background voxels, not on single voxels. Runs are few, and joining them takes a
handful of rounds, whereas a flood fill takes one for each bend of the longest path to the border.
"""

import numpy as np

from ..core.arrays import Array


def with_holes_filled(mask: Array) -> Array:
    """Return a mask with its holes filled: the background not face-connected to the border."""
    # In a frame of background, the first run is outside, and so is any that passes a row's end.
    framed = np.pad(mask, 1)
    flat = framed.ravel()
    ends = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    starts, stops = ends[::2], ends[1::2]

    pairs = []
    for stride in framed.strides[:-1]:
        # Where runs of neighbouring rows touch, the start of one lies beside the other.
        for beside in starts - stride, starts + stride:
            others = np.searchsorted(starts, beside, "right") - 1
            touch = np.flatnonzero((others >= 0) & (beside < stops[others]))
            pairs.append([touch, others[touch]])
    is_inside = np.ones(len(ends) - 1, bool)
    is_inside[::2] = _components(len(starts), np.concatenate(pairs, axis=1)) != 0
    return np.repeat(is_inside, np.diff(ends)).reshape(framed.shape)[(slice(1, -1),) * mask.ndim]


def _components(count: int, edges: Array) -> Array:
    """Label each node with the lowest node of its component, by union-find on all edges at once."""
    roots = np.arange(count)
    while edges.size:
        np.minimum.at(roots, edges.max(axis=0), edges.min(axis=0))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        edges = roots[edges]
        edges = edges[:, edges[0] != edges[1]]
    return roots
