"""Softmax, argmax, and the reductions of whole axes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import check_info, flag, one_of, require
from ..core.device import Device
from ..core.op import Checker, Op, checker
from ..core.operator import Unary
from ..core.splitting import Shape
from ..core.tensor_info import Infos, TensorInfo
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.expression import SRC, Expression, where
from ..kernels.reduction import reduced_shape
from ..kernels.statistics import NormalizeOp, ReduceOp
from .checks import check_computed, check_dim, check_dims, check_floats
from .elementwise import infer_list_type

POSITION_TYPES = ("int64", "int32", "uint16", "uint8")


_LARGEST, _OTHERS = Expression.input("largest"), Expression.input("others")
# A thread that holds several elements of a row then divides only once.
_SHARE = (SRC - _LARGEST).apply("exp_of_negative") * (1 / (_OTHERS + 1))
# If the largest element is an infinity or a NaN, the whole softmax is undefined.
SOFTMAX = where(_LARGEST.isfinite(), _SHARE, np.nan)
# For attention: a query whose keys are all masked by -∞ gives each of them the weight 0.
MASKED_SOFTMAX = where(_LARGEST.equal(-np.inf), 0, SOFTMAX)
LOG_SOFTMAX = (SRC - _LARGEST).apply("rounded") - _OTHERS.log1p()


def reduction_of(
    infos: Infos, function: str, axes: Shape, keepdim: object, dtype: DTypeLike | None = None
) -> ReduceOp:
    """Return the Op that reduces `axes` of src. Only a sum may reduce an empty axis."""
    src = infos["src"]
    if function != "sum" and any(src.shape[axis] == 0 for axis in axes):
        raise ValidationError(f"src of shape {src.shape} has nothing to reduce along {axes}.")
    dst = TensorInfo(reduced_shape(src.shape, axes, flag("keepdim", keepdim)), dtype or src.dtype)
    return ReduceOp(infos, dst, function, axes)


@dataclass(frozen=True)
class SoftmaxInfo:
    """The options of `Softmax`.

    Attributes:
        dim: The axis along which the result adds up to 1.
    """

    dim: int = -1


@dataclass(frozen=True)
class MeanInfo:
    """The options of `Mean`.

    Attributes:
        dim: The axis or axes to average over, or None for all.
        keepdim: Whether the reduced axes stay, with size 1.
    """

    dim: int | Sequence[int] | None = None
    keepdim: bool = False


@dataclass(frozen=True)
class ArgmaxInfo:
    """The options of `Argmax`.

    Attributes:
        dim: The axis to search.
        keepdim: Whether that axis stays, with size 1.
        dtype: The type of the positions: int64, int32, uint16 or uint8. Labels in uint8 are an
            eighth as much to download as in int64.
    """

    dim: int
    keepdim: bool = False
    dtype: DTypeLike = "int64"


@checker("Softmax")
def check_softmax(infos: Infos, options: object) -> Op:
    """Check a float src and the axis of a softmax, and return its Op."""
    info, src = check_info(options, SoftmaxInfo), check_floats(infos)
    return NormalizeOp(infos, src, "softmax", (check_dim(info.dim, src.shape),), SOFTMAX)


class Softmax(Unary[SoftmaxInfo], checker=check_softmax):
    """An operator that divides `exp(src)` by its sum along one axis, without overflow.

    It corresponds to ACL's `CLSoftmaxLayer`. `SoftmaxInfo` gives the axis.
    """


def _check_reduction(function: str, infos: Infos, options: object) -> Op:
    require(infos, "src")
    info, src = check_info(options, MeanInfo), infos["src"]
    if function == "mean":
        check_floats(infos)
    check_computed("src", src)
    dims = range(len(src.shape)) if info.dim is None else info.dim
    axes = check_dims(dims, src.shape, "dim")
    if src.shape and not axes:  # To PyTorch that is all axes, and to NumPy none.
        raise ValidationError("dim is empty; expected an axis, several, or None for all.")
    is_counted = function == "sum" and src.dtype.kind != "f"
    return reduction_of(infos, function, axes, info.keepdim, np.int64 if is_counted else None)


check_mean = Checker("Mean", functools.partial(_check_reduction, "mean"))
check_sum = Checker("Sum", functools.partial(_check_reduction, "sum"))
check_amax = Checker("Largest", functools.partial(_check_reduction, "max"))
check_amin = Checker("Smallest", functools.partial(_check_reduction, "min"))


class Mean(Unary[MeanInfo], checker=check_mean):
    """An operator that averages a float tensor over the axes that `MeanInfo` gives.

    It corresponds to ACL's `CLReduceMean`.
    """


@checker("Argmax")
def check_argmax(infos: Infos, options: object) -> Op:
    """Check an argmax, whose positions must fit the result's type, and return its Op."""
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
    """An operator that finds the position of the first largest element along one axis.

    A NaN counts as the largest. It corresponds to ACL's `CLArgMinMaxLayer`, and takes the options
    of `ArgmaxInfo`.
    """


