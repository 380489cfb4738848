"""Plans the statistics that a kernel gathers of its outputs: see conv/parts/gather.wgsl."""

import itertools
import math
from collections.abc import Callable

from ...core.builder import PlanBuilder
from ...core.plan import Param
from ...core.splitting import Memory, Shape, blocks
from ...core.tensor_info import TensorInfo
from ...kernels.moments import plan_moments
from ...kernels.reduction import FIELD_BYTES, FIELDS, Plane
from ...kernels.teams import Team
from .pieces import Cutter

MOMENTS = FIELDS["moments"]
# Of a thread, which has four columns.
STATE_BYTES = 4 * FIELD_BYTES * len(MOMENTS)


class Gatherer:
    """Each team writes the moments of one part of an image, and a reduction merges the parts.

    `parts_in` counts those in a box of outputs, of which a piece has at most `largest`.
    """

    def __init__(
        self, cutter: Cutter, largest: Shape, team: Team, parts_in: Callable[[Shape], int]
    ) -> None:
        self.team, self.parts_in, self._problem = team, parts_in, cutter.problem
        boxes = dict(blocks(cutter.problem.dst_size, largest[1:]))
        *firsts, parts = itertools.accumulate(map(parts_in, boxes.values()), initial=0)
        self._first_parts = dict(zip(boxes, firsts, strict=True))
        self._shape = (cutter.problem.batch, parts, cutter.problem.columns)
        length = len(MOMENTS) * math.prod(self._shape)
        self.fits = Memory("", length, FIELD_BYTES, cutter.limits).fits_one_binding

    def states(self, builder: PlanBuilder) -> Memory:
        return builder.scratch("moments", len(MOMENTS) * math.prod(self._shape), FIELD_BYTES)

    def params(self, first_output: Shape) -> dict[str, Param]:
        """Of the piece that starts there."""
        (image, *corner), (images, parts, _) = first_output, self._shape
        first = image * parts + self._first_parts[tuple(corner)]
        return {"first_part": first, "image_parts": parts, "all_parts": images * parts}

    def finish(self, builder: PlanBuilder) -> None:
        buffer, length = self.states(builder).name, math.prod(self._shape)
        states = {name: Plane(buffer, "float32", n * length) for n, name in enumerate(MOMENTS)}
        parts = TensorInfo(self._shape, "float32")
        plan_moments(builder, parts, self._problem.results["mean"], states=states)
