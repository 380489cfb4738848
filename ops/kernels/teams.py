"""How the threads of a workgroup share long reductions: see shaders/common/team.wgsl."""

from typing import NamedTuple, Self

from ..core.plan import Target

MAX_THREADS = 256
# So many loads of four floats fill a line of the cache.
MAX_RUN = 8
# With fewer elements, a member's work is mostly the merging.
LEAST_SHARE = 8
LEAST_SIZE = 4


class Team(NamedTuple):
    """`size` of a workgroup's `threads` reduce one output. Their places are `run` apart."""

    threads: int
    size: int = 1
    run: int = 1

    @classmethod
    def of(cls, length: int, inner: int, state_bytes: int, target: Target) -> Self:
        """For `length` elements to an output, where `inner` outputs lie side by side."""
        threads = min(MAX_THREADS, target.limits.threads)
        run = _power_of_two(min(inner, MAX_RUN))
        size = min(_power_of_two(length // LEAST_SHARE), threads // run)
        has_room = threads * state_bytes <= target.limits.max_compute_workgroup_storage_size
        # On a software adapter a barrier costs more than the threads gain.
        is_alone = target.is_software or size < LEAST_SIZE or not has_room
        return cls(threads) if is_alone else cls(threads, size, run)

    @property
    def outputs(self) -> int:
        """Of a workgroup."""
        return self.threads // self.size


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)
