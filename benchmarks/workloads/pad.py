"""Pads of images, and a plain copy to compare them with."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .base import WrongAnswerError


@dataclass(frozen=True)
class Pad:
    """A pad of the height and width of a batch of images. A margin of 0 is a plain copy."""

    name: str
    shape: tuple[int, int, int, int]
    dtype: str
    mode: Any = "constant"
    margin: int = 3
    is_channels_last: bool = False

    operator: ClassVar[str] = "pad"
    rate_unit: ClassVar[str] = "TB/s"

    @property
    def padding(self) -> list[tuple[int, int]]:
        """The padding before and after each axis, as `numpy.pad` takes it."""
        image = [(self.margin, self.margin)] * 2
        return [(0, 0), *image, (0, 0)] if self.is_channels_last else [(0, 0), (0, 0), *image]

    @property
    def amount(self) -> float:
        """The terabytes that one call reads and writes."""
        padded = [size + sum(pair) for size, pair in zip(self.shape, self.padding, strict=True)]
        return (math.prod(self.shape) + math.prod(padded)) * np.dtype(self.dtype).itemsize / 1e12

    def array(self) -> NDArray[Any]:
        """Return seeded images without zeros, so that constant padding stands out."""
        return np.random.default_rng(0).integers(1, 256, self.shape, np.uint8).astype(self.dtype)

    def check(self, src: NDArray[Any], dst: NDArray[Any]) -> None:
        """Check that `dst` equals the result of `numpy.pad`."""
        if not np.array_equal(dst, np.pad(src, self.padding, self.mode)):
            raise WrongAnswerError("differs from numpy.pad")


PLANAR, INTERLEAVED = (16, 64, 256, 256), (16, 256, 256, 64)
PADS = [
    Pad("copy", PLANAR, "float32", margin=0),
    Pad("pad_constant", PLANAR, "float32"),
    Pad("pad_reflect", PLANAR, "float32", "reflect"),
    Pad("pad_last_constant", INTERLEAVED, "float32", is_channels_last=True),
    Pad("pad_last_reflect", INTERLEAVED, "float32", "reflect", is_channels_last=True),
    Pad("pad_uint8_constant", PLANAR, "uint8"),
    Pad("pad_uint8_reflect", PLANAR, "uint8", "reflect"),
    Pad("pad_rgb_reflect", (32, 1080, 1920, 3), "uint8", "reflect", is_channels_last=True),
]
