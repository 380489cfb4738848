"""A checked scatter, as its planners see it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.op import Op
from ..core.splitting import Shape


@dataclass(frozen=True)
class ScatterProblem(Op):
    """The sizes and options of a scatter.

    `dst` is treated as a list of blocks of `columns` elements. Each index tuple selects one block.
    """

    indexed_shape: Shape
    tuples: int
    index_dtype: np.dtype[Any]
    has_one_update: bool  # The updates are one scalar, which applies to every element.
    function: str
    starts_from_zero: bool
    wraps_negative: bool
    is_deterministic: bool
    keeps_nan: bool = False  # Max and min propagate NaN, as in ONNX. ACL's ignore it.

    may_overwrite = ("src",)

    @property
    def blocks(self) -> int:
        """The number of blocks that an index tuple can select from."""
        return math.prod(self.indexed_shape)

    @property
    def columns(self) -> int:
        """The number of elements in a block."""
        return math.prod(self.dst.shape[len(self.indexed_shape) :])
