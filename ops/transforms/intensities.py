"""The transforms that bring an input's values to the range and type that a model was trained on."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, converted, copy_into
from ..core.vocabulary import invalid, option, setting
from ..streaming.blocks import blockwise, in_blocks, is_lazy
from ..streaming.statistics import extremes, mean_and_std, percentiles
from .sample import Sample, Scan, Transform

METHODS = ("none", "minmax", "zscore")


class Bound(NamedTuple):
    """One end of the range that becomes 0 to 1: a value or a percentile."""

    number: float
    is_percentile: bool


class IntensityMap(NamedTuple):
    """The map `(value - origin) / unit` that scaled some values.

    A `unit` of 0 means that the values were all equal. `clips` is any range that they were first
    clipped to.
    """

    origin: float = 0.0
    unit: float = 1.0
    clips: tuple[float, float] | None = None

    def applied(self, values: Array) -> Array:
        """Return some values after the map, as floats."""
        # float32 would lose the differences between large values, such as a 32-bit counter's.
        copy_into(scaled := np.empty(values.shape, np.result_type(values, "f4")), values)
        if self.unit == 0:
            return np.zeros_like(scaled)
        if self.clips:
            scaled.clip(*self.clips, out=scaled)
        scaled -= self.origin
        scaled /= self.unit
        return scaled


@dataclass(frozen=True)
class ReplaceNan(Transform):
    """Replaces NaN with `value`. With None, NaN is refused if the model gives labels."""

    value: float | None
    gives_labels: bool

    def apply(self, sample: Sample) -> Sample:
        """Return the sample without NaN, or with a warning that it has some."""
        array = sample.array
        if array.dtype.kind != "f":
            return sample
        is_nan = np.isnan(array)
        counts = (
            in_blocks(lambda _, x: x.sum(), is_nan)
            if is_lazy(array)
            else [np.count_nonzero(is_nan)]
        )
        if not (count := sum(counts)):
            return sample
        if self.value is not None:
            return replace(sample, array=np.where(is_nan, array.dtype.type(self.value), array))
        remedy = setting("nan", ...)
        if self.gives_labels:
            raise ValidationError(
                f"it has {count:,} NaN, which give no labels. Replace them with {remedy}."
            )
        return sample.with_note(f"It has {count:,} NaN, which will spread. {remedy} replaces them.")


@dataclass(frozen=True)
class Normalize(Transform):
    """Scales an input's intensities.

    Each frame and each file is scaled separately. So is each channel of a scan and, with
    percentiles, each channel of any image but 8-bit RGB.

    Attributes:
        method: One of `METHODS`, or the two bounds of the range that becomes 0 to 1. None says that
            the user gave none, which only arrays without named axes may do.
        mean: What is then subtracted: one number, one for each channel, or none.
        std: What the values are then divided by, in the same form.
    """

    method: str | tuple[Bound, ...] | None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @property
    def has_percentiles(self) -> bool:
        """Whether either end of the range is a percentile."""
        return isinstance(self.method, tuple) and any(each.is_percentile for each in self.method)

    def apply(self, sample: Sample) -> Sample:
        """Return the scaled sample, with the values that black and white now have."""
        array, scan = sample.array, sample.scan
        if self.method is None and not all(
            x.format == "npy" and x.guesses_axes for x in scan.headers
        ):
            raise ValidationError(
                f"say how the model expects it to be scaled, with {setting('scale')}: none, "
                "minmax, zscore or a range LO:HI. The wrong scale gives results that only look "
                "right."
            )
        if self.method in (None, "none") and not self.mean and not self.std:
            return replace(sample, black_and_white=self._black_and_white(IntensityMap(), scan))
        if array.ndim < 2 or array.size == 0 or array.dtype.kind == "c":
            raise ValidationError(f"{array.dtype} of shape {array.shape} cannot be scaled.")
        is_colour = array.shape[1] == 3 and array.dtype == np.uint8
        by_channel = (scan.image and scan.image.is_medical) or (
            self.has_percentiles and not is_colour
        )
        cuts = range(1, array.shape[1]) if by_channel else np.cumsum(scan.channels)[:-1]
        ends = [*itertools.pairwise([0, *cuts, None])]
        parts = [[frame[start:stop] for start, stop in ends] for frame in array]
        maps = [self._measured(part) for frame in parts for part in frame]
        if (blank := sum(each.unit == 0 for each in maps)) == len(maps):
            raise ValidationError(
                f"that {option('scale')} needs values that are not all equal, or nearly so."
            )
        if blank:
            sample = sample.with_note(
                f"{blank} of its channels or frames hold one value, or nearly, and become zero."
            )
        dtype, each_map = np.result_type(array.dtype, "f4"), iter(maps)
        frames = [
            _joined([blockwise(next(each_map).applied, x, dtype) for x in own]) for own in parts
        ]
        scaled = self._standardized(_joined([frame[np.newaxis] for frame in frames]))
        first = next(each for each in maps if each.unit)
        return replace(sample, array=scaled, black_and_white=self._black_and_white(first, scan))

    def _measured(self, part: Array) -> IntensityMap:
        """Return the map that scales an array by `method`."""
        if self.method in (None, "none"):
            return IntensityMap()
        bounds = self.method if isinstance(self.method, tuple) else ()
        is_fixed = bounds and not self.has_percentiles
        low, high = (0, 1) if is_fixed else map(float, extremes(part))
        if not (np.isfinite(low) and np.isfinite(high)):
            raise ValidationError(
                f"that {option('scale')} needs finite values. {setting('nan', ...)} replaces NaN, "
                f"and a range such as {setting('scale', '0:255')} clips infinity."
            )
        if bounds and low < high:
            shares = [bound.number for bound in bounds if bound.is_percentile]
            found = iter(percentiles(part, shares) if shares else ())
            low, high = (next(found) if each.is_percentile else each.number for each in bounds)
        if low >= high:
            return IntensityMap(low, 0)
        if self.method == "zscore":
            return IntensityMap(*mean_and_std(part))
        return IntensityMap(low, high - low, (low, high) if bounds else None)

    def _standardized(self, array: Array) -> Array:
        """Subtract `mean` from an array of (N, C, ...), and divide it by `std`."""
        for name, numbers, use in ("mean", self.mean, np.subtract), ("std", self.std, np.divide):
            if len(numbers) not in (0, 1, array.shape[1]):
                raise ValidationError(
                    f"{option(name)} has {len(numbers)} numbers, for {array.shape[1]} channels."
                )
            if numbers:
                by_channel = np.reshape(numbers, (-1,) + (1,) * (array.ndim - 2))
                array = (
                    use(array, by_channel).astype(array.dtype)
                    if is_lazy(array)
                    else use(array, by_channel, out=array)
                )
        return array

    def _black_and_white(self, applied: IntensityMap, scan: Scan) -> Array:
        """Return the values that the scan's black and white have after scaling by `applied`."""
        ends = np.array([0, 1])
        if self.method in (None, "none", "zscore"):
            white = np.iinfo(scan.array.dtype).max if scan.array.dtype.kind == "u" else 1
            ends = (np.array([0, white]) - applied.origin) / applied.unit
        return np.asarray((ends[:, np.newaxis] - (self.mean or 0)) / (self.std or 1))


