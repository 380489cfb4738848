"""Which kernel runs, and with which tile."""

from collections.abc import Iterator, Sequence

from ..planning.steps import Target
from .costs import SPEEDS, microseconds
from .planner import Kernel
from .problem import ConvProblem
from .slices import Sliced
from .tiles import DepthwiseTile, DirectTile, GemmTile, MatrixTile, RegisterTile, StripTile, Tile
from .winograd import Winograd

# Each with its speed when it has plenty of work. Only the ratios matter.
REGISTER_SPEEDS: dict[MatrixTile, float] = {
    RegisterTile(rows=32, columns=32, thread_rows=4): 20,
    RegisterTile(rows=64, columns=16, thread_rows=8): 16,
}
DIRECT_TILES = tuple(DirectTile(thread_rows=rows, strips=64) for rows in (8, 4, 2, 1))
DEPTHWISE_TILES = tuple(DepthwiseTile(thread_rows=rows, strips=128) for rows in (8, 4, 1))
TILES: tuple[Tile, ...] = (*SPEEDS, *REGISTER_SPEEDS, *DIRECT_TILES, *DEPTHWISE_TILES)
SLICES = (2, 4, 8, 16, 32)

WORKGROUPS_TO_FILL_CPU = 16
# More sums than these, over all slices, fill any GPU.
MAX_SLICED_SUMS = 2**22
# On a CPU, Winograd's transforms cost more than they save for fewer channels.
MIN_WINOGRAD_CHANNELS_ON_CPU = 16


def choose_kernel(problem: ConvProblem, target: Target) -> Kernel:
    limits = target.limits
    weights_per_tap = problem.channels * problem.columns
    has_few_channels = problem.columns <= 16 and weights_per_tap <= _few_weights(target)
    has_narrow_groups = problem.groups > 1 and (problem.channels == 1 or problem.columns <= 8)
    depthwise = _longest_strip(DEPTHWISE_TILES, problem, affordable=4 if target.is_software else 8)
    direct = _longest_strip(DIRECT_TILES, problem, _rows_that_fit_registers(problem))

    if has_narrow_groups and depthwise.suits(problem, limits):
        return depthwise
    if has_few_channels and problem.groups == 1 and direct.suits(problem, limits):
        return direct
    if not target.is_software and (kernels := _matrix_kernels_for_gpu(problem, target)):
        return min(kernels, key=lambda kernel: microseconds(kernel, problem))
    registers = _fastest_registers(problem, target)
    is_wide = min(problem.channels, problem.columns) >= MIN_WINOGRAD_CHANNELS_ON_CPU
    if is_wide and Winograd(registers).suits(problem, limits):
        return Winograd(registers)
    return registers


def candidates(problem: ConvProblem, target: Target) -> list[Kernel]:
    """The kernels that may be worth a try, a plain one first."""
    kernels: list[Kernel] = [*REGISTER_SPEEDS]
    if target.is_software:
        kernels += map(Winograd, REGISTER_SPEEDS)
    else:
        kernels += _matrix_kernels_for_gpu(problem, target)
    if problem.groups > 1 and problem.channels * problem.columns <= 256:
        kernels += DEPTHWISE_TILES
    few_weights = 2 * _few_weights(target)
    if problem.groups == 1 and problem.channels * problem.columns <= few_weights:
        kernels += DIRECT_TILES
    return [kernel for kernel in kernels if kernel.suits(problem, target.limits)]


def _matrix_kernels_for_gpu(problem: ConvProblem, target: Target) -> list[Kernel]:
    kernels: list[Kernel] = [*SPEEDS]
    kernels += (Winograd(tile) for tile in SPEEDS if isinstance(tile, GemmTile))
    kernels += _sliced(problem)
    return [kernel for kernel in kernels if kernel.suits(problem, target.limits)]


def _sliced(problem: ConvProblem) -> Iterator[Sliced]:
    sums = problem.dst.nbytes // problem.dst.dtype.itemsize
    for slices in SLICES:
        if sums * slices <= MAX_SLICED_SUMS and problem.channels % (8 * slices) == 0:
            yield from (Sliced(tile, slices) for tile in SPEEDS if tile.columns == 64)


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


def _fastest_registers(problem: ConvProblem, target: Target) -> Tile:
    """Discount each tile's speed for the padding it computes and the cores it leaves idle."""
    outputs, filters = (problem.batch, *problem.dst_size), (problem.groups, problem.columns)

    def time(tile: MatrixTile) -> float:
        workgroups = max(tile.workgroups(problem, outputs, filters), WORKGROUPS_TO_FILL_CPU)
        return workgroups * tile.rows * tile.columns / REGISTER_SPEEDS[tile]

    return min((tile for tile in REGISTER_SPEEDS if tile.suits(problem, target.limits)), key=time)
