"""The planner of one pass of the resample shader."""

import math
from collections.abc import Sequence

import numpy as np

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.plan import FAULTS, Fault, Params, PlanBuilder, Shader
from ..core.splitting import Shape, box_at, ceil_div, dense_strides, dot, span, split
from ..core.tensor_info import TensorInfo
from .reduction import Plane
from .strided import View, plan_copy
from .teams import planes_for
from .windows import SAMPLE, Sampling

# The recursive filter that makes a cubic spline's coefficients is √3 (√3 − 2)^|k|. Beyond this
# radius, its weights are too small to matter in float32.
RADIUS = 12
SPLINE_TAPS = 2 * RADIUS + 4
_WEIGHTS = [3**0.5 * (3**0.5 - 2) ** abs(k) for k in range(-RADIUS, RADIUS + 1)]
PREFILTER = (0.0, 0.0, 0.0, *_WEIGHTS, 0.0, 0.0, 0.0)


def plan_resampling(
    builder: PlanBuilder,
    src: Plane,
    dst: Plane,
    outer: int,
    samplings: Sequence[Sampling],
    channels: int,
    score_fault: Fault = Fault.NONE,
    regions: Shape = (),
) -> None:
    """Plan the resampling of a tensor of (outer, three resampled axes, channels).

    An integer dst takes src's bits unchanged. With a `score_fault`, the channels are scores and dst
    takes their labels instead; that fault is recorded for NaN scores. If the channels are regions,
    which may overlap, `regions` gives the label of each.
    """
    limits = builder.limits
    taps, labels = tuple(each.taps for each in samplings), bool(score_fault)
    src_size = (outer, *(each.src_size for each in samplings))
    is_linear = "float" in src.dtype and "float" in dst.dtype and max(taps) <= 2
    # Four channels at a time, unless the taps may have to be copied together first.
    tap_bytes = 4 * span((*taps, 4), dense_strides((*src_size[1:], channels)))
    width = 4 if is_linear and tap_bytes <= limits.binding_bytes // 2 and channels % 4 == 0 else 1
    channels //= width
    shape = (outer, *(each.dst_size for each in samplings), 1 if labels else channels)

    def view_of(plane: Plane, size: Shape) -> View:
        memory = builder.memory(plane.buffer, TensorInfo((*size, width), plane.dtype), width)
        return View(memory, memory.band.strides(dense_strides(size)))

    source = view_of(src, (*src_size, channels))
    destination = view_of(dst, shape)
    work_per_output = (math.prod(taps) * channels // shape[-1] + 1) * 4 * width * WORK_PER_BYTE

    def src_box(size: Shape) -> Shape:
        spans = (each.src_span(n, each.taps) for each, n in zip(samplings, size[1:], strict=False))
        return (size[0], *spans, channels if labels else size[-1])

    # If even one output's taps lie further apart than a binding, pieces are first copied together.
    gathers = not source.fits(src_box((1,) * len(shape)))

    def fits(size: Shape) -> bool:
        box = src_box(size)
        box_bytes = math.prod(box) * source.memory.itemsize
        return (
            math.prod(size) <= limits.most_threads(work_per_output)
            and sum(size[1:4]) * SAMPLE.itemsize <= limits.binding_bytes
            and destination.fits(size)
            and (box_bytes <= limits.binding_bytes if gathers else source.fits(box))
        )

    planes = 1 if labels or max(taps) > 2 else planes_for(outer, width)
    shader = Shader.of(
        "resample.wgsl",
        src_dtype=src.dtype,
        dst_dtype=dst.dtype,
        width=width,
        planes=planes,
        taps=taps,
        prefilter=PREFILTER,
        labels=labels,
        score_fault=int(score_fault),
        has_regions=bool(regions),
        threads=limits.usual_threads,
    )
    for corner, size in split(shape, fits):
        covered, cut = zip(*map(Sampling.cut, samplings, box_at(corner, size)[1:]), strict=True)
        src_corner = (corner[0], *(part.start for part in covered), corner[-1])
        src_size = (size[0], *(each.src_size for each in cut), channels if labels else size[-1])
        view = source._replace(start=dot(src_corner, source.strides))
        if gathers:
            scratch = builder.scratch("gathered", math.prod(src_size), source.memory.itemsize)
            gathered = View(scratch, dense_strides(src_size))
            builder.add(*plan_copy(src_size, view, gathered, limits))
            view = gathered
        ranges = {"samples": builder.constant(b"".join(each.table for each in cut))}
        if labels:
            ranges["faults"] = FAULTS
        if regions:
            ranges["region_labels"] = builder.constant(np.array(regions, np.uint32).tobytes())
        params: Params = {
            "src_size": src_size[1:4],
            "src_strides": view.strides[1:4],
            "src_outer_stride": view.strides[0],
            "dst_size": size[1:4],
            "dst_channels": size[-1],
            "dst_stride": destination.strides[3],
            "src_channels": channels,
            "outer": size[0],
            "part_outer": (part_outer := ceil_div(size[0], planes)),
        }
        ranges["src"], params["src_base"] = view.bind((0,) * len(shape), src_size)
        ranges["dst"], params["dst_base"] = destination.bind(corner, size)
        count = part_outer * math.prod(size[1:])
        builder.dispatch(shader, ranges, params, count, work_per_output * size[0] // part_outer)
