"""The kernels for batched matrix products, which read both operands through strided views."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import VECTOR_BYTES, WORK_PER_BYTE, Limits

from ..core.op import Op
from ..core.plan import Dispatch, Memory, PlanBuilder, Shader, Target, fold_grid
from ..core.splitting import Shape, blocks, ceil_div, dense_strides, largest_block, runs
from ..core.tensor_info import TensorInfo
from .access import Access, Mode, flattened
from .elementwise import RESULT, ElementwiseOp
from .expression import Expression
from .reduction import Plane, plan_reduction
from .strided import View, block_that_fits, strided_piece

# As in a convolution, these keep the rounding of a sum within 1e-5.
SHORT_SUM, MAX_TERMS_PER_PASS = 256, 2**14
# With fewer workgroups than this, a large tile leaves much of a GPU idle.
ENOUGH_WORKGROUPS = 256
# Up to so many sums that need several passes are cut into slices instead, which run as a batch.
FEW_SUMS, SLICE_TERMS = 2**16, 2**8


class ProductTile(NamedTuple):
    """The block of a matrix product that one workgroup computes.

    The number of threads must divide the quads of each side of a stage, since the threads load
    equal shares.

    Attributes:
        threads_down: The workgroup's threads along the rows.
        threads_across: The workgroup's threads along the columns.
        quads: How many groups of four rows, and of four columns, each thread computes.
        depth: The terms of one stage, which workgroup memory holds at a time.
    """

    threads_down: int
    threads_across: int
    quads: int
    depth: int

    @property
    def size(self) -> Shape:
        """The rows and columns of dst that the tile covers."""
        return 4 * self.quads * self.threads_down, 4 * self.quads * self.threads_across

    @property
    def threads(self) -> int:
        """The number of threads in a workgroup."""
        return self.threads_down * self.threads_across


class MatrixProductTile(NamedTuple):
    """The square block that a workgroup of 2 × 2 subgroups computes on matrix units.

    Attributes:
        shape: The shape of the adapter's matrices.
        side: The number of rows, and of columns, in the block.
    """

    shape: MatrixShape
    side: int

    @property
    def size(self) -> Shape:
        """The rows and columns of dst that the tile covers."""
        return self.side, self.side

    @property
    def depth(self) -> int:
        """The terms of one stage, which fill four vectors."""
        return 4 * self.shape.per_vector

    @property
    def threads(self) -> int:
        """The number of threads in a workgroup."""
        return 4 * self.shape.threads

    @property
    def stage_vectors(self) -> int:
        """The most vectors in a stage of one operand, with a spare one after each line."""
        return 4 * self.side + max(self.side, self.depth)

    @property
    def workgroup_vectors(self) -> int:
        """The vectors of workgroup memory, which holds the stages and afterwards some sums."""
        return max(2 * self.stage_vectors, 4 * self.shape.rows * (self.side // 8 + 1))

    def fits(self, limits: Limits) -> bool:
        """Return whether the tile divides evenly, and fits the limits and a thread's registers."""
        shape, block = self.shape, self.side // 2
        has_whole_matrices = block % shape.rows == block % shape.columns == 0
        has_whole_steps = self.depth % shape.depth == 0
        has_equal_loads = 4 * self.side % self.threads == 0
        # NVIDIA's and AMD's threads have 256 registers. Apple's and Intel's have at most 128.
        most_sums = 128 if shape.operands == "f16" and shape.threads >= 32 else 64
        return (
            has_whole_matrices
            and has_whole_steps
            and has_equal_loads
            and self.side**2 <= most_sums * self.threads
            and self.threads <= limits.threads
            and VECTOR_BYTES * self.workgroup_vectors <= limits.max_compute_workgroup_storage_size
        )


Tile = ProductTile | MatrixProductTile
MATRIX_SIDES = 128, 64, 32
TILES = ProductTile(16, 16, 2, 8), ProductTile(16, 16, 1, 16), ProductTile(8, 8, 1, 8)
# The fallback, which fits the lowest device limits.
LEAST_TILE = ProductTile(4, 4, 1, 4)


