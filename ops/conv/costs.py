"""Guesses how long a matrix kernel takes, in microseconds of a large GPU.

WebGPU doesn't say how large or fast a GPU is. What suits the largest costs the others little.
docs/performance.md says how the constants were found.
"""

import math

from ..planning.splitting import ceil_div, round_up
from .patches import PatchTile
from .planner import Kernel
from .problem import ConvProblem
from .slices import Sliced
from .tiles import GemmTile
from .winograd import Winograd

# Each tile with its millions of products a microsecond, on long stages and with plenty of work.
SPEEDS: dict[GemmTile | PatchTile, float] = {
    GemmTile(rows=64, columns=128, depth=16, thread_rows=8, thread_columns=8): 22.2,
    GemmTile(rows=64, columns=64, depth=16, thread_rows=8, thread_columns=4): 22.7,
    GemmTile(rows=128, columns=32, depth=16, thread_rows=8, thread_columns=4): 25.0,
    GemmTile(rows=128, columns=16, depth=16, thread_rows=8, thread_columns=4): 25.8,
    GemmTile(rows=32, columns=64, depth=32, thread_rows=4, thread_columns=4): 21.0,
    GemmTile(rows=32, columns=32, depth=32, thread_rows=4, thread_columns=4): 21.9,
    PatchTile(thread_rows=8, strips=8, columns=128, depth=8, thread_columns=8): 22.2,
    PatchTile(thread_rows=8, strips=8, columns=64, depth=8, thread_columns=4): 21.7,
    PatchTile(thread_rows=8, strips=16, columns=32, depth=16, thread_columns=4): 22.8,
    PatchTile(thread_rows=8, strips=16, columns=24, depth=8, thread_columns=4): 18.7,
    PatchTile(thread_rows=8, strips=32, columns=16, depth=8, thread_columns=4): 21.7,
    PatchTile(thread_rows=4, strips=8, columns=32, depth=16, thread_columns=4): 20.7,
}
CORES = 132
DISPATCH = 2.4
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


def microseconds(kernel: Kernel, problem: ConvProblem) -> float:
    if isinstance(kernel, Sliced):
        inner = kernel.inner(problem)
        return microseconds(kernel.tile, inner) + _moving(inner.dst.nbytes + problem.dst.nbytes)
    if isinstance(kernel, Winograd):
        inner = kernel.inner(problem, (problem.batch, *problem.dst_size), problem.src_size[0], 0)
        before = _moving(problem.src.nbytes + inner.src.nbytes)
        after = _moving(problem.dst.nbytes + inner.dst.nbytes)
        return before + microseconds(kernel.tile, inner) + after
    assert isinstance(kernel, GemmTile | PatchTile)
    return _multiplying(kernel, problem)


def _moving(nbytes: int) -> float:
    return DISPATCH + nbytes / BYTES_PER_MICROSECOND


def _multiplying(tile: GemmTile | PatchTile, problem: ConvProblem) -> float:
    """The card's rate, one workgroup's waits, or memory: whichever binds, with soft corners."""
    lanes = tile.terms(problem, (1, 1, 1, max(problem.channels, 1)))
    if isinstance(tile, PatchTile):
        patch = tile.patch(problem.kernel, problem.stride, problem.dilation, lanes)
        depth, loads = patch.taps * patch.lanes, tile.strips * patch.rows * patch.lanes
    else:
        depth, loads = tile.depth, tile.rows * tile.depth
    stages = ceil_div(math.prod(problem.kernel) * lanes, depth)
    sums = tile.thread_rows * tile.thread_columns
    has_vectors = lanes % 4 == 0 and not problem.src_is_planar
    load = LOAD_IN_VECTOR if has_vectors else LOAD_ALONE
    stage = tile.threads * sums * (depth + TERMS_PER_STAGE) + loads * load
    products = stages * stage + tile.threads * sums * TERMS_PER_WORKGROUP
    outputs, filters = (problem.batch, *problem.dst_size), (problem.groups, problem.columns)
    weight_bytes = 4 * stages * depth * math.prod(filters)
    return DISPATCH + math.hypot(
        round_up(tile.workgroups(problem, outputs, filters), CORES) * products / (SPEEDS[tile] * 1e6),
        stages * (WAIT_PER_STAGE + WAIT_PER_PRODUCT * sums * depth),
        (problem.src.nbytes + weight_bytes + problem.dst.nbytes) / BYTES_PER_MICROSECOND,
    )
