"""The standard steps before and after a package's network, on arrays of (N, C, ...).

They are written in NumPy's functions, so a lazy array stays lazy. A step takes its statistics from
the values that reach it, or from an input before any step if it names that as its reference.
"""

import abc
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, Arrays, converted
from ..core.splitting import Shape
from ..core.vocabulary import setting
from ..streaming.blocks import blockwise
from ..streaming.statistics import along, extremes, mean_and_std, percentiles

# The exponential of a larger number overflows float32.
MAX_EXPONENT = np.float32(88)
# Among the tensors that a step is given, the name of the values that reach it.
OWN = ""


class Over(NamedTuple):
    """The tensor of which a statistic is taken, and the axes along which values are pooled."""

    tensor: str
    axes: Shape
    is_reference: bool

    def mean_and_std(self, tensors: Arrays) -> list[Array]:
        """Return the mean and the standard deviation, as arrays that broadcast to the tensor."""
        return self._checked(along(mean_and_std, self._values(tensors), self.axes))

    def percentiles(self, tensors: Arrays, shares: list[float], method: str) -> list[Array]:
        """Return percentiles by NumPy's `method`, as arrays that broadcast to the tensor."""
        array = self._values(tensors)
        self._checked(extremes(array) if array.dtype.kind == "f" else ())
        return along(partial(percentiles, shares=shares, method=method), array, self.axes)

    def _values(self, tensors: Arrays) -> Array:
        return tensors[self.tensor if self.is_reference else OWN]

    def _checked(self, numbers: Any) -> list[Array]:
        if not np.isfinite(numbers).all():
            raise ValidationError(
                f"the package scales by statistics of {self.tensor!r}, which holds NaN or "
                f"infinity. {setting('nan', ...)} replaces an input's NaN."
            )
        return [*numbers]


class Step(abc.ABC):
    """One step. Its arrays have the tensor's number of axes, and broadcast to it."""

    @property
    def arrays(self) -> list[Array]:
        """The numbers that the package states for it."""
        return [each for each in vars(self).values() if isinstance(each, np.ndarray)]

    @property
    def takes_tiles(self) -> bool:
        """Whether the step does the same to every voxel, and needs only that voxel's channels."""
        has_statistics = any(isinstance(each, Over) for each in vars(self).values())
        return not has_statistics and all(each.size == each.shape[1] for each in self.arrays)

    @abc.abstractmethod
    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Apply the step to an array, taking any statistics from `tensors`.

        Those are the unprocessed inputs by name, and the array's own values under the name OWN.
        """


def after(steps: Iterable[Step], inputs: Arrays, array: Array) -> Array:
    """Return an array after each of the steps in turn."""
    tensors = {**inputs, OWN: array}
    for step in steps:
        for numbers in step.arrays:
            if any(own not in (1, n) for own, n in zip(numbers.shape, array.shape, strict=True)):
                raise ValidationError(
                    f"a step of the package has {numbers.size} numbers along an axis, and the "
                    f"image has the shape {array.shape}."
                )
        array = step.apply(array, tensors)
        # Integers are measured faster than the floats that hold the same values.
        if not (isinstance(step, EnsureDtype) and np.can_cast(tensors[OWN].dtype, array.dtype)):
            tensors[OWN] = array
    return array


@dataclass(frozen=True)
class EnsureDtype(Step):
    """Converts to a type, and refuses values beyond its range.

    Attributes:
        subject: What messages call the tensor.
        truncates: Whether integers are made by dropping fractions, which are otherwise refused.
    """

    dtype: np.dtype[Any]
    subject: str
    truncates: bool = True

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the array in `dtype`."""
        if self.dtype.kind == "b" or np.can_cast(array.dtype, self.dtype):
            return array.astype(self.dtype, copy=False)
        if self.truncates and self.dtype.kind != "f" and array.dtype.kind == "f":
            array = np.trunc(array)
        return blockwise(partial(converted, self.subject, dtype=self.dtype), array, self.dtype)


@dataclass(frozen=True)
class Binarize(Step):
    """Marks the values above a threshold."""

    threshold: Array

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return a mask."""
        return array > self.threshold


@dataclass(frozen=True)
class Clip(Step):
    """Limits the values to a range."""

    low: Array
    high: Array

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the clipped values."""
        return np.minimum(np.maximum(array, self.low), self.high)


@dataclass(frozen=True)
class ClipToPercentiles(Step):
    """Limits the values by a lower and an upper percentile, either of which may be None."""

    over: Over
    shares: tuple[float | None, float | None]

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the clipped values."""
        found = self.over.percentiles(tensors, [n or 0 for n in self.shares], "inverted_cdf")
        for limit, share, bound in zip((np.maximum, np.minimum), self.shares, found, strict=True):
            array = array if share is None else limit(array, bound)
        return array


@dataclass(frozen=True)
class ScaleLinear(Step):
    """Multiplies by a gain, and adds an offset."""

    gain: Array
    offset: Array

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the scaled values."""
        return array * self.gain + self.offset


@dataclass(frozen=True)
class FixedZeroMeanUnitVariance(Step):
    """Subtracts a given mean, and divides by a given standard deviation."""

    mean: Array
    std: Array
    eps: float = 1e-6

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the standardized values."""
        return (array - self.mean) / (self.std + self.eps)


@dataclass(frozen=True)
class ScaleMeanVariance(Step):
    """Gives a tensor the mean and the variance of another, or 0 and 1 without a `reference`."""

    over: Over
    eps: float
    reference: Over | None = None

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the scaled values."""
        mean, std = self.over.mean_and_std(tensors)
        array = FixedZeroMeanUnitVariance(mean, std, self.eps).apply(array, tensors)
        if self.reference is None:
            return array
        mean, std = self.reference.mean_and_std(tensors)
        return ScaleLinear(std + self.eps, mean).apply(array, tensors)


@dataclass(frozen=True)
class ScaleRange(Step):
    """Maps a lower percentile to 0 and an upper one to 1, without clipping."""

    over: Over
    shares: tuple[float, float]
    eps: float

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the scaled values."""
        low, high = self.over.percentiles(tensors, [*self.shares], "linear")
        return (array - low) / (high - low + self.eps)


@dataclass(frozen=True)
class Sigmoid(Step):
    """Turns logits into probabilities."""

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the probabilities."""
        return blockwise(_sigmoid, array, np.result_type(array.dtype, np.float32))


def _sigmoid(logits: Array) -> Array:
    values = np.asarray(logits * np.float32(-1))  # The rest is in place: fresh pages are slow.
    np.exp(np.minimum(values, MAX_EXPONENT, out=values), out=values)
    return np.reciprocal(np.add(values, 1, out=values), out=values)


@dataclass(frozen=True)
class Softmax(Step):
    """Turns logits into probabilities that add up to 1 along an axis."""

    axis: int

    @property
    def takes_tiles(self) -> bool:
        """Whether the axis is that of the channels."""
        return self.axis == 1

    def apply(self, array: Array, tensors: Arrays) -> Any:
        """Return the probabilities."""
        powers = np.exp(array - array.max(self.axis, keepdims=True).astype(np.float32))
        return powers / powers.sum(self.axis, keepdims=True)
