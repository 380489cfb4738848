"""Broadcast arithmetic, PReLU, and activations on their own."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import check_info, one_of, require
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
            holds the slopes. A NaN in either operand of "maximum" or "minimum" comes through.
        activation: Applied to the result, as in a convolution.
    """

    function: str
    activation: str | Activation | None = None


@checker("Arithmetic")
def check_arithmetic(infos: Infos, options: object) -> Op:
    info = check_info(options, ArithmeticInfo)
    require(infos, "src", "other")
    src, other = infos["src"], infos["other"]
    # A float32 scalar may stand beside float16, as in PyTorch.
    if {src.dtype.name, other.dtype.name} == set(FLOATS) and FLOAT32_SCALAR in (src, other):
        dtype = np.dtype(np.float16)
    else:
        dtype = check_floats(infos, "other").dtype
    try:
        shape = np.broadcast_shapes(src.shape, other.shape)
    except ValueError:
        raise ValidationError(
            f"src of shape {src.shape} and other of shape {other.shape} do not broadcast."
        ) from None
    function = one_of("function", info.function, FUNCTIONS)
    dst = TensorInfo(shape, dtype)
    value = SRC.apply("leaky_relu" if function == "prelu" else function, Expression.input("other"))
    return ElementwiseOp(infos, dst, check_activation(info.activation).of(value))


class Arithmetic(Operator, checker=check_arithmetic):
    """Combines two tensors that broadcast as in NumPy: ACL's `CLElementwiseOperations`."""

    def configure(
        self, src: Operand, other: Operand, dst: Operand | None, info: ArithmeticInfo
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure(locals())


@checker("Activate")
def check_activate(infos: Infos, options: object) -> Op:
    src = check_floats(infos)
    return ElementwiseOp(infos, src, check_activation(options).of(SRC))


class Activate(Unary[str | Activation], checker=check_activate):
    """An activation on its own: ACL's `CLActivationLayer`. `info` is a name or an `Activation`."""


@checker("PRelu")
def check_prelu(infos: Infos, options: object) -> Op:
    """For `prelu`, whose slopes run along the channels. The options are the layout."""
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
    """Apply one of the activations that a convolution can fuse, such as "relu" or "gelu"."""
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
    """Multiply negative elements by `weight`: one slope, or one for each channel."""
    return call(check_prelu, {"src": src, "weight": weight}, layout, out, progress, device)


def add(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src + other`, broadcast as in NumPy."""
    return _arithmetic("add", src, other, out, progress, device)


def sub(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src - other`, broadcast as in NumPy."""
    return _arithmetic("sub", src, other, out, progress, device)


def mul(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src * other`, broadcast as in NumPy."""
    return _arithmetic("mul", src, other, out, progress, device)


def div(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `src / other`, broadcast as in NumPy."""
    return _arithmetic("div", src, other, out, progress, device)


def maximum(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the larger of `src` and `other`, or NaN if either is, broadcast as in NumPy."""
    return _arithmetic("maximum", src, other, out, progress, device)


def minimum(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the smaller of `src` and `other`, or NaN if either is, broadcast as in NumPy."""
    return _arithmetic("minimum", src, other, out, progress, device)


def _arithmetic(function: str, src: Data, other: Data, *common: Any) -> Any:
    operands = {"src": src, "other": other}
    return call(check_arithmetic, operands, ArithmeticInfo(function), *common, list_type=_list_type)


def _list_type(name: str, data: object, types: Mapping[str, np.dtype[Any]]) -> DTypeLike:
    """A lone number keeps the range of float32."""
    return like_arrays(name, data, types) if isinstance(data, Sized) else np.float32
