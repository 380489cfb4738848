"""Brings an input's intensities to the range that a model was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array

METHODS = ("none", "minmax", "zscore")


@dataclass(frozen=True)
class Scaling:
    """`method` is a name, the range that becomes 0 to 1, or None if the user has not said."""

    method: str | tuple[float, ...] | None
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def parse(cls, scale: str | None, mean: Sequence[str], std: Sequence[str]) -> Self:
        method = scale if scale is None or scale in METHODS else _numbers(scale.split(":"))
        if isinstance(method, tuple) and not (len(method) == 2 and method[0] < method[1]):
            raise ValidationError(
                f"--scale is {scale}; expected none, minmax, zscore, or LO:HI such as 0:255."
            )
        scaling = cls(method, _numbers(mean), _numbers(std))
        if (len(scaling.mean), len(scaling.std)) != (len(mean), len(std)) or 0 in scaling.std:
            raise ValidationError("--mean and --std take numbers, and --std cannot be 0.")
        return scaling

    @property
    def changes_nothing(self) -> bool:
        return self.method in (None, "none") and not self.mean and not self.std

    def apply(self, array: Array, *, by_channel: bool) -> Array:
        """Scale (N, C, ...) in float32: each channel on its own, or all of a sample together."""
        if array.ndim < 2 or array.size == 0 or array.dtype.kind == "c":
            raise ValidationError(f"{array.dtype} of shape {array.shape} cannot be scaled.")
        scaled = array.astype(np.float32, order="C")
        for sample in scaled:
            for part in sample if by_channel else [sample]:
                self._scale(part)
        for option, numbers, use in ("mean", self.mean, np.subtract), ("std", self.std, np.divide):
            if len(numbers) not in (0, 1, array.shape[1]):
                raise ValidationError(
                    f"--{option} has {len(numbers)} numbers, for {array.shape[1]} channels."
                )
            if numbers:
                use(scaled, np.reshape(numbers, (-1,) + (1,) * (array.ndim - 2)), out=scaled)
        return scaled

    def _scale(self, part: Array) -> None:
        if self.method in (None, "none"):
            return
        if isinstance(self.method, tuple):
            part.clip(*self.method, out=part)
            origin, unit = self.method[0], self.method[1] - self.method[0]
        elif not np.isfinite(part).all() or np.ptp(part) == 0:
            raise ValidationError(
                f"--scale {self.method} needs finite values that are not all equal."
            )
        elif self.method == "minmax":
            origin, unit = part.min(), np.ptp(part)
        else:
            origin, unit = part.mean(dtype=np.float64), part.std(dtype=np.float64)
        part -= origin
        part /= unit


def _numbers(words: Sequence[str]) -> tuple[float, ...]:
    """Nothing, unless all are finite numbers."""
    try:
        numbers = tuple(map(float, words))
    except ValueError:
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()
