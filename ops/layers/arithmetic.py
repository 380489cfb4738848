"""Broadcast arithmetic, PReLU, and activations on their own."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import check_info, one_of, require
from ..core.device import Device
from ..core.operator import Infos, Operand, Unary
from ..core.plan import Plan, Target
from ..core.splitting import Box
from ..core.status import Status
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..kernels.activation import Activation, CheckedActivation, check_activation
from ..kernels.elementwise import NO_ACTIVATION, plan_elementwise
from .base import (
    FLOATS,
    Data,
    Layer,
    LayerProblem,
    broadcast_box,
    channel_axis,
    check_floats,
    operands_of,
)
from .calling import call

FUNCTIONS = ("add", "sub", "mul", "div", "maximum", "minimum", "prelu")
FLOAT32_SCALAR = TensorInfo((), np.float32)


@dataclass(frozen=True)
class Pointwise(LayerProblem):
    """With a `channel_axis`, the inputs other than src are lists that run along it."""

    function: str = "identity"
    activation: CheckedActivation = NO_ACTIVATION
    channel_axis: int | None = None
    epsilon: float = 0

    def plan(self, target: Target) -> Plan:
        inputs = self.inputs
        if self.channel_axis is not None:
            ones = (1,) * (len(self.dst.shape) - 1 - self.channel_axis)
            for name, info in self.operands[1:]:
                inputs[name] = TensorInfo(info.shape + ones, info.dtype)
        return Plan(
            plan_elementwise(
                self.function, inputs, self.dst, target.limits, self.activation, self.epsilon
            )
        )

    def sources(self, box: Box) -> dict[str, Box]:
        others = box if self.channel_axis is None else box[: self.channel_axis + 1]
        return {
            name: broadcast_box(box if name == "src" else others, info.shape)
            for name, info in self.operands
        }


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


class Arithmetic(Layer):
    """Combines two tensors that broadcast as in NumPy: ACL's `CLElementwiseOperations`."""

    @classmethod
    def validate(
        cls,
        src: Operand,
        other: Operand,
        dst: Operand | None,
        info: ArithmeticInfo,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate({"src": src, "other": other, "dst": dst}, info, device)

    def configure(
        self, src: Operand, other: Operand, dst: Operand | None, info: ArithmeticInfo
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({"src": src, "other": other, "dst": dst}, info)

    def run(
        self, *, src: Tensor | None = None, other: Tensor | None = None, dst: Tensor | None = None
    ) -> Tensor:
        """Enqueue the work and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "other": other, "dst": dst})

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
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
        return Pointwise(operands_of(infos), dst, function, check_activation(info.activation))

    @staticmethod
    def _python_dtype(data: object, beside: DTypeLike | None) -> DTypeLike:
        return beside if beside and isinstance(data, Sized) else np.float32


class Activate(Layer, Unary[LayerProblem, str | Activation]):
    """An activation on its own: ACL's `CLActivationLayer`. `info` is a name or an `Activation`."""

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        src = check_floats(infos)
        return Pointwise(operands_of(infos), src, activation=check_activation(options))


class Cast(Layer):
    """For models: turns a float or a narrow integer into the float that the options name."""

    @classmethod
    def _check(cls, infos: Infos, options: str) -> LayerProblem:
        src = infos["src"]
        known = ("float32", "float16", "int32", "int16", "uint16", "int8", "uint8")
        one_of("the type of src", src.dtype.name, known)
        return Pointwise(operands_of(infos), TensorInfo(src.shape, options))


class PRelu(Layer):
    """For `prelu`, whose slopes run along the channels. The options are the layout."""

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        src, weight = check_floats(infos, "weight"), infos["weight"]
        axis = 0 if len(src.shape) == 1 else channel_axis(options, src)
        if weight.shape not in ((), (1,), (src.shape[axis],)):
            raise ValidationError(
                f"weight has shape {weight.shape}; expected one slope, or one for each of the "
                f"{src.shape[axis]} channels."
            )
        return Pointwise(operands_of(infos), src, "prelu", channel_axis=axis)


def activate(
    src: Data, activation: str | Activation, *, out: Any = None, device: Device | None = None
) -> Any:
    """Apply one of the activations that a convolution can fuse, such as "relu" or "gelu"."""
    return call(Activate, {"src": src}, activation, out, device)


def prelu(
    src: Data,
    weight: Data,
    *,
    layout: str | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Multiply negative elements by `weight`: one slope, or one for each channel."""
    return call(PRelu, {"src": src, "weight": weight}, layout, out, device)


def add(src: Data, other: Data, *, out: Any = None, device: Device | None = None) -> Any:
    """Return `src + other`, broadcast as in NumPy."""
    return call(Arithmetic, {"src": src, "other": other}, ArithmeticInfo("add"), out, device)


def sub(src: Data, other: Data, *, out: Any = None, device: Device | None = None) -> Any:
    """Return `src - other`, broadcast as in NumPy."""
    return call(Arithmetic, {"src": src, "other": other}, ArithmeticInfo("sub"), out, device)


def mul(src: Data, other: Data, *, out: Any = None, device: Device | None = None) -> Any:
    """Return `src * other`, broadcast as in NumPy."""
    return call(Arithmetic, {"src": src, "other": other}, ArithmeticInfo("mul"), out, device)


def div(src: Data, other: Data, *, out: Any = None, device: Device | None = None) -> Any:
    """Return `src / other`, broadcast as in NumPy."""
    return call(Arithmetic, {"src": src, "other": other}, ArithmeticInfo("div"), out, device)


def maximum(src: Data, other: Data, *, out: Any = None, device: Device | None = None) -> Any:
    """Return the larger of `src` and `other`, or NaN if either is, broadcast as in NumPy."""
    return call(Arithmetic, {"src": src, "other": other}, ArithmeticInfo("maximum"), out, device)


def minimum(src: Data, other: Data, *, out: Any = None, device: Device | None = None) -> Any:
    """Return the smaller of `src` and `other`, or NaN if either is, broadcast as in NumPy."""
    return call(Arithmetic, {"src": src, "other": other}, ArithmeticInfo("minimum"), out, device)
