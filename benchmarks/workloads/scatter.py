"""Scatters that add float32 updates in place, at uniformly random indices."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .base import WrongAnswerError

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Scatter:
    """A scatter that adds `tuples` updates to random rows of an array of `shape`."""

    name: str
    tuples: int
    shape: tuple[int, ...]
    deterministic: bool

    operator: ClassVar[str] = "scatter"
    rate_unit: ClassVar[str] = "G elements/s"

    @property
    def amount(self) -> float:
        """The number of elements added, in billions."""
        return self.tuples * math.prod(self.shape[1:]) / 1e9

    def arrays(self) -> tuple[Array, NDArray[np.int32]]:
        """Return seeded updates, and the row index of each."""
        random = np.random.default_rng(0)
        updates = random.random((self.tuples, *self.shape[1:]), np.float32) - np.float32(0.5)
        return updates, random.integers(0, self.shape[0], self.tuples, np.int32)

    def check(self, updates: Array, indices: NDArray[np.int32], dst: Array, exact: bool) -> None:
        """Compare `dst`, which began as zeros, with the sequential sum: bit for bit if `exact`."""
        columns = math.prod(self.shape[1:])
        cells = (indices[:, np.newaxis] * columns + np.arange(columns)).ravel()
        expected = np.zeros(dst.size, np.float32)
        np.add.at(expected, cells, updates.ravel())
        error = np.linalg.norm(dst.ravel() - expected) / np.linalg.norm(expected)
        if not error <= (0 if exact else 1e-4):
            raise WrongAnswerError(f"relative error {error:.1e}")


SCATTERS = [
    Scatter(f"{name}_{order}", tuples, shape, deterministic=order == "ordered")
    for order in ("ordered", "any")
    for name, tuples, shape in [
        ("points", 2**24, (2**20,)),
        ("rows", 2**20, (2**18, 64)),
        ("hot", 2**24, (256,)),
    ]
]
