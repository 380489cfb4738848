"""The top level of a convolution's plan: layout changes, and a kernel for each phase."""

import math
from collections.abc import Callable

from ...core.plan import Dispatch, Memory, PlanBuilder, Target
from ...core.splitting import dense_strides
from ...core.tensor_info import TensorInfo
from ...kernels.expression import SRC
from ...kernels.strided import View, plan_copy
from ..problem import ConvProblem
from .kernel import Kernel, Scheme, gatherer_of, plan_tile, takes_prologue, tile_of
from .phases import phases
from .pieces import PieceSplitter

ChooseKernel = Callable[[ConvProblem, Target], Kernel]


def plan_convolution(builder: PlanBuilder, problem: ConvProblem, choose: ChooseKernel) -> None:
    """Add the steps of a convolution, with the kernel that `choose` picks for each phase.

    Channels-first tensors are transposed to channels last, and back, where that pays.
    """
    target = builder.target
    is_fused = problem.prologue != SRC or problem.gathered_groups
    assert not is_fused or can_fuse(problem, choose, target), "the kernel changed after fusion"
    problem = _keeping_planes(problem, target, choose)
    src, before = _in_kernel_layout(builder, problem, "src", problem.src_is_planar)
    dst, after = _in_kernel_layout(builder, problem, "dst", problem.dst_is_planar)
    builder.add(*before)
    for phase in phases(problem, target.limits):
        kernel = choose(phase, target)
        plan = kernel.plan if isinstance(kernel, Scheme) else plan_tile
        plan(builder, PieceSplitter(phase, tile_of(kernel), src, dst, target.limits))
    builder.add(*after)


def can_fuse(problem: ConvProblem, choose: ChooseKernel, target: Target) -> bool:
    """Return whether the chosen kernel can apply the problem's prologue and gather its moments."""
    limits = target.limits
    phase, *others = phases(problem, limits)
    is_plain = problem.groups == 1 and problem.channels > 0 and not problem.channels_first
    if others or not is_plain or problem.requantization or not problem.dst.nbytes:
        return False
    kernel = choose(phase, target)
    src, dst = (Memory.of(name, problem.tensors[name], limits) for name in ("src", "dst"))
    splitter = PieceSplitter(phase, tile_of(kernel), src, dst, limits)
    if problem.prologue != SRC:
        tables = problem.prologue_operands.values()
        can_bind = all(info.nbytes <= limits.binding_bytes for info in tables)
        if problem.channels % 4 or not (can_bind and takes_prologue(kernel, splitter)):
            return False
    if not problem.gathered_groups:
        return True
    can_gather = problem.columns % 4 == 0 and not problem.is_transposed
    gatherer = gatherer_of(kernel, splitter) if can_gather else None
    return gatherer is not None and gatherer.fits


def _keeping_planes(problem: ConvProblem, target: Target, choose: ChooseKernel) -> ConvProblem:
    """Mark channels-first tensors as planar, where using them in place beats transposing them."""
    dtype = problem.dst.dtype.name
    has_f16 = "shader-f16" in target.features
    has_whole_stores = dtype == "float32" or (dtype == "float16" and has_f16)
    # A piece of a planar tensor spans all its channels.
    can_bind = max(problem.src.nbytes, problem.dst.nbytes) <= target.limits.binding_bytes
    if not (problem.channels_first and has_whole_stores and can_bind) or problem.is_transposed:
        return problem
    kernel = choose(problem, target)
    is_transposed = isinstance(kernel, Scheme) and kernel.transposes_dst(problem)
    src = _has_planes(problem.src) and tile_of(kernel).reads_planes
    dst = _has_planes(problem.dst) and not is_transposed
    return problem.changed(src_is_planar=src, dst_is_planar=dst)


def _has_planes(info: TensorInfo) -> bool:
    """Return whether moving a channels-first tensor's channels last would change its memory."""
    return info.shape[1] > 1 and math.prod(info.shape[2:]) > 1


def _in_kernel_layout(
    builder: PlanBuilder, problem: ConvProblem, name: str, is_planar: bool
) -> tuple[Memory, list[Dispatch]]:
    """Return the buffer that kernels use for src or dst, and the transposition to or from it."""
    info, limits = problem.tensors[name], builder.limits
    tensor = builder.memory(name, info)
    batch, channels, pixels = info.shape[0], info.shape[1], math.prod(info.shape[2:])
    if is_planar or not problem.channels_first or not _has_planes(info):
        return tensor, []
    shape = (batch, pixels, channels)
    scratch = builder.scratch(f"{name}, channels last", tensor.length, tensor.itemsize)
    first, last = View(tensor, (pixels * channels, 1, pixels)), View(scratch, dense_strides(shape))
    source, destination = (first, last) if name == "src" else (last, first)
    is_float16 = info.dtype.name == "float16"
    return scratch, plan_copy(shape, source, destination, limits, is_float16=is_float16)
