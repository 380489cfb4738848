"""The cost model, which estimates a matrix kernel's time in microseconds on a large GPU.

WebGPU doesn't say how large or fast a GPU is, so the constants are an H100's. They are a
least-squares fit to the logarithms of about 1,500 timings of these kernels on 159 layers. The
stems' constants come from an H200's timings on 20 layers, fitted to match the others, and a few
tiles' speeds are set from such timings.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import VECTOR_BYTES

from ...core.splitting import ceil_div
from ..families.gemm import GemmTile
from ..families.matrices import Blocks, MatrixStemTile, SubgroupTile
from ..families.matrix_patch import MatrixPatchTile
from ..families.patch import PatchTile, WinogradPatchTile
from ..families.stem import StemTile
from ..families.tile import WORD_BYTES, Tile
from ..planning.kernel import Kernel
from ..problem import ConvProblem

# The speed of each tile in millions of products per microsecond, before the overheads below.
SPEEDS: dict[GemmTile | PatchTile, float] = {
    GemmTile(rows=64, columns=128, depth=16, thread_rows=8, thread_columns=8): 26.2,
    GemmTile(rows=128, columns=64, depth=16, thread_rows=8, thread_columns=8): 26.9,
    GemmTile(rows=64, columns=64, depth=16, thread_rows=8, thread_columns=4): 24.9,
    GemmTile(rows=128, columns=32, depth=16, thread_rows=8, thread_columns=4): 26.4,
    GemmTile(rows=128, columns=16, depth=16, thread_rows=8, thread_columns=4): 25.8,
    GemmTile(rows=64, columns=32, depth=16, thread_rows=4, thread_columns=4): 24.5,
    GemmTile(rows=32, columns=128, depth=16, thread_rows=4, thread_columns=8): 23,
    GemmTile(rows=32, columns=64, depth=32, thread_rows=4, thread_columns=4): 22,
    GemmTile(rows=32, columns=32, depth=32, thread_rows=4, thread_columns=4): 23,
    PatchTile(thread_rows=8, strips=8, columns=128, depth=8, thread_columns=8): 25,
    PatchTile(thread_rows=8, strips=8, columns=64, depth=8, thread_columns=4): 26.4,
    PatchTile(thread_rows=8, strips=16, columns=32, depth=16, thread_columns=4): 26.1,
    PatchTile(thread_rows=8, strips=16, columns=32, depth=8, thread_columns=8): 25.8,
    PatchTile(thread_rows=8, strips=16, columns=24, depth=8, thread_columns=4): 21.5,
    PatchTile(thread_rows=8, strips=32, columns=16, depth=8, thread_columns=4): 26.3,
    PatchTile(thread_rows=4, strips=8, columns=32, depth=16, thread_columns=4): 23.5,
}
# The speed is in a plain patch's products. It is set low, so that a tie goes to the `Winograd`
# scheme, which can also fuse norms.
WINOGRAD_PATCH_SPEEDS: dict[GemmTile | PatchTile, float] = {
    WinogradPatchTile(thread_rows=12, strips=16, columns=32, depth=8, thread_columns=4): 28,
}
STEM_SPEEDS = {
    StemTile(height=16, width=16, columns=32, thread_rows=16): 24,
    StemTile(height=16, width=8, columns=64, thread_rows=16): 23.2,
    StemTile(height=8, width=16, columns=32, thread_rows=8): 23.5,
}
# In each table of tiles for matrix units, the smallest comes first.
MATRIX_SPEEDS: dict[Blocks, float] = {
    Blocks(2, 2, 1, 1, steps=4): 131,
    Blocks(4, 1, 2, 1, steps=2): 96.1,
    Blocks(4, 1, 2, 2, steps=2): 521,
    Blocks(2, 2, 2, 2, steps=2): 265,
    Blocks(2, 2, 4, 2, steps=2): 397,
    Blocks(2, 2, 4, 4, steps=2): 262,
    Blocks(2, 4, 4, 2, steps=2): 287,
    Blocks(4, 2, 2, 4, steps=4): 290,
    Blocks(2, 4, 3, 2, steps=4): 230,
}
MATRIX_PATCH_SPEEDS: dict[Blocks, float] = {
    Blocks(4, 1, 4, 1, steps=1): 180,
    Blocks(8, 1, 2, 2, steps=1): 237,
    Blocks(4, 2, 4, 2, steps=1): 253,
    Blocks(8, 2, 4, 2, steps=1): 286,
    Blocks(4, 4, 7, 1, steps=1): 273,
    Blocks(4, 4, 4, 2, steps=1): 266,
}
MATRIX_STEM_SPEEDS: dict[Blocks, float] = {
    Blocks(4, 1, 2, 2, steps=1): 160,
    Blocks(2, 2, 4, 2, steps=1): 330,
}
CORES = 132
# The workgroup memory and registers of one core. Under CUDA it has over four times that memory.
CORE_BYTES = 48 * 2**10
CORE_REGISTERS = 2**16
# The fixed cost of a dispatch on the GPU and on the host, in microseconds.
DISPATCH = 3.5
HOST_PER_DISPATCH = 9.0
BYTES_PER_MICROSECOND = 2.9e6
# A workgroup's overheads, counted as extra terms: for each stage, and to start and finish. The
# latter grows with a thread's sums, since the more it holds, the fewer other threads can hide its
# latency. A stem has one figure for both.
TERMS_PER_STAGE = 0.067
TERMS_PER_SUM = 0.29
TERMS_PER_STEM = 11.5
# The cost, in products, of loading a value of src into a stage: as part of a vector, or alone.
LOAD_IN_VECTOR = 11
LOAD_ALONE = 19
# The latencies of a workgroup that runs alone: it waits for memory once and in each stage, and for
# each product of a thread.
WAIT_ONCE = 1.3
WAIT_PER_STAGE = 0.3
WAIT_PER_PRODUCT = 3.1e-4
# The same costs for matrix units, all in microseconds. Loads are per word, and finishing per sum.
MATRIX_LOAD_IN_VECTOR = 7.2e-7
MATRIX_LOAD_ALONE = 9.5e-7
MATRIX_STEM_LOAD = 3.3e-7
MATRIX_FINISH = 8.0e-7
MATRIX_WAIT_PER_STAGE = 0.17
MATRIX_WAIT_PER_PRODUCT = 1.7e-4


def matrix_tiles(shape: MatrixShape) -> Iterator[SubgroupTile]:
    """Yield each tile for matrix units that has a speed above, on matrices of this shape."""
    yield from (SubgroupTile.of(blocks, shape) for blocks in MATRIX_SPEEDS)
    yield from (MatrixPatchTile.of(blocks, shape) for blocks in MATRIX_PATCH_SPEEDS)
    yield from (MatrixStemTile.of(blocks, shape) for blocks in MATRIX_STEM_SPEEDS)


def has_cost(tile: Tile) -> bool:
    """Return whether the model covers a tile. The others are chosen by simpler rules."""
    return isinstance(tile, GemmTile | PatchTile | StemTile | SubgroupTile)


def microseconds(kernel: Kernel, problem: ConvProblem, slowness: float = 1) -> float:
    """Estimate how long a kernel takes on a convolution, including the host's overhead.

    `slowness` multiplies the time of its tile, but not of a scheme's light passes.
    """
    tile, inner, passes = parts_of(kernel, problem)
    moving = sum(DISPATCH + nbytes / BYTES_PER_MICROSECOND for nbytes in passes)
    on_gpu = moving + slowness * _tile_microseconds(tile, inner)
    # Where the host is the limit, the GPU's time still breaks ties.
    return max(on_gpu, on_gpu / 10 + HOST_PER_DISPATCH * (1 + len(passes)))


def parts_of(kernel: Kernel, problem: ConvProblem) -> tuple[Tile, ConvProblem, list[int]]:
    """Return a kernel's tile, the convolution that it runs, and the bytes each light pass moves."""
    if isinstance(kernel, Tile):
        return kernel, problem, []
    inner = kernel.inner(problem)
    before = [] if inner.src == problem.src else [problem.src.nbytes + inner.src.nbytes]
    return kernel.tile, inner, [*before, inner.dst.nbytes + problem.dst.nbytes]


