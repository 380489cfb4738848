"""Batch, instance and group normalisation."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import check_info, require, unexpected
from ..core.device import Device
from ..core.op import Op, checker
from ..core.operator import Operand, Operator
from ..core.plan import PlanBuilder
from ..core.splitting import Box, Shape
from ..core.tensor_info import LARGEST_FLOAT32, Infos, TensorInfo, is_integer, is_real
from ..host.call import call, in_float32
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.activation import Activation, check_activation
from ..kernels.elementwise import RESULT, ElementwiseOp, Fusable
from ..kernels.expression import SRC, Expression
from ..kernels.statistics import NormalizeOp
from .checks import channel_axis, check_floats


@dataclass(frozen=True, kw_only=True)
class NormInfo:
    """The options of `BatchNorm`, `InstanceNorm` and `GroupNorm`.

    The norms merge means and variances, because sums of squares would cancel. So a 256³ volume with
    mean 1000 and deviation 1 comes out within 3e-4.

    Attributes:
        num_groups: The number of groups, for `GroupNorm` only. It must divide the channels.
        eps: Added to the variance.
        activation: Applied to the result: a name such as "relu" or "gelu", or an `Activation`.
        layout: Channels last ("NC", "NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
    """

    num_groups: int | None = None
    eps: float = 1e-5
    activation: str | Activation | None = None
    layout: str | None = None


def normalized(inputs: Collection[str], epsilon: float) -> Expression:
    """Return the Expression `(src - mean) / sqrt(variance + epsilon) * weight + bias`.

    The weight and the bias are each left out unless `inputs` names them.
    """
    mean, variance, weight, bias = map(Expression.input, ("mean", "variance", "weight", "bias"))
    score = (SRC - mean) * (variance + epsilon).rsqrt()
    scaled = score * weight if "weight" in inputs else score
    return scaled + bias if "bias" in inputs else scaled


@dataclass(frozen=True)
class GroupNormOp(Fusable):
    """A group normalisation. With groups of one channel, it is an instance normalisation."""

    channel_axis: int
    group_size: int
    epsilon: float

    other_bindings = 3  # dst, mean and variance

    @property
    def whole_axes(self) -> Shape:
        """The spatial axes, and the channel axis too if a group has several channels."""
        axes = range(1, len(self.dst.shape))
        return tuple(axis for axis in axes if axis != self.channel_axis or self.group_size > 1)

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the mean and variance of each group, and then the pass that normalises by them."""
        apply = self.by_statistics()
        inputs = {name: info for name, info in apply.inputs.items() if name in self.inputs}
        builder.run(NormalizeOp(inputs, apply.dst, "moments", (1, 3, 4), apply.expression))

    def by_statistics(self) -> ElementwiseOp:
        """Return the elementwise Op that normalises src, given the inputs mean and variance.

        It views src as (samples, axes before the channels, groups, channels of a group, axes
        after).
        """
        shape, axis = self.dst.shape, self.channel_axis
        before, after = math.prod(shape[1:axis]), math.prod(shape[axis + 1 :])
        groups = shape[axis] // self.group_size
        src = TensorInfo((shape[0], before, groups, self.group_size, after), self.dst.dtype)
        lists = (groups, self.group_size, 1)
        inputs = {
            name: TensorInfo(lists if len(info.shape) == 1 else src.shape, info.dtype)
            for name, info in self.inputs.items()
        }
        value = self.epilogue.substitute({"result": normalized(inputs, self.epsilon)})
        moment = TensorInfo((shape[0], 1, groups, 1, 1), "float32")
        inputs |= {"mean": moment, "variance": moment}
        return ElementwiseOp(inputs, src, value, name=self.name)

    def takes_band(self, name: str, width: int) -> bool:
        """Accept a band only for dst, and only if it holds dst's channels, which come last."""
        return name == "dst" and self.is_channels_last and self.dst.shape[-1] == width

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the same box of each full-sized input, and the box's channels of each vector."""
        channels = (box[self.channel_axis],)
        return {n: channels if len(info.shape) == 1 else box for n, info in self.inputs.items()}

    @property
    def is_channels_last(self) -> bool:
        """Whether the channel axis is the last one."""
        return self.channel_axis == len(self.dst.shape) - 1

    def weight_factors(self, scale: Array) -> tuple[str, Array]:
        """Return "weight" and `scale` as it is, since the weight has one value for each channel."""
        return "weight", scale


def check_norm(infos: Infos, eps: object) -> TensorInfo:
    """Check eps and the types of the operands. Return src."""
    src = check_floats(infos)
    if not is_real(eps, 0, LARGEST_FLOAT32):
        raise unexpected("eps", eps, "a finite number of at least 0")
    for name, each in infos.items():
        if each.dtype not in (src.dtype, np.float32):
            raise ValidationError(
                f"{name} is {each.dtype}; expected float32, or the type of src. "
                "Cast it with .astype('float32')."
            )
    return src


def _check_common(infos: Infos, options: object, is_grouped: bool) -> tuple[NormInfo, int]:
    """Check what batch, instance and group norms share. Return the options and the channel axis."""
    info = check_info(options, NormInfo)
    src = check_norm(infos, info.eps)
    axis = channel_axis(info.layout, src)
    if info.num_groups is not None and not is_grouped:
        raise ValidationError("num_groups is set, but only GroupNorm has groups.")
    for name, each in list(infos.items())[1:]:
        if each.shape != (src.shape[axis],):
            raise ValidationError(
                f"{name} has shape {each.shape}; expected ({src.shape[axis]},), one value for each "
                f"channel of src {src.shape}. If its channels are elsewhere, set layout."
            )
    return info, axis


class _NormOfSrc(Operator):
    """The base class of the operators that take their mean and variance from src itself."""

    def configure(
        self,
        src: Operand,
        weight: Operand | None = None,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: NormInfo | None = None,
    ) -> None:
        """Check the arguments, compile the operator and bind the Tensors for `run`.

        An input given as a `TensorInfo` is left unbound, and `run` then takes its Tensor.

        Args:
            src: The input, in float32 or float16, with a batch axis and a channel axis.
            weight: A factor for each channel, in float32 or src's type.
            bias: An offset for each channel, in float32 or src's type.
            dst: The Tensor for the result, or its `TensorInfo`, or None to have it inferred.
            info: The options, or None for the defaults. `GroupNorm` needs `num_groups`.

        Raises:
            ValidationError: The arguments are invalid. The message is the one that `validate`
                gives.
        """
        self._configure(locals())


@checker("InstanceNorm")
def check_instance_norm(infos: Infos, options: object) -> Op:
    """Check an instance normalisation, and return it as a group norm of one channel per group."""
    info, axis = _check_common(infos, options, is_grouped=False)
    channel_axis(info.layout, infos["src"], (3, 4, 5))  # Without a spatial axis, all would be 0.
    epilogue = check_activation(info.activation).of(RESULT)
    return GroupNormOp(infos, infos["src"], axis, 1, float(info.eps), epilogue=epilogue)


@checker("GroupNorm")
def check_group_norm(infos: Infos, options: object) -> Op:
    """Check a group normalisation, whose groups must divide the channels, and return its Op."""
    info, axis = _check_common(infos, options, is_grouped=True)
    groups, channels = info.num_groups, infos["src"].shape[axis]
    if groups is None or not is_integer(groups) or groups < 1 or channels % int(groups):
        raise unexpected("num_groups", groups, f"a divisor of the {channels} channels")
    size, epilogue = channels // int(groups), check_activation(info.activation).of(RESULT)
    return GroupNormOp(infos, infos["src"], axis, size, float(info.eps), epilogue=epilogue)


class InstanceNorm(_NormOfSrc, checker=check_instance_norm):
    """An operator that normalises each channel of each sample, with the options of `NormInfo`.

    It corresponds to ACL's `CLInstanceNormalizationLayer`.
    """


class GroupNorm(_NormOfSrc, checker=check_group_norm):
    """An operator that normalises each of `NormInfo.num_groups` groups of channels per sample."""


@checker("BatchNorm")
def check_batch_norm(infos: Infos, options: object) -> Op:
    """Check a batch normalisation, and return the elementwise Op that applies its statistics."""
    require(infos, "mean", "variance")
    info, axis = _check_common(infos, options, is_grouped=False)
    value = check_activation(info.activation).of(normalized(infos, float(info.eps)))
    return ElementwiseOp(infos, infos["src"], value, len(infos["src"].shape) - 1 - axis)


class BatchNorm(Operator, checker=check_batch_norm):
    """An operator that normalises each channel by a mean and a variance from training.

    It corresponds to ACL's `CLBatchNormalizationLayer`.
    """

    def configure(
        self,
        src: Operand,
        mean: Operand,
        variance: Operand,
        weight: Operand | None = None,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: NormInfo | None = None,
    ) -> None:
        """Check the arguments, compile the operator and bind the Tensors for `run`.

        An input given as a `TensorInfo` is left unbound, and `run` then takes its Tensor.

        Args:
            src: The input, in float32 or float16, with two to five axes.
            mean: The mean of each channel, in float32 or src's type, like the next three.
            variance: The variance of each channel.
            weight: A factor for each channel.
            bias: An offset for each channel.
            dst: The Tensor for the result, or its `TensorInfo`, or None to have it inferred.
            info: The options, or None for the defaults.

        Raises:
            ValidationError: The arguments are invalid. The message is the one that `validate`
                gives.
        """
        self._configure(locals())


def batch_norm(
    src: Data,
    running_mean: Data,
    running_var: Data,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Normalise each channel by a mean and a variance from training, then scale and shift.

    The result is `(src - running_mean) / sqrt(running_var + eps) * weight + bias`. The four vectors
    may be float32 or of src's type.

    Args:
        src: A float32 or float16 array or Tensor of two to five axes.
        running_mean: The mean of each channel.
        running_var: The variance of each channel.
        weight: A factor for each channel.
        bias: An offset for each channel.
        eps: Added to the variance.
        activation: Applied to the result: a name such as "relu" or "gelu", or an `Activation`.
        layout: Channels last ("NC", "NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of src's shape and type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: A vector does not have one value for each channel, or a type, src's shape
            or an option is invalid.

    Example:
        >>> ops.batch_norm(np.float32([[3, 8]]), [1, 2], [4, 4]).round(3).tolist()
        [[1.0, 3.0]]
    """
    info = NormInfo(eps=eps, activation=activation, layout=layout)
    operands: dict[str, Data | None] = {"src": src, "mean": running_mean, "variance": running_var}
    operands |= {"weight": weight, "bias": bias}
    return call(check_batch_norm, operands, info, out, progress, device, list_type=in_float32)


def instance_norm(
    src: Data,
    *,
    weight: Data | None = None,
    bias: Data | None = None,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Normalise each channel of each sample to mean 0 and variance 1, then scale and shift.

    Args:
        src: A float32 or float16 array or Tensor of three to five axes.
        weight: A factor for each channel, in float32 or src's type.
        bias: An offset for each channel, in float32 or src's type.
        eps: Added to the variance.
        activation: Applied to the result: a name such as "relu" or "gelu", or an `Activation`.
        layout: Channels last ("NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of src's shape and type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: `weight` or `bias` does not have one value for each channel, or a type,
            src's shape or an option is invalid.

    Example:
        >>> ops.instance_norm(np.float32([[[10], [30]]])).round(3).tolist()
        [[[-1.0], [1.0]]]
    """
    info = NormInfo(eps=eps, activation=activation, layout=layout)
    operands = {"src": src, "weight": weight, "bias": bias}
    return call(check_instance_norm, operands, info, out, progress, device, list_type=in_float32)


def group_norm(
    src: Data,
    num_groups: int,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Normalise each sample's groups of channels to mean 0 and variance 1, then scale and shift.

    Args:
        src: A float32 or float16 array or Tensor of two to five axes.
        num_groups: The number of groups. It must divide the number of channels.
        weight: A factor for each channel, in float32 or src's type.
        bias: An offset for each channel, in float32 or src's type.
        eps: Added to the variance.
        activation: Applied to the result: a name such as "relu" or "gelu", or an `Activation`.
        layout: Channels last ("NC", "NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of src's shape and type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: `num_groups` does not divide the channels, `weight` or `bias` does not have
            one value for each channel, or a type, src's shape or an option is invalid.

    Example:
        >>> ops.group_norm(np.float32([[1, 3, 10, 30]]), 2).round(3).tolist()
        [[-1.0, 1.0, -1.0, 1.0]]
    """
    info = NormInfo(num_groups=num_groups, eps=eps, activation=activation, layout=layout)
    operands = {"src": src, "weight": weight, "bias": bias}
    return call(check_group_norm, operands, info, out, progress, device, list_type=in_float32)