@dataclass(frozen=True)
class Cast(Transform):
    """Converts an input to the type that the model takes, and refuses values that do not fit it."""

    dtype: np.dtype[Any]

    def apply(self, sample: Sample) -> Sample:
        """Return the sample in `dtype`."""
        array = sample.array
        if array.dtype == self.dtype:
            return sample
        if not np.can_cast(array.dtype, self.dtype) or array.size == 0 or is_lazy(array):
            convert = partial(converted, "it", dtype=self.dtype)
            return replace(sample, array=blockwise(convert, array, self.dtype))
        copy_into(result := np.empty(array.shape, self.dtype), array)
        return replace(sample, array=result)


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def check_scale(given: object) -> str | tuple[Bound, ...] | None:
    """Return the option `scale` as `Normalize` takes it. A range is "LO:HI", or a pair."""
    if given is None or (isinstance(given, str) and given in METHODS):
        return given
    words = map(str, given) if isinstance(given, tuple | list) else str(given).split(":")
    with suppress(ValueError):
        low, high = (Bound(float(word.removesuffix("%")), word.endswith("%")) for word in words)
        are_numbers = all(0 <= n <= 100 if share else math.isfinite(n) for n, share in (low, high))
        if are_numbers and (low.is_percentile != high.is_percentile or low.number < high.number):
            return low, high
    raise invalid("scale", given, "none, minmax, zscore, or LO:HI such as 0:255 or 1%:99.8%")
