"""Gathers what a convolution's plan holds beside its steps, and plans one tile's dispatches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from wgpu_backend.limits import Limits

from ...core.plan import Dispatch, Target
from ...core.splitting import Memory, blocks
from ..families.tile import WORD_BYTES, Tile
from ..problem import ConvProblem
from .dispatch import DispatchBuilder
from .packing import Packer
from .pieces import Cutter, Piece


class Planner:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.scratch_sizes: dict[str, int] = {}
        self.packer = Packer()

    def scratch(self, name: str, length: int, itemsize: int = WORD_BYTES) -> Memory:
        memory = Memory(name, length, itemsize, self.target.limits)
        self.scratch_sizes[name] = max(memory.nbytes, self.scratch_sizes.get(name, 0))
        return memory

    def builder(self, cutter: Cutter, start: Piece, size: Piece) -> DispatchBuilder:
        return DispatchBuilder(cutter, start, size, "shader-f16" in self.target.features)

    def pieces(self, cutter: Cutter) -> Iterator[Dispatch]:
        whole, block = cutter.whole, cutter.largest_piece()
        passes = list(blocks(whole.reduction, block.reduction))
        # The passes of a split reduction hand their sums on, through two buffers in turn.
        sums = [
            self.scratch(f"sums {turn}", math.prod(block.outputs + block.filters))
            for turn in range(min(len(passes) - 1, 2))
        ]
        for first_filter, filters in blocks(whole.filters, block.filters):
            packed = [
                self.packer.pack(cutter, Piece((), first, first_filter), Piece((), terms, filters))
                for first, terms in passes
            ]
            for first_output, outputs in blocks(whole.outputs, block.outputs):
                for index, (first_term, reduction) in enumerate(passes):
                    start = Piece(first_output, first_term, first_filter)
                    size = Piece(outputs, reduction, filters)
                    yield self.builder(cutter, start, size).convolve(
                        packed[index],
                        sums_in=sums[(index - 1) % 2] if index > 0 else None,
                        sums_out=sums[index % 2] if index < len(passes) - 1 else None,
                    )


@dataclass(frozen=True)
class Scheme(ABC):
    """Rewrites a convolution as another one, which `tile` runs into scratch, and light passes."""

    tile: Tile

    def transposes_dst(self, problem: ConvProblem) -> bool:
        """Whether it writes a channels-first dst as channels last, for a copy to transpose."""
        return False

    @abstractmethod
    def inner(self, problem: ConvProblem) -> ConvProblem:
        """The convolution that the tile runs."""

    @abstractmethod
    def suits(self, problem: ConvProblem, limits: Limits) -> bool: ...

    @abstractmethod
    def steps(self, planner: Planner, cutter: Cutter) -> Iterator[Dispatch]: ...


Kernel = Tile | Scheme
