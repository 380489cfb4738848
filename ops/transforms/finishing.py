"""The steps that turn a network's outputs into probabilities and labels, on the scan's grid."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.device import Device
from ..core.faults import MESSAGES
from ..core.plan import Fault
from ..core.splitting import Shape
from ..core.vocabulary import setting
from ..layers.arithmetic import activate
from ..streaming.blocks import blockwise
from ..streaming.statistics import extremes

# By how much blending and float16 may take a probability past 0 or 1.
ROUNDING = 1e-3


class OutputInfo(NamedTuple):
    """What an output will be, as far as that is known before the run.

    Attributes:
        shape: Its shape, as (samples, channels, ...). Labels that come from scores have 1 channel.
        highest_label: The highest possible label, if scores are turned into labels.
        holds_probabilities: Whether its values are probabilities.
        background: The value of its first channel outside a crop. The others are 0 there.
        has_channels_last: Whether the model has the channels last, as a `.npy` then does too.
        channel_names: The model's names for the channels, if it has any.
    """

    shape: Shape
    dtype: np.dtype[Any]
    highest_label: int | None = None
    holds_probabilities: bool = False
    background: float = 0
    has_channels_last: bool = False
    channel_names: tuple[str, ...] = ()


class Finishing(abc.ABC):
    """A step on each of a network's outputs. It passes over those that it is not meant for.

    Attributes:
        takes_tiles: Whether it can work on each tile as that arrives, on the host. Any other step
            must also take a lazy array.
    """

    takes_tiles: ClassVar[bool] = False

    @abc.abstractmethod
    def describe(self, name: str, info: OutputInfo) -> OutputInfo:
        """Return what the output `name` will be after this step, or refuse it before the run."""

    @abc.abstractmethod
    def apply(self, array: Array, device: Device) -> Array:
        """Return an output after this step."""


@dataclass(frozen=True)
class OneChannel(Finishing):
    """Keeps one channel of scores, such as the foreground beside the boundaries."""

    number: int
    takes_tiles = True

    def describe(self, name: str, info: OutputInfo) -> OutputInfo:
        """Describe scores as their one channel, and refuse those that lack it."""
        if info.dtype.kind != "f":
            return info
        if len(info.shape) < 2 or self.number >= info.shape[1]:
            raise ValidationError(
                f"{setting('keep_channel', self.number)} counts from 0, and the output {name!r} "
                f"has shape {info.shape}."
            )
        names = info.channel_names[self.number : self.number + 1]
        return info._replace(shape=(info.shape[0], 1, *info.shape[2:]), channel_names=names)

    def apply(self, array: Array, device: Device) -> Array:
        """Return the channel of scores."""
        return array[:, self.number : self.number + 1] if array.dtype.kind == "f" else array


@dataclass(frozen=True)
class Sigmoid(Finishing):
    """Turns logits into probabilities.

    Attributes:
        refuses_probabilities: Whether scores that all lie from 0 to 1 are taken for a mistake. A
            threshold of 0.5 would then select everything.
    """

    refuses_probabilities: bool = False

    def describe(self, name: str, info: OutputInfo) -> OutputInfo:
        """Mark scores as probabilities."""
        return info._replace(holds_probabilities=info.dtype.kind == "f")

    def apply(self, array: Array, device: Device) -> Array:
        """Return the sigmoid of scores, in float32."""
        if array.dtype.kind != "f":
            return array
        if self.refuses_probabilities and array.size and all(0 <= n <= 1 for n in extremes(array)):
            raise ValidationError(
                f"the scores lie in 0 to 1 already. Leave out {setting('sigmoid', True)}."
            )

        def sigmoid(logits: Array) -> Array:
            return np.asarray(activate(logits.astype("f4", copy=False), "sigmoid", device=device))

        probabilities: Array = blockwise(sigmoid, array, np.float32)
        return probabilities


@dataclass(frozen=True)
class Threshold(Finishing):
    """Labels with 1 the voxels whose single channel of scores is above `value`.

    None cuts at 0.5, and refuses scores that are no probabilities.
    """

    value: float | None
    takes_tiles = True

    def describe(self, name: str, info: OutputInfo) -> OutputInfo:
        """Describe scores of one channel as labels of 0 and 1, and refuse those of several.

        A model with its channels last gets a mask for each.
        """
        if info.dtype.kind != "f":
            return info
        if not info.has_channels_last and info.shape[1:2] != (1,):
            raise ValidationError(
                f"{setting('threshold')} needs one channel, but the output {name!r} has shape "
                f"{info.shape}. Choose one with {setting('keep_channel')}. Or, if they are "
                f"classes that exclude each other, give {setting('argmax', True)}."
            )
        return OutputInfo(
            info.shape, np.dtype(np.uint8), 1, has_channels_last=info.has_channels_last
        )

    def apply(self, array: Array, device: Device) -> Array:
        """Return the labels for scores, and refuse NaN."""
        if array.dtype.kind != "f":
            return array
        lowest, highest = extremes(array) if array.size else (0, 0)
        if np.isnan(lowest):
            raise ValidationError(MESSAGES[Fault.NAN_SCORES])
        if self.value is None and (lowest < -ROUNDING or highest > 1 + ROUNDING):
            raise ValidationError(
                f"the scores run from {lowest:.4g} to {highest:.4g}, so they are no probabilities "
                f"to cut at 0.5. If they are logits, add {setting('sigmoid', True)}. Otherwise "
                f"give {setting('threshold')} a value."
            )
        return (array > (0.5 if self.value is None else self.value)).view(np.uint8)


@dataclass(frozen=True)
class Argmax(Finishing):
    """Labels each voxel with its highest channel, for scores that steps on the host have made."""

    takes_tiles = True

    def describe(self, name: str, info: OutputInfo) -> OutputInfo:
        """Describe scores of several channels as labels, and refuse those of one."""
        if info.dtype.kind != "f":
            return info
        if len(info.shape) < 2 or (highest := info.shape[1] - 1) < 1:
            raise ValidationError(
                f"{setting('argmax', True)} needs several channels, but the output {name!r} has "
                f"shape {info.shape}. {setting('threshold')} takes one."
            )
        return OutputInfo((info.shape[0], 1, *info.shape[2:]), np.min_scalar_type(highest), highest)

    def apply(self, array: Array, device: Device) -> Array:
        """Return the labels for scores, and refuse NaN."""
        if array.dtype.kind != "f":
            return array
        if np.isnan(extremes(array)[0]):
            raise ValidationError(MESSAGES[Fault.NAN_SCORES])
        return np.asarray(array.argmax(1, keepdims=True), np.min_scalar_type(array.shape[1] - 1))


@dataclass(frozen=True)
class Narrow(Finishing):
    """Converts non-negative integers to the smallest unsigned type that holds them."""

    def describe(self, name: str, info: OutputInfo) -> OutputInfo:
        """Describe integers as uint8, the best case, since their values are not known yet."""
        return info._replace(dtype=np.dtype(np.uint8)) if info.dtype.kind in "iub" else info

    def apply(self, array: Array, device: Device) -> Array:
        """Return labels in their narrowest type."""
        if array.dtype.kind not in "iub" or array.dtype == np.uint8:
            return array
        lowest, highest = extremes(array) if array.size else (0, 0)
        return array if lowest < 0 else array.astype(np.min_scalar_type(int(highest)), copy=False)
