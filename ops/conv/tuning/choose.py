"""The built-in rule that chooses a convolution's kernel, and the candidates for tuning."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import Limits

from ...core.plan import Target
from ..families.direct import DepthwiseTile, DirectTile
from ..families.gemm import GemmTile, RegisterTile
from ..families.matrices import SubgroupTile
from ..families.patch import PatchTile
from ..families.stem import StemTile
from ..families.tile import WORD_BYTES, MatrixTile, StripTile, Tile
from ..planning.kernel import Kernel, tile_of
from ..problem import ConvProblem
from ..schemes.split_k import SplitK
from ..schemes.winograd import Winograd
from .costs import SPEEDS, STEM_SPEEDS, WINOGRAD_PATCH_SPEEDS, matrix_tiles, microseconds, parts_of

# The speed of each tile when it has plenty of work. Only the ratios matter.
REGISTER_SPEEDS: dict[Tile, float] = {
    RegisterTile(rows=32, columns=32, thread_rows=4): 20,
    RegisterTile(rows=64, columns=16, thread_rows=8): 16,
}
DIRECT_TILES = tuple(DirectTile(thread_rows=rows, strips=64) for rows in (8, 4, 2, 1))
DEPTHWISE_TILES = tuple(DepthwiseTile(thread_rows=rows, strips=128) for rows in (8, 4, 1))
TILES: tuple[Tile, ...] = (*SPEEDS, *REGISTER_SPEEDS, *DIRECT_TILES, *DEPTHWISE_TILES)

GEMM_TILES = tuple(tile for tile in SPEEDS if isinstance(tile, GemmTile))
SLICES = (2, 4, 8, 16, 32)
FOR_GPUS: tuple[Kernel, ...] = (
    *SPEEDS,
    *STEM_SPEEDS,
    *WINOGRAD_PATCH_SPEEDS,
    *(Winograd(tile, is_deep) for is_deep in (False, True) for tile in GEMM_TILES),
    *(SplitK(tile, n) for n in SLICES for tile in SPEEDS if tile.columns >= 64),
)
FOR_CPUS: tuple[Kernel, ...] = (*REGISTER_SPEEDS, *map(Winograd, REGISTER_SPEEDS))

WORKGROUPS_TO_FILL_CPU = 16
# A light pass's fixed cost and its cost per word, in the units of 1 / REGISTER_SPEEDS.
CPU_COST_OF_A_PASS = 1e5
CPU_COST_OF_A_WORD = 0.5
# The vectors that a thread of a patch may fetch ahead, on a GPU with few registers.
MAX_LIGHT_LOADS = 10
# The most sums of a thread, and matrices of sums of a subgroup, in a tile that counts as light.
MAX_LIGHT_SUMS, MAX_LIGHT_MATRICES = 32, 4
# The number of GPU kernels that the tuner tries, from the top of the cost model's ranking.
SHORTLIST = 10
# A graph asks several times for each layer, and ranking its kernels takes milliseconds.
REMEMBERED_CHOICES = 1024


def choose_kernel(problem: ConvProblem, target: Target) -> Kernel:
    """Return the kernel that the built-in rule picks for a convolution on this target."""
    return _chosen(problem.alone(), target)


@functools.lru_cache(REMEMBERED_CHOICES)
def _chosen(problem: ConvProblem, target: Target) -> Kernel:
    limits = target.limits
    weights_per_tap = problem.channels * problem.columns
    has_few_channels = problem.columns <= 16 and weights_per_tap <= _few_weights(target)
    has_narrow_groups = problem.groups > 1 and (problem.channels == 1 or problem.columns <= 8)
    depthwise = _longest_strip(DEPTHWISE_TILES, problem, affordable=4 if target.is_software else 8)
    direct = _longest_strip(DIRECT_TILES, problem, _rows_that_fit_registers(problem, target))

    if has_narrow_groups and depthwise.suits(problem, limits):
        return depthwise
    if has_few_channels and problem.groups == 1 and direct.suits(problem, limits):
        return direct
    ranked = iter(()) if target.is_software else _ranked_for_gpu(problem, target)
    if fastest := next(ranked, None):
        kernels = itertools.chain([fastest], ranked)
        is_roomy = not target.has_few_registers
        return next((k for k in kernels if is_roomy or _fits_128_registers(k, problem)), fastest)
    return min(
        _suitable(FOR_CPUS, problem, target),
        key=lambda kernel: _cpu_cost(kernel, problem) * waste_of(kernel, problem, limits),
    )


def candidates(problem: ConvProblem, target: Target) -> list[Kernel]:
    """Return the kernels that the tuner should try, starting with a plain one as its reference."""
    if target.is_software:
        kernels = [*FOR_CPUS, *on_matrix_units(target.matrix_shape)[:1]]
    else:
        kernels = [*REGISTER_SPEEDS, *itertools.islice(_ranked_for_gpu(problem, target), SHORTLIST)]
    if problem.groups > 1 and problem.channels * problem.columns <= 256:
        kernels += DEPTHWISE_TILES
    few_weights = 2 * _few_weights(target)
    if problem.groups == 1 and problem.channels * problem.columns <= few_weights:
        kernels += DIRECT_TILES
    return _suitable(kernels, problem, target)


@functools.cache
def kernels_by_name(shape: MatrixShape | None) -> dict[str, Kernel]:
    """Return every kernel for an adapter with this matrix shape, by its name in tuning files."""
    return {str(each): each for each in (*TILES, *FOR_GPUS, *FOR_CPUS, *on_matrix_units(shape))}


@functools.cache
def on_matrix_units(shape: MatrixShape | None) -> tuple[Kernel, ...]:
    """Return the kernels for matrix units of this shape, if any, with the smallest tile first."""
    if shape is None:
        return ()
    tiles = [*matrix_tiles(shape)]
    gemms = [tile for tile in tiles if type(tile) is SubgroupTile]
    # Winograd's transforms leave float32 values, whatever the layer's type.
    for_winograd = gemms if shape.operands == "f32" else []
    return (
        *tiles,
        *(SplitK(tile, n) for n in SLICES for tile in gemms),
        *(Winograd(tile, is_deep) for is_deep in (False, True) for tile in for_winograd),
    )


def _ranked_for_gpu(problem: ConvProblem, target: Target) -> Iterator[Kernel]:
    """Yield the GPU kernels that suit a convolution, the fastest by the cost model first.

    Fitting Winograd's method to the limits is slow, so that is checked only as each is yielded.
    """
    limits, times = target.limits, {}
    for kernel in *FOR_GPUS, *on_matrix_units(target.matrix_shape):
        if kernel.takes(problem) if isinstance(kernel, Winograd) else kernel.suits(problem, limits):
            times[kernel] = microseconds(kernel, problem, _slowness(tile_of(kernel), target))
    plain = min((t for k, t in times.items() if not isinstance(k, Winograd)), default=0)
    for kernel in sorted(times, key=times.__getitem__):
        gain = max(plain / times[kernel], 1)
        if kernel.suits(problem, limits) and waste_of(kernel, problem, limits) <= gain:
            yield kernel


def is_heavy(tile: Tile) -> bool:
    """Return whether a tile's threads hold so many sums that some GPUs run out of registers."""
    if isinstance(tile, SubgroupTile):
        return tile.blocks.matrices_down * tile.blocks.matrices_across > MAX_LIGHT_MATRICES
    if isinstance(tile, StemTile):
        return 4 * tile.thread_rows > MAX_LIGHT_SUMS
    if isinstance(tile, GemmTile | PatchTile):
        return tile.thread_rows * tile.thread_columns > MAX_LIGHT_SUMS
    return False


