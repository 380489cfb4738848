"""Attention as one kernel, whose memory is linear in the number of tokens, not quadratic."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import VECTOR_BYTES, Limits

from ..core.op import Op
from ..core.plan import Dispatch, Memory, PlanBuilder, Shader, float_bits, fold_grid
from ..core.splitting import (
    Shape,
    blocks,
    ceil_div,
    even_size,
    largest_block,
    merged_axes,
    round_up,
    runs,
)
from .access import Access, flattened
from .expression import Expression
from .strided import View, block_that_fits, strided_piece

# The threads of a workgroup, for heads with few queries and for heads with many.
FEW_THREADS, MANY_THREADS = 64, 128
# The most elements of its query, and likewise of its result, that a thread keeps in registers.
MAX_HELD = 80
# With fewer queries to a head, most of a workgroup would have nothing to do.
LEAST_QUERIES_TO_STAGE = 16
# Longer sums accumulate too much rounding error.
MAX_KEYS_PER_PASS = 4096
# The kernel's fixed bindings: query, key, value, dst, and the states carried between dispatches.
OWN_BINDINGS = 5
SCORE = Expression.input("score")
VECTORS = "query", "key", "value", "dst"
# On matrix units: the threads that a workgroup may have, and the keys of a stage.
MATRIX_THREADS, MATRIX_KEYS = (128, 64, 32), 16
# A larger workgroup shares each key among more rows. It is chosen if padding the rows to whole
# workgroups multiplies them by at most this.
MAX_PADDING = 1.15


class MatrixTile(NamedTuple):
    """The size of a workgroup of attention/matrices.wgsl, and of its stages.

    Attributes:
        shape: The shape of the adapter's matrices.
        threads: The threads of a workgroup, which each have one query.
        keys: The keys of one stage, which workgroup memory holds at a time with their values.
        depth: The length of a query or key.
        columns: The length of a value.
    """

    shape: MatrixShape
    threads: int
    keys: int
    depth: int
    columns: int

    @property
    def subgroups(self) -> int:
        """The number of subgroups in a workgroup."""
        return self.threads // self.shape.threads

    @property
    def key_vectors(self) -> int:
        """The vectors that hold a key, padded to whole matrices."""
        return round_up(self.depth, self.shape.depth) // self.shape.per_vector

    @property
    def value_vectors(self) -> int:
        """The vectors that hold a value, padded to whole matrices."""
        return round_up(self.columns, self.shape.columns) // self.shape.per_vector

    @property
    def workgroup_vectors(self) -> int:
        """The vectors of workgroup memory, for the scores, keys and values of a stage."""
        staged = self.keys * (self.key_vectors + self.value_vectors + 2)
        return self.threads * (self.keys // 4 + 1) + staged

    def fits(self, limits: Limits) -> bool:
        """Return whether the tile has whole subgroups and matrices, and fits the limits."""
        shape = self.shape
        has_whole_rows = self.threads % shape.threads == shape.threads % shape.rows == 0
        is_whole = has_whole_rows and self.keys % shape.depth == self.keys % shape.columns == 0
        nbytes = VECTOR_BYTES * (self.workgroup_vectors + 1)
        has_memory = nbytes <= limits.max_compute_workgroup_storage_size
        return is_whole and has_memory and self.threads <= limits.threads


@dataclass(frozen=True)
class AttentionOp(Op):
    """The attention kernel, which reads its operands through strided views.

    Each row of dst is the mean of the values, weighted by the softmax of the keys' scores.

    Attributes:
        accesses: The Access to each input and to dst, by name. Its axes are those of the rows, then
            one for the keys, and last the depth of query and key, or the columns of value and dst.
        score: A key's score, as an Expression of `SCORE`, which is query · key, and of any further
            inputs. A score of −∞ masks the key.
        if_empty: The result of a row whose keys are all masked.
        if_undefined: The result of a row that has a score of NaN or +∞.
    """

    accesses: tuple[tuple[str, Access], ...]
    score: Expression
    if_empty: float
    if_undefined: float

    @property
    def can_be_planned(self) -> bool:
        """Whether the accesses share a split of the rows and keys, and each ends in one mode."""
        accesses = [access for _, access in self.accesses]
        has_boxes = flattened(accesses, slice(-2)) and flattened(accesses, slice(-2, -1))
        return bool(has_boxes) and all(len(each.axes[-1]) == 1 for each in accesses)

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the kernel once for each group of columns that fits a thread's registers."""
        ((columns, _),) = dict(self.accesses)["dst"].axes[-1]
        held = MAX_HELD // 2 if builder.target.has_few_registers else MAX_HELD
        # Each group of columns has its own threads, which compute the scores again.
        for first, count in runs(columns, 4 * even_size(ceil_div(columns, 4), held // 4)):
            _Planner(self, builder, first, count, held).plan()


class _Planner:
    """The planner of the attention dispatches for one range of dst's columns.

    Its sizes and corners run along the row axes and then the key axes.
    """

    def __init__(
        self, op: AttentionOp, builder: PlanBuilder, first_column: int, columns: int, held: int
    ) -> None:
        self._op, self._builder, self._limits = op, builder, builder.limits
        accesses = dict(op.accesses)
        self._operands = [name for name in accesses if name not in VECTORS]
        self._rows, self._keys, all_strides = _box_of(accesses)
        ((self._depth, _),), self._columns = accesses["query"].axes[-1], columns
        self._holds_query = self._depth <= held
        self._views, self._widths, self._steps = {}, {}, {}
        for name, access in accesses.items():
            info, ((length, step),) = op.tensors[name], access.axes[-1]
            start, strides = access.start, all_strides[name]
            if name in ("value", "dst"):
                start, length = start + first_column * step, columns
            width = 4 if step == 1 and math.gcd(length, start, *strides) % 4 == 0 else 1
            own = name if name in VECTORS else f"operand_{self._operands.index(name)}"
            if name in VECTORS:
                self._widths[own], self._steps[f"{own}_step"] = width, step
            self._views[own] = View(
                Memory.of(name, info, self._limits, width),
                tuple(stride // width for stride in strides),
                start // width,
                beyond=(length - 1) * step // width,
            )
        self._tile = self._matrix_tile()

    def plan(self) -> None:
        """Add the dispatches, cutting the rows and keys into pieces within the device's limits."""
        rows, keys, limits = self._rows, self._keys, self._limits
        # A loop over the depth, if there is one, runs within that over the keys.
        steps = 1 if self._holds_query else self._depth // 4 + 3
        most = min(MAX_KEYS_PER_PASS, 4 * max(limits.max_loop_iterations // (2 * steps), 1))
        some_keys = largest_block(keys, lambda size: math.prod(size) <= most)
        block = block_that_fits(rows + some_keys, self._views.values(), self._fits)
        passes = [*blocks(keys, block[len(rows) :])]
        for first_row, own_rows in blocks(rows, block[: len(rows)]):
            for number, (first_key, own_keys) in enumerate(passes):
                corner, size = first_row + first_key, own_rows + own_keys
                self._dispatch(corner, size, resumes=number > 0, suspends=number < len(passes) - 1)

    def _matrix_tile(self) -> MatrixTile | None:
        """Return the tile for matrix units, or None if there are none or they do not suit."""
        shape, limits = self._builder.target.matrix_shape, self._limits
        if not (shape and self._shares_keys and self._holds_query):
            return None
        for name in VECTORS[:-1]:
            if self._widths[name] < 4 or not shape.takes(self._op.inputs[name].dtype):
                return None
        sizes = MATRIX_KEYS, self._depth, self._columns
        tiles = [MatrixTile(shape, threads, *sizes) for threads in MATRIX_THREADS]
        tiles = [tile for tile in tiles if tile.fits(limits)]
        rows = self._rows[-1]
        filled = [tile for tile in tiles if round_up(rows, tile.threads) <= MAX_PADDING * rows]
        return next(iter(filled or tiles[-1:]), None)

    @property
    def _shares_keys(self) -> bool:
        """Whether the last axis of the rows has enough queries with the same keys to stage them."""
        last = len(self._rows) - 1
        is_shared = not any(self._views[name].strides[last] for name in ("key", "value"))
        return is_shared and self._rows[last] >= LEAST_QUERIES_TO_STAGE

    @property
    def _threads(self) -> int:
        if self._tile:
            return self._tile.threads
        has_many = self._rows[-1] > (FEW_THREADS + MANY_THREADS) // 2
        return min(MANY_THREADS if has_many else FEW_THREADS, self._limits.threads)

    @property
    def _staged_keys(self) -> int:
        """The number of keys that a workgroup loads into workgroup memory at a time.

        It is 0 where each thread loads its own keys, as on a software adapter, whose barriers are
        slow.
        """
        if self._tile:
            return self._tile.keys
        key_bytes = VECTOR_BYTES * (ceil_div(self._depth, 4) + ceil_div(self._columns, 4))
        most = self._limits.max_compute_workgroup_storage_size // key_bytes
        is_worth_it = self._shares_keys and not self._builder.target.is_software
        return min(most // 4 * 4, self._threads // 4) if is_worth_it else 0

    def _queries(self, size: Shape) -> int:
        """Return the length of the runs of rows in a piece. No workgroup spans two runs."""
        rows = size[: len(self._rows)]
        return rows[-1] if self._staged_keys else math.prod(rows)

    def _workgroups(self, size: Shape) -> int:
        queries = self._queries(size)
        return math.prod(size[: len(self._rows)]) // queries * ceil_div(queries, self._threads)

    def _products(self, size: Shape) -> int:
        return math.prod(size) * (self._depth + self._columns)

    def _carried_bytes(self, size: Shape) -> int:
        """Return the scratch that a piece needs to carry its states on to further keys."""
        is_whole = size[len(self._rows) :] == self._keys
        quads = 0 if is_whole else ceil_div(self._columns, 4) + 1
        return 16 * quads * math.prod(size[: len(self._rows)])

    def _fits(self, size: Shape) -> bool:
        return (
            self._workgroups(size) <= self._limits.workgroups
            and self._products(size) <= self._limits.max_work_per_submission
            and self._carried_bytes(size) <= self._limits.binding_bytes
        )

    def _dispatch(self, corner: Shape, size: Shape, resumes: bool, suspends: bool) -> None:
        op, row_rank = self._op, len(self._rows)
        ranges, params = strided_piece(self._views, corner, size)
        if resumes or suspends:
            carried = self._builder.scratch("carried", self._carried_bytes(size))
            ranges["carried"] = carried.everything
        expression, constants = op.score.for_shader(["score", *self._operands])
        params |= {
            **self._steps,
            "constants": constants,
            "rows": math.prod(size[:row_rank]),
            "queries": self._queries(size),
            "keys": math.prod(size[row_rank:]),
            "zero": 0,
            "if_empty": float_bits(op.if_empty),
            "if_undefined": float_bits(op.if_undefined),
        }
        shader = Shader.of(
            f"attention/{'matrices' if self._tile else 'plain'}.wgsl",
            tile=self._tile,
            dtypes=tuple((n, op.tensors[v.memory.name].dtype.name) for n, v in self._views.items()),
            widths=tuple(self._widths.items()),
            operands=tuple(name for name in self._views if name not in VECTORS),
            expression=expression,
            rank=len(size),
            row_rank=row_rank,
            depth=self._depth,
            columns=self._columns,
            holds_query=self._holds_query,
            staged_keys=self._staged_keys,
            resumes=resumes,
            suspends=suspends,
            threads=self._threads,
        )
        grid, products = fold_grid(self._workgroups(size), self._limits), self._products(size)
        self._builder.add(Dispatch(shader, ranges, params, grid, products, products))


def _box_of(accesses: dict[str, Access]) -> tuple[Shape, Shape, dict[str, Shape]]:
    """Return the shapes of the rows and of the keys, and each operand's strides along both."""
    found = [flattened([*accesses.values()], axes) for axes in (slice(-2), slice(-2, -1))]
    (rows, row_strides), (keys, key_strides) = filter(None, found)
    # The queries of one head come last, so that neighbouring threads load the same keys.
    of_key = row_strides[[*accesses].index("key")]
    order = sorted(range(len(rows)), key=lambda axis: not of_key[axis])
    reordered = [tuple(own[axis] for axis in order) for own in row_strides]
    rows, row_strides = merged_axes(tuple(rows[axis] for axis in order), reordered)
    both = zip(accesses, row_strides, key_strides, strict=True)
    return rows, keys, {name: along_rows + along_keys for name, along_rows, along_keys in both}