def softmax(
    src: Data,
    dim: int = -1,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the softmax along one axis: `exp(src)` divided by its sum, without overflow.

    Args:
        src: A float32 or float16 array or Tensor.
        dim: The axis along which the result adds up to 1.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of src's shape and type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: `src` is not float32 or float16, or `dim` is out of range.

    Example:
        >>> ops.softmax(np.float32([[3, 3], [0, -np.inf]])).round(3).tolist()
        [[0.5, 0.5], [1.0, 0.0]]
    """
    return call(check_softmax, {"src": src}, SoftmaxInfo(dim), out, progress, device)


def mean(
    src: Data,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the mean over some axes, or over all.

    Args:
        src: A float32 or float16 array or Tensor.
        dim: The axis or axes to reduce, or None for all.
        keepdim: Whether the reduced axes stay, with size 1.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The mean, of src's type. This is `out` if given, a Tensor if `src` is one, and otherwise a
        NumPy array.

    Raises:
        ValidationError: The type of `src` is unsupported, `dim` is invalid, or a reduced axis is
            empty.

    Example:
        >>> ops.mean(np.float32([[1, 3], [4, 6]]), dim=1).tolist()
        [2.0, 5.0]
    """
    return call(check_mean, {"src": src}, MeanInfo(dim, keepdim), out, progress, device)


def sum(
    src: Data,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the sum over some axes, or over all.

    `from wgpu_ops import *` leaves this name out, so that it does not hide Python's own.

    Args:
        src: An array or Tensor of floats, integers or booleans.
        dim: The axis or axes to reduce, or None for all.
        keepdim: Whether the reduced axes stay, with size 1.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The sum, of src's type for floats, and int64 for integers and booleans. This is `out` if
        given, a Tensor if `src` is one, and otherwise a NumPy array.

    Raises:
        ValidationError: The type of `src` is unsupported, `dim` is invalid, or a sum of integers
            does not fit 32 bits. A Tensor reports that overflow when it is read.

    Example:
        >>> ops.sum(np.float32([[1, 3], [4, 6]]), dim=1).tolist()
        [4.0, 10.0]
    """
    info = MeanInfo(dim, keepdim)
    return call(check_sum, {"src": src}, info, out, progress, device, list_type=infer_list_type)


def amax(
    src: Data,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the largest element over some axes, or over all. Any NaN among them gives NaN.

    Args:
        src: An array or Tensor of floats, integers or booleans.
        dim: The axis or axes to reduce, or None for all.
        keepdim: Whether the reduced axes stay, with size 1.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The maximum, of src's type. This is `out` if given, a Tensor if `src` is one, and otherwise
        a NumPy array.

    Raises:
        ValidationError: The type of `src` is unsupported, `dim` is invalid, or a reduced axis is
            empty.

    Example:
        >>> ops.amax(np.float32([[1, 3], [4, 6]]), dim=1).tolist()
        [3.0, 6.0]
    """
    info = MeanInfo(dim, keepdim)
    return call(check_amax, {"src": src}, info, out, progress, device, list_type=infer_list_type)


def amin(
    src: Data,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the smallest element over some axes, or over all. Any NaN among them gives NaN.

    Args:
        src: An array or Tensor of floats, integers or booleans.
        dim: The axis or axes to reduce, or None for all.
        keepdim: Whether the reduced axes stay, with size 1.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The minimum, of src's type. This is `out` if given, a Tensor if `src` is one, and otherwise
        a NumPy array.

    Raises:
        ValidationError: The type of `src` is unsupported, `dim` is invalid, or a reduced axis is
            empty.

    Example:
        >>> ops.amin(np.float32([[1, 3], [4, 6]]), dim=1).tolist()
        [1.0, 4.0]
    """
    info = MeanInfo(dim, keepdim)
    return call(check_amin, {"src": src}, info, out, progress, device, list_type=infer_list_type)


def argmax(
    src: Data,
    dim: int,
    keepdim: bool = False,
    *,
    dtype: DTypeLike = "int64",
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the position of the first largest element along an axis. A NaN counts as the largest.

    Args:
        src: A float32 or float16 array or Tensor.
        dim: The axis to search.
        keepdim: Whether that axis stays, with size 1.
        dtype: The type of the positions: int64, int32, uint16 or uint8. Labels in uint8 are an
            eighth as much to download as in int64.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The positions. This is `out` if given, a Tensor if `src` is one, and otherwise a NumPy
        array.

    Raises:
        ValidationError: A type or `dim` is invalid, or the axis is empty or too long for `dtype`.

    Example:
        >>> ops.argmax(np.float32([[1, 5, 5], [7, 2, 3]]), dim=1).tolist()
        [1, 0]
    """
    return call(check_argmax, {"src": src}, ArgmaxInfo(dim, keepdim, dtype), out, progress, device)
