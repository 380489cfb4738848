"""Sliding windows in NumPy, in float64, as MONAI and nnU-Net lay them."""

import functools
import itertools
import math

import numpy as np


def monai_starts(size, window, overlap):
    step = max(int(window * (1 - overlap)), 1)
    count = math.ceil((size - window) / step) + 1
    return [min(number * step, size - window) for number in range(count)]


def monai_weights(window):
    offsets = np.meshgrid(*((np.arange(n) - (n - 1) / 2) / (n / 8) for n in window), indexing="ij")
    return np.exp(-sum(each**2 for each in offsets) / 2).clip(1e-3)


def nnunet_starts(size, window, step):
    count = math.ceil((size - window) / (step * window)) + 1
    return [round(number * (size - window) / max(count - 1, 1)) for number in range(count)]


def nnunet_weights(window):
    offsets = np.meshgrid(*((np.arange(n) - n // 2) / (n / 8) for n in window), indexing="ij")
    return 10 * np.exp(-sum(each**2 for each in offsets) / 2)


def mirrored(network, axes, patch):
    subsets = [s for n in range(len(axes) + 1) for s in itertools.combinations(axes, n)]
    flips = [tuple(axis + 2 for axis in subset) for subset in subsets]
    return np.mean([np.flip(network(np.flip(patch, f).copy()), f) for f in flips], 0, np.float64)


def blended(
    network, scan, window, overlap=0.25, mirror=(), starts=monai_starts, weigh=monai_weights
):
    """For results of the window's size, or a whole multiple or fraction of it."""
    size = scan.shape[2:]
    window = tuple(np.broadcast_to(window, len(size)))
    spare = [max(each - n, 0) for each, n in zip(window, size, strict=True)]
    padded = np.pad(scan, [(0, 0), (0, 0), *((n // 2, n - n // 2) for n in spare)])
    run, sums = functools.partial(mirrored, network, mirror), None
    along = [starts(n, each, overlap) for n, each in zip(padded.shape[2:], window, strict=True)]
    for corner in itertools.product(*along):
        result = run(
            padded[(..., *(slice(at, at + n) for at, n in zip(corner, window, strict=True)))]
        )
        zoom = np.divide(result.shape[2:], window)
        nearest = [
            ((np.arange(n) + 0.5) / z).astype(int)
            for n, z in zip(result.shape[2:], zoom, strict=True)
        ]
        weights = weigh(window)[np.ix_(*nearest)]
        if sums is None:
            total = np.zeros((padded.shape[2:] * zoom).astype(int))
            sums = np.zeros(result.shape[:2] + total.shape)
        box = (
            ...,
            *map(slice, (corner * zoom).astype(int), (np.add(corner, window) * zoom).astype(int)),
        )
        sums[box] += result * weights
        total[box] += weights
    first = (np.array(spare) // 2 * zoom).astype(int)
    return (sums / total)[(..., *map(slice, first, first + (size * zoom).astype(int)))]
