"""Plans: pure data that lists the dispatches, copies and clears to run on named buffers."""

import enum
import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.commands import Grid
from wgpu_backend.limits import Limits

Param = int | tuple[int, ...]
Params = dict[str, Param]


def float_bits(*numbers: float) -> tuple[int, ...]:
    """Return the float32 bit patterns of numbers, since a shader's params are all u32 words."""
    return struct.unpack(f"{len(numbers)}I", struct.pack(f"{len(numbers)}f", *numbers))


@dataclass(frozen=True)
class Target:
    """The properties of a device that planning depends on."""

    limits: Limits = field(default_factory=Limits)
    is_software: bool = False
    features: frozenset[str] = frozenset()
    matrix_shape: MatrixShape | None = None
    has_few_registers: bool = False


class Range(NamedTuple):
    """A range of bytes in a named buffer."""

    name: str
    offset: int
    size: int


Ranges = dict[str, Range]


class Fault(enum.IntFlag):
    """The kinds of fault that a kernel can find in its data. `faults.py` has a message for each."""

    NONE = 0
    OVERFLOW = enum.auto()  # an int64 that does not fit 32 bits
    BAD_INDEX = enum.auto()
    NAN_SCORES = enum.auto()
    FLOAT16_SCORES = enum.auto()  # NaN or infinity, in a network that runs in float16


# The buffer in which kernels record faults. Each device has one.
FAULTS = Range("faults", 0, 16)


class Shader(NamedTuple):
    """The name of a WGSL template, with the constants that it is rendered with."""

    template: str
    constants: tuple[tuple[str, Hashable], ...]

    @classmethod
    def of(cls, template: str, **constants: Hashable) -> Self:
        """Return the Shader for a template, with its constants given as keywords."""
        return cls(template, tuple(constants.items()))


@dataclass(frozen=True)
class Dispatch:
    """A step that runs a shader over a grid of workgroups.

    Attributes:
        shader: The shader to run.
        ranges: The buffer range for each binding, by the binding's name in the shader.
        params: The value of each field of the shader's `Params` struct, by name.
        grid: The number of workgroups along each of three axes.
        work: The cost in multiply-adds, which decides how much goes into one submission.
        products: The multiply-adds that the result needs, from which profiles compute FLOP/s.
    """

    shader: Shader
    ranges: Mapping[str, Range]
    params: Mapping[str, Param]
    grid: Grid
    work: int
    products: int = 0


@dataclass(frozen=True)
class Clear:
    """A step that fills a range with zeros."""

    range: Range


@dataclass(frozen=True)
class Copy:
    """A step that copies a range to the same offset of another buffer.

    It does nothing if both names are bound to the same buffer.
    """

    range: Range
    destination: str


Step = Dispatch | Clear | Copy


@dataclass(frozen=True)
class Plan:
    """The steps of one run, and the steps that repack its weights beforehand.

    Attributes:
        steps: The dispatches, copies and clears of every run, in order.
        scratch: The size in bytes of each buffer that lasts for one run, by name.
        packing: The steps that fill the `packed` buffers.
        packed: The size in bytes of each buffer that lasts as long as the operator, by name.
        packed_from: The names of the tensors whose change makes `packing` run again.
        constants: The name of each buffer that never changes, by its contents.
    """

    steps: list[Step] = field(default_factory=list)
    scratch: dict[str, int] = field(default_factory=dict)
    packing: list[Step] = field(default_factory=list)
    packed: dict[str, int] = field(default_factory=dict)
    packed_from: set[str] = field(default_factory=set)
    constants: dict[bytes, str] = field(default_factory=dict)
