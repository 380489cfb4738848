"""Planning of the mean and variance that a kernel gathers: see conv/parts/gather.wgsl."""

import itertools
import math
from collections.abc import Callable

from ...core.plan import Memory, Param, PlanBuilder
from ...core.splitting import Shape, blocks
from ...core.tensor_info import TensorInfo
from ...kernels.reduction import FIELD_BYTES, FIELDS, Plane
from ...kernels.statistics import plan_moments
from ...kernels.teams import Team
from .pieces import PieceSplitter

MOMENTS = FIELDS["moments"]
# The size of the moments of one thread, which has four columns.
STATE_BYTES = 4 * FIELD_BYTES * len(MOMENTS)


class Gatherer:
    """A planner of the moments that a convolution computes of its outputs as it stores them.

    Each team of threads writes the moments of one part of an image, and a reduction merges the
    parts. `largest` is the size of the largest piece's outputs.

    Attributes:
        team: The threads that gather one part together.
        parts_in: A function that counts the parts in a (depth, height, width) box of outputs.
        fits: Whether the moments of all the parts fit one binding.
    """

    def __init__(
        self, splitter: PieceSplitter, largest: Shape, team: Team, parts_in: Callable[[Shape], int]
    ) -> None:
        self.team, self.parts_in, self._problem = team, parts_in, splitter.problem
        boxes = dict(blocks(splitter.problem.dst_size, largest[1:]))
        *firsts, parts = itertools.accumulate(map(parts_in, boxes.values()), initial=0)
        self._first_parts = dict(zip(boxes, firsts, strict=True))
        self._shape = (splitter.problem.batch, parts, splitter.problem.columns)
        length = len(MOMENTS) * math.prod(self._shape)
        self.fits = Memory("", length, FIELD_BYTES, splitter.limits).fits_one_binding

    def states(self, builder: PlanBuilder) -> Memory:
        """Return the scratch buffer that holds the moments of every part."""
        return builder.scratch("moments", len(MOMENTS) * math.prod(self._shape), FIELD_BYTES)

    def params(self, first_output: Shape) -> dict[str, Param]:
        """Return the params that place the parts of the piece that starts at `first_output`."""
        (image, *corner), (images, parts, _) = first_output, self._shape
        first = image * parts + self._first_parts[tuple(corner)]
        return {"first_part": first, "image_parts": parts, "all_parts": images * parts}

    def finish(self, builder: PlanBuilder) -> None:
        """Add the reduction that merges the parts into the results "mean" and "variance"."""
        buffer, length = self.states(builder).name, math.prod(self._shape)
        states = {name: Plane(buffer, "float32", n * length) for n, name in enumerate(MOMENTS)}
        parts = TensorInfo(self._shape, "float32")
        plan_moments(builder, parts, self._problem.results["mean"], states=states)
