"""What a model says of its inputs and outputs, and the check of what it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Arrays, as_array
from ..core.splitting import Shape


@dataclass(frozen=True)
class Spec:
    """An input or output. A size is a number, a symbol such as "batch", or None if unknown."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype[Any]


def listed(specs: Sequence[Spec]) -> str:
    return ", ".join(repr(spec.name) for spec in specs) or "none"


def check_shape(spec: Spec, shape: Shape) -> None:
    if spec.shape is None:
        return
    pairs = enumerate(zip(shape, spec.shape, strict=False))
    wrong = [axis for axis, (size, own) in pairs if isinstance(own, int) and size != own]
    if wrong or len(shape) != len(spec.shape):
        is_fixed = all(isinstance(size, int) for size in spec.shape[1:])
        only_in_space = is_fixed and len(shape) == len(spec.shape) > 3 and min(wrong) >= 2
        advice = " Resize it or, if the model keeps the size, give that as window= or --window."
        raise ValidationError(
            f"the input {spec.name!r} has shape {shape}; expected {spec.shape}."
            + (advice if only_in_space else "")
        )


def check_inputs(given: object, specs: Sequence[Spec]) -> Arrays:
    """Check names and types, and return arrays in the order of `specs`."""
    if not isinstance(given, Mapping):
        raise ValidationError(
            f"inputs is a {type(given).__name__}; expected a dict with {listed(specs)}. "
            "model(array) serves a model with one input and one output."
        )
    for name in given:
        if all(spec.name != name for spec in specs):
            raise ValidationError(f"there is no input {name!r}; the model has {listed(specs)}.")
    arrays = {}
    for spec in specs:
        if spec.name not in given:
            raise ValidationError(f"the input {spec.name!r} is missing.")
        array = as_array(f"the input {spec.name!r}", given[spec.name], spec.dtype)
        if array.dtype.newbyteorder("=") != spec.dtype:
            raise ValidationError(
                f"the input {spec.name!r} is {array.dtype.name}; expected {spec.dtype}. "
                f"Cast it with .astype('{spec.dtype}')."
            )
        arrays[spec.name] = array
    return arrays
