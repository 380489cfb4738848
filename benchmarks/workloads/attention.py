"""Scaled dot-product attention without a mask."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .base import WrongAnswerError
from .conv import TOLERANCES, Array


@dataclass(frozen=True)
class Attention:
    """Attention whose query, key and value have the shape (batch, heads, tokens, head size)."""

    name: str
    shape: tuple[int, int, int, int]
    dtype: str

    operator: ClassVar[str] = "attention"
    rate_unit: ClassVar[str] = "TFLOP/s"

    @property
    def amount(self) -> float:
        """The floating-point operations of the two products, in trillions."""
        return 4 * math.prod(self.shape) * self.shape[2] / 1e12

    def arrays(self) -> list[Array]:
        """Return a seeded query, key and value."""
        values = np.random.default_rng(0).standard_normal((3, *self.shape), np.float32)
        return [*values.astype(self.dtype)]

    def check(self, arrays: list[Array], dst: Array) -> None:
        """Compare the first and the last head of `dst` with float64."""
        for head in (0, 0), (-1, -1):
            query, key, value = (array[head].astype(np.float64) for array in arrays)
            weights = np.exp(query @ key.T / self.shape[-1] ** 0.5)
            expected = weights @ value / weights.sum(-1, keepdims=True)
            error = np.linalg.norm(dst[head] - expected) / np.linalg.norm(expected)
            if not error <= TOLERANCES[self.dtype]:
                raise WrongAnswerError(f"relative error {error:.1e}")


ATTENTIONS = [Attention("attention_float16", (8, 16, 1024, 64), "float16")]
