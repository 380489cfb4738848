"""Describes a model's inputs and outputs, and checks a run's arguments against them."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Arrays
from ..core.device import Device
from ..core.splitting import Shape
from ..core.tensor import Tensor
from ..core.vocabulary import setting
from ..host.sources import Source, as_source, loaded


@dataclass(frozen=True)
class Spec:
    """The description of one input or output of a `Model`.

    Attributes:
        name: Its name in the ONNX file.
        shape: The size of each axis: a number, a symbol such as "batch", or None if unknown. The
            whole shape is None if the number of axes is unknown.
        dtype: The NumPy type of its elements.
    """

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype[Any]


class Metadata(NamedTuple):
    """The metadata of an ONNX file, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def listed(specs: Sequence[Spec]) -> str:
    """Format the names of inputs or outputs for a message."""
    return ", ".join(repr(spec.name) for spec in specs) or "none"


class InputSignature(NamedTuple):
    """The properties of a run's inputs that its plan depends on.

    Attributes:
        specs: The model's inputs.
        shapes: The shapes of the inputs that go to the device.
        on_host: The values of the inputs that nodes take as parameters.
        in_turns: The inputs whose scans run one after another, as for a fixed batch size of 1.
        turns: The number of such runs, or 1.
    """

    specs: Sequence[Spec]
    shapes: Mapping[str, Shape]
    on_host: Arrays
    in_turns: Collection[str]
    turns: int

    @classmethod
    def of(
        cls,
        inputs: Mapping[str, Source],
        specs: Sequence[Spec],
        for_host: Collection[str],
        in_turns: bool,
    ) -> Self:
        """Describe a run's inputs, reading the values of those named in `for_host`.

        With `in_turns`, samples run one at a time even if the model's batch size is not fixed at 1.
        """
        wanted = (spec for spec in specs if spec.name in for_host)
        on_host = {s.name: np.array(loaded(s.name, inputs[s.name]), s.dtype) for s in wanted}
        shapes = {name: tuple(data.shape) for name, data in inputs.items() if name not in on_host}
        batches = {
            spec.name: shapes[spec.name][0]
            for spec in specs
            if spec.shape
            and (spec.shape[0] == 1 or in_turns)
            and len(spec.shape) == len(shapes.get(spec.name, ())) > 2
        }
        turns = min(batches.values(), default=1)
        if turns > 1 and turns == max(batches.values()):
            return cls(specs, shapes, on_host, [*batches], turns)
        return cls(specs, shapes, on_host, [], 1)

    @property
    def has_free_size(self) -> bool:
        """Whether the model leaves an input's size open along an axis other than the batch."""
        shapes = (spec.shape for spec in self.specs if spec.name in self.shapes)
        return any(s is None or not all(isinstance(n, int) for n in s[1:]) for s in shapes)

    @property
    def _turn_shapes(self) -> dict[str, Shape]:
        return {n: (1, *s[1:]) if n in self.in_turns else s for n, s in self.shapes.items()}

    def checked_shapes(self, given: Mapping[str, Shape] | None = None) -> dict[str, Shape]:
        """Check the input shapes of one turn against the model, and return them.

        Errors quote the `given` shapes if there are any, such as the scan's instead of a window's.
        """
        shapes = self._turn_shapes
        on_host = {name: array.shape for name, array in self.on_host.items()}
        checked, named = shapes | on_host, {**(given or self.shapes), **on_host}
        for spec in self.specs:
            _check_shape(spec, checked[spec.name], named[spec.name])
        return shapes

    @property
    def key(self) -> Hashable:
        """The cache key of the plan: one turn's shapes, and the values of the host inputs."""
        values = ((array.shape, array.tobytes()) for array in self.on_host.values())
        return (*self._turn_shapes.values(), *values)


def _check_shape(spec: Spec, shape: Shape, given: Shape) -> None:
    if spec.shape is None:
        return
    pairs = enumerate(zip(shape, spec.shape, strict=False))
    wrong = [axis for axis, (size, own) in pairs if isinstance(own, int) and size != own]
    if wrong or len(shape) != len(spec.shape):
        is_fixed = all(isinstance(size, int) for size in spec.shape[1:])
        only_in_space = is_fixed and len(shape) == len(spec.shape) > 3 and min(wrong) >= 2
        if only_in_space:  # The other axes would mislead, if the model has its channels last.
            raise ValidationError(
                f"the input {spec.name!r} has the size {given[2:]}; expected {spec.shape[2:]}. "
                f"Resize it or, if the model keeps the size, give that as {setting('window')}."
            )
        raise ValidationError(f"the input {spec.name!r} has shape {given}; expected {spec.shape}.")


def check_inputs(given: object, specs: Sequence[Spec], device: Device) -> dict[str, Source]:
    """Check names and types, and return the inputs, unread, in the order of `specs`."""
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
        array = as_source(f"the input {spec.name!r}", given[spec.name], spec.dtype)
        if isinstance(array, Tensor) and array.device is not device:
            array = array.numpy()
        if array.dtype.newbyteorder("=") != spec.dtype:
            raise ValidationError(
                f"the input {spec.name!r} is {array.dtype.name}; expected {spec.dtype}. "
                f"Cast it with .astype('{spec.dtype}')."
            )
        arrays[spec.name] = array
    return arrays


def check_outs(given: object, specs: Sequence[Spec]) -> Mapping[str, Any]:
    """Check that `out=` is None or a mapping from output names, and return it as a mapping."""
    if given is None:
        return {}
    expected = f"expected a dict with some of {listed(specs)}."
    if not isinstance(given, Mapping):
        raise ValidationError(f"out is a {type(given).__name__}; {expected}")
    if not all(any(spec.name == name for spec in specs) for name in given):
        raise ValidationError(f"out has the keys {[*given]}; {expected}")
    return given
