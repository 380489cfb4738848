"""Plans a convolution: pack the weights, bring channels last, and dispatch each piece."""

import math

from wgpu_backend.limits import Limits

from ..planning.splitting import Memory, Shape, blocks, dense_strides, dot, fold_grid, runs, span
from ..planning.steps import Clear, Dispatch, Param, Plan, Range, Shader, Step
from ..planning.strided_copy import View, plan_copy
from .pieces import Cutter, Piece
from .problem import ConvProblem
from .tiles import FLOAT_BYTES, Tile


def plan_convolution(problem: ConvProblem, tile: Tile, limits: Limits) -> Plan:
    if problem.dst.nbytes == 0:
        return Plan()
    return _Planner(problem, tile, limits).plan()


class _Planner:
    def __init__(self, problem: ConvProblem, tile: Tile, limits: Limits) -> None:
        self.problem, self.tile, self.limits = problem, tile, limits
        self.scratch: dict[str, int] = {}
        self.packing: list[Step] = []
        self.packed: dict[str, int] = {}
        self.src, self.gather = self._channels_last("src", problem.src_size, problem.channels)
        self.dst, self.spread = self._channels_last("dst", problem.dst_size, problem.columns)
        self.cutter = Cutter(problem, tile, self.src, self.dst, limits)

    def plan(self) -> Plan:
        whole, block = self.cutter.whole, self.cutter.largest_piece()
        passes = list(blocks(whole.reduction, block.reduction))
        # The passes of a split reduction hand their sums on, through two buffers in turn.
        sums = [
            self._scratch(f"sums {turn}", self.cutter.dst_span(block))
            for turn in range(min(len(passes) - 1, 2))
        ]
        steps: list[Step] = [*self.gather]
        for first_column, columns in runs(whole.columns, block.columns):
            weights = [self._pack(first_column, columns, *reduction) for reduction in passes]
            for first_output, outputs in blocks(whole.outputs, block.outputs):
                for index, (first_term, reduction) in enumerate(passes):
                    dispatch = self._dispatch(
                        Piece(first_output, first_term, first_column),
                        Piece(outputs, reduction, columns),
                        weights[index],
                        sums_in=sums[(index - 1) % 2] if index > 0 else None,
                        sums_out=sums[index % 2] if index < len(passes) - 1 else None,
                    )
                    steps.append(dispatch)
        steps += self.spread
        return Plan(steps, self.scratch, self.packing, self.packed, packed_from=["weights"])

    def _floats(self, name: str, length: int) -> Memory:
        return Memory(name, length, FLOAT_BYTES, self.limits)

    def _scratch(self, name: str, length: int) -> Memory:
        memory = self._floats(name, length)
        self.scratch[name] = memory.nbytes
        return memory

    def _channels_last(
        self, name: str, size: Shape, channels: int
    ) -> tuple[Memory, list[Dispatch]]:
        """Return where kernels find `name`, and the copy from src to there or from there to dst."""
        batch, pixels = self.problem.batch, math.prod(size)
        shape = (batch, pixels, channels)
        tensor = self._floats(name, math.prod(shape))
        if not self.problem.channels_first or channels == 1 or pixels == 1:
            return tensor, []
        first = View(tensor, (pixels * channels, 1, pixels))
        last = View(self._scratch(f"{name}, channels last", tensor.length), dense_strides(shape))
        source, destination = (first, last) if name == "src" else (last, first)
        return last.memory, plan_copy(shape, source, destination, self.limits)

    def _pack(self, first_column: int, columns: int, first_term: Shape, reduction: Shape) -> Range:
        """Plan the packing of one piece's weights, and return where they will be."""
        problem = self.problem
        rows, width = self.tile.packed_shape(math.prod(reduction), columns)
        packed = self._floats(f"packed weights {len(self.packed)}", rows * width)
        self.packed[packed.name] = packed.nbytes
        everything = Range(packed.name, 0, packed.nbytes)
        shape = (*reduction[:3], min(reduction[3], problem.channels), columns)
        if math.prod(shape) < packed.length:
            self.packing.append(Clear(everything))
        length = math.prod(problem.kernel) * problem.channels * problem.columns
        start = dot((*first_term, first_column), problem.weight_strides)
        source = View(self._floats("weights", length), problem.weight_strides, start)
        destination = View(packed, dense_strides((*reduction, width)))
        self.packing += plan_copy(shape, source, destination, self.limits)
        return everything

    def _dispatch(
        self,
        start: Piece,
        size: Piece,
        weights: Range,
        sums_in: Memory | None,
        sums_out: Memory | None,
    ) -> Dispatch:
        problem = self.problem
        is_last = sums_out is None
        src_width = _vector_width(problem.channels, start.reduction[3], size.reduction[3])
        dst_width = _vector_width(problem.columns, start.columns, size.columns)
        workgroups = self.tile.workgroups(problem, size.outputs, size.columns)
        src_range, params = self._bind_src(start, size, src_width)
        ranges = {"src": src_range, "weights": weights}

        dst_span = self.cutter.dst_span(size)
        if sums_out is None:
            position = dot(start.outputs, dense_strides(self.cutter.whole.outputs))
            first = position * problem.columns + start.columns
            ranges["dst"], dst_base = self.dst.bind(first, dst_span)
        else:
            ranges["dst"], dst_base = sums_out.bind(0, dst_span)
        if sums_in is not None:
            ranges["residual"], _ = sums_in.bind(0, dst_span)
        bias_base = 0
        if is_last and problem.has_bias:
            bias = self._floats("bias", problem.columns)
            ranges["bias"], bias_base = bias.bind(start.columns, size.columns)

        params |= {
            "positions": math.prod(size.outputs),
            "dst_size": size.outputs[1:],
            "dst_base": dst_base // dst_width,
            "dst_stride": problem.columns // dst_width,
            "bias_base": bias_base // 4,
            "workgroups": workgroups,
            "zero": 0,
        }
        shader = Shader.of(
            self.tile.template,
            tile=self.tile,
            kernel=size.reduction[:3],
            stride=problem.stride,
            dilation=problem.dilation,
            channels=size.reduction[3],
            columns=size.columns,
            src_width=src_width,
            dst_width=dst_width,
            has_bias="bias" in ranges,
            has_residual="residual" in ranges,
            activation=problem.activation if is_last else "identity",
        )
        grid = fold_grid(workgroups, self.limits)
        return Dispatch(shader, ranges, params, grid, self.cutter.work(size))

    def _bind_src(self, start: Piece, size: Piece, width: int) -> tuple[Range, dict[str, Param]]:
        """Bind the box of src that a piece's windows cover. All else is padding to that piece."""
        problem, strides = self.problem, self.cutter.src_strides
        corner, box, origin = [], [], []
        for axis, halo in enumerate(self.cutter.halo(size)):
            first = (
                start.outputs[1 + axis] * problem.stride[axis]
                + start.reduction[axis] * problem.dilation[axis]
                - problem.padding[axis]
            )
            corner.append(max(first, 0))
            box.append(max(min(first + halo, problem.src_size[axis]) - corner[axis], 0))
            origin.append(first - corner[axis])
        if 0 in box or problem.channels == 0:
            box, (bound, base) = [0, 0, 0], self.src.bind(0, 0)
        else:
            bound, base = self.src.bind(
                dot((start.outputs[0], *corner, start.reduction[3]), strides),
                span((size.outputs[0], *box, size.reduction[3]), strides),
            )
        return bound, {
            "src_size": tuple(box),
            "src_base": base // width,
            "src_image_stride": strides[0] // width,
            "src_strides": tuple(stride // width for stride in strides[1:4]),
            "origin": tuple(origin),
        }


def _vector_width(total: int, first: int, count: int) -> int:
    """4 if these channels of every position are whole, aligned vectors, or else 1."""
    return 4 if total % 4 == first % 4 == count % 4 == 0 else 1