def _slowness(tile: Tile, target: Target) -> float:
    """Return the factor for a tile's time that the adapter's trial found."""
    factors = target.slowness
    if isinstance(tile, SubgroupTile):
        return factors.matrix * (factors.heavy_matrix if is_heavy(tile) else 1)
    return factors.heavy_plain if is_heavy(tile) else 1


def waste_of(kernel: Kernel, problem: ConvProblem, limits: Limits) -> float:
    """Return the factor by which cutting a convolution into pieces adds to a kernel's work."""
    return kernel.waste(problem, limits) if isinstance(kernel, Winograd) else 1


def _suitable(kernels: Sequence[Kernel], problem: ConvProblem, target: Target) -> list[Kernel]:
    return [kernel for kernel in kernels if kernel.suits(problem, target.limits)]


def _few_weights(target: Target) -> int:
    """Return the most weights per tap for which the built-in rule uses the direct kernel.

    A software adapter takes seconds to compile a direct kernel with more.
    """
    return 64 if target.is_software else 192


def _fits_128_registers(kernel: Kernel, problem: ConvProblem) -> bool:
    """Return whether AMD's compiler fits the kernel in 128 registers, as `make test-amd` shows."""
    tile = tile_of(kernel)
    if not isinstance(tile, GemmTile | PatchTile):
        return False
    # In 8 bits, a patch takes too many registers, as do the many loads per thread of a small
    # workgroup.
    if problem.requantization and (isinstance(tile, PatchTile) or tile.threads < 128):
        return False
    if isinstance(tile, PatchTile):
        lanes = tile.lanes(problem, max(problem.channels, 1))
        patch = tile.patch(problem.kernel, problem.stride, problem.dilation, lanes)
        if patch.src_loads + patch.weight_loads > MAX_LIGHT_LOADS:
            return False
    most_sums = 32 if problem.src.dtype.name == "float16" else 16
    return tile.thread_rows * tile.thread_columns <= most_sums


def _rows_that_fit_registers(problem: ConvProblem, target: Target) -> int:
    is_tiny = problem.columns <= 8 and problem.channels * problem.columns <= 32
    would_spill = target.has_few_registers and problem.requantization is not None
    return 8 if is_tiny and not would_spill else 4 if problem.columns <= 12 else 2


def _longest_strip(tiles: Sequence[StripTile], problem: ConvProblem, affordable: int) -> Tile:
    """Return the tile with the longest strip that `affordable` and the output's height allow.

    Longer strips reuse more of what they load.
    """
    available = problem.dst_size[1] // StripTile.spacing(problem.stride, problem.dilation)
    longest = max(min(affordable, available), 1)
    return next(tile for tile in tiles if tile.thread_rows <= longest)


def _cpu_cost(kernel: Kernel, problem: ConvProblem) -> float:
    """Estimate a kernel's cost on a software adapter, counting padded work and idle cores."""
    tile, inner, passes = parts_of(kernel, problem)
    assert isinstance(tile, MatrixTile)
    filters = inner.groups, inner.columns
    workgroups = max(tile.workgroups(inner, inner.outputs, filters), WORKGROUPS_TO_FILL_CPU)
    # Storing a sum takes as long as a few more terms.
    terms = math.prod(inner.kernel) * inner.channels + 4
    products = workgroups * tile.rows * tile.columns * terms
    moving = sum(CPU_COST_OF_A_PASS + nbytes / WORD_BYTES * CPU_COST_OF_A_WORD for nbytes in passes)
    return products / REGISTER_SPEEDS[tile] + moving
