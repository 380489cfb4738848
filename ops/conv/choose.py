"""Which kernel runs, and with which tile."""

from collections.abc import Sequence

from ..planning.steps import Target
from .problem import ConvProblem
from .tiles import DepthwiseTile, DirectTile, GemmTile, MatrixTile, RegisterTile, StripTile, Tile

# Each tile with its speed when it has plenty of work. Only the ratios within a family matter.
GEMM_SPEEDS: dict[MatrixTile, float] = {
    GemmTile(rows=64, columns=128, depth=16, thread_rows=8, thread_columns=8): 39,
    GemmTile(rows=64, columns=64, depth=16, thread_rows=8, thread_columns=4): 35,
    GemmTile(rows=128, columns=32, depth=16, thread_rows=8, thread_columns=4): 33,
    GemmTile(rows=128, columns=16, depth=16, thread_rows=8, thread_columns=4): 26,
    GemmTile(rows=32, columns=64, depth=32, thread_rows=4, thread_columns=4): 32,
    GemmTile(rows=32, columns=32, depth=32, thread_rows=4, thread_columns=4): 26,
}
REGISTER_SPEEDS: dict[MatrixTile, float] = {
    RegisterTile(rows=32, columns=32, thread_rows=4): 20,
    RegisterTile(rows=64, columns=16, thread_rows=8): 16,
}
DIRECT_TILES = tuple(DirectTile(thread_rows=rows, strips=64) for rows in (8, 4, 2, 1))
DEPTHWISE_TILES = tuple(DepthwiseTile(thread_rows=rows, strips=128) for rows in (8, 4, 1))
TILES: tuple[Tile, ...] = (*GEMM_SPEEDS, *REGISTER_SPEEDS, *DIRECT_TILES, *DEPTHWISE_TILES)

# WebGPU doesn't say how large a GPU is. This many keep the largest busy, and cost others little.
WORKGROUPS_TO_FILL_GPU = 384
WORKGROUPS_TO_FILL_CPU = 16


def choose_tile(problem: ConvProblem, target: Target) -> Tile:
    weights_per_tap = problem.channels * problem.columns
    has_few_channels = problem.columns <= 16 and weights_per_tap <= _few_weights(target)
    has_narrow_groups = problem.groups > 1 and (problem.channels == 1 or problem.columns <= 8)
    depthwise = _longest_strip(DEPTHWISE_TILES, problem, affordable=4 if target.is_software else 8)
    direct = _longest_strip(DIRECT_TILES, problem, _rows_that_fit_registers(problem))
    gemms, registers = (
        {tile: speed for tile, speed in speeds.items() if tile.runs_within(target.limits)}
        for speeds in (GEMM_SPEEDS, REGISTER_SPEEDS)
    )

    if has_narrow_groups and depthwise.runs_within(target.limits):
        return depthwise
    if has_few_channels and problem.groups == 1 and direct.runs_within(target.limits):
        return direct
    if target.is_software or not gemms:
        return _fastest(registers, problem, WORKGROUPS_TO_FILL_CPU)
    return _fastest(gemms, problem, WORKGROUPS_TO_FILL_GPU)


def candidates(problem: ConvProblem, target: Target) -> list[Tile]:
    """The tiles that may be worth a try, a plain one first."""
    tiles: list[Tile] = [*REGISTER_SPEEDS]
    if not target.is_software:
        tiles += GEMM_SPEEDS
    if problem.groups > 1 and problem.channels * problem.columns <= 256:
        tiles += DEPTHWISE_TILES
    few_weights = 2 * _few_weights(target)
    if problem.groups == 1 and problem.channels * problem.columns <= few_weights:
        tiles += DIRECT_TILES
    return [tile for tile in tiles if tile.runs_within(target.limits)]


def _few_weights(target: Target) -> int:
    """A software adapter takes seconds to compile a direct kernel of more weights for each tap."""
    return 64 if target.is_software else 192


def _rows_that_fit_registers(problem: ConvProblem) -> int:
    is_tiny = problem.columns <= 8 and problem.channels * problem.columns <= 32
    return 8 if is_tiny else 4 if problem.columns <= 12 else 2


def _longest_strip(tiles: Sequence[StripTile], problem: ConvProblem, affordable: int) -> Tile:
    """Longer strips reuse more of what they load, until the rows run out."""
    available = problem.dst_size[1] // StripTile.spacing(problem.stride, problem.dilation)
    longest = max(min(affordable, available), 1)
    return next(tile for tile in tiles if tile.thread_rows <= longest)


def _fastest(speeds: dict[MatrixTile, float], problem: ConvProblem, to_fill: int) -> Tile:
    """Discount each tile's speed for the padding it computes and the cores it leaves idle."""
    outputs, filters = (problem.batch, *problem.dst_size), (problem.groups, problem.columns)

    def time(tile: MatrixTile) -> float:
        workgroups = max(tile.workgroups(problem, outputs, filters), to_fill)
        terms = tile.terms(problem, (*problem.kernel, problem.channels))
        return (
            workgroups
            * tile.rows
            * tile.columns
            * tile.packed_shape(terms, filters)[0]
            / speeds[tile]
        )

    return min(speeds, key=time)
