"""Softmax, argmax and mean."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.builder import PlanBuilder
from ..core.checks import check_info, flag, one_of
from ..core.device import Device
from ..core.op import Checker, Op, checker
from ..core.operator import Unary
from ..core.splitting import Box, Shape
from ..core.tensor_info import Infos, TensorInfo
from ..host.call import call
from ..host.sources import Data
from ..kernels.expression import SRC, Expression
from ..kernels.normalize import NormalizeOp
from ..kernels.reduction import plan_reduction, reduced_shape
from .checks import check_dim, check_dims, check_floats

POSITION_TYPES = ("int64", "int32", "uint16", "uint8")


@dataclass(frozen=True)
class ReduceOp(Op):
    function: str
    axes: Shape

    def plan(self, builder: PlanBuilder) -> None:
        src, dtype = self.inputs["src"], self.dst.dtype.name
        plan_reduction(builder, self.function, src, self.axes, dtype, "nans" in self.inputs)

    def outputs_for(self, block: Shape) -> Shape:
        return reduced_shape(block, self.axes, keepdim=len(block) == len(self.dst.shape))

    def sources(self, box: Box) -> dict[str, Box]:
        parts = list(box)
        if len(box) < len(self.inputs["src"].shape):
            for axis in sorted(self.axes):
                parts.insert(axis, slice(0, 1))
        return {"src": tuple(slice(None) if a in self.axes else p for a, p in enumerate(parts))}


def reduction_of(
    infos: Infos, function: str, axes: Shape, keepdim: object, dtype: DTypeLike | None = None
) -> ReduceOp:
    src = infos["src"]
    if any(src.shape[axis] == 0 for axis in axes):
        raise ValidationError(f"src of shape {src.shape} has nothing to reduce along {axes}.")
    dst = TensorInfo(reduced_shape(src.shape, axes, flag("keepdim", keepdim)), dtype or src.dtype)
    return ReduceOp(infos, dst, function, axes)


@dataclass(frozen=True)
class SoftmaxInfo:
    """The axis along which a softmax adds up to 1."""

    dim: int = -1


@dataclass(frozen=True)
class MeanInfo:
    """The axes to average, or None for all, and whether they stay with size 1."""

    dim: int | Sequence[int] | None = None
    keepdim: bool = False


@dataclass(frozen=True)
class ArgmaxInfo:
    """The axis to search, whether it stays with size 1, and the type of the positions.

    That is int64, int32, uint16 or uint8. Labels in uint8 are an eighth as much to download.
    """

    dim: int
    keepdim: bool = False
    dtype: DTypeLike = "int64"


@checker("Softmax")
def check_softmax(infos: Infos, options: object) -> Op:
    info, src = check_info(options, SoftmaxInfo), check_floats(infos)
    largest, total = Expression.input("largest"), Expression.input("total")
    share = (SRC - largest).apply("exp_of_negative") / total
    # An infinity or a NaN as the largest leaves every share undefined.
    value = largest.apply("is_finite").apply("where", share, np.nan)
    return NormalizeOp(infos, src, "softmax", (check_dim(info.dim, src.shape),), value)


class Softmax(Unary[SoftmaxInfo], checker=check_softmax):
    """`exp(src)` over its sum along one axis, without overflow: ACL's `CLSoftmaxLayer`."""


def _check_reduction(function: str, infos: Infos, options: object) -> Op:
    info, src = check_info(options, MeanInfo), check_floats(infos)
    dims = range(len(src.shape)) if info.dim is None else info.dim
    axes = check_dims(dims, src.shape, "dim")
    if src.shape and not axes:  # To PyTorch that is all axes, and to NumPy none.
        raise ValidationError("dim is empty; expected an axis, several, or None for all.")
    return reduction_of(infos, function, axes, info.keepdim)


check_mean = Checker("Mean", functools.partial(_check_reduction, "mean"))
check_amax = Checker("Largest", functools.partial(_check_reduction, "max"))


class Mean(Unary[MeanInfo], checker=check_mean):
    """The mean over some axes: ACL's `CLReduceMean`."""


@checker("Argmax")
def check_argmax(infos: Infos, options: object) -> Op:
    info, src = check_info(options, ArgmaxInfo), check_floats(infos)
    axis = check_dim(info.dim, src.shape)
    dtype = one_of("dtype", TensorInfo((), info.dtype).dtype.name, POSITION_TYPES)
    most = min(np.iinfo(dtype).max, np.iinfo(np.int32).max) + 1
    if src.shape[axis] > most:
        raise ValidationError(
            f"axis {axis} has {src.shape[axis]:,} elements; the most for {dtype} is {most:,}."
        )
    return reduction_of(infos, "argmax", (axis,), info.keepdim, dtype)


class Argmax(Unary[ArgmaxInfo], checker=check_argmax):
    """Where along one axis the first NaN or else the first largest is: `CLArgMinMaxLayer`."""


def softmax(
    src: Data,
    dim: int = -1,
    *,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Return `exp(src)` over its sum along `dim`."""
    return call(check_softmax, {"src": src}, SoftmaxInfo(dim), out, progress, device)


def mean(
    src: Data,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Return the mean over the axes `dim`, or over all."""
    return call(check_mean, {"src": src}, MeanInfo(dim, keepdim), out, progress, device)


def argmax(
    src: Data,
    dim: int,
    keepdim: bool = False,
    *,
    dtype: DTypeLike = "int64",
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Return where along `dim` the first largest element is. A NaN counts as the largest."""
    return call(check_argmax, {"src": src}, ArgmaxInfo(dim, keepdim, dtype), out, progress, device)
