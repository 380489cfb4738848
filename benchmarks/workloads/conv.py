"""Convolution workloads, taken from networks for images and volumes."""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .base import WrongAnswerError

Array = NDArray[np.float32]

SAMPLES = 500
# float32's is loose enough for the peers' Winograd, and tight enough to catch TF32 (3e-4).
TOLERANCES = {"float32": 1e-4, "float16": 1e-3}
# The scale of an int8 result, which must be within one step.
INT8_STEP = 0.01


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
    dtype: str = "float32"
    tolerance: float | None = None  # For a peer that is rougher than its type.

    operator: ClassVar[str] = "convolve"
    rate_unit: ClassVar[str] = "TFLOP/s"

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.size)

    @property
    def padding(self) -> int:
        """The padding on each side of each spatial axis."""
        return self.kernel // 2 * self.dilation

    @property
    def dst_shape(self) -> tuple[int, ...]:
        """The shape of the result, channels last."""
        return (self.batch, *(math.ceil(size / self.stride) for size in self.size), self.columns)

    @property
    def keeps_shape(self) -> bool:
        """Whether the result has the input's shape, so that such layers can be chained."""
        return self.dst_shape == (self.batch, *self.size, self.channels)

    @property
    def terms(self) -> int:
        """The number of products in the sum of one output element."""
        return int(self.kernel**self.rank) * self.channels // self.groups

    @property
    def amount(self) -> float:
        """The floating-point operations of one call, in trillions."""
        return 2 * math.prod(self.dst_shape) * self.terms / 1e12

    def arrays(self) -> tuple[Array, Array]:
        """Return channels-last src and (D)HWIO weights, scaled so that a chain stays finite."""
        random = np.random.default_rng(0)
        src = random.random((self.batch, *self.size, self.channels), np.float32) - np.float32(0.5)
        shape = (*[self.kernel] * self.rank, self.channels // self.groups, self.columns)
        return src, random.standard_normal(shape, np.float32) * np.float32(self.terms**-0.5)

    def source_of(self, outputs: NDArray[np.int64], tap: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the input positions that a kernel tap reads for the positions `outputs`."""
        return outputs * self.stride - self.padding + tap * self.dilation

    def check(self, src: Array, weights: Array, dst: Array) -> None:
        """Compare channels-last `dst` with float64 at its corners and at random positions."""
        if dst.shape != self.dst_shape:
            raise WrongAnswerError(f"shape {dst.shape} instead of {self.dst_shape}")
        corners = list(itertools.product(*((0, size - 1) for size in dst.shape[:-1])))
        drawn = np.random.default_rng(1).integers(dst.shape[:-1], size=(SAMPLES, self.rank + 1))
        positions = np.concatenate([corners, drawn])
        expected = np.zeros((len(positions), self.groups, self.columns // self.groups))
        for tap in np.ndindex(weights.shape[:-2]):
            at = self.source_of(positions[:, 1:], np.array(tap))
            inside = np.all((at >= 0) & (at < self.size), axis=1)
            pixels = src[(positions[inside, 0], *at[inside].T)].astype(np.float64)
            pixels = pixels.reshape(-1, self.groups, self.channels // self.groups)
            filters = weights[tap].reshape(-1, *expected.shape[1:])
            expected[inside] += np.einsum("pgi,igo->pgo", pixels, filters)
        actual = dst[tuple(positions.T)].reshape(expected.shape)
        if self.dtype == "int8":
            error = np.abs(actual / INT8_STEP - np.clip(expected / INT8_STEP, -128, 127)).max()
            if not error <= 1:
                raise WrongAnswerError(f"{error:.1f} steps off")
            return
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        if not error <= (self.tolerance or TOLERANCES[self.dtype]):
            raise WrongAnswerError(f"relative error {error:.1e}")


@dataclass(frozen=True)
class NarrowConv(Conv):
    """A convolution in float16 or int8, whose time is compared with our own float32."""

    operator: ClassVar[str] = "convolve_narrow"


@dataclass(frozen=True)
class TransposedConv(Conv):
    """A transposed convolution that multiplies each spatial size by the stride."""

    operator: ClassVar[str] = "convolve_transposed"

    @property
    def padding(self) -> int:
        """The number of elements cropped from each side of the full result."""
        return (self.kernel - 1) // 2

    @property
    def output_padding(self) -> int:
        """The extra size at the end of each axis that makes the result `stride` times as large."""
        return self.stride + 2 * self.padding - self.kernel

    @property
    def dst_shape(self) -> tuple[int, ...]:
        """The shape of the result, with each spatial size multiplied by the stride."""
        return (self.batch, *(size * self.stride for size in self.size), self.columns)

    @property
    def amount(self) -> float:
        """The operations of one call, in trillions, without the taps that fall between inputs."""
        return super().amount / int(self.stride**self.rank)

    def source_of(self, outputs: NDArray[np.int64], tap: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the input positions that a tap reads, or -1 where it falls between inputs."""
        at, remainder = np.divmod(outputs + self.padding - tap, self.stride)
        return np.where(remainder == 0, at, -1)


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
# A software adapter is judged by this layer and c2_single.
SMALL_VOLUME = Conv("small_volume", 1, (24, 24, 24), 16, 16)
# Sizes and channel counts that divide no tile.
NEIGHBOURS = [
    Conv("near_odd", 19, (57, 43), 64, 64),
    Conv("near_21", 1, (96, 96, 96), 21, 21, dilation=2),
    Conv("near_30", 1, (61, 73, 67), 30, 30),
    Conv("near_48", 16, (75, 75), 48, 48),
    Conv("near_96", 24, (35, 35), 96, 96),
    Conv("near_320", 2, (10, 12, 10), 320, 320),
    Conv("near_5x5", 16, (56, 56), 48, 64, kernel=5),
    Conv("near_stride2", 1, (64, 64, 64), 30, 60, stride=2),
    Conv("near_groups", 32, (28, 28), 256, 256, groups=32),
    Conv("near_photo", 1, (1080, 1920), 3, 32),
]
NARROW = [
    NarrowConv(**{**vars(layer), "name": f"{layer.name}_{dtype}", "dtype": dtype})
    for layer in CONVOLUTIONS
    for dtype in ("float16", "int8")
]
FLOAT16 = [layer for layer in NARROW if layer.dtype == "float16"]
TRANSPOSED = [
    TransposedConv(f"t3_kernel{kernel}", 1, (32, 32, 32), 128, 64, kernel, stride=2)
    for kernel in (2, 3)
]


def channels_first(src: Array, weights: Array) -> tuple[Array, Array]:
    """Return the arrays as NC(D)HW and OI(D)HW."""
    return np.moveaxis(src, -1, 1).copy(), np.moveaxis(weights, (-1, -2), (0, 1)).copy()
