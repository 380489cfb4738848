"""Spreads a long reduction over more workgroups, for layers with too few outputs to fill a GPU."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ...core.plan import Dispatch
from ..families.tile import WORD_BYTES
from ..planning.dispatch import PASS_THREADS
from ..planning.kernel import Planner, Scheme
from ..planning.pieces import ORIGIN, Cutter
from ..problem import ConvProblem

# More, over all slices, fill any GPU.
MAX_SUMS = 2**22


@dataclass(frozen=True)
class Sliced(Scheme):
    """Each slice of the channels becomes a group, and a last pass adds the groups' sums."""

    slices: int

    def __str__(self) -> str:
        return f"slices-{self.slices}+{self.tile}"

    def inner(self, problem: ConvProblem) -> ConvProblem:
        channels = problem.channels // self.slices
        *tap_strides, channel_stride, _, column_stride = problem.weight_strides
        return dataclasses.replace(
            problem.as_plain_sums(self.slices, problem.columns, problem.dst_size),
            channels=channels,
            weight_strides=(*tap_strides, channel_stride, channels * channel_stride, column_stride),
        )

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        has_quads = problem.channels % (4 * self.slices) == problem.columns % 4 == 0
        if problem.requantization or problem.groups > 1 or not (has_quads and problem.channels):
            return False
        sums = problem.batch * math.prod(problem.dst_size) * problem.columns * self.slices
        return (
            sums <= min(MAX_SUMS, limits.workgroups * PASS_THREADS)
            and max(WORD_BYTES * sums, problem.dst.nbytes) <= limits.binding_bytes
            and WORD_BYTES * sums * WORK_PER_BYTE <= limits.max_work_per_submission
            and self.tile.suits(self.inner(problem), limits)
        )

    def steps(self, planner: Planner, cutter: Cutter) -> Iterator[Dispatch]:
        inner = self.inner(cutter.problem)
        sums = planner.scratch("slices", math.prod(inner.dst.shape))
        yield from planner.pieces(dataclasses.replace(cutter, problem=inner, dst=sums))

        builder = planner.builder(cutter, ORIGIN, cutter.whole)
        yield builder.light_pass(
            "conv/add_slices.wgsl",
            math.prod(cutter.whole.outputs) * inner.columns // 4,
            {"slices": sums},
            slices=self.slices,
        )
