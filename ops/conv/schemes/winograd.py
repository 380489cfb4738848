"""Winograd's F(4, 3) and F(2, 5), which save about half the multiplications on each axis.

See conv/winograd/blocks.wgsl. Between the two transforms is an ordinary convolution over blocks
instead of pixels, with a group for each interpolation point. That inner convolution keeps the
kernel's depth, or is pointwise if the depth is transformed too.

- F(4 × 4, 3 × 3) serves 3 × 3 kernels of any depth, with 1/4 of the multiplications and 4 times the
  packed weights.
- F(4 × 4 × 4, 3 × 3 × 3) takes 1/8 of them, with 8 times the weights. It pays on a GPU from about
  64 channels.
- F(2 × 2, 5 × 5) takes 9/25 of them, with 1.44 times the weights. It pays for volumes, and for
  images from about 64 channels.

Any dilation works, but the stride must be 1 along the transformed axes. A strided layer would save
under half of its multiplications, and the extra passes over memory would cost as much.
"""

import dataclasses
import functools
import math
import operator
from dataclasses import dataclass

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ...core.plan import Clear, Dispatch, Memory, Params, PlanBuilder, Range, Shader, fold_grid
from ...core.splitting import Shape, blocks, ceil_div, largest_block, round_up
from ...core.tensor_info import TensorInfo
from ...kernels.teams import LINE, Team
from ..families.patch import POINTS
from ..families.tile import WORD_BYTES, count_interleaved
from ..planning.dispatch import ALONE, PASS_THREADS, DispatchBuilder
from ..planning.gathering import STATE_BYTES, Gatherer
from ..planning.kernel import Scheme
from ..planning.pieces import ONE_OUTPUT, ORIGIN, PieceSplitter
from ..problem import ConvProblem

PLANE_POINTS = POINTS**2
KERNELS = (3, 3), (5, 5)
DEEP_KERNELS = ((3, 3, 3),)
TEAM_THREADS = 128
# The workgroups that transform 3D blocks, and the workgroup memory that they need.
DEEP_SRC = Team(16 * POINTS)
DEEP_DST = Team(TEAM_THREADS)
DEEP_BYTES = 2**14
MAX_SCRATCH_BYTES = 2**28
# Keeps a band of blocks, and the inputs beyond it, within a shader's coordinates.
MAX_DILATION = 2**16


