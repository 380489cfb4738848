"""The planner of reductions: one pass over windows, or a tree of passes over whole axes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.plan import (
    DENSE,
    FAULTS,
    Dispatch,
    Fault,
    Params,
    PlanBuilder,
    Shader,
    float_bits,
    fold_grid,
)
from ..core.splitting import (
    Shape,
    blocks,
    ceil_div,
    dense_strides,
    largest_block,
    merged_axes,
    round_up,
    span,
)
from ..core.tensor_info import TensorInfo
from .expression import Expression
from .strided import View
from .teams import Team, planes_for
from .windows import Filter, Window

# The taps of one thread. Short sums stay accurate, and leave many threads even for one output.
TAPS_PER_PASS = 64
MAX_TAPS_PER_DISPATCH = 512
# The loop iterations that one tap may cost, counting the exit tests of three nested loops.
LOOP_STEPS_PER_TAP = 8
FIELD_BYTES = 4
# The loads that a thread has under way at once.
MAX_BATCH = 8

# The fields of each reduction's running state, as the files in shaders/reduce define them.
FIELDS = {
    "sum": {"total": "float32"},
    "product": {"total": "float32"},
    "max": {"rank": "int32"},
    "argmax": {"rank": "int32", "position": "int32"},
    "moments": {"mean": "float32", "variance": "float32", "count": "float32"},
    "softmax": {"largest": "float32", "others": "float32"},
}
SUMS = ("mean", "average", "filter")


class Plane(NamedTuple):
    """A buffer that holds a tensor's elements, or one field of a reduction's states."""

    buffer: str
    dtype: str
    start: int = 0


@dataclass(frozen=True)
class Pass:
    """One pass of the reduce shader, over a tensor of (outer, three windowed axes, inner).

    `inputs` and `outputs` are keyed by the names of the shader's bindings. A `term` is reduced
    instead of src's elements. It reads "src", and perhaps "factor", a vector along the last window.
    """

    function: str
    outer: int
    windows: Sequence[Window]
    inner: int
    inputs: Mapping[str, Plane]
    outputs: Mapping[str, Plane]
    divisor: int = 1
    score_fault: Fault = Fault.NONE  # what an argmax records where its highest score is NaN
    is_integer: bool = False
    term: Expression | None = None
    factor: Plane | None = None

    @property
    def fields(self) -> dict[str, str]:
        """The name and type of each field of the reduction's state."""
        fields = FIELDS[self.algebra]
        return dict.fromkeys(fields, "int32") if self.is_integer else fields

    @property
    def algebra(self) -> str:
        """The name of the file in shaders/reduce that defines the state."""
        return "sum" if self.function in (*SUMS, "product") else self.function

    @property
    def width(self) -> int:
        """The number of adjacent outputs that a thread computes: 4 or 1.

        It is 1 for integers of over 8 bits, whose type may not be storable as a vector.
        """
        has_bytes = "src" in self.inputs and self.inputs["src"].dtype.endswith("int8")
        has_vectors = self.function != "argmax" and (has_bytes or not self.is_integer)
        return 4 if self.inner % 4 == 0 and has_vectors else 1

    @property
    def state_bytes(self) -> int:
        """The size of one thread's states."""
        return self.width * FIELD_BYTES * len(self.fields)

    def team(self, builder: PlanBuilder) -> Team:
        """Choose the team that shares the last axis's taps. Weighted taps are never shared."""
        window = self.windows[-1]
        length = len(window.useful_taps()) if type(window) is Window else 1
        width = self.width
        return Team.of(length, self.inner // width, width, self.state_bytes, builder.target)


def plan_pass(builder: PlanBuilder, reduction: Pass) -> None:
    """Add the dispatches of one pass to the plan."""
    _PassPlanner(reduction, builder).plan()


def plan_reduction(
    builder: PlanBuilder,
    function: str,
    src: TensorInfo,
    axes: Collection[int],
    dst: Plane | None = None,
    score_fault: Fault = Fault.NONE,
    states: Mapping[str, Plane] | None = None,
    into: Mapping[str, str] | None = None,
    buffer: str = "src",
    term: Expression | None = None,
    factor: Plane | None = None,
) -> dict[str, str]:
    """Plan the reduction of whole axes of src, in as many passes as it needs.

    Args:
        builder: The plan to add to.
        function: A key of `FIELDS`, or "mean".
        src: The tensor to reduce.
        axes: The axes to reduce.
        dst: The result's buffer and type. If it is None, the final states go to scratch instead.
        score_fault: What an argmax records where its highest score is NaN.
        states: Partial states to merge instead of reading src, by field. Each has src's shape.
        into: Buffers to use instead of scratch for some fields of the final states.
        buffer: The name of the buffer that holds src.
        term: What to reduce instead of src's elements. It reads "src", and must not be checked.
        factor: A vector along the only reduced axis, which `term` reads as "factor".

    Returns:
        The names of the result's buffers. Without `dst`, each of the function's `FIELDS` has one,
        of the shape that `reduced_shape` gives with `keepdim`.
    """
    kept = dense_strides(reduced_shape(src.shape, axes, keepdim=True))
    steps = tuple(0 if axis in axes else stride for axis, stride in enumerate(kept))
    merged, (kept_strides,) = merged_axes(src.shape, [steps])
    # Merging drops axes of size 1, which may be all that there are to reduce.
    shape = [1, *merged]
    reduced = [axis for axis, stride in enumerate((0, *kept_strides)) if stride == 0]
    divisor = math.prod(shape[axis] for axis in reduced)
    inputs = {f"src_{name}": plane for name, plane in (states or {}).items()}
    inputs = inputs or {"src": Plane(buffer, src.dtype.name)}
    is_integer = (src.dtype if term is None else term).kind != "f" and function != "mean"
    turn, is_last = 0, False
    while not is_last:
        # Reducing the longest axis first leaves the fewest states.
        axis = max(reduced, key=shape.__getitem__)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        whole = Pass(function, outer, runs_of(shape[axis]), inner, inputs, {}, divisor)
        whole = replace(whole, is_integer=is_integer, term=term, factor=factor)
        windows = runs_of(shape[axis], _taps_of_a_pass(shape[axis], whole.team(builder)))
        shape[axis] = windows[-1].dst_size
        is_last = all(shape[axis] == 1 for axis in reduced)
        if is_last and dst:
            outputs = {"dst": dst}
        else:
            suffix, size = "" if is_last else f" {turn % 2}", math.prod(shape) * FIELD_BYTES
            given = (into or {}) if is_last else {}
            outputs = {
                name: Plane(given.get(name) or builder.scratch(name + suffix, size).name, dtype)
                for name, dtype in whole.fields.items()
            }
        fault = score_fault if is_last else Fault.NONE
        plan_pass(builder, replace(whole, windows=windows, outputs=outputs, score_fault=fault))
        inputs, turn = {f"src_{name}": plane for name, plane in outputs.items()}, turn + 1
        term = factor = None  # Later passes merge states.
    return {name: plane.buffer for name, plane in outputs.items()}


def _taps_of_a_pass(length: int, team: Team) -> int:
    """Choose how many elements of an axis of `length` one pass merges into each state."""
    if team.size == 1 or length <= team.size * TAPS_PER_PASS * 3 // 4:
        return min(length, team.size * TAPS_PER_PASS)
    # With two passes of similar length, each has many teams, and each team little to do.
    return min(team.size * TAPS_PER_PASS, round_up(2 * math.isqrt(length), 4 * team.size))


def runs_of(length: int, taps: int | None = None) -> tuple[Window, ...]:
    """Return windows that cut the last axis into consecutive runs of `taps`, by default one run."""
    taps = taps or length
    return Window(), Window(), Window(length, ceil_div(length, taps), taps, stride=taps)


def reduced_shape(shape: Shape, axes: Collection[int], keepdim: bool) -> Shape:
    """Return the shape after reducing `axes`, which stay with size 1 if `keepdim` is set."""
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdim or a not in axes)


