"""How the threads of a workgroup share long reductions: see shaders/common/members.wgsl."""

from typing import NamedTuple, Self

from ..core.plan import Target

# So many floats fill a cache line.
LINE = 32
# With fewer loads than this for each thread, most of its work is merging partial results.
LEAST_SHARE = 8
# Once a team spans a line, its threads take this many elements each before it grows further.
USUAL_SHARE = 24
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
    def of(cls, length: int, inner: int, width: int, state_bytes: int, target: Target) -> Self:
        """Choose a team for `length` loads of `width` elements, of which `inner` are adjacent."""
        threads = target.limits.usual_threads
        run = _power_of_two(min(inner, LINE // width, threads // LEAST_SIZE))
        wanted = max(length * width // USUAL_SHARE, LINE // run, LEAST_SIZE)
        size = _power_of_two(min(wanted, length // LEAST_SHARE, threads // run))
        has_room = threads * state_bytes <= target.limits.max_compute_workgroup_storage_size
        # On a software adapter a barrier costs more than the threads gain.
        is_alone = target.is_software or size < LEAST_SIZE or not has_room
        return cls(threads) if is_alone else cls(threads, size, run)

    @classmethod
    def for_row(cls, length: int, share: int, threads: int) -> Self:
        """Return the smallest team, or else the largest, whose members hold `share` of a row."""
        return cls(threads, min(1 << ((length - 1) // share).bit_length(), threads))

    @property
    def outputs(self) -> int:
        """The number of outputs that one workgroup reduces."""
        return self.threads // self.size


def planes_for(outer: int, width: int) -> int:
    """Return in how many of `outer` planes a thread computes the same output: 1 or 4.

    A thread that takes `width` channels at once has enough to do.
    """
    return 4 if width == 1 and (outer % 4 == 0 or outer > 16) else 1


def _power_of_two(most: int) -> int:
    """Return the largest power of two up to `most`, and at least 1."""
    return 1 << max(most.bit_length() - 1, 0)
