"""Guesses how long a matrix kernel takes, in microseconds of a large GPU.

WebGPU doesn't say how large or fast a GPU is, so the constants are an H100's. They are a
least-squares fit of the logarithms of about 1,100 times: each kernel on up to 56 layers.
"""

import math
from typing import NamedTuple

from ...core.splitting import ceil_div, round_up
from ..families.gemm import GemmTile
from ..families.matrices import Blocks, SubgroupTile
from ..families.patch import PatchTile
from ..families.tile import WORD_BYTES, Tile
from ..planning.kernel import Kernel
from ..problem import ConvProblem

# Each tile with its millions of products a microsecond, apart from the costs below.
SPEEDS: dict[GemmTile | PatchTile, float] = {
    GemmTile(rows=64, columns=128, depth=16, thread_rows=8, thread_columns=8): 22.2,
    GemmTile(rows=64, columns=64, depth=16, thread_rows=8, thread_columns=4): 22.7,
    GemmTile(rows=128, columns=32, depth=16, thread_rows=8, thread_columns=4): 25.0,
    GemmTile(rows=128, columns=16, depth=16, thread_rows=8, thread_columns=4): 25.8,
    GemmTile(rows=32, columns=64, depth=32, thread_rows=4, thread_columns=4): 21.0,
    GemmTile(rows=32, columns=32, depth=32, thread_rows=4, thread_columns=4): 21.9,
    PatchTile(thread_rows=8, strips=8, columns=128, depth=8, thread_columns=8): 22.2,
    PatchTile(thread_rows=8, strips=8, columns=64, depth=8, thread_columns=4): 21.7,
    PatchTile(thread_rows=8, strips=16, columns=32, depth=16, thread_columns=4): 22.7,
    PatchTile(thread_rows=8, strips=16, columns=32, depth=8, thread_columns=8): 22.8,
    PatchTile(thread_rows=8, strips=16, columns=24, depth=8, thread_columns=4): 18.7,
    PatchTile(thread_rows=8, strips=32, columns=16, depth=8, thread_columns=4): 21.7,
    PatchTile(thread_rows=4, strips=8, columns=32, depth=16, thread_columns=4): 20.7,
}
# The smallest comes first. Deeper stages, or two of them, take the room of other workgroups.
MATRIX_SPEEDS: dict[Blocks, float] = {
    Blocks(2, 2, 1, 1, steps=4): 49,
    Blocks(4, 1, 2, 1, steps=2): 41,
    Blocks(4, 1, 2, 2, steps=2): 69,
    Blocks(2, 2, 2, 2, steps=2): 98,
    Blocks(2, 2, 4, 2, steps=2): 122,
    Blocks(2, 2, 4, 4, steps=2): 158,
    Blocks(4, 2, 2, 4, steps=4): 143,
}
MATRIX_PATCH_SPEEDS: dict[Blocks, float] = {
    Blocks(4, 1, 2, 2, steps=1): 125,
    Blocks(4, 1, 4, 2, steps=1): 150,
    Blocks(4, 2, 4, 2, steps=1): 165,
}
# Workgroups run in rounds of so many.
CORES = 132
# What a dispatch costs the GPU, and the host, whatever is in it.
DISPATCH = 2.4
HOST_PER_DISPATCH = 9.0
BYTES_PER_MICROSECOND = 3e6
# What else a workgroup does, as so many more terms: for each stage, and to start and finish.
TERMS_PER_STAGE = 0.9
TERMS_PER_WORKGROUP = 7.0
# A value of src that is loaded into a stage, as so many products.
LOAD_IN_VECTOR = 13.0
LOAD_ALONE = 25.0
# A workgroup by itself waits for memory in each stage, and for each product of a thread.
WAIT_PER_STAGE = 0.3
WAIT_PER_PRODUCT = 3e-4
# The like for matrix units, but all in microseconds: a word loaded alone, and a sum finished.
MATRIX_LOAD_ALONE = 3.6e-7
MATRIX_FINISH = 1.7e-6
MATRIX_WAIT_PER_STAGE = 0.4


