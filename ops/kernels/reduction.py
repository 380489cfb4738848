"""Plans reductions: one pass over windows, or a tree of passes over whole axes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wgpu_backend.limits import WORK_PER_BYTE, buffer_size

from ..core.builder import PlanBuilder
from ..core.plan import Dispatch, Param, Range, Shader, float_bits
from ..core.splitting import (
    Memory,
    Shape,
    blocks,
    ceil_div,
    dense_strides,
    fold_grid,
    largest_block,
    merged_axes,
    span,
)
from ..core.tensor_info import TensorInfo
from .strided_copy import View
from .windows import SAMPLE, Filter, Sampling, Window

MAX_THREADS = 256
# Short sums stay accurate, and leave many threads even for one output.
TAPS_PER_PASS = 64
MAX_TAPS_PER_DISPATCH = 512
# With the exit tests of three nested loops.
LOOP_STEPS_PER_TAP = 8
FIELD_BYTES = 4

# The states of the files in shaders/reduce.
FIELDS = {
    "sum": {"total": "float32"},
    "product": {"total": "float32"},
    "max": {"rank": "int32"},
    "argmax": {"rank": "int32", "position": "int32"},
    "moments": {"mean": "float32", "variance": "float32", "count": "float32"},
    "softmax": {"largest": "float32", "others": "float32"},
}
SUMS = ("mean", "average", "interpolate", "filter")
# An argmax with the input "nans" adds to it how many of its results are those of a NaN.
NAN_COUNT = TensorInfo(1, np.uint64)


class Plane(NamedTuple):
    """A buffer of elements, or of one field of states."""

    buffer: str
    dtype: str


@dataclass(frozen=True)
class Pass:
    """Reduces (outer, three axes of windows, inner). Planes go by the shader's names."""

    function: str
    outer: int
    windows: Sequence[Window]
    inner: int
    inputs: Mapping[str, Plane]
    outputs: Mapping[str, Plane]
    divisor: int = 1
    counts_nans: bool = False
    is_integer: bool = False


def plan_pass(builder: PlanBuilder, reduction: Pass) -> None:
    builder.add(*_PassPlanner(reduction, builder).dispatches())


def plan_reduction(
    builder: PlanBuilder,
    function: str,
    src: TensorInfo,
    axes: Collection[int],
    dst_dtype: str | None = None,
    counts_nans: bool = False,
) -> dict[str, str]:
    """Reduce whole axes of src, into dst if that has a type, and else into scratch.

    Returns:
        The buffers of the result. In scratch, each of the function's `FIELDS` has one, of the shape
        that `reduced_shape` gives with `keepdim`.
    """
    kept = dense_strides(reduced_shape(src.shape, axes, keepdim=True))
    steps = tuple(0 if axis in axes else stride for axis, stride in enumerate(kept))
    merged, (kept_strides,) = merged_axes(src.shape, [steps])
    # Merging drops axes of size 1, which may be all that there are to reduce.
    shape = [1, *merged]
    reduced = [axis for axis, stride in enumerate((0, *kept_strides)) if stride == 0]
    divisor = math.prod(shape[axis] for axis in reduced)
    inputs = {"src": Plane("src", src.dtype.name)}
    turn, is_last = 0, False
    while not is_last:
        # The longest first, which leaves the fewest states.
        axis = max(reduced, key=shape.__getitem__)
        taps = min(TAPS_PER_PASS, shape[axis])
        window = Window(shape[axis], ceil_div(shape[axis], taps), taps, stride=taps)
        shape[axis] = window.dst_size
        is_last = all(shape[axis] == 1 for axis in reduced)
        if is_last and dst_dtype:
            outputs = {"dst": Plane("dst", dst_dtype)}
        else:
            suffix, size = "" if is_last else f" {turn % 2}", math.prod(shape) * FIELD_BYTES
            outputs = {
                name: Plane(builder.scratch(name + suffix, size).name, dtype)
                for name, dtype in _fields_of(function, src.dtype.kind != "f").items()
            }
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        windows = (Window(), Window(), window)
        counts = counts_nans and is_last
        options = divisor, counts, src.dtype.kind != "f"
        plan_pass(builder, Pass(function, outer, windows, inner, inputs, outputs, *options))
        inputs, turn = {f"src_{name}": plane for name, plane in outputs.items()}, turn + 1
    return {name: plane.buffer for name, plane in outputs.items()}


def reduced_shape(shape: Shape, axes: Collection[int], keepdim: bool) -> Shape:
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdim or a not in axes)


def _fields_of(function: str, is_integer: bool) -> dict[str, str]:
    fields = FIELDS["sum" if function in SUMS else function]
    return dict.fromkeys(fields, "int32") if is_integer else fields


