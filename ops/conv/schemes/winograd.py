"""Winograd's F(4 × 4, 3 × 3), which takes a quarter of the multiplications.

It works on the height and the width: see conv/winograd/blocks.wgsl. Between the two transforms is
an ordinary convolution along the depth, over blocks instead of pixels, with a group for each point.
"""

import dataclasses
import math
from dataclasses import dataclass

from wgpu_backend.limits import WORK_PER_BYTE, Limits, buffer_size

from ...core.builder import PlanBuilder
from ...core.plan import Clear, Dispatch, Range, Shader
from ...core.splitting import Memory, Shape, blocks, ceil_div, fold_grid, largest_block, round_up
from ...core.tensor_info import TensorInfo
from ...kernels.teams import MAX_RUN, Team
from ..families.tile import WORD_BYTES, count_interleaved
from ..planning.dispatch import ALONE, PASS_THREADS, DispatchBuilder
from ..planning.gathering import STATE_BYTES, Gatherer
from ..planning.kernel import Scheme
from ..planning.pieces import ONE_OUTPUT, ORIGIN, Cutter
from ..problem import ConvProblem

POINTS = 36
BLOCK_SIZE = 4
TEAM_THREADS = 128
MAX_SCRATCH_BYTES = 2**28
# Keeps a band of blocks, and the inputs beyond it, within a shader's coordinates.
MAX_DILATION = 2**16


def _has_its_shape(problem: ConvProblem) -> bool:
    return (
        problem.groups == 1
        and problem.channels > 0
        and problem.kernel[1:] == (3, 3)
        and problem.stride[1:] == (1, 1)
        and max(problem.dilation[1:]) <= MAX_DILATION
    )


