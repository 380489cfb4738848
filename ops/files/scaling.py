"""Brings an input's intensities to the range that a model was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array

METHODS = ("none", "minmax", "zscore")


class Bound(NamedTuple):
    """One end of the range in `--scale LO:HI`: a value or a percentile."""

    number: float
    is_percentile: bool


class IntensityMap(NamedTuple):
    """The map `(value - origin) / unit` that scaled some values.

    A `unit` of 0 means that the values were all equal.
    """

    origin: float = 0.0
    unit: float = 1.0


@dataclass(frozen=True)
class Scaling:
    """The scaling of intensities that `--scale`, `--mean` and `--std` ask for.

    Attributes:
        method: One of `METHODS`, the two bounds of the range that becomes 0 to 1, or None if
            `--scale` was not given.
        mean: What is then subtracted: one number, one for each channel, or none.
        std: What the values are then divided by, in the same form.
    """

    method: str | tuple[Bound, ...] | None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @classmethod
    def parse(cls, scale: str | None, mean: Sequence[str], std: Sequence[str]) -> Self:
        """Parse and check the values of `--scale`, `--mean` and `--std`."""
        scaling = cls(
            scale if scale is None or scale in METHODS else _range(scale),
            numbers_in(mean),
            numbers_in(std),
        )
        if (len(scaling.mean), len(scaling.std)) != (len(mean), len(std)) or 0 in scaling.std:
            raise ValidationError("--mean and --std take numbers, and --std cannot be 0.")
        return scaling

    @property
    def changes_nothing(self) -> bool:
        """Whether the scaling leaves every value as it is."""
        return self.method in (None, "none") and not self.mean and not self.std

    @property
    def has_percentiles(self) -> bool:
        """Whether either end of the range is a percentile."""
        return isinstance(self.method, tuple) and any(each.is_percentile for each in self.method)

    def scale(self, part: Array) -> IntensityMap:
        """Scale a float array in place by `method`, and return the map that was applied.

        If the values span no range, they all become 0.
        """
        if self.method in (None, "none"):
            return IntensityMap()
        bounds = self.method if isinstance(self.method, tuple) else ()
        is_fixed = bounds and not self.has_percentiles
        low, high = (0, 1) if is_fixed else (part.min(), part.max())
        if not (np.isfinite(low) and np.isfinite(high)):
            raise ValidationError(
                "that --scale needs finite values. --nan VALUE replaces NaN, and a range such as "
                "--scale 0:255 clips infinity."
            )
        if low == high:
            part.fill(0)
            return IntensityMap(low, 0)
        if bounds:
            shares = [bound.number for bound in bounds if bound.is_percentile]
            found = iter(np.percentile(part, shares).tolist() if shares else ())
            low, high = (next(found) if each.is_percentile else each.number for each in bounds)
            if low >= high:
                part.fill(0)
                return IntensityMap(low, 0)
            part.clip(low, high, out=part)
        if self.method == "zscore":
            line = IntensityMap(part.mean(dtype=np.float64), part.std(dtype=np.float64))
        else:
            line = IntensityMap(low, high - low)
        part -= line.origin
        part /= line.unit
        return line

    def standardize(self, array: Array) -> None:
        """Subtract `mean` from an array of (N, C, ...) and divide it by `std`, in place."""
        for option, numbers, use in ("mean", self.mean, np.subtract), ("std", self.std, np.divide):
            if len(numbers) not in (0, 1, array.shape[1]):
                raise ValidationError(
                    f"--{option} has {len(numbers)} numbers, for {array.shape[1]} channels."
                )
            if numbers:
                use(array, np.reshape(numbers, (-1,) + (1,) * (array.ndim - 2)), out=array)

    def black_and_white(self, line: IntensityMap, white: float) -> Array:
        """Return the values that black and white have after scaling, for each channel or all.

        `line` is the map that `scale` returned, and `white` is the value of white before scaling.
        """
        is_stretched = self.method not in (None, "none", "zscore")
        ends = (
            np.array([0, 1]) if is_stretched else (np.array([0, white]) - line.origin) / line.unit
        )
        return np.asarray((ends[:, np.newaxis] - (self.mean or 0)) / (self.std or 1))


def _range(text: str) -> tuple[Bound, ...]:
    """Parse the `LO:HI` of `--scale` into two bounds."""
    words = text.split(":")
    numbers = numbers_in([word.removesuffix("%") for word in words])
    bounds = tuple(map(Bound, numbers, (word.endswith("%") for word in words)))
    is_valid = len(bounds) == 2 and all(0 <= n <= 100 for n, is_share in bounds if is_share)
    if not is_valid or (
        bounds[0].is_percentile == bounds[1].is_percentile and numbers[0] >= numbers[1]
    ):
        raise ValidationError(
            f"--scale is {text}; expected none, minmax, zscore, or LO:HI such as 0:255 or 1%:99.8%."
        )
    return bounds


def numbers_in(words: Sequence[str]) -> tuple[float, ...]:
    """Parse words as floats. Return an empty tuple unless all of them are finite numbers."""
    try:
        numbers = tuple(map(float, words))
    except ValueError:
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()
