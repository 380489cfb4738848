"""Plans a convolution: pack the weights, bring channels last, and dispatch each piece."""

import math
from collections.abc import Callable, Iterator

from ..planning.splitting import Memory, blocks, dense_strides
from ..planning.steps import Dispatch, Plan, Step, Target
from ..planning.strided_copy import View, plan_copy
from ..tensor_info import TensorInfo
from .dispatch import DispatchBuilder
from .packing import Packer
from .pieces import Cutter, Piece
from .problem import ConvProblem
from .tiles import WORD_BYTES, Tile
from .transposed import phases

ChooseTile = Callable[[ConvProblem, Target], Tile]


def plan_convolution(problem: ConvProblem, target: Target, choose_tile: ChooseTile) -> Plan:
    if problem.dst.nbytes == 0:
        return Plan()
    planner = _Planner(problem, target)
    src, gather = planner.channels_last("src", problem.src)
    dst, spread = planner.channels_last("dst", problem.dst)
    steps: list[Step] = [*gather]
    for phase in phases(problem):
        steps += planner.pieces(Cutter(phase, choose_tile(phase, target), src, dst, target.limits))
    steps += spread
    packer = planner.packer
    return Plan(steps, planner.scratch, packer.steps, packer.sizes, ["weights"], packer.constants)


class _Planner:
    def __init__(self, problem: ConvProblem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.scratch: dict[str, int] = {}
        self.packer = Packer()

    def channels_last(self, name: str, info: TensorInfo) -> tuple[Memory, list[Dispatch]]:
        """Return where kernels find `name`, and the copy from src to there or from there to dst."""
        tensor = Memory(name, math.prod(info.shape), info.dtype.itemsize, self.target.limits)
        batch, channels, pixels = info.shape[0], info.shape[1], math.prod(info.shape[2:])
        if not self.problem.channels_first or channels == 1 or pixels == 1:
            return tensor, []
        shape = (batch, pixels, channels)
        turned = self._scratch(f"{name}, channels last", tensor.length, tensor.itemsize)
        first, last = (
            View(tensor, (pixels * channels, 1, pixels)),
            View(turned, dense_strides(shape)),
        )
        source, destination = (first, last) if name == "src" else (last, first)
        return turned, plan_copy(shape, source, destination, self.target.limits)

    def pieces(self, cutter: Cutter) -> Iterator[Dispatch]:
        whole, block = cutter.whole, cutter.largest_piece()
        passes = list(blocks(whole.reduction, block.reduction))
        # The passes of a split reduction hand their sums on, through two buffers in turn.
        sums = [
            self._scratch(f"sums {turn}", math.prod(block.outputs + block.filters), WORD_BYTES)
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
                    yield DispatchBuilder(cutter, start, size, packed[index]).build(
                        sums_in=sums[(index - 1) % 2] if index > 0 else None,
                        sums_out=sums[index % 2] if index < len(passes) - 1 else None,
                        has_f16="shader-f16" in self.target.features,
                    )

    def _scratch(self, name: str, length: int, itemsize: int) -> Memory:
        memory = Memory(name, length, itemsize, self.target.limits)
        self.scratch[name] = max(memory.nbytes, self.scratch.get(name, 0))
        return memory
