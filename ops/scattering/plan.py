"""Planning of a scatter: the choice of a method, and the split into pieces.

- "update": tuples claim their blocks with an atomic maximum of their numbers, and the winners copy.
  The scratch is 4 bytes a block.
- Float add, sub and mul in order: a stable radix sort by block, then a thread for each run of equal
  blocks. The scratch is under 17 bytes a tuple, plus 2 KiB. Without float atomics, this is also
  faster for unordered sums of rows into over 4,096 cells.
- The same along an axis, as in ONNX's ScatterElements: a workgroup for each position on the axes
  before it, with no scratch.
- Unordered float32 sums of shared blocks of 16 elements or more, with float atomics: tuples join a
  small bucket of their block, which is added up and stored once. Those that find it full use
  atomics. The scratch is at most 20 bytes a tuple.
- All others: atomics, or compare-exchange where the adapter lacks them. Workgroups first merge
  their updates if compare-exchange is needed, or if a real GPU has at most 4,096 cells to update.

A dispatch binds up to eight ranges each of dst and updates, 2 GiB at most, or six of both together
under WebGPU's default limits. Beyond that, all indices are read again for each further part of dst.
"""

from ..core.plan import Clear, Copy, Memory, PlanBuilder
from ..core.splitting import largest_count, runs
from .groups import ByGroups
from .methods import AnyOrder, Bucketed, InOrder, LastWins, Method
from .piece import Operands, ScatterPiece, ScatterProblem


def choose_method(problem: ScatterProblem, builder: PlanBuilder) -> Method:
    """Choose how to apply the updates, from the function, the type and whether order matters."""
    operands = Operands(problem, builder.limits)
    if problem.function == "update":
        return LastWins(operands, builder)
    dtype = problem.dst.dtype
    order_matters = dtype.kind == "f" and problem.function in ("add", "sub", "mul")
    # Atomics merge updates before they meet dst, where a product or a float16 soon overflows.
    may_regroup = not problem.is_deterministic and problem.function != "mul" and dtype.itemsize == 4
    bucketed = Bucketed(operands, builder)
    whole = ScatterPiece(problem.tuples, problem.blocks, problem.columns)
    if order_matters and (not may_regroup or bucketed.loses_to_sorting(whole)):
        by_groups = ByGroups(operands, builder)
        return by_groups if by_groups.suits else InOrder(operands, builder)
    return bucketed if bucketed.bucket_size(whole) else AnyOrder(operands, builder)


def plan_scatter(builder: PlanBuilder, problem: ScatterProblem) -> None:
    """Add the steps that initialise dst, then apply chunks of tuples in order to each window."""
    for part in Memory("src", problem.dst.nbytes, 1, builder.limits).in_short_ranges():
        in_dst = part._replace(name="dst")
        builder.add(Clear(in_dst) if problem.starts_from_zero else Copy(part, "dst"))
    if problem.tuples == 0:
        return

    method = choose_method(problem, builder)
    columns = largest_count(problem.columns, lambda n: method.fits(ScatterPiece(1, 1, n)))
    blocks = largest_count(problem.blocks, lambda n: method.fits(ScatterPiece(1, n, columns)))
    tuples = largest_count(problem.tuples, lambda n: method.fits(ScatterPiece(n, blocks, columns)))
    for first_block, own_blocks in runs(problem.blocks, blocks):
        for first_tuple, own_tuples in runs(problem.tuples, tuples):
            piece = ScatterPiece(own_tuples, own_blocks, columns, first_tuple, first_block)
            builder.add(*method.select(piece))
            for first, count in runs(problem.columns, columns):
                builder.add(*method.apply(piece._replace(first_column=first, columns=count)))