@dataclass(frozen=True)
class Winograd(Scheme):
    def __str__(self) -> str:
        return f"winograd+{self.tile}"

    def transposes_dst(self, problem: ConvProblem) -> bool:
        """That is faster, since neighbouring threads of the last pass have different channels.

        The scratch for it takes half the budget.
        """
        return problem.channels_first and problem.dst.nbytes <= MAX_SCRATCH_BYTES // 2

    def inner(self, problem: ConvProblem) -> ConvProblem:
        outputs = (problem.batch, *problem.dst_size)
        return self._inner_of(problem, outputs, problem.src_size[0], problem.padding[0])

    @staticmethod
    def _inner_of(problem: ConvProblem, outputs: Shape, planes: int, padding: int) -> ConvProblem:
        """For some outputs, whose windows cover `planes` of src after `padding` more."""
        batch, (depth, *counts) = outputs[0], _blocks_in(problem, outputs[1:])
        dst_size, src_size = (depth, 1, math.prod(counts)), (planes, 1, math.prod(counts))
        channels, columns = round_up(problem.channels, 4), round_up(problem.columns, 4)
        values = TensorInfo((batch, *src_size, POINTS * channels), "float32")
        return dataclasses.replace(
            dataclasses.replace(problem, batch=batch).as_plain_sums(POINTS, columns, dst_size),
            inputs={"src": values, "weights": problem.weights},
            src_is_planar=False,
            fast_math=False,  # The transforms have spent that allowance.
            src_size=src_size,
            channels=channels,
            kernel=(problem.kernel[0], 1, 1),
            dilation=(problem.dilation[0], 1, 1),
            padding=(padding, 0, 0),
        )

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        if not (problem.fast_math and _has_its_shape(problem)):
            return False
        src, dst = (
            Memory("", math.prod(info.shape), info.dtype.itemsize, limits)
            for info in (problem.src, problem.dst)
        )
        cutter = Cutter(problem, self.tile, src, dst, limits)
        filters = problem.kernel[0] * problem.channels * problem.columns
        return (
            problem.weights.nbytes <= limits.binding_bytes
            and filters <= limits.workgroups * PASS_THREADS
            and self._fits(cutter, ONE_OUTPUT)
            and WORD_BYTES * math.prod(self._packed_shape(cutter)) * WORK_PER_BYTE
            <= limits.max_work_per_submission
        )

    def takes_prologue(self, cutter: Cutter) -> bool:
        bindings = cutter.limits.max_storage_buffers_per_shader_stage
        return len(cutter.problem.prologue_operands) + 2 <= bindings

    def gatherer(self, cutter: Cutter) -> Gatherer | None:
        """A team has a block for each member, and a workgroup a team for each of a few quads."""
        limits, quads = cutter.limits, cutter.problem.columns // 4
        threads, run = min(TEAM_THREADS, limits.threads), math.gcd(quads, MAX_RUN)
        team, largest = Team(threads, threads // run, run), self._largest(cutter)

        def parts_in(size: Shape) -> int:
            return ceil_div(math.prod(_blocks_in(cutter.problem, size)), team.size)

        has_memory = threads * STATE_BYTES <= limits.max_compute_workgroup_storage_size
        has_grid = largest[0] * parts_in(largest[1:]) * quads // run <= limits.workgroups
        return Gatherer(cutter, largest, team, parts_in) if has_memory and has_grid else None

    def plan(self, builder: PlanBuilder, cutter: Cutter) -> None:
        whole = cutter.whole
        gatherer = self.gatherer(cutter) if cutter.problem.gathered_groups else None
        weights = self._pack(builder.packing("weights"), cutter)
        for first, outputs in blocks(whole.outputs, self._largest(cutter)):
            start, size = ORIGIN._replace(outputs=first), whole._replace(outputs=outputs)
            _, box, origin = cutter.src_box(start, size)
            inner = self._inner_cutter(cutter, outputs, box[0], -origin[0])
            values, products = (
                builder.scratch(each.name, each.length, WORD_BYTES)
                for each in (inner.src, inner.dst)
            )
            inner = dataclasses.replace(inner, src=values, dst=products)
            passes = DispatchBuilder(cutter, start, size, builder.target)
            product = DispatchBuilder(inner, ORIGIN, inner.whole, builder.target)
            if values.length:
                builder.add(
                    passes.light_pass(
                        "conv/winograd/src.wgsl", _threads(values), {"values": values}
                    )
                )
            builder.add(product.convolve({"weights": weights}))
            team, threads = ALONE, _threads(products)
            if gatherer:
                passes.gather(gatherer, gatherer.states(builder))
                team, parts = gatherer.team, outputs[0] * gatherer.parts_in(outputs[1:])
                threads = parts * team.size * cutter.problem.columns // 4
            builder.add(
                passes.light_pass("conv/winograd/dst.wgsl", threads, {"products": products}, team)
            )
        if gatherer:
            gatherer.finish(builder)

    def _largest(self, cutter: Cutter) -> Shape:
        return largest_block(cutter.whole.outputs, lambda outputs: self._fits(cutter, outputs))

    def _inner_cutter(self, cutter: Cutter, outputs: Shape, planes: int, padding: int) -> Cutter:
        inner, limits = self._inner_of(cutter.problem, outputs, planes, padding), cutter.limits
        values = Memory("values at points", math.prod(inner.src.shape), WORD_BYTES, limits)
        products = Memory("products at points", math.prod(inner.dst.shape), WORD_BYTES, limits)
        return Cutter(inner, self.tile, values, products, limits)

    def _fits(self, cutter: Cutter, outputs: Shape) -> bool:
        """Whether the three steps of these outputs each take one dispatch."""
        size, limits = cutter.whole._replace(outputs=outputs), cutter.limits
        planes = min(cutter.halo(size)[0], cutter.problem.src_size[0])
        inner = self._inner_cutter(cutter, outputs, planes, 0)
        room = MAX_SCRATCH_BYTES // (2 if self.transposes_dst(cutter.problem) else 1)
        return (
            cutter.can_bind(size)
            and inner.src.nbytes + inner.dst.nbytes <= room
            and all(
                scratch.fits_one_binding
                and _threads(scratch) <= limits.workgroups * PASS_THREADS
                and scratch.nbytes * WORK_PER_BYTE <= limits.max_work_per_submission
                for scratch in (inner.src, inner.dst)
            )
            and self.tile.suits(inner.problem, limits)
            and inner.is_one_piece
        )

    def _packed_shape(self, cutter: Cutter) -> Shape:
        inner = self._inner_cutter(cutter, ONE_OUTPUT, 1, 0)
        return inner.packed_shape(inner.whole)

    def _pack(self, builder: PlanBuilder, cutter: Cutter) -> Range:
        problem, limits, shape = cutter.problem, cutter.limits, self._packed_shape(cutter)
        packed = builder.packed(math.prod(shape), WORD_BYTES).everything
        *tap_strides, channel_stride, _, column_stride = problem.weight_strides
        filters = problem.kernel[0] * problem.channels * problem.columns
        transform = Dispatch(
            Shader.of(
                "conv/winograd/weights.wgsl",
                dtype=problem.weights.dtype.name,
                threads=PASS_THREADS,
            ),
            {"weights": Range("weights", 0, buffer_size(problem.weights.nbytes)), "packed": packed},
            {
                "start": problem.weight_start,
                "tap_strides": tuple(tap_strides),
                "channel_stride": channel_stride,
                "column_stride": column_stride,
                "planes": problem.kernel[0],
                "channels": problem.channels,
                "columns": problem.columns,
                "packed_channels": round_up(problem.channels, 4),
                "packed_columns": shape[-1],
            },
            fold_grid(ceil_div(filters, PASS_THREADS), limits),
            work=packed.size * WORK_PER_BYTE,
        )
        builder.add(Clear(packed), transform)
        return packed


def _blocks_in(problem: ConvProblem, size: Shape) -> Shape:
    """Along the depth, height and width of some outputs."""
    plane = zip(size[1:], problem.dilation[1:], strict=True)
    return size[0], *(count_interleaved(n, BLOCK_SIZE, dilation) for n, dilation in plane)


def _threads(scratch: Memory) -> int:
    """A transform has one for each quad of channels of each block."""
    return scratch.length // (4 * POINTS)
