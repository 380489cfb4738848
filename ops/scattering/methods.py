"""The ways of applying a piece. No kernel waits for another workgroup."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wgpu_backend.limits import buffer_size

from ..core.builder import PlanBuilder
from ..core.plan import Clear, Param, Range, Step
from ..core.splitting import ceil_div
from .piece import Operands, ScatterPiece

MAX_THREADS = 256
# All updates may meet in one cell, where a slow GPU manages an atomic in about this much work.
WORK_PER_ELEMENT = 2**9


class Method(ABC):
    def __init__(self, operands: Operands, builder: PlanBuilder) -> None:
        self.operands = operands
        self.problem = operands.problem
        self.builder, self.target, self.limits = builder, builder.target, builder.limits
        room = self.limits.max_compute_workgroup_storage_size
        self.threads = min(MAX_THREADS, self.limits.threads)
        while self._workgroup_bytes() > room or 4 * self.threads > self.limits.binding_bytes:
            self.threads //= 2

    def _workgroup_bytes(self) -> int:
        """The least for its threads. A hashed table has two slots for each, of two words."""
        return 16 * self.threads

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        """The bytes of each scratch buffer that a piece needs."""
        return {}

    def work(self, piece: ScatterPiece) -> int:
        return piece.tuples * piece.columns * WORK_PER_ELEMENT

    def fits(self, piece: ScatterPiece) -> bool:
        return (
            self.operands.can_bind(piece)
            and all(size <= self.limits.binding_bytes for size in self.scratch(piece).values())
            and ceil_div(piece.tuples * piece.columns, self.threads) <= self.limits.workgroups
            and self.work(piece) <= self.limits.max_work_per_submission
        )

    def select(self, piece: ScatterPiece) -> Iterator[Step]:
        """The steps that a chunk and a window need once, however the columns are cut."""
        yield from ()

    @abstractmethod
    def apply(self, piece: ScatterPiece) -> Iterator[Step]: ...

    def scratch_ranges(self, piece: ScatterPiece) -> dict[str, Range]:
        return {
            n: self.builder.scratch(n, size).everything for n, size in self.scratch(piece).items()
        }


class LastWins(Method):
    """Tuples claim their blocks with an atomic maximum of their numbers. The winners then copy."""

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        return {"winners": buffer_size(4 * piece.blocks)}

    def select(self, piece: ScatterPiece) -> Iterator[Step]:
        scratch = self.scratch_ranges(piece)
        # Later chunks have higher numbers, so one clearing serves them all.
        if piece.first_tuple == 0:
            yield Clear(scratch["winners"])
        yield self.operands.dispatch(
            "claim",
            piece,
            ceil_div(piece.tuples, self.threads),
            piece.tuples * WORK_PER_ELEMENT,
            constants={**self.operands.key_constants, "threads": self.threads},
            scratch=scratch,
        )

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        operands = self.operands
        width = operands.vector_width(piece)
        constants = {**operands.key_constants, **operands.value_constants}
        yield operands.dispatch(
            "assign",
            piece,
            ceil_div(piece.tuples * piece.columns // width, self.threads),
            self.work(piece),
            constants={**constants, "width": width, "threads": self.threads},
            scratch=self.scratch_ranges(piece),
        )


class Table(NamedTuple):
    """Where a workgroup combines its updates before they go to dst."""

    kind: str  # "none", "direct" (a slot for each cell) or "hashed"
    slots: int
    turns: int  # updates for each thread
    batch: int  # of those, how many it loads at once


class AnyOrder(Method):
    """Atomics: the adapter's own where it has them, and compare-exchange where not."""

    MAX_TABLE_BYTES = 2**14
    # Compare-exchange takes each thread as long as there are others that contend with it.
    MAX_CONTENDING_WORKGROUPS = 128
    # What one turn may cost of the limit on loops, with its retries.
    LOOP_STEPS_PER_TURN = 32

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        problem, operands = self.problem, self.operands
        table = self._table(piece)
        constants = {
            **operands.key_constants,
            **operands.value_constants,
            "kind": problem.dst.dtype.kind,
            "function": problem.function,
            "keeps_nan": problem.keeps_nan,
            "identity": self._identity(),
            "is_native": self._is_native(),
            "table": table.kind,
            "slots": table.slots,
            "batch": table.batch,
            "width": 1,
            "threads": self.threads,
        }
        workgroups = ceil_div(piece.tuples * piece.columns, self.threads * table.turns)
        yield operands.dispatch(
            "atomic",
            piece,
            workgroups,
            self.work(piece),
            constants=constants,
            params={"turns": table.turns},
        )

    def loses_to_sorting(self, piece: ScatterPiece) -> bool:
        """A sort costs the same for a whole row as compare-exchange does for two of its floats."""
        return self._table(piece).kind == "hashed" and piece.columns > 1

    def _is_native(self) -> bool:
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
        """SwiftShader takes minutes to compile several loops of compare-exchange in a row."""
        return 1 if self.target.is_software else updates

    def _identity(self) -> int:
        """The bits of an update that changes nothing."""
        dtype, function = self.problem.dst.dtype, self.problem.function
        if dtype.kind == "f":
            loser = np.inf if self.problem.keeps_nan else np.nan
            value = {"max": -loser, "min": loser}.get(function, -0.0)
        else:
            value = {"mul": 1, "max": np.iinfo(dtype).min, "min": np.iinfo(dtype).max}.get(
                function, 0
            )
        return int.from_bytes(np.array(value, dtype).tobytes(), "little")


