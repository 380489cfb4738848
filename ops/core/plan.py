"""Plans, the buffers that they bind, and the builder that collects their steps.

A plan is pure data that lists the dispatches, copies and clears to run on named buffers.
"""

import copy
import enum
import math
import struct
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, Self

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.commands import Grid
from wgpu_backend.limits import VECTOR_BYTES, WORK_PER_BYTE, Limits, buffer_size

from .splitting import Shape, ceil_div, round_up, runs
from .tensor_info import Infos, TensorInfo

Param = int | tuple[int, ...]
Params = dict[str, Param]


def float_bits(*numbers: float) -> tuple[int, ...]:
    """Return the float32 bit patterns of numbers, since a shader's params are all u32 words."""
    return struct.unpack(f"{len(numbers)}I", struct.pack(f"{len(numbers)}f", *numbers))


class Slowness(NamedTuple):
    """The factors by which kinds of tiles take longer on a device than the cost model expects.

    They are relative to light plain tiles. A heavy tile on matrix units gets both of the last two.
    """

    heavy_plain: float = 1.0
    matrix: float = 1.0
    heavy_matrix: float = 1.0


@dataclass(frozen=True)
class Target:
    """The properties of a device that planning depends on."""

    limits: Limits = field(default_factory=Limits)
    is_software: bool = False
    features: frozenset[str] = frozenset()
    matrix_shape: MatrixShape | None = None
    has_few_registers: bool = False
    slowness: Slowness = field(default_factory=Slowness)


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


def fold_grid(workgroups: int, limits: Limits) -> Grid:
    """Spread a number of workgroups over three grid axes, as `common/grid.wgsl` expects."""
    most = limits.max_compute_workgroups_per_dimension
    depth = ceil_div(workgroups, most * most)
    height = ceil_div(workgroups, depth * most)
    return ceil_div(workgroups, depth * height), height, depth


