"""Turns the steps that a package states, in format 0.4 or 0.5, into those that run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import error_prefix
from . import steps
from .steps import Over, Step
from .tensors import Tensor

STANDARD = (
    *("binarize", "clip", "ensure_dtype", "fixed_zero_mean_unit_variance", "scale_linear"),
    *("scale_mean_variance", "scale_range", "sigmoid", "softmax", "zero_mean_unit_variance"),
)


def steps_of(stated: Sequence[Any], tensor: Tensor, inputs: Mapping[str, Tensor]) -> Iterator[Step]:
    """Yield a tensor's steps, from bioimageio.spec's descriptions of them."""
    for each in stated:
        name = getattr(each, "id", None) or each.name
        with error_prefix(f"its step {name}"):
            yield from _Arguments(dict(each.kwargs), tensor, inputs).steps(name)


class _Arguments:
    """The arguments of one step. Format 0.4 has axes as a string of letters, and 0.5 as a list."""

    def __init__(self, given: dict[str, Any], tensor: Tensor, inputs: Mapping[str, Tensor]) -> None:
        self._given, self._tensor, self._inputs = given, tensor, inputs

    def steps(self, name: str) -> Iterator[Step]:
        """Yield the steps that do the work of the one with this name."""
        given, numbers, over = self._given, self._numbers, self._over
        shares: Any = given.get("min_percentile"), given.get("max_percentile")
        eps, reference = given.get("eps", 1e-6), given.get("reference_tensor")
        match name:
            case "binarize":
                yield steps.Binarize(numbers("threshold"))
            case "clip":
                yield steps.Clip(numbers("min", -np.inf), numbers("max", np.inf))
                if shares != (None, None):
                    yield steps.ClipToPercentiles(over(), shares)
            case "ensure_dtype":
                yield steps.EnsureDtype(np.dtype(given["dtype"]), repr(self._tensor.name))
            case "scale_linear":
                yield steps.ScaleLinear(numbers("gain"), numbers("offset"))
            case "scale_mean_variance":
                yield steps.ScaleMeanVariance(over(), eps, over(reference))
            case "scale_range":
                yield steps.ScaleRange(over(reference), shares, eps)
            case "sigmoid":
                yield steps.Sigmoid()
            case "softmax":
                yield steps.Softmax(self._tensor.place_of(given["axis"]))
            case _ if given.get("mean") is None:
                yield steps.ScaleMeanVariance(over(), eps)
            case _:
                yield steps.FixedZeroMeanUnitVariance(numbers("mean"), numbers("std"), eps)

    def _numbers(self, name: str, default: float = 0) -> Array:
        """Return an argument that is one number, or one for each index of an axis."""
        tensor, given = self._tensor, self._given
        values = np.asarray(default if given.get(name) is None else given[name], np.float32)
        shape = [1] * len(tensor.order)
        if values.size > 1:
            # Format 0.4 names the axes along which the numbers do not differ.
            pooled = given.get("axes") or [axis.name for axis in tensor.space]
            others = [x.name for x in tensor.axes if x.kind != "batch" and x.name not in pooled]
            if len(names := [given["axis"]] if "axis" in given else others) != 1:
                raise ValidationError(f"{name} has several numbers, but no one axis for them.")
            shape[at := tensor.place_of(names[0])] = values.size
            if at == 1 and len(tensor.channel_names) not in (0, values.size):
                channels = len(tensor.channel_names)
                raise ValidationError(f"{name} has {values.size} numbers, for {channels} channels.")
        return values.reshape(shape)

    def _over(self, name: str | None = None) -> Over:
        """Return what a statistic is taken over, in the step's own tensor or in the one named."""
        tensor = self._inputs.get(str(name or ""), self._tensor)
        if name and str(name) != tensor.name:
            raise ValidationError(f"it refers to {name!r}, which is no input.")
        names = self._given.get("axes")
        axes = [*map(tensor.place_of, names)] if names else range(len(tensor.order))
        if self._given.get("mode") == "per_dataset" or (names and 0 in axes):
            raise ValidationError(
                "it needs statistics of a whole data set, and only one image is seen at a time. "
                "State them as fixed numbers. Or take them from each image, with `mode: "
                "per_sample` in format 0.4, and without `batch` among its axes in 0.5."
            )
        return Over(
            tensor.name, tuple(axes), is_reference=bool(name) and tensor.name in self._inputs
        )
