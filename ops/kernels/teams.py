"""How the threads of a workgroup share long reductions: see shaders/common/members.wgsl."""

from typing import NamedTuple, Self

from ..core.plan import Target

# This many loads of four floats fill a cache line.
MAX_RUN = 8
# With fewer elements than this for each thread, most of its work is merging partial results.
LEAST_SHARE = 8
LEAST_SIZE = 4


class Team(NamedTuple):
    """The threads of a workgroup that reduce one output together.

    Attributes:
        threads: The number of threads in the workgroup.
        size: The number of threads in one team.
        run: The distance between the thread indices of a team's members.
    """

    threads: int
    size: int = 1
    run: int = 1

    @classmethod
    def of(cls, length: int, inner: int, state_bytes: int, target: Target) -> Self:
        """Choose a team for `length` elements per output, where `inner` outputs are adjacent."""
        threads = target.limits.usual_threads
        run = _power_of_two(min(inner, MAX_RUN))
        size = min(_power_of_two(length // LEAST_SHARE), threads // run)
        has_room = threads * state_bytes <= target.limits.max_compute_workgroup_storage_size
        # On a software adapter a barrier costs more than the threads gain.
        is_alone = target.is_software or size < LEAST_SIZE or not has_room
        return cls(threads) if is_alone else cls(threads, size, run)

    @property
    def outputs(self) -> int:
        """The number of outputs that one workgroup reduces."""
        return self.threads // self.size


def _power_of_two(most: int) -> int:
    """Return the largest power of two up to `most`, and at least 1."""
    return 1 << max(most.bit_length() - 1, 0)
