"""The kernel for batched matrix products, which reads both operands through strided views."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.op import Op
from ..core.plan import Dispatch, Memory, PlanBuilder, Shader, Target, fold_grid
from ..core.splitting import Shape, blocks, ceil_div, dense_strides, runs
from .access import Access, flattened
from .elementwise import RESULT, ElementwiseOp
from .expression import Expression
from .strided import View, block_that_fits, strided_piece

# As in a convolution, these keep the rounding of a sum within 1e-5.
SHORT_SUM, MAX_TERMS_PER_PASS = 256, 2**14
# With fewer workgroups than this, a large tile leaves much of a GPU idle.
ENOUGH_WORKGROUPS = 256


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

    def counts(self, size: Shape) -> Shape:
        """Count the tiles down and across a box of (batch axes, rows, columns, terms)."""
        return tuple(map(ceil_div, size[-3:-1], self.size))

    def workgroups(self, size: Shape) -> int:
        """Count the workgroups that cover a box of (batch axes, rows, columns, terms)."""
        return math.prod(size[:-3] + self.counts(size))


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
        tile = _tile_for(shape, builder.target)
        most_terms = min(MAX_TERMS_PER_PASS, tile.depth * (limits.max_loop_iterations // 2))

        def work(size: Shape) -> int:
            return math.prod(size[:-1]) * (size[-1] + 4 * WORK_PER_BYTE)

        def fits(size: Shape) -> bool:
            carried_bytes = 0 if size[-1] == self.terms else 4 * math.prod(size[:-1])
            return (
                tile.workgroups(size) <= limits.workgroups
                and work(size) <= limits.max_work_per_submission
                and carried_bytes <= limits.binding_bytes
            )

        block = block_that_fits((*shape[:-1], min(self.terms, most_terms)), views.values(), fits)
        expression, constants = self.epilogue.for_shader(["result"])
        for outputs, count in blocks(shape[:-1], block[:-1]):
            for first, terms in runs(self.terms, block[-1]):
                size = (*count, terms)
                ranges, params = strided_piece(views, (*outputs, first), size)
                if terms < self.terms:
                    ranges["carried"] = builder.scratch("carried", math.prod(count), 4).everything
                shader = Shader.of(
                    "product.wgsl",
                    tile=tile,
                    rank=len(shape),
                    dtypes=tuple(self.tensors[name].dtype.name for name in views),
                    has_dense_terms=tuple(views[n].strides[-1] == 1 for n in ("src", "other")),
                    is_long=terms > SHORT_SUM,
                    short_sum=SHORT_SUM,
                    resumes=first > 0,
                    suspends=first + terms < self.terms,
                    expression=expression,
                )
                workgroups = tile.workgroups(size)
                params.update(constants=constants, workgroups=workgroups, tiles=tile.counts(size))
                grid = fold_grid(workgroups, limits)
                builder.add(Dispatch(shader, ranges, params, grid, work(size), math.prod(size)))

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
        is_full = tile.workgroups(shape) * math.prod(tile.size) <= 1.4 * math.prod(shape[:-1])
        if is_full and tile.workgroups(shape) >= ENOUGH_WORKGROUPS:
            return tile
    return allowed[-2] if allowed[1:] else allowed[0]