class Band(NamedTuple):
    """The position of a tensor within a wider one, such as a concatenation of channels.

    Of every `pitch` elements of the wider tensor, it takes the `width` that start at `first`.
    """

    width: int = 1
    first: int = 0
    pitch: int = 1

    def strides(self, dense: Shape) -> Shape:
        """Convert the tensor's dense strides to its strides within the wider tensor."""
        return tuple(n if n < self.width else n // self.width * self.pitch for n in dense)

    def in_loads_of(self, elements: int) -> "Band":
        """Return the same band, counted in loads of `elements` elements each."""
        return self if self == DENSE else Band(*(count // elements for count in self))


DENSE = Band()


@dataclass(frozen=True)
class Memory:
    """A named buffer of `length` elements, which may be larger than one binding."""

    name: str
    length: int
    itemsize: int
    limits: Limits
    band: Band = DENSE  # where the tensor lies in the buffer

    @classmethod
    def of(cls, name: str, info: TensorInfo, limits: Limits, width: int = 1) -> Self:
        """Return the Memory of a dense tensor, counted in loads of `width` elements."""
        loads = ceil_div(math.prod(info.shape), width)
        return cls(name, loads, width * info.dtype.itemsize, limits)

    def widened_to(self, band: Band) -> Self:
        """Return the Memory of the wider tensor in which this one lies at `band`."""
        return replace(self, length=self.length // band.width * band.pitch, band=band)

    @property
    def nbytes(self) -> int:
        """The size of the buffer in bytes, rounded up to whole vectors."""
        return buffer_size(self.length * self.itemsize)

    @property
    def everything(self) -> Range:
        """The range that covers the whole buffer."""
        return Range(self.name, 0, self.nbytes)

    @property
    def fits_one_binding(self) -> bool:
        """Whether the whole buffer fits one storage binding."""
        return self.nbytes <= self.limits.binding_bytes

    @property
    def bindable_length(self) -> int:
        """The most consecutive elements that one binding holds, wherever they start."""
        if self.fits_one_binding:
            return self.length
        return (self.limits.binding_bytes - self.limits.alignment) // self.itemsize

    def bind(self, start: int, count: int) -> tuple[Range, int]:
        """Return an aligned range that holds `count` elements from `start`.

        The second result is the index of element `start` within that range.
        """
        first = (self.band.first + start) * self.itemsize
        end = first + count * self.itemsize
        offset = first - first % self.limits.alignment
        size = max(round_up(end - offset, VECTOR_BYTES), VECTOR_BYTES)
        return Range(self.name, offset, size), (first - offset) // self.itemsize

    def in_short_ranges(self) -> list[Range]:
        """Cut the whole buffer into ranges that one submission can clear or copy."""
        most = self.limits.max_work_per_submission // WORK_PER_BYTE
        return [Range(self.name, *run) for run in runs(self.nbytes, most - most % VECTOR_BYTES)]


def _with_f16(step: Step) -> Step:
    if not isinstance(step, Dispatch):
        return step
    template, constants = step.shader
    return replace(step, shader=Shader(template, (*constants, ("has_f16", True))))


class Plannable(Protocol):
    """The part of `Op` that `PlanBuilder.run` needs."""

    @property
    def inputs(self) -> Infos:
        """The operands' TensorInfos, by name."""

    def plan(self, builder: "PlanBuilder") -> None:
        """Add the steps that compute dst to `builder`."""


class PlanBuilder:
    """A plan under construction, to which `Op.plan` adds steps and buffers.

    Steps refer to buffers by name. An Op uses the names of its `inputs`, and "dst" for its result,
    even when another Op runs it: the builder translates them. `scratch`, `packed` and `constant`
    create further named buffers.
    """

    def __init__(self, target: Target, bands: Iterable[tuple[str, Band]] = ()) -> None:
        self.target, self.limits = target, target.limits
        self.plan, self._bands = Plan(), dict(bands)
        self._steps = self.plan.steps
        self._buffers: dict[str, str] = {}  # a nested Op's operand names -> the plan's names
        self._depth = 0

    def add(self, *steps: Step) -> None:
        """Append steps to the plan. Shaders get the constant `has_f16` if the target has f16."""
        if "shader-f16" in self.target.features:
            steps = tuple(map(_with_f16, steps))
        self._steps.extend(map(self._in_plan, steps) if self._buffers else steps)

    def dispatch(
        self,
        shader: Shader,
        ranges: Ranges,
        params: Params,
        count: int,
        work_each: int,
        per_thread: int = 1,
    ) -> None:
        """Add a dispatch for `count` items. With one `per_thread`, `own_index` finds that item."""
        grid = fold_grid(ceil_div(count, per_thread * self.limits.usual_threads), self.limits)
        self.add(Dispatch(shader, ranges, params | {"count": count}, grid, count * work_each))

    def run(self, op: Plannable, **buffers: str) -> None:
        """Add the steps of another Op, with `buffers` naming the buffers of its operands and dst.

        An operand or dst that is not in `buffers` uses the calling Op's buffer of the same name.
        """
        inner = copy.copy(self)
        inner._buffers = {n: self._resolve(buffers.get(n, n)) for n in (*op.inputs, "dst")}
        inner._depth += 1
        op.plan(inner)

    def memory(self, name: str, info: TensorInfo, width: int = 1) -> Memory:
        """Return the Memory of the tensor `name`, counted in loads of `width` elements.

        If the tensor lies in a band, the Memory covers the whole concatenation.
        """
        band = self._bands.get(self._resolve(name), DENSE)
        return Memory.of(name, info, self.limits, width).widened_to(band.in_loads_of(width))

    def scratch(self, purpose: str, length: int, itemsize: int = 1) -> Memory:
        """Return a buffer that lasts for one run.

        Requests with the same `purpose` share a buffer, but a nested Op never shares its caller's.
        """
        memory = Memory(f"{purpose} {self._depth}", length, itemsize, self.limits)
        self.plan.scratch[memory.name] = max(memory.nbytes, self.plan.scratch.get(memory.name, 0))
        return memory

    def packed(self, length: int, itemsize: int = 1) -> Memory:
        """Return a new buffer for packed weights. Call this on a builder from `packing`."""
        sizes = self.plan.packed if self._steps is self.plan.packing else self.plan.scratch
        number = len(self.plan.packed) + len(self.plan.scratch)
        memory = Memory(f"packed {number}", length, itemsize, self.limits)
        sizes[memory.name] = memory.nbytes
        return memory

    def packing(self, source: str) -> Self:
        """Return a builder for steps that need to run only when `source` has changed."""
        source = self._resolve(source)
        if source in self.plan.scratch:  # Scratch changes in every run, so pack in every run.
            return self
        if source not in self.plan.packed:
            self.plan.packed_from.add(source)
        packer = copy.copy(self)
        packer._steps = self.plan.packing
        return packer

    def constant(self, data: bytes) -> Range:
        """Return the range of a constant buffer that holds `data`. Equal data shares a buffer."""
        name = self.plan.constants.setdefault(data, f"constant {len(self.plan.constants)}")
        return Range(name, 0, len(data))

    def _resolve(self, name: str) -> str:
        return self._buffers.get(name, name)

    def _in_plan(self, step: Step) -> Step:
        """Return the step with the running Op's buffer names translated to those of the plan."""

        def resolved(part: Range) -> Range:
            return part._replace(name=self._resolve(part.name))

        if isinstance(step, Dispatch):
            return replace(step, ranges={key: resolved(part) for key, part in step.ranges.items()})
        if isinstance(step, Copy):
            return Copy(resolved(step.range), self._resolve(step.destination))
        return Clear(resolved(step.range))
