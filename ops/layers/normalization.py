"""Batch, instance and group normalisation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import check_info, require
from ..core.device import Device
from ..core.operator import Infos, Operand
from ..core.plan import Plan, Target
from ..core.splitting import Box, Shape
from ..core.status import Status
from ..core.tensor import Tensor
from ..core.tensor_info import LARGEST_FLOAT32, TensorInfo, is_integer, is_real
from ..kernels.activation import Activation, CheckedActivation, check_activation
from ..kernels.elementwise import plan_elementwise
from ..kernels.reduction import Reducer
from .arithmetic import Pointwise
from .base import Data, Layer, LayerProblem, channel_axis, check_floats, operands_of
from .calling import call


@dataclass(frozen=True, kw_only=True)
class NormInfo:
    """The options of a normalisation.

    Attributes:
        num_groups: For `GroupNorm` alone. It must divide the channels.
        eps: Added to the variance.
        activation: Applied to the result, as in a convolution.
        layout: Channels last ("NC", "NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
    """

    num_groups: int | None = None
    eps: float = 1e-5
    activation: str | Activation | None = None
    layout: str | None = None


@dataclass(frozen=True)
class Standardization(LayerProblem):
    channel_axis: int
    group_size: int
    epsilon: float
    activation: CheckedActivation

    @property
    def whole_axes(self) -> Shape:
        axes = range(1, len(self.dst.shape))
        return tuple(axis for axis in axes if axis != self.channel_axis or self.group_size > 1)

    def plan(self, target: Target) -> Plan:
        shape, axis = self.dst.shape, self.channel_axis
        before, after = math.prod(shape[1:axis]), math.prod(shape[axis + 1 :])
        groups = shape[axis] // self.group_size
        src = TensorInfo((shape[0], before, groups, self.group_size, after), self.dst.dtype)
        reducer = Reducer(target.limits)
        reducer.add_tree("moments", src, (1, 3, 4))
        moment = TensorInfo((shape[0], 1, groups, 1, 1), np.float32)
        inputs = {"src": src, "mean": moment, "variance": moment}
        for name, info in self.operands[1:]:
            inputs[name] = TensorInfo((groups, self.group_size, 1), info.dtype)
        return reducer.plan(
            *plan_elementwise(
                "normalize", inputs, src, target.limits, self.activation, self.epsilon
            )
        )

    def sources(self, box: Box) -> dict[str, Box]:
        return dict.fromkeys(self.inputs, (box[self.channel_axis],)) | {"src": box}


def _check_common(infos: Infos, options: object, is_grouped: bool) -> tuple[NormInfo, int]:
    """Return the options and the channel axis."""
    info = check_info(options, NormInfo)
    src = check_floats(infos)
    axis = channel_axis(info.layout, src)
    if not is_real(info.eps, 0, LARGEST_FLOAT32):
        raise ValidationError(f"eps is {info.eps!r}; expected a finite number of at least 0.")
    if info.num_groups is not None and not is_grouped:
        raise ValidationError("num_groups is set, but only GroupNorm has groups.")
    for name, each in operands_of(infos)[1:]:
        if each.shape != (src.shape[axis],):
            raise ValidationError(
                f"{name} has shape {each.shape}; expected ({src.shape[axis]},), one value for each "
                f"channel of src {src.shape}. If its channels are elsewhere, set layout."
            )
        if each.dtype not in (src.dtype, np.float32):
            raise ValidationError(
                f"{name} is {each.dtype}; expected float32, or the type of src. "
                "Cast it with .astype('float32')."
            )
    return info, axis


class Normalizer(Layer):
    @staticmethod
    def _python_dtype(data: object, beside: object) -> DTypeLike:
        """Means and variances need more than float16."""
        return np.float32


class Standardizer(Normalizer):
    """A normalisation by the mean and variance of src itself."""

    @classmethod
    def validate(
        cls,
        src: Operand,
        weight: Operand | None = None,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: NormInfo | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate({"src": src, "weight": weight, "bias": bias, "dst": dst}, info, device)

    def configure(
        self,
        src: Operand,
        weight: Operand | None = None,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: NormInfo | None = None,
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({"src": src, "weight": weight, "bias": bias, "dst": dst}, info)

    def run(
        self,
        *,
        src: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        dst: Tensor | None = None,
    ) -> Tensor:
        """Enqueue the work and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "weight": weight, "bias": bias, "dst": dst})

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        is_grouped = issubclass(cls, GroupNorm)
        info, axis = _check_common(infos, options, is_grouped)
        src, group_size = infos["src"], 1
        if is_grouped:
            groups, channels = info.num_groups, src.shape[axis]
            if groups is None or not is_integer(groups) or groups < 1 or channels % int(groups):
                raise ValidationError(
                    f"num_groups is {groups!r}; expected a divisor of the {channels} channels."
                )
            group_size = channels // int(groups)
        else:
            channel_axis(info.layout, src, (3, 4, 5))  # Lone elements would all become 0.
        activation = check_activation(info.activation)
        return Standardization(
            operands_of(infos), src, axis, group_size, float(info.eps), activation
        )


class InstanceNorm(Standardizer):
    """Normalises each channel of each sample: ACL's `CLInstanceNormalizationLayer`."""


class GroupNorm(Standardizer):
    """Normalises each of `num_groups` groups of channels of each sample."""


class BatchNorm(Normalizer):
    """Normalises by statistics from training: ACL's `CLBatchNormalizationLayer`."""

    @classmethod
    def validate(
        cls,
        src: Operand,
        mean: Operand,
        variance: Operand,
        weight: Operand | None = None,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: NormInfo | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate(_named(src, mean, variance, weight, bias, dst), info, device)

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
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure(_named(src, mean, variance, weight, bias, dst), info)

    def run(
        self,
        *,
        src: Tensor | None = None,
        mean: Tensor | None = None,
        variance: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        dst: Tensor | None = None,
    ) -> Tensor:
        """Enqueue the work and return `dst`. A tensor given here is used for this call only."""
        return self._run(_named(src, mean, variance, weight, bias, dst))

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        require(infos, "mean", "variance")
        info, axis = _check_common(infos, options, is_grouped=False)
        activation, epsilon = check_activation(info.activation), float(info.eps)
        return Pointwise(operands_of(infos), infos["src"], "normalize", activation, axis, epsilon)


def _named(*operands: object) -> dict[str, object]:
    return dict(zip(("src", "mean", "variance", "weight", "bias", "dst"), operands, strict=False))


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
    device: Device | None = None,
) -> Any:
    """Return `(src - running_mean) / sqrt(running_var + eps) * weight + bias`, by channel."""
    info = NormInfo(eps=eps, activation=activation, layout=layout)
    return call(BatchNorm, _named(src, running_mean, running_var, weight, bias), info, out, device)


def instance_norm(
    src: Data,
    *,
    weight: Data | None = None,
    bias: Data | None = None,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    layout: str | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Give each channel of each sample mean 0 and variance 1, then apply `weight` and `bias`."""
    info = NormInfo(eps=eps, activation=activation, layout=layout)
    return call(InstanceNorm, {"src": src, "weight": weight, "bias": bias}, info, out, device)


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
    device: Device | None = None,
) -> Any:
    """Like `instance_norm`, over groups of channels. `weight` and `bias` are for each channel."""
    info = NormInfo(num_groups=num_groups, eps=eps, activation=activation, layout=layout)
    return call(GroupNorm, {"src": src, "weight": weight, "bias": bias}, info, out, device)