class StageCost(NamedTuple):
    """The cost of one stage: the work of a workgroup between two barriers."""

    terms: int
    nbytes: int  # of workgroup memory
    sums: int  # of a thread
    # In microseconds, with all cores at work: for each stage, and to start and finish.
    busy: float
    busy_once: float
    # The microseconds for a stage when the workgroup has a core to itself.
    alone: float


def _tile_microseconds(tile: Tile, problem: ConvProblem) -> float:
    """Estimate the microseconds of a tile's dispatch.

    The estimate is a smooth maximum of three bounds: arithmetic throughput, the workgroups'
    latency, and memory bandwidth.
    """
    lanes = tile.lanes(problem, max(problem.channels, 1))
    if isinstance(tile, SubgroupTile):
        stage = _stage_on_matrix_units(tile, problem)
    elif isinstance(tile, StemTile):
        stage = _stem_stage(tile, problem, lanes)
    else:
        assert isinstance(tile, GemmTile | PatchTile)
        stage = _plain_stage(tile, problem, lanes)
    stages = ceil_div(math.prod(problem.kernel) * lanes, stage.terms)
    filters = problem.groups, problem.columns
    per_core = ceil_div(tile.workgroups(problem, problem.outputs, filters), CORES)
    registers = tile.threads * min(stage.sums + 64, 255)
    at_once = max(min(CORE_BYTES // stage.nbytes, CORE_REGISTERS // registers), 1)
    weight_bytes = WORD_BYTES * stages * stage.terms * math.prod(filters)
    return DISPATCH + math.hypot(
        per_core * CORES * (stages * stage.busy + stage.busy_once),
        ceil_div(per_core, at_once) * (stages * stage.alone + WAIT_ONCE),
        (problem.src.nbytes + weight_bytes + problem.dst.nbytes) / BYTES_PER_MICROSECOND,
    )


def _plain_stage(tile: GemmTile | PatchTile, problem: ConvProblem, lanes: int) -> StageCost:
    if isinstance(tile, PatchTile):
        patch = tile.patch(problem.kernel, problem.stride, problem.dilation, lanes)
        terms, nbytes = patch.taps * patch.terms, patch.workgroup_bytes
        loads = tile.threads * patch.src_loads * min(patch.terms, 4)
    else:
        terms, loads, nbytes = tile.depth, tile.rows * tile.depth, tile.workgroup_bytes
    speeds = WINOGRAD_PATCH_SPEEDS if isinstance(tile, WinogradPatchTile) else SPEEDS
    sums, speed = tile.thread_rows * tile.thread_columns, speeds[tile] * 1e6
    load = LOAD_IN_VECTOR if lanes % 4 == 0 and not problem.src_is_planar else LOAD_ALONE
    return StageCost(
        terms,
        nbytes,
        sums,
        busy=(tile.threads * sums * (terms + TERMS_PER_STAGE) + loads * load) / speed,
        busy_once=tile.threads * sums * sums * TERMS_PER_SUM / speed,
        alone=WAIT_PER_STAGE + WAIT_PER_PRODUCT * sums * terms,
    )


def _stem_stage(tile: StemTile, problem: ConvProblem, lanes: int) -> StageCost:
    stem = tile.stem(problem.kernel, problem.stride, problem.dilation, lanes)
    sums, speed = 4 * tile.thread_rows, STEM_SPEEDS[tile] * 1e6
    return StageCost(
        stem.terms,
        VECTOR_BYTES * stem.bundles,
        sums,
        busy=(tile.threads * sums * stem.terms + 4 * stem.bundles * LOAD_ALONE) / speed,
        busy_once=tile.threads * sums * TERMS_PER_STEM / speed,
        alone=WAIT_PER_STAGE + WAIT_PER_PRODUCT * sums * stem.terms,
    )


def _stage_on_matrix_units(tile: SubgroupTile, problem: ConvProblem) -> StageCost:
    # Lanes that are not in vectors are loaded alone, and in two halves if they are not aligned.
    per_word = tile.shape.per_word
    alone = MATRIX_LOAD_ALONE * (1 + problem.channels % per_word)
    load = MATRIX_LOAD_IN_VECTOR if problem.channels % tile.shape.per_vector == 0 else alone
    terms, pixels, nbytes = tile.depth, tile.rows, tile.workgroup_bytes
    if isinstance(tile, MatrixPatchTile):
        patch = tile.patch(problem.kernel, problem.stride, problem.dilation)
        terms, pixels = tile.depth * math.prod(patch.taps), patch.height * patch.width
        nbytes, speed = patch.workgroup_bytes, MATRIX_PATCH_SPEEDS[tile.blocks]
    elif isinstance(tile, MatrixStemTile):
        load = MATRIX_STEM_LOAD / (1 if problem.channels % 4 else 4)
        speed = MATRIX_STEM_SPEEDS[tile.blocks]
    else:
        speed = MATRIX_SPEEDS[tile.blocks]
    sums = tile.rows * tile.columns
    return StageCost(
        terms * per_word // tile.lane_channels(problem),
        nbytes,
        sums // tile.threads,
        busy=sums * per_word * terms / (speed * 1e6) + pixels * tile.depth * load,
        busy_once=sums * MATRIX_FINISH,
        alone=MATRIX_WAIT_PER_STAGE + MATRIX_WAIT_PER_PRODUCT * terms * sums / tile.threads,
    )
