"""The methods that apply a piece of a scatter. No kernel waits for another workgroup."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wgpu_backend.limits import buffer_size

from ..core.plan import Clear, Param, PlanBuilder, Range, Step
from ..core.splitting import ceil_div
from ..kernels.teams import LINE
from .piece import Operands, ScatterPiece

# The work of one atomic on a slow GPU in the worst case, where all updates go to the same cell.
WORK_PER_ELEMENT = 2**9


class Method(ABC):
    """An algorithm that applies a scatter's updates, one piece at a time."""

    def __init__(self, operands: Operands, builder: PlanBuilder) -> None:
        self.operands = operands
        self.problem = operands.problem
        self.builder, self.target, self.limits = builder, builder.target, builder.limits
        room = self.limits.max_compute_workgroup_storage_size
        self.threads = self.limits.usual_threads
        while self._workgroup_bytes() > room or 4 * self.threads > self.limits.binding_bytes:
            self.threads //= 2
        self.dispatch = functools.partial(operands.dispatch, threads=self.threads)

    def _workgroup_bytes(self) -> int:
        """Return the least workgroup memory that `threads` threads need.

        A hashed table has two slots for each thread, of two words each.
        """
        return 16 * self.threads

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        """Return the bytes of each scratch buffer that a piece needs, by name."""
        return {}

    def work(self, piece: ScatterPiece) -> int:
        """Estimate a piece's work, in the units of `max_work_per_submission`."""
        return piece.tuples * piece.columns * WORK_PER_ELEMENT

    def fits(self, piece: ScatterPiece) -> bool:
        """Return whether a piece is within the limits on bindings, workgroups and work."""
        return (
            self.operands.can_bind(piece)
            and all(size <= self.limits.binding_bytes for size in self.scratch(piece).values())
            and ceil_div(piece.tuples * piece.columns, self.threads) <= self.limits.workgroups
            and self.work(piece) <= self.limits.max_work_per_submission
        )

    def select(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the steps that a chunk and a window need once, however the columns are cut."""
        yield from ()

    @abstractmethod
    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the steps that apply a piece's updates to dst, after those of `select`."""

    def scratch_ranges(self, piece: ScatterPiece) -> dict[str, Range]:
        """Reserve a piece's scratch buffers, and return their ranges by name."""
        sizes = self.scratch(piece)
        return {name: self.builder.scratch(name, size).everything for name, size in sizes.items()}


class LastWins(Method):
    """The method for "update", where the last tuple that selects a block replaces it.

    Tuples claim their blocks with an atomic maximum of their numbers. The winners then copy their
    updates.
    """

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        """Return the bytes of the winners: one tuple number for each block."""
        return {"winners": buffer_size(4 * piece.blocks)}

    def select(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the steps that find the last tuple for each block."""
        scratch = self.scratch_ranges(piece)
        # Later chunks have higher numbers, so one clearing serves them all.
        if piece.first_tuple == 0:
            yield Clear(scratch["winners"])
        workgroups = ceil_div(piece.tuples, self.threads)
        yield self.dispatch("claim", piece, workgroups, piece.tuples * WORK_PER_ELEMENT, scratch)

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the dispatch that copies the winning tuples' updates to dst."""
        width, scratch = self.operands.vector_width(piece), self.scratch_ranges(piece)
        workgroups = ceil_div(piece.tuples * piece.columns // width, self.threads)
        yield self.dispatch("assign", piece, workgroups, self.work(piece), scratch, width=width)


class Table(NamedTuple):
    """A table in workgroup memory, where a workgroup combines updates before they go to dst."""

    kind: str  # "none", "direct" (a slot for each cell) or "hashed"
    slots: int
    turns: int  # updates for each thread
    batch: int  # updates that a thread loads at once


class AnyOrder(Method):
    """A method that applies the updates in any order, with atomics.

    It uses the adapter's native atomics where they exist, and compare-exchange loops elsewhere.
    """

    MAX_TABLE_BYTES = 2**14
    # A compare-exchange loop takes longer the more threads contend for its cell.
    MAX_CONTENDING_WORKGROUPS = 128
    # The loop iterations to allow for one turn, including its retries.
    LOOP_STEPS_PER_TURN = 32

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the dispatch that applies the updates with atomics."""
        table = self._table(piece)
        yield self.dispatch(
            "atomic",
            piece,
            ceil_div(piece.tuples * piece.columns, self.threads * table.turns),
            self.work(piece),
            params={"turns": table.turns},
            identity=self._identity(),
            is_native=self._is_native(),
            table=table.kind,
            slots=table.slots,
            batch=table.batch,
        )

    def loses_to_sorting(self, piece: ScatterPiece) -> bool:
        """Return whether sorting the tuples would be faster than compare-exchange.

        A sort costs the same for a whole row as compare-exchange does for two of its floats.
        """
        return self._table(piece).kind == "hashed" and piece.columns > 1

    def _is_native(self) -> bool:
        """Return whether the adapter has an atomic for this function and type."""
        dtype, function = self.problem.dst.dtype, self.problem.function
        if dtype.kind == "f":
            has_atomics = "shader-float32-atomic" in self.target.features
            return has_atomics and dtype.itemsize == 4 and function in ("add", "sub")
        return dtype.itemsize == 4 and function != "mul"

    def _table(self, piece: ScatterPiece) -> Table:
        table_bytes = min(self.MAX_TABLE_BYTES, self.limits.max_compute_workgroup_storage_size)
        words = 1 << (table_bytes // 4).bit_length() - 1
        # A software adapter has few threads to contend, and its barriers are slow.
        spares_contention = not (self.target.is_software and self._is_native())
        if piece.blocks * self.problem.columns <= words and spares_contention:
            share = piece.tuples * piece.columns // (self.threads * self.MAX_CONTENDING_WORKGROUPS)
            most = self.limits.max_loop_iterations // self.LOOP_STEPS_PER_TURN
            batch, least = self._batch_of(8), 32
            turns = least if self._is_native() else max(min(share, most) // batch * batch, least)
            return Table("direct", words, turns, batch)
        if self._is_native():
            return Table("none", slots=0, turns=2, batch=2)
        # With a table that holds all its updates, a workgroup contends for a cell only once.
        slots = words // 2  # each a cell and its value
        turns = slots // 2 // self.threads  # which fill half of them at most
        return Table("hashed", slots, turns, batch=self._batch_of(min(turns, 4)))

    def _batch_of(self, updates: int) -> int:
        """Return how many updates a thread loads at once: `updates`, or 1 in software.

        SwiftShader takes minutes to compile several compare-exchange loops in a row.
        """
        return 1 if self.target.is_software else updates

    def _identity(self) -> int:
        """Return the bits of an update that changes nothing."""
        dtype, function = self.problem.dst.dtype, self.problem.function
        if dtype.kind == "f":
            loser = np.inf if self.problem.keeps_nan else np.nan
            value = {"max": -loser, "min": loser}.get(function, -0.0)
        else:
            bounds = np.iinfo(dtype)
            value = {"mul": 1, "max": bounds.min, "min": bounds.max}.get(function, 0)
        return int.from_bytes(np.array(value, dtype).tobytes(), "little")


class InOrder(Method):
    """A method that applies each block's updates in their original order.

    A stable radix sort orders the tuples by block, and one thread then folds each run of equal
    blocks. A run may be as long as its chunk, so chunks are kept short enough for one thread. A
    longer sum resumes in the next chunk, from what the previous chunk stored in dst.
    """

    MAX_TURNS = 16
    LONG_RUN = 1024
    FOLDED_COLUMNS = 4
    # The words of workgroup memory that a thread of sort_move.wgsl needs besides one per turn.
    OTHER_WORDS = 3
    # A wait for memory, in the units of `max_work_per_submission`.
    WORK_PER_WAIT = 2**16

    def _workgroup_bytes(self) -> int:
        # The tile shares its memory with a word for each digit and each squad of 16 threads.
        return 4 * self.threads * (self.threads // 16 + self.OTHER_WORDS)

    @property
    def _turns(self) -> int:
        """The number of tuples that each thread of the sort handles."""
        words = self.limits.max_compute_workgroup_storage_size // (4 * self.threads)
        return min(self.MAX_TURNS, words - self.OTHER_WORDS)

    @property
    def _batch(self) -> int:
        """The number of updates that the fold loads at once, so that their latencies overlap."""
        if self.problem.columns > 1:
            return 4
        # A larger batch costs registers, which slows short runs, and needs more loop steps for the
        # remainder of a run.
        has_long_runs = self.problem.tuples >= self.LONG_RUN * self.problem.blocks
        return 128 if has_long_runs and self.limits.max_loop_iterations > self.LONG_RUN else 32

    def _tiles(self, piece: ScatterPiece) -> int:
        return ceil_div(piece.tuples, self.threads * self._turns)

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        """Return the bytes of the sort's buffers: two lists of pairs, and its counters."""
        sizes = {
            "pairs 0": 8 * piece.tuples,
            "pairs 1": 8 * piece.tuples,
            "counts": 4 * self.threads * self._tiles(piece),
            "totals": 4 * self.threads,
            "kept": 4,
        }
        return {name: buffer_size(size) for name, size in sizes.items()}

    def work(self, piece: ScatterPiece) -> int:
        """Estimate a piece's work, allowing for one thread having to fold every tuple."""
        return max(super().work(piece), piece.tuples * self.WORK_PER_WAIT // min(self._batch, 8))

    def fits(self, piece: ScatterPiece) -> bool:
        """Return whether a piece fits, and one thread can loop over all its tuples."""
        loop_steps = piece.tuples // self._batch + self._batch + 2
        return super().fits(piece) and loop_steps <= self.limits.max_loop_iterations

    def _passes(self, piece: ScatterPiece) -> int:
        return max(ceil_div((piece.blocks - 1).bit_length(), self.threads.bit_length() - 1), 1)

    def select(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the passes of the radix sort that orders the tuples by block."""
        scratch, work = self.scratch_ranges(piece), piece.tuples * WORK_PER_ELEMENT
        tiles, passes = self._tiles(piece), self._passes(piece)
        digit_bits = ceil_div((piece.blocks - 1).bit_length(), passes)
        scanners = min(self.threads, self.limits.workgroups)
        for number in range(passes):
            scratch["unsorted"] = scratch[f"pairs {(number + 1) % 2}"]
            scratch["sorted"] = scratch[f"pairs {number % 2}"]
            params: dict[str, Param] = {"digit": (number * digit_bits, digit_bits), "tiles": tiles}
            sort = functools.partial(self.dispatch, turns=self._turns, is_first_pass=number == 0)
            yield sort("sort_count", piece, tiles, work, scratch, params)
            yield self.dispatch("sort_scan", piece, scanners, work, scratch, params)
            yield sort("sort_move", piece, tiles, work, scratch, params)

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the dispatch that folds each run of sorted updates into its block."""
        width, scratch = self.operands.vector_width(piece), self.scratch_ranges(piece)
        scratch["sorted"] = scratch[f"pairs {(self._passes(piece) - 1) % 2}"]
        # Finding a run takes two waits for memory, which several columns of a wide row can share.
        is_wide = width == 1 and piece.columns >= self.FOLDED_COLUMNS * LINE
        turns = self.FOLDED_COLUMNS if is_wide else 1
        workgroups = ceil_div(piece.tuples * ceil_div(piece.columns, width * turns), self.threads)
        constants = {"batch": self._batch, "width": width, "turns": turns}
        yield self.dispatch("fold", piece, workgroups, self.work(piece), scratch, {}, **constants)


class Bucketed(AnyOrder):
    """A method that lists the tuples by block, and sums each block's rows without atomics.

    It suits wide rows of which several share a block, where a GPU's rate of float atomics would be
    the limit.
    """

    # Bucket sizes are in words. A bucket of five times the mean tuples per block is rarely full.
    LARGEST_BUCKET = 32
    BUCKET_SIZES = range(LARGEST_BUCKET, 4, -4)
    PLACES_PER_TUPLE = 5
    MIN_COLUMNS = 16

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        """Return the bytes of the buckets, which list the tuples of each block."""
        places = min(self.PLACES_PER_TUPLE * piece.tuples, self.LARGEST_BUCKET * piece.blocks)
        return {"buckets": buffer_size(4 * places)}

    def fits(self, piece: ScatterPiece) -> bool:
        """Return whether a piece fits, and one thread can loop over all its columns."""
        return super().fits(piece) and piece.columns < self.limits.max_loop_iterations

    def bucket_size(self, piece: ScatterPiece) -> int | None:
        """Return the words per bucket, or None if plain atomics suit the piece better."""
        has_wide_rows = piece.columns >= self.MIN_COLUMNS and self.operands.vector_width(piece) == 4
        has_float_atomics = self.problem.dst.dtype.kind == "f" and self._is_native()
        if not (has_wide_rows and has_float_atomics and self._table(piece).kind == "none"):
            return None
        most = self.PLACES_PER_TUPLE * piece.tuples // piece.blocks
        # If most tuples would overflow their buckets, there is nothing to gain.
        is_crowded = piece.tuples > 2 * self.LARGEST_BUCKET * piece.blocks
        return None if is_crowded else next((n for n in self.BUCKET_SIZES if n <= most), None)

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the steps that fill and sum the buckets, or else those of plain atomics."""
        bucket_size = self.bucket_size(piece)
        if bucket_size is None:
            yield from super().apply(piece)
            return
        scratch, params = self.scratch_ranges(piece), {"bucket_size": bucket_size}
        yield Clear(scratch["buckets"]._replace(size=4 * bucket_size * piece.blocks))
        workgroups, work = ceil_div(piece.tuples, self.threads), self.work(piece)
        yield self.dispatch("bucket_fill", piece, workgroups, work, scratch, params)
        workgroups = ceil_div(piece.blocks * piece.columns // 4, self.threads)
        yield self.dispatch("bucket_fold", piece, workgroups, work, scratch, params, width=4)