@dataclass(frozen=True)
class ProductOp(Op):
    """A batched matrix product: the sum of `src * other` along one axis that dst lacks.

    Attributes:
        accesses: The Accesses to src and other. Their axes are dst's, in order, and then the axis
            of the terms that are summed.
        epilogue: The Expression that turns each sum, `RESULT`, into an element of dst.
    """

    accesses: tuple[Access, Access]
    epilogue: Expression = RESULT

    @property
    def terms(self) -> int:
        """The number of products in each sum."""
        return math.prod(mode.size for mode in self.accesses[0].axes[-1])

    @property
    def box(self) -> tuple[Shape, list[Shape]] | None:
        """The shape into which both accesses split dst's axes, and their strides along it.

        It is None if the Op cannot be planned.
        """
        has_plain_terms = all(len(each.axes[-1]) == 1 for each in self.accesses)
        return flattened(self.accesses, slice(-1)) if has_plain_terms else None

    def plan(self, builder: PlanBuilder) -> None:
        """Add a dispatch for each piece of dst and each run of terms, carrying long sums over."""
        if not self.terms:
            zero = self.epilogue.substitute({"result": Expression.constant(0)})
            builder.run(ElementwiseOp({}, self.dst, zero))
            return
        limits, (shape, views) = builder.limits, self._views(builder)
        slice_sums = 4 * math.prod(shape) // SLICE_TERMS
        is_idle = math.prod(shape[:-1]) <= FEW_SUMS and self.terms > MAX_TERMS_PER_PASS
        if is_idle and slice_sums <= limits.binding_bytes:
            self._plan_in_slices(builder)
            return
        tile: Tile | None = self._matrix_tile(shape, builder.target)
        if not (tile and (block := _matrix_block(shape, views, tile, limits))):
            tile = _tile_for(shape, builder.target)
            block = _block(shape, views, tile, limits)
        expression, constants = self.epilogue.for_shader(["result"])
        for outputs, count in blocks(shape[:-1], block[:-1]):
            for first, terms in runs(self.terms, block[-1]):
                size = (*count, terms)
                ranges, params = strided_piece(views, (*outputs, first), size)
                if terms < self.terms:
                    ranges["carried"] = builder.scratch("carried", math.prod(count), 4).everything
                shader = Shader.of(
                    "product.wgsl" if isinstance(tile, ProductTile) else "matrix_product.wgsl",
                    tile=tile,
                    rank=len(shape),
                    dtypes=tuple(self.tensors[name].dtype.name for name in views),
                    widths=_widths(shape, views),
                    has_dense_terms=tuple(views[n].strides[-1] == 1 for n in ("src", "other")),
                    is_long=terms > SHORT_SUM,
                    short_sum=SHORT_SUM,
                    resumes=first > 0,
                    suspends=first + terms < self.terms,
                    expression=expression,
                )
                workgroups, tiles = _workgroups(tile, size), _counts(tile, size)
                params.update(constants=constants, workgroups=workgroups, tiles=tiles, zero=0)
                grid = fold_grid(workgroups, limits)
                builder.add(Dispatch(shader, ranges, params, grid, _work(size), math.prod(size)))

    def _plan_in_slices(self, builder: PlanBuilder) -> None:
        """Plan slices of the terms as a batch and any other terms alone, and add up their sums."""
        # The other terms have a dispatch of few workgroups, so they should be few.
        length = min(range(SLICE_TERMS, 2 * SLICE_TERMS, 8), key=lambda n: self.terms % n)
        count, rest = divmod(self.terms, length)
        sums = TensorInfo(self.dst.shape, np.float32)
        buffers = {"result": builder.scratch("result", sums.nbytes).name}
        batch = self._sliced(0, count, length)
        slices = builder.scratch("slices", batch.dst.nbytes).name
        builder.run(batch, dst=slices)
        plane = Plane(buffers["result"], "float32")
        plan_reduction(builder, "sum", batch.dst, [0], plane, buffer=slices)
        if rest:
            buffers["rest"] = builder.scratch("rest", sums.nbytes).name
            builder.run(self._sliced(self.terms - rest, 1, rest), dst=buffers["rest"])
        total = RESULT + Expression.input("rest") if rest else RESULT
        finished = self.epilogue.substitute({"result": total})
        builder.run(ElementwiseOp(dict.fromkeys(buffers, sums), self.dst, finished), **buffers)

    def _sliced(self, first: int, count: int, terms: int) -> Self:
        """Return the Op that sums `count` slices of so many terms each, along a new first axis."""

        def sliced(access: Access) -> Access:
            *outputs, ((_, stride),) = access.axes
            axes = (Mode(count, terms * stride),), *outputs, (Mode(terms, stride),)
            return Access(axes, access.start + first * stride)

        of_src, of_other = map(sliced, self.accesses)
        dst = TensorInfo((count, math.prod(self.dst.shape)), np.float32)
        return replace(self, dst=dst, accesses=(of_src, of_other), epilogue=RESULT)

    def _matrix_tile(self, shape: Shape, target: Target) -> MatrixProductTile | None:
        """Return the tile for matrix units, or None if there are none or they do not suit.

        That is the largest tile that the product fills, or else the smallest.
        """
        units, limits = target.matrix_shape, target.limits
        if not (units and all(units.takes(info.dtype) for info in self.inputs.values())):
            return None
        # The units add all terms into one sum, whose error would outgrow float32's bounds.
        if self.dst.dtype.name == "float32" and self.terms > SHORT_SUM:
            return None
        tiles = [MatrixProductTile(units, s) for s in MATRIX_SIDES if s <= 2 * min(shape[-3:-1])]
        tiles = [tile for tile in tiles if tile.fits(limits)]
        return next(iter([tile for tile in tiles if _is_filled(tile, shape)] or tiles[-1:]), None)

    def _views(self, builder: PlanBuilder) -> tuple[Shape, dict[str, View]]:
        """Return the shape (batch axes, rows, columns, terms), and each tensor's View along it.

        The rows are the longest axis along which `other` is broadcast, and the columns the longest
        remaining one along which `src` is.
        """
        assert self.box is not None
        sizes, (src, other) = self.box
        axes = [*zip(sizes, src, other, dense_strides(sizes), strict=True)]
        own = []
        for lacking in 2, 1:
            own.append(max((a for a in axes if not a[lacking]), default=(1, 0, 0, 0)))
            axes = [axis for axis in axes if axis is not own[-1]]
        terms = (self.terms, *(each.axes[-1][0].stride for each in self.accesses), 0)
        shape, *all_strides = zip(*axes or [(1, 0, 0, 0)], *own, terms, strict=True)
        starts = *(each.start for each in self.accesses), 0
        memories = [Memory.of(n, self.tensors[n], builder.limits) for n in ("src", "other", "dst")]
        return shape, {view.memory.name: view for view in map(View, memories, all_strides, starts)}


