"""Layers of image and volume networks."""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .base import WrongAnswerError

Array = NDArray[np.float32]

SAMPLES = 500
# Loose enough for the peers' Winograd, and tight enough to catch TF32 or float16 (3e-4).
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Conv:
    """A convolution without bias, padded by half its dilated kernel."""

    name: str
    batch: int
    size: tuple[int, ...]
    channels: int
    columns: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    operator: ClassVar[str] = "convolve"
    rate_unit: ClassVar[str] = "TFLOP/s"

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.dilation

    @property
    def dst_shape(self) -> tuple[int, ...]:
        return (self.batch, *(math.ceil(size / self.stride) for size in self.size), self.columns)

    @property
    def terms(self) -> int:
        return int(self.kernel**self.rank) * self.channels // self.groups

    @property
    def amount(self) -> float:
        return 2 * math.prod(self.dst_shape) * self.terms / 1e12

    def arrays(self) -> tuple[Array, Array]:
        """Channels-last src and (D)HWIO weights, scaled so that a chain of layers stays finite."""
        random = np.random.default_rng(0)
        src = random.random((self.batch, *self.size, self.channels), np.float32) - np.float32(0.5)
        shape = (*[self.kernel] * self.rank, self.channels // self.groups, self.columns)
        return src, random.standard_normal(shape, np.float32) * np.float32(self.terms**-0.5)

    def check(self, src: Array, weights: Array, dst: Array) -> None:
        """Compare channels-last `dst` with float64 at its corners and at random positions."""
        if dst.shape != self.dst_shape:
            raise WrongAnswerError(f"shape {dst.shape} instead of {self.dst_shape}")
        corners = list(itertools.product(*((0, size - 1) for size in dst.shape[:-1])))
        drawn = np.random.default_rng(1).integers(dst.shape[:-1], size=(SAMPLES, self.rank + 1))
        positions = np.concatenate([corners, drawn])
        expected = np.zeros((len(positions), self.groups, self.columns // self.groups))
        for tap in np.ndindex(weights.shape[:-2]):
            at = positions[:, 1:] * self.stride - self.padding + np.array(tap) * self.dilation
            inside = np.all((at >= 0) & (at < self.size), axis=1)
            pixels = src[(positions[inside, 0], *at[inside].T)].astype(np.float64)
            pixels = pixels.reshape(-1, self.groups, self.channels // self.groups)
            filters = weights[tap].reshape(-1, *expected.shape[1:])
            expected[inside] += np.einsum("pgi,igo->pgo", pixels, filters)
        difference = dst[tuple(positions.T)].reshape(expected.shape) - expected
        error = np.linalg.norm(difference) / np.linalg.norm(expected)
        if not error <= TOLERANCE:
            raise WrongAnswerError(f"relative error {error:.1e}")


CONVOLUTIONS = [
    Conv("c2_56", 32, (56, 56), 64, 64),
    Conv("c2_28", 32, (28, 28), 128, 128),
    Conv("c2_14", 32, (14, 14), 256, 256),
    Conv("c2_7", 32, (7, 7), 512, 512),
    Conv("c2_single", 1, (56, 56), 64, 64),
    Conv("c2_stride2", 32, (56, 56), 64, 128, stride=2),
    Conv("c2_stem", 32, (224, 224), 3, 64, kernel=7, stride=2),
    Conv("c2_point", 32, (14, 14), 1024, 1024, kernel=1),
    Conv("c2_depth", 32, (56, 56), 144, 144, groups=144),
    Conv("c3_32", 1, (32, 32, 32), 128, 128),
    Conv("c3_64", 1, (64, 64, 64), 32, 32),
    Conv("c3_128", 1, (128, 128, 128), 32, 32),
    Conv("c3_first", 1, (128, 128, 128), 1, 32),
    Conv("c3_video", 8, (16, 56, 56), 64, 128),
    Conv("c3_mesh", 1, (256, 256, 256), 5, 5, dilation=4),
]


def channels_first(src: Array, weights: Array) -> tuple[Array, Array]:
    """Return the arrays as NC(D)HW and OI(D)HW."""
    return np.moveaxis(src, -1, 1).copy(), np.moveaxis(weights, (-1, -2), (0, 1)).copy()