@dataclass(frozen=True)
class Winograd(Scheme):
    """A scheme that applies Winograd's method to height and width, and to depth if `is_deep`."""

    is_deep: bool = False

    def __str__(self) -> str:
        """Return the kernel's name in tuning files."""
        return f"winograd{'3d' if self.is_deep else ''}+{self.tile}"

    @property
    def _points(self) -> int:
        return PLANE_POINTS * (POINTS if self.is_deep else 1)

    def transposes_dst(self, problem: ConvProblem) -> bool:
        """Return whether dst is channels first and small enough to transpose from scratch.

        That is faster than writing it in place, since neighbouring threads of the last pass have
        different channels. The transposition's scratch takes half of `MAX_SCRATCH_BYTES`.
        """
        return problem.channels_first and problem.dst.nbytes <= MAX_SCRATCH_BYTES // 2

    def inner(self, problem: ConvProblem) -> ConvProblem:
        """Return the convolution between the transforms, for all the outputs at once."""
        return self._inner_of(problem, problem.outputs, problem.src_size[0], problem.padding[0])

    def _inner_of(
        self, problem: ConvProblem, outputs: Shape, planes: int, padding: int
    ) -> ConvProblem:
        """Return the inner convolution for a box of outputs.

        Along the depth, their windows cover `padding` planes of zeros and then `planes` planes of
        src.
        """
        batch, (depth, *counts) = outputs[0], self._blocks_in(problem, outputs[1:])
        taps = problem.kernel[0]
        if self.is_deep:
            taps, planes, padding = 1, depth, 0
        dst_size, src_size = (depth, 1, math.prod(counts)), (planes, 1, math.prod(counts))
        channels, columns = round_up(problem.channels, 4), round_up(problem.columns, 4)
        values = TensorInfo((batch, *src_size, self._points * channels), "float32")
        images = problem.changed(batch=batch)
        return images.as_plain_sums(self._points, columns, dst_size).changed(
            inputs={"src": values, "weights": problem.weights},
            src_is_planar=False,
            fast_math=False,  # The transforms have spent that allowance.
            src_size=src_size,
            channels=channels,
            kernel=(taps, 1, 1),
            dilation=(problem.dilation[0] if taps > 1 else 1, 1, 1),
            padding=(padding, 0, 0),
        )

    def takes(self, problem: ConvProblem) -> bool:
        """Return whether the method applies to this layer at all, whatever the limits."""
        axes = slice(0 if self.is_deep else 1, 3)
        return (
            problem.fast_math
            and problem.groups == 1
            and problem.channels > 0
            and problem.dst.nbytes > 0
            and problem.kernel[axes] in (DEEP_KERNELS if self.is_deep else KERNELS)
            and set(problem.stride[axes]) == {1}
            and max(problem.dilation[axes]) <= MAX_DILATION
        )

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the method applies, and the weights and one output fit the limits."""
        if not self.takes(problem):
            return False
        has_memory = limits.max_compute_workgroup_storage_size >= DEEP_BYTES
        if self.is_deep and not (has_memory and limits.threads >= TEAM_THREADS):
            return False
        splitter = self._splitter(problem, limits)
        filters = self._weight_planes(problem) * problem.channels * problem.columns
        return (
            problem.weights.nbytes <= limits.binding_bytes
            and filters <= limits.workgroups * PASS_THREADS
            and self._fits(splitter, ONE_OUTPUT)
            and WORD_BYTES * math.prod(self._packed_shape(splitter)) * WORK_PER_BYTE
            <= limits.max_work_per_submission
        )

    def waste(self, problem: ConvProblem, limits: Limits) -> float:
        """Return the ratio of the data transformed in pieces to that transformed whole.

        Pieces overlap along the depth, and under a large dilation their blocks are partly empty.
        """
        splitter, whole = self._splitter(problem, limits), self.inner(problem)
        outputs = self._largest(splitter)
        piece = self._inner_for(splitter, outputs)
        share = (piece.src.nbytes + piece.dst.nbytes) / (whole.src.nbytes + whole.dst.nbytes)
        return share * math.prod(splitter.whole.outputs) / math.prod(outputs)

    def takes_prologue(self, splitter: PieceSplitter) -> bool:
        """Return whether the input transform has enough bindings for the prologue's operands."""
        bindings = splitter.limits.max_storage_buffers_per_shader_stage
        return len(splitter.problem.prologue_operands) + 2 <= bindings

    def gatherer(self, splitter: PieceSplitter) -> Gatherer | None:
        """Return the Gatherer for the output transform, or None if it exceeds the limits.

        A workgroup has one team for each of a few quads of columns. Each thread of a team takes one
        plane of a block.
        """
        problem, limits, quads = splitter.problem, splitter.limits, splitter.problem.columns // 4
        threads, run = min(TEAM_THREADS, limits.threads), math.gcd(quads, LINE // 4)
        team, largest = Team(threads, threads // run, run), self._largest(splitter)

        def parts_in(size: Shape) -> int:
            planes = math.prod(self._blocks_in(problem, size)) * self._block(problem)[0]
            return ceil_div(planes, team.size)

        has_memory = threads * STATE_BYTES <= limits.max_compute_workgroup_storage_size
        has_grid = largest[0] * parts_in(largest[1:]) * quads // run <= limits.workgroups
        return Gatherer(splitter, largest, team, parts_in) if has_memory and has_grid else None

    def plan(self, builder: PlanBuilder, splitter: PieceSplitter) -> None:
        """Pack the weights, then add each piece's two transforms and the product between."""
        whole, block = splitter.whole, self._block(splitter.problem)
        gatherer = self.gatherer(splitter) if splitter.problem.gathered_groups else None
        weights = self._pack(builder.packing("weights"), splitter)
        for first, outputs in blocks(whole.outputs, self._largest(splitter)):
            start, size = ORIGIN._replace(outputs=first), whole._replace(outputs=outputs)
            _, box, origin = splitter.src_box(start, size)
            inner = self._inner_splitter(splitter, outputs, box[0], -origin[0])
            values = builder.scratch(inner.src.name, inner.src.length, WORD_BYTES)
            products = builder.scratch(inner.dst.name, inner.dst.length, WORD_BYTES)
            inner = dataclasses.replace(inner, src=values, dst=products)
            passes = DispatchBuilder(splitter, start, size, builder.target)
            product = DispatchBuilder(inner, ORIGIN, inner.whole, builder.target)
            transform = functools.partial(passes.transform_pass, is_deep=self.is_deep, block=block)
            if threads := _threads(values):
                team = DEEP_SRC if self.is_deep else ALONE
                builder.add(transform("conv/winograd/src.wgsl", threads, {"values": values}, team))
            builder.add(product.convolve({"weights": weights}))
            team = DEEP_DST if self.is_deep else ALONE
            threads = products.length // (4 * self._points) * block[0]
            if gatherer:
                passes.gather(gatherer, gatherer.states(builder))
                team, parts = gatherer.team, outputs[0] * gatherer.parts_in(outputs[1:])
                threads = parts * team.size * splitter.problem.columns // 4
            builder.add(transform("conv/winograd/dst.wgsl", threads, {"products": products}, team))
        if gatherer:
            gatherer.finish(builder)

    def _largest(self, splitter: PieceSplitter) -> Shape:
        """Return the size of the largest box of outputs that fits in one piece."""
        unfused = dataclasses.replace(splitter, problem=splitter.problem.alone())
        return _search_largest(self, unfused)

    def _block(self, problem: ConvProblem) -> Shape:
        """Return the number of outputs in a block, along depth, height and width."""
        side = POINTS + 1 - problem.kernel[-1]
        return side if self.is_deep else 1, side, side

    def _spacing(self, problem: ConvProblem) -> Shape:
        return problem.dilation if self.is_deep else (1, *problem.dilation[1:])

    def _blocks_in(self, problem: ConvProblem, size: Shape) -> Shape:
        """Return the number of blocks that cover `size`, along depth, height and width."""
        return tuple(map(count_interleaved, size, self._block(problem), self._spacing(problem)))

    def _weight_planes(self, problem: ConvProblem) -> int:
        return POINTS if self.is_deep else problem.kernel[0]

    def _splitter(self, problem: ConvProblem, limits: Limits) -> PieceSplitter:
        src, dst = (Memory.of(name, problem.tensors[name], limits) for name in ("src", "dst"))
        return PieceSplitter(problem, self.tile, src, dst, limits)

    def _inner_for(self, splitter: PieceSplitter, outputs: Shape) -> PieceSplitter:
        """Return the splitter of the largest inner convolution for outputs of this size.

        It is an upper bound, wherever in dst the outputs lie.
        """
        planes = splitter.halo(splitter.whole._replace(outputs=outputs))[0]
        return self._inner_splitter(splitter, outputs, min(planes, splitter.problem.src_size[0]), 0)

    def _inner_splitter(
        self, splitter: PieceSplitter, outputs: Shape, planes: int, padding: int
    ) -> PieceSplitter:
        inner, limits = self._inner_of(splitter.problem, outputs, planes, padding), splitter.limits
        values = Memory.of("values at points", inner.src, limits)
        products = Memory.of("products at points", inner.dst, limits)
        return PieceSplitter(inner, self.tile, values, products, limits)

    def _fits(self, splitter: PieceSplitter, outputs: Shape) -> bool:
        """Return whether each of the three steps for these outputs fits one dispatch."""
        size, limits = splitter.whole._replace(outputs=outputs), splitter.limits
        inner = self._inner_for(splitter, outputs)
        room = MAX_SCRATCH_BYTES // (2 if self.transposes_dst(splitter.problem) else 1)
        return (
            splitter.can_bind(size)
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

    def _packed_shape(self, splitter: PieceSplitter) -> Shape:
        inner = self._inner_splitter(splitter, ONE_OUTPUT, 1, 0)
        return inner.packed_shape(inner.whole)

    def _pack(self, builder: PlanBuilder, splitter: PieceSplitter) -> Range:
        """Add the steps that transform the weights, and return the packed weights' range."""
        problem, limits, shape = splitter.problem, splitter.limits, self._packed_shape(splitter)
        packed = builder.packed(math.prod(shape), WORD_BYTES).everything
        *tap_strides, channel_stride, _, column_stride = problem.weight_strides
        planes, row = self._weight_planes(problem), self._points * shape[-1]
        channels = round_up(problem.channels, 4)
        plane_stride = PLANE_POINTS * shape[-1] if self.is_deep else channels * row
        filters = planes * problem.channels * problem.columns
        shader = Shader.of(
            "conv/winograd/weights.wgsl",
            dtype=problem.weights.dtype.name,
            threads=PASS_THREADS,
            is_deep=self.is_deep,
            taps=problem.kernel[-1],
        )
        params: Params = {
            "start": problem.weight_start,
            "tap_strides": tuple(tap_strides),
            "channel_stride": channel_stride,
            "column_stride": column_stride,
            "planes": planes,
            "channels": problem.channels,
            "columns": problem.columns,
            "packed_strides": (plane_stride, row, shape[-1]),
        }
        weights = Memory.of("weights", problem.weights, limits).everything
        ranges, work = {"weights": weights, "packed": packed}, packed.size * WORK_PER_BYTE
        grid = fold_grid(ceil_div(filters, PASS_THREADS), limits)
        builder.add(Clear(packed), Dispatch(shader, ranges, params, grid, work))
        return packed


@functools.lru_cache(1024)  # A graph asks for each fusion that it tries, and then for the plan.
def _search_largest(scheme: Winograd, splitter: PieceSplitter) -> Shape:
    """Search for the largest box of outputs that fits in one piece.

    Pieces are cut between bands of whole blocks, unless even one band is too large.
    """
    problem, whole = splitter.problem, splitter.whole.outputs
    if scheme._fits(splitter, whole):
        return whole

    def outputs_in(counts: Shape, band: Shape) -> Shape:
        return tuple(map(min, map(operator.mul, counts, band), whole))

    band = (1, *map(operator.mul, scheme._block(problem), scheme._spacing(problem)))
    if not scheme._fits(splitter, outputs_in(ONE_OUTPUT, band)):
        band = ONE_OUTPUT
    counts = tuple(map(ceil_div, whole, band))
    most = largest_block(counts, lambda each: scheme._fits(splitter, outputs_in(each, band)))
    return outputs_in(most, band)


def _threads(scratch: Memory) -> int:
    """Return the most threads that a transform needs: one per channel quad and plane of points."""
    return scratch.length // (4 * PLANE_POINTS)