def _tile_for(shape: Shape, target: Target) -> ProductTile:
    """Choose the largest tile that is mostly full and gives enough workgroups, else a small one."""
    limits = target.limits

    def is_allowed(tile: ProductTile) -> bool:
        nbytes = 4 * tile.depth * (sum(tile.size) + 8)
        is_light = tile.quads == 1 or not (target.has_few_registers or target.is_software)
        has_memory = nbytes <= limits.max_compute_workgroup_storage_size
        return is_light and has_memory and tile.threads <= limits.threads

    allowed = [*filter(is_allowed, (*TILES, LEAST_TILE))]
    for tile in allowed[:2]:
        if _is_filled(tile, shape):
            return tile
    return allowed[-2] if allowed[1:] else allowed[0]


def _is_filled(tile: Tile, shape: Shape) -> bool:
    """Return whether a product's tiles are mostly full, and enough to fill a GPU."""
    workgroups = _workgroups(tile, shape)
    is_full = workgroups * math.prod(tile.size) <= 1.4 * math.prod(shape[:-1])
    return is_full and workgroups >= ENOUGH_WORKGROUPS


def _counts(tile: Tile, size: Shape) -> Shape:
    """Count the tiles down and across a box of (batch axes, rows, columns, terms)."""
    return tuple(map(ceil_div, size[-3:-1], tile.size))


def _workgroups(tile: Tile, size: Shape) -> int:
    return math.prod(size[:-3] + _counts(tile, size))


def _work(size: Shape) -> int:
    return math.prod(size[:-1]) * (size[-1] + 4 * WORK_PER_BYTE)


def _most_terms(tile: Tile, limits: Limits) -> int:
    """Return the most terms that one dispatch may add to a sum."""
    return min(MAX_TERMS_PER_PASS, tile.depth * (limits.max_loop_iterations // 2))


def _fits_a_dispatch(tile: Tile, size: Shape, limits: Limits) -> bool:
    is_brief = _work(size) <= limits.max_work_per_submission
    return is_brief and _workgroups(tile, size) <= limits.workgroups


def _block(shape: Shape, views: Mapping[str, View], tile: Tile, limits: Limits) -> Shape:
    """Return the largest box of (batch axes, rows, columns, terms) that one dispatch can take."""

    def fits(size: Shape) -> bool:
        carried_bytes = 0 if size[-1] == shape[-1] else 4 * math.prod(size[:-1])
        return _fits_a_dispatch(tile, size, limits) and carried_bytes <= limits.binding_bytes

    terms = min(shape[-1], _most_terms(tile, limits))
    return block_that_fits((*shape[:-1], terms), views.values(), fits)


def _matrix_block(
    shape: Shape, views: Mapping[str, View], tile: Tile, limits: Limits
) -> Shape | None:
    """Return the size of the pieces for matrix units, or None if they cannot take the product.

    Their kernel carries no sums over, so a piece is some whole tiles with all their terms.
    """

    def size_of(tiles: Shape) -> Shape:
        covered = (count * side for count, side in zip(tiles[-2:], tile.size, strict=True))
        return (*tiles[:-2], *map(min, covered, shape[-3:-1]), shape[-1])

    def fits(tiles: Shape) -> bool:
        size = size_of(tiles)
        return _fits_a_dispatch(tile, size, limits) and all(v.fits(size) for v in views.values())

    if shape[-1] > _most_terms(tile, limits):
        return None
    tiles = largest_block(shape[:-3] + _counts(tile, shape), fits)
    return size_of(tiles) if fits(tiles) else None


def _widths(shape: Shape, views: Mapping[str, View]) -> Shape:
    """Return 4 for each tensor that lies in aligned runs of four, and 1 for any other.

    Those runs lie along its terms, or else along its own axis.
    """
    rows, columns, terms = range(len(shape) - 3, len(shape))
    own_axes, widths = {"src": rows, "other": columns, "dst": columns}, []
    for name, (_, strides, start, _) in views.items():
        dense = terms if strides[terms] == 1 else own_axes[name]
        others = strides[:dense] + strides[dense + 1 :]
        is_aligned = math.gcd(start, shape[dense], *others) % 4 == 0
        widths.append(4 if strides[dense] == 1 and is_aligned else 1)
    return tuple(widths)
