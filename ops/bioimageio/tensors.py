"""A package's inputs and outputs, in one form for the formats 0.4 and 0.5."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from bioimageio.spec.model import v0_4, v0_5

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..files.geometry import MILLIMETRES, unit_of
from ..onnx.layouts import Order
from .steps import EnsureDtype, Step

# In millimetres. Packages for electron microscopes have the small ones.
LENGTHS = MILLIMETRES | {"angstrom": 1e-7, "picometer": 1e-9}
KINDS_IN_0_4 = {"b": "batch", "c": "channel", "i": "index", "t": "time"}


class Axis(NamedTuple):
    """One axis of a tensor.

    Attributes:
        kind: "batch", "channel", "space", "time" or "index".
        size: An input's least size.
        step: By how much that size may grow, or 0 if it is fixed.
        follows: The name of the input's axis from whose size this one's follows, if any.
        halo: The margin of an output that is poor, in elements of the input.
        millimetres: The size of a pixel, if the package gives it a unit of length.
    """

    name: str
    kind: str
    size: int = 1
    step: int = 0
    follows: str | None = None
    halo: int = 0
    millimetres: float | None = None


@dataclass(frozen=True)
class Tensor:
    """An input or output. Its steps work on (N, C, ...), with the spatial axes as z, y and x.

    Attributes:
        axes: Its axes, in the network's order.
        dtype: The type that the package states for it.
        padding: NumPy's mode for making an input larger, or a constant.
    """

    name: str
    axes: tuple[Axis, ...]
    dtype: np.dtype[Any]
    channel_names: tuple[str, ...] = ()
    padding: str | float = "symmetric"
    steps: tuple[Step, ...] = ()

    @cached_property
    def space(self) -> list[Axis]:
        """The spatial axes: as z, y and x if they have those names, or else in their own order."""
        axes = [axis for axis in self.axes if axis.kind == "space"]
        are_named = {axis.name for axis in axes} <= {*"zyx"}
        return sorted(axes, key=lambda axis: axis.name, reverse=True) if are_named else axes

    @cached_property
    def order(self) -> Order:
        """Where the network has each axis of (N, C, ...)."""
        kinds = [axis.kind for axis in self.axes]
        first = [kinds.index(x) if x in kinds else None for x in ("batch", "channel")]
        placed = [*first, *map(self.axes.index, self.space)]
        return (*placed, *(at for at in range(len(kinds)) if at not in placed))

    @property
    def letters(self) -> str:
        """An input's axes in the letters of an image, with T for the batch."""
        letters = zip(self.order, "TC" + "ZYX"[-len(self.space) :], strict=True)
        return "".join(x for _, x in sorted(pair for pair in letters if pair[0] is not None))

    @property
    def result_type(self) -> np.dtype[Any]:
        """An output's type after its steps, which end in a conversion or in a mask."""
        return last.dtype if isinstance(last := self.steps[-1], EnsureDtype) else np.dtype(bool)

    def place_of(self, name: str) -> int:
        """Return where the axis of this name is in (N, C, ...)."""
        if name not in (names := [axis.name for axis in self.axes]):
            raise ValidationError(f"{self.name!r} has no axis {name!r}, only {', '.join(names)}.")
        return self.order.index(names.index(name))

    def arranged(self, array: Array) -> Array:
        """Return an array that has the network's axes as (N, C, ...)."""
        if array.ndim != len(self.axes):
            raise ValidationError(f"the shape {array.shape} lacks the axes of {self.name!r}.")
        moved = array.transpose([at for at in self.order if at is not None])
        return np.expand_dims(moved, [at for at, own in enumerate(self.order) if own is None])


def tensor_of(stated: Any, inputs: Mapping[str, Any]) -> Tensor:
    """Return a tensor without its steps, from bioimageio.spec's descriptions."""
    if isinstance(stated, v0_4.TensorDescrBase):
        return _from_0_4(stated, inputs)
    names = next((x.channel_names for x in stated.axes if x.type == "channel"), ())
    axes = tuple(_axis_in_0_5(each, inputs, str(stated.id) in inputs) for each in stated.axes)
    tensor = Tensor(str(stated.id), axes, np.dtype(stated.dtype), tuple(map(str, names)))
    if pad := getattr(stated, "pad", None):
        return replace(tensor, padding=getattr(pad, "value", pad.mode))
    return tensor


def _axis_in_0_5(stated: Any, inputs: Mapping[str, Any], is_input: bool) -> Axis:
    unit = LENGTHS.get(unit_of(getattr(stated, "unit", None) or "") or "")
    axis = Axis(str(stated.id), stated.type, millimetres=unit and unit * stated.scale)
    size = stated.size
    if isinstance(size, v0_5.ParameterizedSize):
        return axis._replace(size=size.min, step=size.step)
    if not isinstance(size, v0_5.SizeReference):
        return axis._replace(size=size if isinstance(size, int) else 1)
    others = inputs[str(size.tensor_id)].axes if str(size.tensor_id) in inputs else ()
    if (other := next((each for each in others if each.id == size.axis_id), None)) is None:
        raise ValidationError(
            f"the size of {axis.name} refers to {size.tensor_id}.{size.axis_id}, which is no axis "
            "of an input."
        )
    ratio = stated.scale / other.scale
    if not is_input:
        return axis._replace(
            follows=str(other.id), halo=math.ceil(getattr(stated, "halo", 0) * ratio)
        )
    if size.offset or ratio != 1 or isinstance(other.size, v0_5.SizeReference):
        raise ValidationError(f"{axis.name} has another size than {other.id}, as no input may.")
    return _axis_in_0_5(other, inputs, True)._replace(name=axis.name, follows=str(other.id))


def _from_0_4(stated: Any, inputs: Mapping[str, Any]) -> Tensor:
    letters, shape = stated.axes, stated.shape
    halos = getattr(stated, "halo", None) or [0] * len(letters)
    if not len(letters) == len(shape) == len(halos):
        raise ValidationError(f"its shape and any halo need a number for each of {letters}.")
    axes = [Axis(letter, KINDS_IN_0_4.get(letter, "space")) for letter in letters]
    if str(stated.name) in inputs:
        steps = getattr(shape, "step", [0] * len(letters))
        sizes = zip(axes, getattr(shape, "min", shape), steps, strict=True)
        axes = [axis._replace(size=size, step=step) for axis, size, step in sizes]
    else:
        scales = getattr(shape, "scale", None) or _scales_in_0_4(
            stated, next(iter(inputs.values()))
        )
        halos = [math.ceil(halo / (scale or 1)) for halo, scale in zip(halos, scales, strict=True)]
        axes = [x._replace(follows=x.name, halo=n) for x, n in zip(axes, halos, strict=True)]
    return Tensor(str(stated.name), tuple(axes), np.dtype(stated.data_type))


def _scales_in_0_4(output: Any, first: Any) -> Sequence[float]:
    """Return how much larger an output of a stated shape is than the first input."""
    sizes = dict(zip(first.axes, getattr(first.shape, "min", first.shape), strict=False))
    return [n / (sizes.get(x) or n or 1) for x, n in zip(output.axes, output.shape, strict=True)]