class _PassPlanner:
    """Sizes are of (outer, depth, height, width, loads along inner)."""

    def __init__(self, reduction: Pass, builder: PlanBuilder) -> None:
        self.reduction, self.builder, self.limits = reduction, builder, builder.limits
        self.windows = reduction.windows
        # Integers may be of a type that cannot be stored four at a time.
        has_vectors = reduction.function != "argmax" and not reduction.is_integer
        self.width = 4 if reduction.inner % 4 == 0 and has_vectors else 1
        inner = reduction.inner // self.width
        self.shape = (reduction.outer, *(window.dst_size for window in self.windows), inner)
        src_shape = (reduction.outer, *(window.src_size for window in self.windows), inner)
        self.inputs = self._views(reduction.inputs, src_shape)
        self.outputs = self._views(reduction.outputs, self.shape)
        self.useful_taps = [window.useful_taps() for window in self.windows]
        self.all_taps = tuple(map(len, self.useful_taps))
        self.threads = min(MAX_THREADS, self.limits.threads)
        self.fields = _fields_of(reduction.function, reduction.is_integer)
        self.state_bytes = self.width * FIELD_BYTES * len(self.fields)

    def dispatches(self) -> Iterator[Dispatch]:
        taps = largest_block(self.all_taps, self._taps_fit)
        parts = [
            (tuple(map(range.__getitem__, self.useful_taps, first)), size)
            for first, size in blocks(self.all_taps, taps)
        ]
        block = largest_block(self.shape, lambda size: self._fits(size, taps))
        for corner, size in blocks(self.shape, block):
            for index, (first_tap, own_taps) in enumerate(parts):
                shader = self._shader(resumes=index > 0, suspends=index < len(parts) - 1)
                yield self._dispatch(shader, corner, size, first_tap, own_taps)

    def _views(self, planes: Mapping[str, Plane], shape: Shape) -> dict[str, View]:
        views = {}
        for name, (buffer, dtype) in planes.items():
            itemsize = self.width * np.dtype(dtype).itemsize
            memory = Memory(buffer, math.prod(shape), itemsize, self.limits)
            views[name] = View(memory, dense_strides(shape))
        return views

    def _src_box(self, size: Shape, taps: Shape) -> Shape:
        reaches = (window.reach(size[1 + i], taps[i]) for i, window in enumerate(self.windows))
        return (size[0], *reaches, size[-1])

    def _work(self, size: Shape, taps: Shape) -> int:
        return math.prod(size) * (math.prod(taps) + 1) * self.state_bytes * WORK_PER_BYTE

    def _taps_fit(self, taps: Shape) -> bool:
        one = (1,) * len(self.shape)
        box = self._src_box(one, taps)
        return (
            math.prod(taps) <= MAX_TAPS_PER_DISPATCH
            and math.prod(taps) * LOOP_STEPS_PER_TAP <= self.limits.max_loop_iterations
            and self._work(one, taps) <= self.limits.max_work_per_submission
            # One window may take half a binding, or the pieces would have few outputs.
            and all(
                view.memory.fits_one_binding or span(box, view.strides) <= view.memory.reach // 2
                for view in self.inputs.values()
            )
        )

    def _fits(self, size: Shape, taps: Shape) -> bool:
        count, limits = math.prod(size), self.limits
        has_table = isinstance(self.windows[-1], Sampling)
        table_bytes = sum(size[1:4]) * SAMPLE.itemsize if has_table else 0
        if isinstance(self.windows[-1], Filter):
            table_bytes = max(table_bytes, size[3] * taps[2] * FIELD_BYTES)
        carried_bytes = 0 if taps == self.all_taps else count * self.state_bytes
        return (
            count <= self.threads * limits.workgroups
            and self._work(size, taps) <= limits.max_work_per_submission
            and max(table_bytes, carried_bytes) <= limits.binding_bytes
            and all(view.fits(size) for view in self.outputs.values())
            and all(view.fits(self._src_box(size, taps)) for view in self.inputs.values())
        )

    def _shader(self, resumes: bool, suspends: bool) -> Shader:
        function = self.reduction.function
        return Shader.of(
            "reduce.wgsl",
            function=function,
            algebra="sum" if function in SUMS else function,
            fields=tuple(self.fields.items()),
            is_integer=self.reduction.is_integer,
            inputs=tuple((name, plane.dtype) for name, plane in self.reduction.inputs.items()),
            outputs=tuple((name, plane.dtype) for name, plane in self.reduction.outputs.items()),
            width=self.width,
            resumes=resumes,
            suspends=suspends,
            counts_nans=self.reduction.counts_nans and not suspends,
            threads=self.threads,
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
        count, ranges = math.prod(size), {}
        params: dict[str, Param] = {
            "src_size": src_size[1:4],
            "dst_size": size[1:4],
            "count": count,
            "inner": size[-1],
            "first_position": src_corner[3],
            "taps": taps,
            "first_tap": first_tap,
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
        # The planes of a state are alike, so they share a base.
        for name, view in self.inputs.items():
            ranges[name], params["src_base"] = view.bind(*bound)
            params |= {"src_outer_stride": view.strides[0], "src_strides": view.strides[1:4]}
        for name, view in self.outputs.items():
            ranges[name], params["dst_base"] = view.bind(corner, size)
        if self.reduction.counts_nans:
            ranges["nans"] = Range("nans", 0, buffer_size(NAN_COUNT.nbytes))
        if taps != self.all_taps:
            ranges["carried"] = self.builder.scratch("carried", count * self.state_bytes).everything
        tables = [w.samples_from(at, n) for w, at, n, _, _ in axes if isinstance(w, Sampling)]
        if tables:
            ranges["samples"] = self.builder.constant(b"".join(tables))
        if isinstance(last := self.windows[-1], Filter):
            own = last.weights[corner[3] :, first_tap[2] :][: size[3], : taps[2]]
            ranges["filters"] = self.builder.constant(own.tobytes())
        grid = fold_grid(ceil_div(count, self.threads), self.limits)
        return Dispatch(shader, ranges, params, grid, self._work(size, taps))
