"""Broadcast arithmetic, PReLU and standalone activations."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import broadcast_shape, check_info, one_of, require
from ..core.device import Device
from ..core.op import Op, checker
from ..core.operator import Operand, Operator, Unary
from ..core.tensor_info import Infos, TensorInfo
from ..host.call import call, like_arrays
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.activation import Activation, check_activation
from ..kernels.elementwise import ElementwiseOp
from ..kernels.expression import SRC, Expression
from .checks import FLOATS, channel_axis, check_floats

FUNCTIONS = ("add", "sub", "mul", "div", "maximum", "minimum", "prelu")
FLOAT32_SCALAR = TensorInfo((), np.float32)


@dataclass(frozen=True)
class ArithmeticInfo:
    """The options of `Arithmetic`.

    Attributes:
        function: "add", "sub", "mul", "div", "maximum", "minimum", or "prelu", for which `other`
            holds the slopes. "maximum" and "minimum" give NaN if either operand is NaN.
        activation: Applied to the result: a name such as "relu" or "gelu", or an `Activation`.
    """

    function: str
    activation: str | Activation | None = None


@checker("Arithmetic")
def check_arithmetic(infos: Infos, options: object) -> Op:
    """Check two float operands that broadcast, and return the Op that combines them."""
    info = check_info(options, ArithmeticInfo)
    require(infos, "src", "other")
    src, other = infos["src"], infos["other"]
    # A float32 scalar may stand beside float16, as in PyTorch.
    if {src.dtype.name, other.dtype.name} == set(FLOATS) and FLOAT32_SCALAR in (src, other):
        dtype = np.dtype(np.float16)
    else:
        dtype = check_floats(infos, "other").dtype
    refusal = f"src of shape {src.shape} and other of shape {other.shape} do not broadcast."
    shape = broadcast_shape((src.shape, other.shape), refusal)
    function = one_of("function", info.function, FUNCTIONS)
    dst = TensorInfo(shape, dtype)
    value = SRC.apply("leaky_relu" if function == "prelu" else function, Expression.input("other"))
    return ElementwiseOp(infos, dst, check_activation(info.activation).of(value))


class Arithmetic(Operator, checker=check_arithmetic):
    """An operator that combines two tensors elementwise, broadcasting them as NumPy does.

    It corresponds to ACL's `CLElementwiseOperations`. `ArithmeticInfo` chooses the function.
    """

    def configure(
        self, src: Operand, other: Operand, dst: Operand | None, info: ArithmeticInfo
    ) -> None:
        """Check the arguments, compile the operator and bind the Tensors for `run`.

        An input given as a `TensorInfo` is left unbound, and `run` then takes its Tensor.

        Args:
            src: The first operand, in float32 or float16.
            other: The second operand, of src's type. A float32 scalar may stand beside float16.
            dst: The Tensor for the result, or its `TensorInfo`, or None to have it inferred.
            info: The function, and any activation.

        Raises:
            ValidationError: The arguments are invalid. The message is the one that `validate`
                gives.
        """
        self._configure(locals())


@checker("Activate")
def check_activate(infos: Infos, options: object) -> Op:
    """Check a float src and an activation, and return the Op that applies it."""
    src = check_floats(infos)
    return ElementwiseOp(infos, src, check_activation(options).of(SRC))


class Activate(Unary[str | Activation], checker=check_activate):
    """An operator that applies an activation function to each element of a float tensor.

    It corresponds to ACL's `CLActivationLayer`. Its `info` is a name or an `Activation`.
    """


@checker("PRelu")
def check_prelu(infos: Infos, options: object) -> Op:
    """Check `prelu`'s slopes, which run along the channels, and return its Op.

    `options` is the layout.
    """
    src, weight = check_floats(infos, "weight"), infos["weight"]
    axis = 0 if len(src.shape) == 1 else channel_axis(options, src)
    if weight.shape not in ((), (1,), (src.shape[axis],)):
        raise ValidationError(
            f"weight has shape {weight.shape}; expected one slope, or one for each of the "
            f"{src.shape[axis]} channels."
        )
    value = SRC.apply("leaky_relu", Expression.input("weight"))
    return ElementwiseOp(infos, src, value, inner_axes=len(src.shape) - 1 - axis)


def activate(
    src: Data,
    activation: str | Activation,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Apply an activation function to each element.

    Args:
        src: A float32 or float16 array or Tensor.
        activation: A name such as "relu" or "gelu", or an `Activation`, which lists them all.
            A convolution can fuse any of them.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of src's shape and type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: `src` is not float32 or float16, or the activation or its factors are
            invalid.

    Example:
        >>> ops.activate(np.float32([-1, 2, 8]), "relu6").tolist()
        [0.0, 2.0, 6.0]
    """
    return call(check_activate, {"src": src}, activation, out, progress, device)


