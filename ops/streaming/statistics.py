"""Exact statistics of all the values of an array, which may be lazy, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.splitting import Shape, ceil_div
from .blocks import BLOCK, PIECE, in_blocks, in_memory, is_lazy

# A lazy array's percentiles are found from histograms, of so many bits of its values at a time.
BITS = 16


def extremes(array: Any) -> tuple[Any, Any]:
    """Return the lowest and the highest value. Both are NaN if any value is."""
    if not is_lazy(array):
        return array.min(), array.max()
    found = np.array([*in_blocks(lambda _, part: (part.min(), part.max()), array)])
    return found.min(), found.max()


def mean_and_std(array: Any) -> tuple[float, float]:
    """Return the mean and the standard deviation, computed in float64."""

    def moments(piece: Array) -> tuple[int, float, float]:
        deviations = piece.astype(np.float64)
        with np.errstate(invalid="ignore"):  # Infinity gives NaN.
            deviations -= (mean := deviations.mean())
        return piece.size, mean, np.einsum("i,i", deviations, deviations)

    def in_pieces(_: object, part: Array) -> list[tuple[int, float, float]]:
        return [*map(moments, np.array_split(part.ravel("K"), ceil_div(part.size, PIECE)))]

    counts, means, squares = np.concatenate([*in_blocks(in_pieces, array)]).T
    with np.errstate(invalid="ignore"):
        mean = np.average(means, weights=counts)
        return mean, np.sqrt((squares + counts * (means - mean) ** 2).sum() / counts.sum())


def percentiles(array: Any, shares: Sequence[float], method: Any = "linear") -> list[float]:
    """Return percentiles by NumPy's `method`: "linear", or "inverted_cdf".

    A large lazy array must be without NaN, and its wide numbers are rounded to float32.
    """
    if not is_lazy(array) or array.size <= BLOCK:
        values = in_memory(array)
        values = values.view(np.uint8) if values.dtype == bool else values
        return [*map(float, np.percentile(values, shares, method=method))]
    if method == "linear":
        places = [share / 100 * (array.size - 1) for share in shares]
    else:
        places = [max(math.ceil(share / 100 * array.size) - 1, 0) for share in shares]
    ranks = [end(place) for place in places for end in (math.floor, math.ceil)]
    lower, upper = _sorted_values(array, ranks).astype(np.float64).reshape(-1, 2).T
    return [*map(float, lower + (upper - lower) * np.mod(places, 1))]


def along(statistic: Callable[[Any], Any], array: Any, axes: Shape) -> list[Array]:
    """Take a statistic over `axes`, for each index of the others.

    Returns:
        For each number that the statistic gives, a float32 array that broadcasts to `array`.
    """
    shape = [1 if axis in axes else size for axis, size in enumerate(array.shape)]

    def group(index: Shape) -> Any:
        parts = (slice(None) if a in axes else slice(n, n + 1) for a, n in enumerate(index))
        return array[tuple(parts)]

    found = np.array([statistic(group(index)) for index in np.ndindex(*shape)], np.float32)
    return [each.reshape(shape) for each in found.T]


def _sorted_values(array: Any, ranks: Sequence[int]) -> Array:
    """Return the values that sorting would put at these places, by a radix selection."""
    if array.dtype.kind != "f" and array.dtype.itemsize <= 2:
        least = -(2**15) * (array.dtype.kind == "i")
        (counts,) = _histograms(array, lambda part: [part.astype(np.intp).ravel() - least])
        return np.asarray(np.searchsorted(counts, ranks, "right") + least)
    (counts,) = _histograms(array, lambda part: [_keys(part) >> BITS])
    highs = np.searchsorted(counts, ranks, "right")
    within = ranks - np.append(0, counts)[highs]

    def low_bits(part: Array) -> list[Array]:
        keys = _keys(part)
        return [keys[keys >> BITS == high] & (2**BITS - 1) for high in highs]

    pairs = zip(_histograms(array, low_bits), within, strict=True)
    lows = [np.searchsorted(each, rank, "right") for each, rank in pairs]
    return _flipped(((highs << BITS | lows) ^ 2**31).astype(np.uint32)).view(np.float32)


def _histograms(array: Any, digits_of: Callable[[Array], list[Array]]) -> Array:
    """Return the cumulative counts of each of the arrays of digits that a function gives."""

    def count(_: object, part: Array) -> Array:
        return np.array([np.bincount(each, minlength=2**BITS) for each in digits_of(part)])

    return np.asarray(np.cumsum(sum(in_blocks(count, array)), axis=1))


def _keys(values: Array) -> Array:
    """Return unsigned integers that sort as the values do in float32."""
    return _flipped(values.astype(np.float32).ravel().view(np.uint32)) ^ np.uint32(2**31)


def _flipped(bits: Array) -> Array:
    """Invert all bits but the sign of negative floats. Doing that twice undoes it."""
    return np.asarray(bits ^ (bits >> 31) * np.uint32(2**31 - 1))