class _PassPlanner:
    """The planner that cuts one Pass into dispatches within the device's limits.

    Its sizes and corners run along (outer, depth, height, width, inner), and inner counts loads of
    one element or four.
    """

    def __init__(self, reduction: Pass, builder: PlanBuilder) -> None:
        self.reduction, self.builder, self.limits = reduction, builder, builder.limits
        self.windows = reduction.windows
        self.width, self.state_bytes = reduction.width, reduction.state_bytes
        inner = reduction.inner // self.width
        self.shape = (reduction.outer, *(window.dst_size for window in self.windows), inner)
        src_shape = (reduction.outer, *(window.src_size for window in self.windows), inner)
        self.inputs = self._views(reduction.inputs, src_shape)
        if factor := reduction.factor:
            memory = builder.memory(factor.buffer, TensorInfo(src_shape[3], factor.dtype))
            self.inputs["factor"] = View(memory, (0, 0, 0, 1, 0))
        self.term: Expression | None = None
        self.constants: tuple[int, ...] = ()
        if reduction.term is not None:
            self.term, self.constants = reduction.term.for_shader([*self.inputs])
        self.outputs = self._views(reduction.outputs, self.shape)
        self.useful_taps = [window.useful_taps() for window in self.windows]
        self.all_taps = tuple(map(len, self.useful_taps))
        self.team = reduction.team(builder)
        # Finding a small window takes longer than reducing it, so several planes share that.
        is_brief = self.team.size == 1 and math.prod(self.all_taps) <= TAPS_PER_PASS // 2
        self.planes = planes_for(reduction.outer, self.width) if is_brief else 1

    def plan(self) -> None:
        taps = largest_block(self.all_taps, self._taps_fit)
        if taps != self.all_taps:
            self.planes = 1  # Only one plane's states are carried over.
        parts = [
            (tuple(map(range.__getitem__, self.useful_taps, first)), size)
            for first, size in blocks(self.all_taps, taps)
        ]
        block = largest_block(self.shape, lambda size: self._fits(size, taps))
        has_quads = taps == self.all_taps and self._has_quads
        for corner, size in blocks(self.shape, block):
            for index, (first_tap, own_taps) in enumerate(parts):
                shader = self._shader(index > 0, index < len(parts) - 1, has_quads)
                self.builder.add(self._dispatch(shader, corner, size, first_tap, own_taps))

    @property
    def _has_quads(self) -> bool:
        """Whether a team's taps are adjacent floats, in aligned runs of four."""
        window, src = self.windows[-1], self.inputs.get("src")
        if not (src and self.team.size > 1 and self.reduction.inner == 1 and window.is_plain):
            return False
        is_float = self.reduction.inputs["src"].dtype in ("float32", "float16")
        is_aligned = math.gcd(src.start, window.src_size, window.taps, window.stride) % 4 == 0
        return is_float and is_aligned and src.memory.band == DENSE

    def _views(self, planes: Mapping[str, Plane], shape: Shape) -> dict[str, View]:
        views = {}
        for name, (buffer, dtype, start) in planes.items():
            first = start // self.width
            info = TensorInfo(self.width * (first + math.prod(shape)), dtype)
            memory = self.builder.memory(buffer, info, self.width)
            # A band spreads the positions apart, but each position's channels stay adjacent.
            *strides, _ = memory.band.strides(dense_strides(shape))
            views[name] = View(memory, (*strides, 1), first)
        return views

    def _src_box(self, size: Shape, taps: Shape) -> Shape:
        """Return the largest size of src that a piece of outputs can read with these taps."""
        spans = (window.src_span(size[1 + i], taps[i]) for i, window in enumerate(self.windows))
        return (size[0], *spans, size[-1])

    def _work(self, size: Shape, taps: Shape) -> int:
        return math.prod(size) * (math.prod(taps) + 1) * self.state_bytes * WORK_PER_BYTE

    def _taps_fit(self, taps: Shape) -> bool:
        """Return whether one dispatch can take this many taps for a single output."""
        one = (1,) * len(self.shape)
        box = self._src_box(one, taps)
        share = taps[0] * taps[1] * ceil_div(taps[2], self.team.size)
        return (
            share <= MAX_TAPS_PER_DISPATCH
            and share * LOOP_STEPS_PER_TAP + self.team.size.bit_length() - 1
            <= self.limits.max_loop_iterations
            and self._work(one, taps) <= self.limits.max_work_per_submission
            # One window may take half a binding, or the pieces would have few outputs.
            and all(
                view.memory.fits_one_binding
                or span(box, view.strides) <= view.memory.bindable_length // 2
                for view in self.inputs.values()
            )
        )

    def _fits(self, size: Shape, taps: Shape) -> bool:
        """Return whether one dispatch can take a piece of outputs with these taps."""
        count, limits = math.prod(size), self.limits
        table_bytes = size[3] * taps[2] * FIELD_BYTES if isinstance(self.windows[-1], Filter) else 0
        carried_bytes = 0 if taps == self.all_taps else count * self.state_bytes
        return (
            count <= self.team.outputs * limits.workgroups
            and self._work(size, taps) <= limits.max_work_per_submission
            and max(table_bytes, carried_bytes) <= limits.binding_bytes
            and all(view.fits(size) for view in self.outputs.values())
            and all(view.fits(self._src_box(size, taps)) for view in self.inputs.values())
        )

    def _shader(self, resumes: bool, suspends: bool, has_quads: bool) -> Shader:
        most = MAX_BATCH if self.width == self.planes == 1 else MAX_BATCH // 2
        batch = ceil_div(self.all_taps[2], self.team.size)
        if self.team.size > 1:
            batch = round_up(batch, 4)  # so that nearby lengths share a shader
        return Shader.of(
            "reduce.wgsl",
            function=self.reduction.function,
            algebra=self.reduction.algebra,
            fields=tuple(self.reduction.fields.items()),
            is_integer=self.reduction.is_integer,
            inputs=tuple((name, plane.dtype) for name, plane in self.reduction.inputs.items()),
            outputs=tuple((name, plane.dtype) for name, plane in self.reduction.outputs.items()),
            width=self.width,
            planes=self.planes,
            batch=min(batch, 2 * most if has_quads else most),
            has_quads=has_quads,
            is_dilated=any(window.dilation > 1 for window in self.windows),
            has_outputs_along=tuple(size > 1 for size in self.shape[1:]),
            resumes=resumes,
            suspends=suspends,
            score_fault=0 if suspends else int(self.reduction.score_fault),
            team=self.team,
            expression=self.term,
            factor_dtype=self.reduction.factor and self.reduction.factor.dtype,
        )

    def _dispatch(
        self, shader: Shader, corner: Shape, size: Shape, first_tap: Shape, taps: Shape
    ) -> Dispatch:
        axes = list(zip(self.windows, corner[1:], size[1:], first_tap, taps, strict=False))
        covered = [window.covered(*part) for window, *part in axes]
        src_corner = (corner[0], *(part.start for part in covered), corner[-1])
        src_size = (size[0], *map(len, covered), size[-1])
        # Windows that lie wholly in the padding read nothing, but a binding cannot be empty.
        bound = ((0,) * 5, (1,) * 5) if 0 in src_size else (src_corner, src_size)
        part_outer = ceil_div(size[0], self.planes)
        count, ranges = part_outer * math.prod(size[1:]), {}
        params: Params = {
            "constants": self.constants,
            "factor_base": 0,
            "src_size": src_size[1:4],
            "dst_size": size[1:4],
            "count": count,
            "outer": size[0],
            "part_outer": part_outer,
            "inner": size[-1],
            "first_position": src_corner[3],
            "taps": taps,
            "all_taps": tuple(window.taps for window in self.windows),
            "divisor": float_bits(self.reduction.divisor),
        }
        for_axes = [
            {
                "stride": window.stride,
                "dilation": window.dilation,
                "origin": window.first(output) + tap * window.dilation - part.start,
                "counted_origin": window.first(output) + window.counted[0],
                "counted_size": window.src_size + sum(window.counted),
            }
            for (window, output, _, tap, _), part in zip(axes, covered, strict=True)
        ]
        params |= {name: tuple(axis[name] for axis in for_axes) for name in for_axes[0]}
        for name, view in self.inputs.items():
            ranges[name], params[f"{name}_base"] = view.bind(*bound)
        strides = next(iter(self.inputs.values())).strides
        params |= {"src_outer_stride": strides[0], "src_strides": strides[1:4]}
        # The planes of a state have the same layout, so they share a base.
        for name, view in self.outputs.items():
            ranges[name], params["dst_base"] = view.bind(corner, size)
            params["dst_stride"] = view.strides[3]
        if self.reduction.score_fault:
            ranges["faults"] = FAULTS
        if taps != self.all_taps:
            ranges["carried"] = self.builder.scratch("carried", count * self.state_bytes).everything
        if isinstance(last := self.windows[-1], Filter):
            firsts = last.samples["first"][corner[3] :][: size[3]]
            ranges["first_taps"] = self.builder.constant((firsts - firsts[0]).tobytes())
            own = last.weights[corner[3] :, first_tap[2] :][: size[3], : taps[2]]
            ranges["filters"] = self.builder.constant(own.tobytes())
        grid = fold_grid(ceil_div(count, self.team.outputs), self.limits)
        return Dispatch(shader, ranges, params, grid, self._work(size, taps))
