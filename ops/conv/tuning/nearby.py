"""Chooses one kernel for all nearby sizes of a layer, so that a new size seldom compiles a shader.

The choice depends on the size alone, and not on which sizes ran before. So do the result's bits.
"""

import functools
import math
import operator

from ...core.plan import Target
from ...core.splitting import Shape
from ...core.tensor_info import TensorInfo
from ..planning.kernel import Kernel, tile_of
from ..problem import ConvProblem
from .choose import REMEMBERED_CHOICES, choose_kernel, waste_of
from .costs import has_cost, microseconds

# A layer gets its own kernel if the shared one is this much slower on it than at the round size, as
# on a thin volume. The spare time is for small layers, whose own would seldom repay its compiling.
MOST_SLOWDOWN, SPARE_MICROSECONDS = 1.3, 30


def kernel_for_nearby_sizes(problem: ConvProblem, target: Target) -> Kernel | None:
    """Return the built-in rule's kernel for the nearest round size, or None if it suits badly."""
    return None if target.is_software else _chosen(problem.alone(), target)


@functools.lru_cache(REMEMBERED_CHOICES)
def _chosen(problem: ConvProblem, target: Target) -> Kernel | None:
    rounded = _at_round_size(problem)
    kernel = choose_kernel(rounded, target)

    def time_on(layer: ConvProblem) -> float:
        return microseconds(kernel, layer) * waste_of(kernel, layer, target.limits)

    if not (has_cost(tile_of(kernel)) and kernel.suits(problem, target.limits)):
        return None
    growth = max(math.prod(problem.outputs) / math.prod(rounded.outputs), 1)
    allowed = MOST_SLOWDOWN * growth * time_on(rounded) + SPARE_MICROSECONDS
    return kernel if time_on(problem) <= allowed else None


def _at_round_size(problem: ConvProblem) -> ConvProblem:
    """Return the layer with the nearest power of two as its image's area or volume.

    The sides are powers of two too, and as equal as they can be. A side of 1 stays.
    """
    axes = [axis for axis, size in enumerate(problem.dst_size) if size > 1]
    bits, sides = round(math.log2(math.prod(problem.dst_size))), [1, 1, 1]
    for number, axis in enumerate(axes):
        sides[axis] = 1 << (bits + number) // len(axes)
    src_size = tuple(map(operator.mul, sides, problem.stride))

    def resized(info: TensorInfo, size: Shape, channels: int) -> TensorInfo:
        return TensorInfo((problem.batch, *size, channels), info.dtype)

    src = resized(problem.src, src_size, problem.tensor_groups * problem.channels)
    return problem.changed(
        inputs={**problem.inputs, "src": src},
        dst=resized(problem.dst, tuple(sides), problem.groups * problem.columns),
        src_size=src_size,
        dst_size=tuple(sides),
        dst_start=0,
        full_dst_size=problem.full_dst_size and tuple(map(operator.mul, sides, problem.dst_steps)),
    )
