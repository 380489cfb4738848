"""A plan: pure data that says what to run over named tensors and scratch."""

import enum
import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.commands import Grid
from wgpu_backend.limits import Limits

Param = int | tuple[int, ...]


def float_bits(*numbers: float) -> tuple[int, ...]:
    """Params are words, so a shader gets floats as their bits."""
    return struct.unpack(f"{len(numbers)}I", struct.pack(f"{len(numbers)}f", *numbers))


@dataclass(frozen=True)
class Target:
    """What a planner knows of the device."""

    limits: Limits = field(default_factory=Limits)
    is_software: bool = False
    features: frozenset[str] = frozenset()
    matrix_shape: MatrixShape | None = None
    has_few_registers: bool = False


class Range(NamedTuple):
    """Bytes of a named buffer."""

    name: str
    offset: int
    size: int


class Fault(enum.IntFlag):
    """What a kernel can find wrong with its data. `faults.py` has a message for each."""

    NONE = 0
    OVERFLOW = enum.auto()  # an int64 that does not fit 32 bits
    BAD_INDEX = enum.auto()
    NAN_SCORES = enum.auto()
    FLOAT16_SCORES = enum.auto()  # NaN or infinity, in a network that runs in float16


# The device's own buffer, in which kernels record those.
FAULTS = Range("faults", 0, 16)


class Shader(NamedTuple):
    """A template, and the values that are compiled into it."""

    template: str
    constants: tuple[tuple[str, Hashable], ...]

    @classmethod
    def of(cls, template: str, **constants: Hashable) -> Self:
        return cls(template, tuple(constants.items()))


@dataclass(frozen=True)
class Dispatch:
    """`ranges` and `params` go by the shader's names.

    `work` is its cost in multiply-adds. `products` are those that the result needs, for profiles.
    """

    shader: Shader
    ranges: Mapping[str, Range]
    params: Mapping[str, Param]
    grid: Grid
    work: int
    products: int = 0


@dataclass(frozen=True)
class Clear:
    range: Range


@dataclass(frozen=True)
class Copy:
    """Copies a range to the same offset of another buffer. Does nothing if they are one buffer."""

    range: Range
    destination: str


Step = Dispatch | Clear | Copy


@dataclass(frozen=True)
class Plan:
    """The steps of one run, and those that repack its weights before it.

    Attributes:
        scratch: The sizes of buffers that last for one run.
        packing: Fills the buffers in `packed` when a tensor in `packed_from` has changed.
        packed: The sizes of buffers that last as long as the operator.
        constants: The names of buffers that never change, by their contents.
    """

    steps: list[Step] = field(default_factory=list)
    scratch: dict[str, int] = field(default_factory=dict)
    packing: list[Step] = field(default_factory=list)
    packed: dict[str, int] = field(default_factory=dict)
    packed_from: set[str] = field(default_factory=set)
    constants: dict[bytes, str] = field(default_factory=dict)
