"""Plans a scatter: initialise dst, then apply chunks of tuples, in order, to each window of it."""

import itertools

from ..core.plan import Clear, Copy, Plan, Step, Target
from ..core.splitting import Memory, largest_count, runs
from .buckets import Bucketed
from .check import ScatterProblem
from .methods import AnyOrder, InOrder, LastWins, Method
from .piece import Operands, Piece


def choose_method(problem: ScatterProblem, target: Target) -> Method:
    operands = Operands(problem, target.limits)
    if problem.function == "update":
        return LastWins(operands, target)
    dtype = problem.dst.dtype
    order_matters = dtype.kind == "f" and problem.function in ("add", "sub", "mul")
    # Atomics merge updates before they meet dst, where a product or a float16 soon overflows.
    may_regroup = not problem.is_deterministic and problem.function != "mul" and dtype.itemsize == 4
    if order_matters and not may_regroup:
        return InOrder(operands, target)
    bucketed = Bucketed(operands, target)
    whole = Piece(problem.tuples, problem.blocks, problem.columns)
    return bucketed if bucketed.bucket_size(whole) else AnyOrder(operands, target)


def plan_scatter(problem: ScatterProblem, target: Target) -> Plan:
    if problem.dst.nbytes == 0:
        return Plan()
    whole = Memory(
        "dst" if problem.starts_from_zero else "src", problem.dst.nbytes, 1, target.limits
    )
    steps: list[Step] = [
        Clear(part) if problem.starts_from_zero else Copy(part, "dst")
        for part in whole.in_short_ranges()
    ]
    if problem.tuples == 0:
        return Plan(steps)

    method = choose_method(problem, target)
    columns = largest_count(problem.columns, lambda count: method.fits(Piece(1, 1, count)))
    blocks = largest_count(problem.blocks, lambda count: method.fits(Piece(1, count, columns)))
    tuples = largest_count(problem.tuples, lambda count: method.fits(Piece(count, blocks, columns)))
    for window, chunk in itertools.product(
        runs(problem.blocks, blocks), runs(problem.tuples, tuples)
    ):
        piece = Piece(chunk[1], window[1], columns, first_tuple=chunk[0], first_block=window[0])
        steps += method.select(piece)
        for first, count in runs(problem.columns, columns):
            steps += method.apply(piece._replace(first_column=first, columns=count))
    return Plan(steps, method.scratch(Piece(tuples, blocks, columns)))
