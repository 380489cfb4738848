"""A checked scatter, as its planners see it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.op import Op
from ..core.splitting import Shape


@dataclass(frozen=True)
class ScatterProblem(Op):
    """`dst` is a list of blocks, each of `columns` elements. An index tuple selects one."""

    indexed_shape: Shape
    tuples: int
    index_dtype: np.dtype[Any]
    has_one_update: bool  # a scalar, for every element
    function: str
    starts_from_zero: bool
    wraps_negative: bool
    is_deterministic: bool
    keeps_nan: bool = False  # in max and min, as ONNX does. ACL's drop it.

    may_overwrite = ("src",)

    @property
    def blocks(self) -> int:
        return math.prod(self.indexed_shape)

    @property
    def columns(self) -> int:
        return math.prod(self.dst.shape[len(self.indexed_shape) :])
