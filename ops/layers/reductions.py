"""Softmax, argmax and mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import check_info, flag, one_of
from ..core.device import Device
from ..core.operator import Infos, Unary
from ..core.plan import Plan, Target
from ..core.splitting import Box, Shape
from ..core.tensor_info import TensorInfo
from ..kernels.elementwise import plan_elementwise
from ..kernels.reduction import Reducer
from .base import Data, Layer, LayerProblem, check_dim, check_dims, check_floats, operands_of
from .calling import call

POSITION_TYPES = ("int64", "int32", "uint16", "uint8")


@dataclass(frozen=True)
class Reduction(LayerProblem):
    function: str
    axes: Shape

    def plan(self, target: Target) -> Plan:
        reducer = Reducer(target.limits)
        reducer.add_tree(self.function, self.inputs["src"], self.axes, self.dst.dtype.name)
        return reducer.plan()

    def sources(self, box: Box) -> dict[str, Box]:
        parts = list(box)
        if len(box) < len(self.inputs["src"].shape):
            for axis in sorted(self.axes):
                parts.insert(axis, slice(0, 1))
        return {"src": tuple(slice(None) if a in self.axes else p for a, p in enumerate(parts))}


@dataclass(frozen=True)
class SoftmaxProblem(LayerProblem):
    axis: int

    @property
    def whole_axes(self) -> Shape:
        return (self.axis,)

    def plan(self, target: Target) -> Plan:
        reducer = Reducer(target.limits)
        reducer.add_tree("softmax", self.dst, [self.axis])
        state = TensorInfo(_reduced(self.dst.shape, (self.axis,), keepdim=True), np.float32)
        inputs = {"src": self.dst, "largest": state, "total": state}
        return reducer.plan(*plan_elementwise("softmax", inputs, self.dst, target.limits))

    def sources(self, box: Box) -> dict[str, Box]:
        return {"src": box}


def _reduced(shape: Shape, axes: Shape, keepdim: bool) -> Shape:
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdim or a not in axes)


def reduction_of(
    infos: Infos, function: str, axes: Shape, keepdim: object, dtype: DTypeLike | None = None
) -> Reduction:
    src = infos["src"]
    if any(src.shape[axis] == 0 for axis in axes):
        raise ValidationError(f"src of shape {src.shape} has nothing to reduce along {axes}.")
    dst = TensorInfo(_reduced(src.shape, axes, flag("keepdim", keepdim)), dtype or src.dtype)
    return Reduction(operands_of(infos), dst, function, axes)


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


class Softmax(Layer, Unary[LayerProblem, SoftmaxInfo]):
    """`exp(src)` over its sum along one axis, without overflow: ACL's `CLSoftmaxLayer`."""

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        info, src = check_info(options, SoftmaxInfo), check_floats(infos)
        return SoftmaxProblem(operands_of(infos), src, check_dim(info.dim, src.shape))


class Mean(Layer, Unary[LayerProblem, MeanInfo]):
    """The mean over some axes: ACL's `CLReduceMean`."""

    _FUNCTION: ClassVar[str] = "mean"

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        info, src = check_info(options, MeanInfo), check_floats(infos)
        dims = range(len(src.shape)) if info.dim is None else info.dim
        axes = check_dims(dims, src.shape, "dim")
        if src.shape and not axes:  # To PyTorch that is all axes, and to NumPy none.
            raise ValidationError("dim is empty; expected an axis, several, or None for all.")
        return reduction_of(infos, cls._FUNCTION, axes, info.keepdim)


class Largest(Mean):
    """For models: the largest element over some axes."""

    _FUNCTION = "max"


class Argmax(Layer, Unary[LayerProblem, ArgmaxInfo]):
    """Where along one axis the first NaN or else the first largest is: `CLArgMinMaxLayer`."""

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        info, src = check_info(options, ArgmaxInfo), check_floats(infos)
        axis = check_dim(info.dim, src.shape)
        dtype = one_of("dtype", TensorInfo((), info.dtype).dtype.name, POSITION_TYPES)
        most = min(np.iinfo(dtype).max, np.iinfo(np.int32).max) + 1
        if src.shape[axis] > most:
            raise ValidationError(
                f"axis {axis} has {src.shape[axis]:,} elements; the most for {dtype} is {most:,}."
            )
        return reduction_of(infos, "argmax", (axis,), info.keepdim, dtype)


def softmax(src: Data, dim: int = -1, *, out: Any = None, device: Device | None = None) -> Any:
    """Return `exp(src)` over its sum along `dim`."""
    return call(Softmax, {"src": src}, SoftmaxInfo(dim), out, device)


def mean(
    src: Data,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Return the mean over the axes `dim`, or over all."""
    return call(Mean, {"src": src}, MeanInfo(dim, keepdim), out, device)


def argmax(
    src: Data,
    dim: int,
    keepdim: bool = False,
    *,
    dtype: DTypeLike = "int64",
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Return where along `dim` the first largest element is. A NaN counts as the largest."""
    return call(Argmax, {"src": src}, ArgmaxInfo(dim, keepdim, dtype), out, device)
