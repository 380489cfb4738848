"""Split-K: spreads a long reduction over more workgroups, where outputs are too few for a GPU."""

import dataclasses
import functools
import math
from dataclasses import dataclass

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ...core.plan import PlanBuilder
from ..families.tile import WORD_BYTES
from ..planning.dispatch import PASS_THREADS, DispatchBuilder
from ..planning.kernel import Scheme, plan_tile
from ..planning.pieces import ORIGIN, PieceSplitter
from ..problem import ConvProblem

# A layer with more sums than this, over all its slices, already fills any GPU.
MAX_SUMS = 2**23


@dataclass(frozen=True)
class SplitK(Scheme):
    """A scheme that sums slices of the input channels as groups, and then adds up the groups."""

    slices: int

    def __str__(self) -> str:
        """Return the kernel's name in tuning files."""
        return f"slices-{self.slices}+{self.tile}"

    def inner(self, problem: ConvProblem) -> ConvProblem:
        """Return the grouped convolution that computes the partial sums of each slice."""
        return _in_slices(problem, self.slices)

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the layer is float and ungrouped, splits into quads, and fits."""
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

    def plan(self, builder: PlanBuilder, splitter: PieceSplitter) -> None:
        """Add the grouped convolution into scratch, and the pass that adds up the slices."""
        inner = self.inner(splitter.problem)
        sums = builder.scratch("slices", math.prod(inner.dst.shape), WORD_BYTES)
        plan_tile(builder, dataclasses.replace(splitter, problem=inner, dst=sums))
        threads = math.prod(splitter.whole.outputs) * inner.columns // 4
        last = DispatchBuilder(splitter, ORIGIN, splitter.whole, builder.target)
        scratch = {"slices": sums}
        step = last.transform_pass("conv/add_slices.wgsl", threads, scratch, slices=self.slices)
        builder.add(step)


# The choice of a kernel asks for it twice with each tile.
@functools.lru_cache(16)
def _in_slices(problem: ConvProblem, slices: int) -> ConvProblem:
    channels = problem.channels // slices
    *tap_strides, channel_stride, _, column_stride = problem.weight_strides
    return problem.as_plain_sums(slices, problem.columns, problem.dst_size).changed(
        channels=channels,
        weight_strides=(*tap_strides, channel_stride, channels * channel_stride, column_stride),
    )
