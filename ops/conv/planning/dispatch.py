"""The dispatch of one piece: its bindings, its params and its shader's compile-time constants."""

import math
from collections.abc import Hashable, Mapping

from wgpu_backend.limits import WORK_PER_BYTE

from ...core.plan import Dispatch, Memory, Params, Ranges, Shader, Target, float_bits, fold_grid
from ...core.splitting import ceil_div, dense_strides, dot, span
from ...kernels.elementwise import RESULT
from ...kernels.expression import SRC
from ...kernels.teams import Team
from ..families.gemm import GemmTile
from .gathering import Gatherer
from .pieces import Piece, PieceSplitter

# The workgroup size of a light pass (see `transform_pass`), small enough for any device's limits.
PASS_THREADS = 32
ALONE = Team(PASS_THREADS)


class DispatchBuilder:
    """A builder of the dispatches for the piece of a convolution at `start`, of size `size`."""

    def __init__(self, splitter: PieceSplitter, start: Piece, size: Piece, target: Target) -> None:
        self.splitter, self.problem, self.tile = splitter, splitter.problem, splitter.tile
        self.start, self.size = start, size
        groups, columns = self.tile.kernel_filters(self.problem, size.filters)
        self.ranges: Ranges = {}
        self.params: Params = {
            "positions": math.prod(size.outputs),
            "dst_size": size.outputs[1:],
            "bias_base": 0,
            "zero": 0,
        }
        self.constants: dict[str, Hashable] = {
            "kernel": size.reduction[:3],
            "stride": self.problem.stride,
            "dilation": self.problem.dilation,
            "lanes": self.tile.lanes(self.problem, size.reduction[3]),
            "terms": self.tile.terms(self.problem, size.reduction),
            "has_half_lane": self.tile.lane_channels(self.problem) == 2 and size.reduction[3] % 2,
            "groups": groups,
            "team": None,
            "workgroup_room": target.limits.max_compute_workgroup_storage_size,
            "columns": columns,
            "group_columns": size.filters[1],
            "packed_columns": splitter.packed_shape(size)[-1],
        }
        self._bind_src()
        self._bind_prologue()
        self._describe_arithmetic()

    def gather(self, gatherer: Gatherer, states: Memory) -> None:
        """Make the dispatch that finishes the outputs also write their moments to `states`."""
        self.ranges["moments"] = states.everything
        self.params |= gatherer.params(self.start.outputs)
        self.constants["team"] = gatherer.team

    def convolve(
        self, packed: Ranges, sums_in: Memory | None = None, sums_out: Memory | None = None
    ) -> Dispatch:
        """Return the dispatch that runs the tile's kernel on the piece.

        Args:
            packed: The bindings of the packed weights, from `pack`.
            sums_in: The partial sums of the previous pass, if the reduction is split.
            sums_out: Where to store partial sums for the next pass. If None, dst is written.
        """
        problem, size, tile = self.problem, self.size, self.tile
        self._bind_results(sums_in, sums_out)
        shader = Shader.of(tile.template, tile=tile, **self.constants)
        workgroups = tile.workgroups(problem, size.outputs, size.filters)
        products = (
            math.prod(size.outputs + size.reduction + size.filters) if problem.channels else 0
        )
        return self._dispatch(shader, packed, workgroups, self.splitter.work(size), products)

    def transform_pass(
        self,
        template: str,
        threads: int,
        scratch: Mapping[str, Memory],
        team: Team = ALONE,
        **constants: Hashable,
    ) -> Dispatch:
        """Return the dispatch of a light pass, which runs before or after a scheme's tile.

        Its shader either transforms the piece's src into scratch, or takes scratch through the
        epilogue to dst. `threads` counts the threads of the whole dispatch.
        """
        self._bind_results(None, None)
        shader = Shader.of(template, threads=team.threads, **self.constants, **constants)
        ranges = {name: memory.everything for name, memory in scratch.items()}
        work = WORK_PER_BYTE * sum(memory.nbytes for memory in scratch.values())
        return self._dispatch(shader, ranges, ceil_div(threads, team.threads), work)

    def _dispatch(
        self, shader: Shader, ranges: Ranges, workgroups: int, work: int, products: int = 0
    ) -> Dispatch:
        params = self.params | {"workgroups": workgroups}
        grid = fold_grid(workgroups, self.splitter.limits)
        return Dispatch(shader, self.ranges | ranges, params, grid, work, products)

    def _src_unit(self) -> int:
        """Return how many channels one load reads: as many as stay aligned in every pixel."""
        problem, start, size = self.problem, self.start, self.size
        if problem.src_is_planar:
            return 1
        if self.tile.joins_groups and problem.channels == problem.columns == 1:
            # A load spans four groups of one channel.
            return _widest((4,), problem.groups, start.filters[0], size.filters[0])
        if self.tile.joins_groups and size.filters[1] % 4:
            # A quad of columns straddles groups, so each column loads for itself.
            return 1
        lane = self.tile.lane_channels(problem)
        has_pairs = isinstance(self.tile, GemmTile) and problem.src.dtype.name == "float32"
        units = (4, 2) if has_pairs else (4 * lane, lane)
        return _widest(units, problem.channels, start.reduction[3], size.reduction[3])

    def _bind_src(self) -> None:
        """Bind the box of src that the piece reads. The piece treats all else as padding."""
        problem, start, size = self.problem, self.start, self.size
        src, strides, unit = self.splitter.src, self.splitter.src_strides, self._src_unit()
        corner, box, origin = self.splitter.src_box(start, size)
        if 0 in box:
            self.ranges["src"], base = src.bind(0, 0)
        else:
            first = dot((start.outputs[0], *corner, start.filters[0], start.reduction[3]), strides)
            length = span((size.outputs[0], *box, size.filters[0], size.reduction[3]), strides)
            self.ranges["src"], base = src.bind(first, length)
        self.params |= {
            "src_size": box,
            "src_base": base // unit,
            "src_image_stride": strides[0] // unit,
            "src_strides": tuple(stride // unit for stride in strides[1:4]),
            "src_group_stride": strides[4] // unit,
            "src_channel_stride": strides[5],
            "origin": origin,
        }
        self.constants |= {
            "src_dtype": problem.src.dtype.name,
            "src_unit": unit,
            "src_is_planar": problem.src_is_planar,
            "is_pointwise": problem.is_pointwise and not problem.src_is_planar,
            "src_width": max(unit // self.tile.lane_channels(problem), 1),
        }

    def _bind_prologue(self) -> None:
        problem, tables = self.problem, []
        for number, (name, info) in enumerate(problem.prologue_operands.items()):
            (images, groups), binding = info.shape, f"table_{number}"
            self.ranges[binding] = Memory.of(name, info, self.splitter.limits).everything
            repeat, is_by_image = problem.channels // groups, images > 1
            tables.append((binding, info.dtype.name, repeat, is_by_image))
        expression, constants = problem.prologue.for_shader(["src", *problem.prologue_operands])
        self.params |= {"prologue_constants": constants, "first_image": self.start.outputs[0]}
        self.constants["prologue"] = None if problem.prologue == SRC else expression
        self.constants["prologue_operands"] = tuple(tables)

    def _bind_results(self, sums_in: Memory | None, sums_out: Memory | None) -> None:
        """Bind everything that the epilogue reads and writes, including partial sums."""
        problem, start, size = self.problem, self.start, self.size
        all_columns, own_columns = problem.tensor_groups * problem.columns, math.prod(size.filters)
        first_column = dot(start.filters, (problem.columns, 1))
        is_last = sums_out is None
        is_planar = problem.dst_is_planar and is_last
        _, columns = self.tile.kernel_filters(problem, size.filters)
        width = 1 if is_planar else _widest((4,), all_columns, first_column, columns)
        sums_dtype = "int32" if problem.requantization else "float32"
        sums_length = math.prod(size.outputs) * own_columns
        if sums_out is None:
            strides, dst_dtype = self.splitter.dst_strides, problem.dst.dtype.name
            first = problem.dst_start * self.splitter.phase_strides[-1]
            first += dot(start.outputs + start.filters, strides)
            length = self.splitter.dst_span(size)
            self.ranges["dst"], dst_base = self.splitter.dst.bind(first, length)
        else:
            strides, dst_dtype = dense_strides((*size.outputs, own_columns)), sums_dtype
            self.ranges["dst"], dst_base = sums_out.bind(0, sums_length)
        if sums_in is not None:
            self.ranges["carried"], _ = sums_in.bind(0, sums_length)
        bound_columns = min(own_columns, all_columns)
        self._bind_epilogue(is_last, first_column % all_columns, bound_columns, width)
        self.params |= {
            "dst_base": dst_base // width,
            "dst_image_stride": strides[0] // width,
            "dst_strides": tuple(stride // width for stride in strides[1:4]),
            "dst_channel_stride": strides[-1],
            "first_phase": start.filters[0],
            "phase_strides": tuple(stride // width for stride in self.splitter.phase_strides),
            "carried_stride": own_columns // width,
        }
        self.constants |= {
            "dst_dtype": dst_dtype,
            "dst_width": width,
            "phases": problem.joined_phases if is_last else None,
            "dst_is_planar": is_planar,
            "dst_has_gaps": is_planar or (is_last and not self._fills_its_span()),
            "carried_dtype": None if sums_in is None else sums_dtype,
        }

    def _fills_its_span(self) -> bool:
        """Return whether the piece's positions are consecutive in dst.

        Winograd's pieces can be any box, so they may not be.
        """
        outputs, whole = self.size.outputs, self.splitter.whole.outputs
        is_run = span(outputs, dense_strides(whole)) == math.prod(outputs)
        return is_run and self.problem.dst_steps == (1, 1, 1)

    def _bind_epilogue(self, is_last: bool, first_column: int, columns: int, width: int) -> None:
        """Bind the bias and the operands. Only the last pass of a reduction has any."""
        problem = self.problem
        epilogue, operands = (problem.epilogue, problem.operands) if is_last else (RESULT, {})
        names = {f"operand_{number}": name for number, name in enumerate(operands)}
        if is_last and "bias" in problem.inputs:
            names["bias"] = "bias"
        bound = []
        for binding, name in names.items():
            info = problem.inputs[name]
            if is_list := len(info.shape) == 1:
                memory = Memory.of(name, info, self.splitter.limits)
                self.ranges[binding], base = memory.bind(first_column, columns)
                self.params[f"{binding}_base"] = base // width
            else:
                self.ranges[binding] = self.ranges["dst"]._replace(name=name)
            bound.append((binding, info.dtype.name, is_list))
        expression, self.params["constants"] = epilogue.for_shader(["result", *operands])
        self.constants |= {
            "expression": expression,
            "operands": tuple(bound[: len(operands)]),
            "bias_dtype": problem.inputs["bias"].dtype.name if "bias" in names else None,
        }

    def _describe_arithmetic(self) -> None:
        problem, requantization = self.problem, self.problem.requantization
        in_words = {4: "dot", 2: "matrix"}.get(self.tile.lane_channels(problem))
        self.constants |= {
            "arithmetic": in_words or ("integer" if requantization else "float"),
            "short_sum": self.tile.short_sum(problem),
            "is_fixed_point": bool(requantization and requantization.is_fixed_point),
            "always_shrinks": bool(requantization and requantization.always_shrinks),
            "has_weights_zero": bool(requantization and requantization.weights_zero),
        }
        if requantization:
            self.params |= {
                "src_zero": requantization.src_zero,
                "weights_zero": requantization.weights_zero,
                "dst_zero": requantization.dst_zero,
                "dst_bounds": requantization.dst_bounds,
                "dst_scale": float_bits(requantization.dst_scale),
            }


def _widest(units: tuple[int, ...], *counts: int) -> int:
    """Return the first of `units` that divides all the counts, or 1 if none does."""
    return next((unit for unit in units if math.gcd(*counts) % unit == 0), 1)
