"""Planning of a scatter: the choice of a method, and the split into pieces."""

import itertools

from ..core.builder import PlanBuilder
from ..core.plan import Clear, Copy
from ..core.splitting import Memory, largest_count, runs
from .buckets import Bucketed
from .methods import AnyOrder, InOrder, LastWins, Method
from .piece import Operands, ScatterPiece
from .problem import ScatterProblem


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
        return InOrder(operands, builder)
    return bucketed if bucketed.bucket_size(whole) else AnyOrder(operands, builder)


def plan_scatter(builder: PlanBuilder, problem: ScatterProblem) -> None:
    """Add the steps that initialise dst, then apply chunks of tuples in order to each window."""
    for part in Memory("src", problem.dst.nbytes, 1, builder.limits).in_short_ranges():
        builder.add(
            Clear(part._replace(name="dst")) if problem.starts_from_zero else Copy(part, "dst")
        )
    if problem.tuples == 0:
        return

    method = choose_method(problem, builder)
    columns = largest_count(problem.columns, lambda count: method.fits(ScatterPiece(1, 1, count)))
    blocks = largest_count(
        problem.blocks, lambda count: method.fits(ScatterPiece(1, count, columns))
    )
    tuples = largest_count(
        problem.tuples, lambda count: method.fits(ScatterPiece(count, blocks, columns))
    )
    for window, chunk in itertools.product(
        runs(problem.blocks, blocks), runs(problem.tuples, tuples)
    ):
        piece = ScatterPiece(
            chunk[1], window[1], columns, first_tuple=chunk[0], first_block=window[0]
        )
        builder.add(*method.select(piece))
        for first, count in runs(problem.columns, columns):
            builder.add(*method.apply(piece._replace(first_column=first, columns=count)))
