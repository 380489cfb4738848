"""Plans a convolution: bring channels last where that pays, and run a kernel on each phase."""

import dataclasses
import math
from collections.abc import Callable

from ...core.plan import Dispatch, Plan, Step, Target
from ...core.splitting import Memory, dense_strides
from ...core.tensor_info import TensorInfo
from ...kernels.strided_copy import View, plan_copy
from ..problem import ConvProblem
from .kernel import Kernel, Planner, Scheme
from .phases import phases
from .pieces import Cutter

ChooseKernel = Callable[[ConvProblem, Target], Kernel]


def plan_convolution(problem: ConvProblem, target: Target, choose: ChooseKernel) -> Plan:
    if problem.dst.nbytes == 0:
        return Plan()
    planner = Planner(target)
    problem = _keeping_planes(problem, target, choose)
    src, gather = _as_kernels_find_it("src", problem.src, problem.src_is_planar, problem, planner)
    dst, spread = _as_kernels_find_it("dst", problem.dst, problem.dst_is_planar, problem, planner)
    steps: list[Step] = [*gather]
    for phase in phases(problem, target.limits):
        kernel = choose(phase, target)
        if isinstance(kernel, Scheme):
            steps += kernel.steps(planner, Cutter(phase, kernel.tile, src, dst, target.limits))
        else:
            steps += planner.pieces(Cutter(phase, kernel, src, dst, target.limits))
    steps += spread
    packer = planner.packer
    return Plan(
        steps, planner.scratch_sizes, packer.steps, packer.sizes, ["weights"], packer.constants
    )


def _keeping_planes(problem: ConvProblem, target: Target, choose: ChooseKernel) -> ConvProblem:
    """Let kernels take channels-first tensors as they are, where that beats turning them."""
    has_whole_stores = problem.dst.dtype.name == "float32" or (
        problem.dst.dtype.name == "float16" and "shader-f16" in target.features
    )
    # A piece of a planar tensor spans all its channels.
    can_bind = max(problem.src.nbytes, problem.dst.nbytes) <= target.limits.binding_bytes
    if not (problem.channels_first and has_whole_stores and can_bind) or problem.is_transposed:
        return problem
    kernel = choose(problem, target)
    if not (kernel.tile if isinstance(kernel, Scheme) else kernel).takes_planes:
        return problem
    is_turned = isinstance(kernel, Scheme) and kernel.transposes_dst(problem)
    return dataclasses.replace(
        problem,
        src_is_planar=_has_planes(problem.src),
        dst_is_planar=_has_planes(problem.dst) and not is_turned,
    )


def _has_planes(info: TensorInfo) -> bool:
    """Whether a channels-first tensor would look any different with its channels last."""
    return info.shape[1] > 1 and math.prod(info.shape[2:]) > 1


def _as_kernels_find_it(
    name: str, info: TensorInfo, is_planar: bool, problem: ConvProblem, planner: Planner
) -> tuple[Memory, list[Dispatch]]:
    """Return where kernels find `name`, and the copy from src to there or from there to dst."""
    limits = planner.target.limits
    tensor = Memory(name, math.prod(info.shape), info.dtype.itemsize, limits)
    batch, channels, pixels = info.shape[0], info.shape[1], math.prod(info.shape[2:])
    if is_planar or not problem.channels_first or not _has_planes(info):
        return tensor, []
    shape = (batch, pixels, channels)
    turned = planner.scratch(f"{name}, channels last", tensor.length, tensor.itemsize)
    first, last = View(tensor, (pixels * channels, 1, pixels)), View(turned, dense_strides(shape))
    source, destination = (first, last) if name == "src" else (last, first)
    return turned, plan_copy(shape, source, destination, limits)
