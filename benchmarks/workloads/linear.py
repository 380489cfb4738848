"""Fully connected layers without bias."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .base import WrongAnswerError
from .conv import SAMPLES, TOLERANCES, Array


@dataclass(frozen=True)
class Linear:
    """A product of (rows, terms) inputs with (columns, terms) weights."""

    name: str
    rows: int
    terms: int
    columns: int
    dtype: str = "float32"

    operator: ClassVar[str] = "linear"
    rate_unit: ClassVar[str] = "TFLOP/s"

    @property
    def amount(self) -> float:
        """The floating-point operations of one call, in trillions."""
        return 2 * self.rows * self.terms * self.columns / 1e12

    def arrays(self) -> tuple[Array, Array]:
        """Return a seeded src of (rows, terms), and a weight of (columns, terms)."""
        normal = np.random.default_rng(0).standard_normal
        src, weight = (normal((n, self.terms), np.float32) for n in (self.rows, self.columns))
        return src.astype(self.dtype), weight.astype(self.dtype)

    def check(self, src: Array, weight: Array, dst: Array) -> None:
        """Compare evenly spaced rows of `dst`, from the first to the last, with float64."""
        rows = np.linspace(0, self.rows - 1, SAMPLES).astype(int)
        expected = src[rows].astype(np.float64) @ weight.T
        error = np.linalg.norm(dst[rows] - expected) / np.linalg.norm(expected)
        if not error <= TOLERANCES[self.dtype]:
            raise WrongAnswerError(f"relative error {error:.1e}")


LINEARS = [
    Linear("linear_4096", 4096, 4096, 4096),
    Linear("linear_4096_float16", 4096, 4096, 4096, "float16"),
    Linear("linear_vit", 1576, 768, 3072),
    Linear("linear_thin", 117649, 48, 144),
]