class InOrder(Method):
    """A stable radix sort by block, after which one thread folds each run of equal blocks.

    A run may be as long as its chunk, so chunks are short enough for one thread. A longer sum
    resumes in the next chunk, from what this one stored in dst.
    """

    MAX_TURNS = 16
    LONG_RUN = 1024
    # Beside its turns, each thread of sort_move.wgsl has so many words of workgroup memory.
    OTHER_WORDS = 3
    # A wait for memory, in the units of `max_work_per_submission`.
    WORK_PER_WAIT = 2**16

    def _workgroup_bytes(self) -> int:
        # The tile shares its memory with a word for each digit and each squad of 16 threads.
        return 4 * self.threads * (self.threads // 16 + self.OTHER_WORDS)

    @property
    def _turns(self) -> int:
        """The tuples for each thread of the sort."""
        words = self.limits.max_compute_workgroup_storage_size // (4 * self.threads)
        return min(self.MAX_TURNS, words - self.OTHER_WORDS)

    @property
    def _batch(self) -> int:
        """How many updates the fold loads at once, to wait for them together."""
        if self.problem.columns > 1:
            return 4
        # A larger batch takes registers from the short runs, and loop steps from what is left over.
        has_long_runs = self.problem.tuples >= self.LONG_RUN * self.problem.blocks
        return 128 if has_long_runs and self.limits.max_loop_iterations > self.LONG_RUN else 32

    def _tiles(self, piece: ScatterPiece) -> int:
        return ceil_div(piece.tuples, self.threads * self._turns)

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        sizes = {
            "pairs 0": 8 * piece.tuples,
            "pairs 1": 8 * piece.tuples,
            "counts": 4 * self.threads * self._tiles(piece),
            "totals": 4 * self.threads,
            "kept": 4,
        }
        return {name: buffer_size(size) for name, size in sizes.items()}

    def work(self, piece: ScatterPiece) -> int:
        return max(super().work(piece), piece.tuples * self.WORK_PER_WAIT // min(self._batch, 8))

    def fits(self, piece: ScatterPiece) -> bool:
        loop_steps = piece.tuples // self._batch + self._batch + 2
        return super().fits(piece) and loop_steps <= self.limits.max_loop_iterations

    def _passes(self, piece: ScatterPiece) -> int:
        return max(ceil_div((piece.blocks - 1).bit_length(), self.threads.bit_length() - 1), 1)

    def select(self, piece: ScatterPiece) -> Iterator[Step]:
        operands, scratch = self.operands, self.scratch_ranges(piece)
        tiles, passes = self._tiles(piece), self._passes(piece)
        digit_bits = ceil_div((piece.blocks - 1).bit_length(), passes)
        sizes = {"threads": self.threads, "turns": self._turns}
        first_pass = {**operands.key_constants, **operands.value_constants, "width": 1}
        for number in range(passes):
            reading = {**sizes, "is_first_pass": number == 0, **(first_pass if number == 0 else {})}
            scratch["unsorted"] = scratch[f"pairs {(number + 1) % 2}"]
            scratch["sorted"] = scratch[f"pairs {number % 2}"]
            params: dict[str, Param] = {"digit": (number * digit_bits, digit_bits), "tiles": tiles}
            for kernel, workgroups, constants in (
                ("sort_count", tiles, reading),
                ("sort_scan", min(self.threads, self.limits.workgroups), sizes),
                ("sort_move", tiles, reading),
            ):
                yield operands.dispatch(
                    kernel,
                    piece,
                    workgroups,
                    piece.tuples * WORK_PER_ELEMENT,
                    constants=constants,
                    scratch=scratch,
                    params=params,
                )

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        operands, scratch = self.operands, self.scratch_ranges(piece)
        width = operands.vector_width(piece)
        constants = {
            **operands.value_constants,
            "kind": "f",
            "function": self.problem.function,
            "keeps_nan": self.problem.keeps_nan,
            "batch": self._batch,
            "width": width,
            "threads": self.threads,
        }
        yield operands.dispatch(
            "fold",
            piece,
            ceil_div(piece.tuples * piece.columns // width, self.threads),
            self.work(piece),
            constants=constants,
            scratch={**scratch, "sorted": scratch[f"pairs {(self._passes(piece) - 1) % 2}"]},
        )