def microseconds(kernel: Kernel, problem: ConvProblem) -> float:
    tile, inner, passes = parts_of(kernel, problem)
    moving = sum(DISPATCH + nbytes / BYTES_PER_MICROSECOND for nbytes in passes)
    on_gpu = moving + _multiplying(tile, inner)
    # Where the host is the limit, the GPU's time still breaks ties.
    return max(on_gpu, on_gpu / 10 + HOST_PER_DISPATCH * (1 + len(passes)))


def parts_of(kernel: Kernel, problem: ConvProblem) -> tuple[Tile, ConvProblem, list[int]]:
    """The tile, what it computes, and the bytes that each light pass around it moves."""
    if isinstance(kernel, Tile):
        return kernel, problem, []
    inner = kernel.inner(problem)
    before = [] if inner.src == problem.src else [problem.src.nbytes + inner.src.nbytes]
    return kernel.tile, inner, [*before, inner.dst.nbytes + problem.dst.nbytes]


class Stage(NamedTuple):
    """What a workgroup does between two barriers."""

    terms: int
    # In microseconds, with all cores at work: for each stage, and to start and finish.
    busy: float
    busy_once: float
    # What a stage takes a workgroup that has a core to itself.
    alone: float


def _multiplying(tile: Tile, problem: ConvProblem) -> float:
    """The card's rate, one workgroup's waits, or memory: whichever binds, with soft corners."""
    lanes = tile.lanes(problem, max(problem.channels, 1))
    if isinstance(tile, SubgroupTile):
        stage = _stage_on_matrix_units(tile, problem)
    else:
        assert isinstance(tile, GemmTile | PatchTile)
        stage = _plain_stage(tile, problem, lanes)
    stages = ceil_div(math.prod(problem.kernel) * lanes, stage.terms)
    outputs, filters = (problem.batch, *problem.dst_size), (problem.groups, problem.columns)
    workgroups = round_up(tile.workgroups(problem, outputs, filters), CORES)
    weight_bytes = WORD_BYTES * stages * stage.terms * math.prod(filters)
    return DISPATCH + math.hypot(
        workgroups * (stages * stage.busy + stage.busy_once),
        stages * stage.alone,
        (problem.src.nbytes + weight_bytes + problem.dst.nbytes) / BYTES_PER_MICROSECOND,
    )


def _plain_stage(tile: GemmTile | PatchTile, problem: ConvProblem, lanes: int) -> Stage:
    if isinstance(tile, PatchTile):
        patch = tile.patch(problem.kernel, problem.stride, problem.dilation, lanes)
        terms, loads = patch.taps * patch.lanes, tile.strips * patch.rows * patch.lanes
    else:
        terms, loads = tile.depth, tile.rows * tile.depth
    sums, speed = tile.thread_rows * tile.thread_columns, SPEEDS[tile] * 1e6
    load = LOAD_IN_VECTOR if lanes % 4 == 0 and not problem.src_is_planar else LOAD_ALONE
    return Stage(
        terms,
        busy=(tile.threads * sums * (terms + TERMS_PER_STAGE) + loads * load) / speed,
        busy_once=tile.threads * sums * TERMS_PER_WORKGROUP / speed,
        alone=WAIT_PER_STAGE + WAIT_PER_PRODUCT * sums * terms,
    )


def _stage_on_matrix_units(tile: SubgroupTile, problem: ConvProblem) -> Stage:
    sums, speed = (
        tile.rows * tile.columns,
        (MATRIX_SPEEDS if type(tile) is SubgroupTile else MATRIX_PATCH_SPEEDS)[tile.blocks] * 1e6,
    )
    # Lanes that are not in vectors are loaded alone, and in two halves if they are not aligned.
    loads = 0 if problem.channels % 8 == 0 else tile.rows * tile.depth * (1 + problem.channels % 2)
    return Stage(
        tile.depth,
        busy=sums * 2 * tile.depth / speed + loads * MATRIX_LOAD_ALONE,
        busy_once=sums * MATRIX_FINISH,
        alone=MATRIX_WAIT_PER_STAGE,
    )
