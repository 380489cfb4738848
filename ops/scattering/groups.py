"""The method for a scatter whose tuples come in groups that never share a block."""

from collections.abc import Iterator

from ..core.plan import Step
from ..core.splitting import ceil_div
from .methods import Method
from .piece import ScatterPiece


class ByGroups(Method):
    """A method that keeps the updates' order without a sort, by giving each group to one workgroup.

    A scatter along an axis has such groups: one for each position on the axes before it.
    """

    # A workgroup takes its tuples in turns, each of which waits for memory. Small groups are joined
    # to fill the usual turns. Beyond the most, a sort is faster unless there are as many groups.
    USUAL_TURNS, MOST_TURNS = 4, 16
    # The loop iterations of a turn, for each thread of the workgroup, if all tuples share a block.
    LOOP_STEPS = 3
    # A step along a list in workgroup memory, in the units of `max_work_per_submission`.
    WORK_PER_LINK = 2**13

    def _workgroup_bytes(self) -> int:
        return 6 * 4 * self.threads  # two heads, a link and a chain of two words each

    @property
    def _span(self) -> int:
        """The tuples of one workgroup: a group, or as many as fit the usual turns."""
        group = self.problem.group_tuples
        return max(self.USUAL_TURNS * self.threads // group, 1) * group

    @property
    def suits(self) -> bool:
        """Whether the scatter has groups, and enough of them to beat a sort."""
        problem = self.problem
        if not problem.group_tuples or problem.columns > 1:
            return False
        turns = ceil_div(problem.group_tuples, self.threads)
        is_parallel = turns <= max(self.MOST_TURNS, problem.tuples // problem.group_tuples)
        return is_parallel and self.fits(ScatterPiece(min(self._span, problem.tuples), 1, 1))

    def work(self, piece: ScatterPiece) -> int:
        """Estimate a piece's work, allowing for a workgroup whose tuples all share a block."""
        in_series = min(self._span, piece.tuples) * self.WORK_PER_LINK
        return max(super().work(piece), in_series)

    def fits(self, piece: ScatterPiece) -> bool:
        """Return whether a piece fits, and a workgroup can loop over all its tuples."""
        loop_steps = self.LOOP_STEPS * (min(self._span, piece.tuples) + self.threads)
        has_grid = ceil_div(piece.tuples, self._span) < self.limits.workgroups
        return super().fits(piece) and has_grid and loop_steps <= self.limits.max_loop_iterations

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the dispatch that applies a piece's updates."""
        workgroups = ceil_div(piece.first_tuple % self._span + piece.tuples, self._span)
        params = {"span": self._span, "workgroups": workgroups}
        yield self.dispatch("groups", piece, workgroups, self.work(piece), params=params)