def prelu(
    src: Data,
    weight: Data,
    *,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Apply a parametric ReLU, which multiplies the negative elements by `weight`.

    Args:
        src: A float32 or float16 array or Tensor of one to five axes.
        weight: One slope, or one for each channel, of src's type.
        layout: Channels last ("NC", "NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of src's shape and type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: A type, a shape or the layout is invalid.

    Example:
        >>> ops.prelu(np.float32([[-4, -4], [1, 2]]), [0.5, 0.25]).tolist()
        [[-2.0, -1.0], [1.0, 2.0]]
    """
    return call(check_prelu, {"src": src, "weight": weight}, layout, out, progress, device)


def add(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src + other`, broadcast as in NumPy.

    Args:
        src: The first operand: a float32 or float16 array or Tensor, or a number.
        other: The second operand: an array or Tensor of the same type, or a number.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The elementwise sum. This is `out` if given, a Tensor if the first array operand is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: The types differ or are not float32 or float16, or the shapes do not
            broadcast.

    Example:
        >>> ops.add(np.float32([1, 4]), 2).tolist()
        [3.0, 6.0]
    """
    return _arithmetic("add", src, other, out, progress, device)


def sub(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src - other`, broadcast as in NumPy.

    Args:
        src: The first operand: a float32 or float16 array or Tensor, or a number.
        other: The second operand: an array or Tensor of the same type, or a number.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The elementwise difference. This is `out` if given, a Tensor if the first array operand is
        one, and otherwise a NumPy array.

    Raises:
        ValidationError: The types differ or are not float32 or float16, or the shapes do not
            broadcast.

    Example:
        >>> ops.sub(np.float32([1, 4]), 2).tolist()
        [-1.0, 2.0]
    """
    return _arithmetic("sub", src, other, out, progress, device)


def mul(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src * other`, broadcast as in NumPy.

    Args:
        src: The first operand: a float32 or float16 array or Tensor, or a number.
        other: The second operand: an array or Tensor of the same type, or a number.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The elementwise product. This is `out` if given, a Tensor if the first array operand is one,
        and otherwise a NumPy array.

    Raises:
        ValidationError: The types differ or are not float32 or float16, or the shapes do not
            broadcast.

    Example:
        >>> ops.mul(np.float32([1, 4]), 2).tolist()
        [2.0, 8.0]
    """
    return _arithmetic("mul", src, other, out, progress, device)


def div(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src / other`, broadcast as in NumPy.

    A quotient may differ from NumPy's in the last place.

    Args:
        src: The first operand: a float32 or float16 array or Tensor, or a number.
        other: The second operand: an array or Tensor of the same type, or a number.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The elementwise quotient. This is `out` if given, a Tensor if the first array operand is
        one, and otherwise a NumPy array.

    Raises:
        ValidationError: The types differ or are not float32 or float16, or the shapes do not
            broadcast.

    Example:
        >>> ops.div(np.float32([1, 4]), 2).tolist()
        [0.5, 2.0]
    """
    return _arithmetic("div", src, other, out, progress, device)


def maximum(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the larger of `src` and `other`, or NaN if either is NaN, broadcast as in NumPy.

    Args:
        src: The first operand: a float32 or float16 array or Tensor, or a number.
        other: The second operand: an array or Tensor of the same type, or a number.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The elementwise maximum. This is `out` if given, a Tensor if the first array operand is one,
        and otherwise a NumPy array.

    Raises:
        ValidationError: The types differ or are not float32 or float16, or the shapes do not
            broadcast.

    Example:
        >>> ops.maximum(np.float32([1, 4]), 2).tolist()
        [2.0, 4.0]
    """
    return _arithmetic("maximum", src, other, out, progress, device)


def minimum(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the smaller of `src` and `other`, or NaN if either is NaN, broadcast as in NumPy.

    Args:
        src: The first operand: a float32 or float16 array or Tensor, or a number.
        other: The second operand: an array or Tensor of the same type, or a number.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The elementwise minimum. This is `out` if given, a Tensor if the first array operand is one,
        and otherwise a NumPy array.

    Raises:
        ValidationError: The types differ or are not float32 or float16, or the shapes do not
            broadcast.

    Example:
        >>> ops.minimum(np.float32([1, 4]), 2).tolist()
        [1.0, 2.0]
    """
    return _arithmetic("minimum", src, other, out, progress, device)


def _arithmetic(function: str, src: Data, other: Data, *common: Any) -> Any:
    operands = {"src": src, "other": other}
    return call(check_arithmetic, operands, ArithmeticInfo(function), *common, list_type=_list_type)


def _list_type(name: str, data: object, types: Mapping[str, np.dtype[Any]]) -> DTypeLike:
    """Choose the type of a Python operand: the arrays' for a list, and float32 for a number.

    A lone number thus keeps the range of float32, even beside a float16 array.
    """
    return like_arrays(name, data, types) if isinstance(data, Sized) else np.float32
