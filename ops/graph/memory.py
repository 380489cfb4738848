"""Lays out a graph's tensors so that those with disjoint lifetimes share memory.

The search aims for 1.25 times the largest set that is alive at once, scratch included, and reaches
that for every convolutional network in tests/models. Not every graph has such a layout, because
WebGPU lets no step read and write the same buffer. Packed weights come on top.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wgpu_backend.limits import Limits, buffer_size

from ..core.splitting import round_up
from .graph import Slot

# Finding the best layout is NP-hard, so greedy layouts are tried until one is within this factor
# of the most bytes that are alive at once.
ENOUGH = 1.25
SHUFFLES = 32
Order = Callable[[int, range], tuple[float, int]]


def _orders() -> Iterator[Order]:
    """Yield sort keys for placing slots greedily: four fixed keys, then randomised ones.

    Each of the fixed keys is the best for some well-known network.
    """
    yield lambda size, life: (-size, life.start)
    yield lambda size, life: (-size, -len(life))
    yield lambda size, life: (-size, -life.start)
    yield lambda size, life: (life.start, -size)
    jitter = random.Random(0)
    for _ in range(SHUFFLES):
        yield lambda size, _: (-size * jitter.uniform(0.3, 1), 0)


class Use(NamedTuple):
    """The slots that one step of a run reads and writes."""

    reads: Collection[Slot]
    writes: Collection[Slot]


@dataclass
class Arena:
    """One buffer, and the offset of each slot in it."""

    nbytes: int = 0
    offsets: dict[Slot, int] = field(default_factory=dict)


def _total(arenas: Sequence[Arena]) -> int:
    return sum(arena.nbytes for arena in arenas)


class Layout:
    """An assignment of slots to offsets in arenas.

    The first of `uses` is the upload of the inputs and the last is the download of the outputs.
    Both need their slots at offset 0.
    """

    def __init__(self, uses: Sequence[Use], limits: Limits) -> None:
        self._limits, self._transferred = limits, {*uses[0].writes, *uses[-1].reads}
        self.lifetimes: dict[Slot, range] = {}
        # WebGPU lets no dispatch both read and write one buffer, even in different ranges.
        self._apart: dict[Slot, set[Slot]] = defaultdict(set)
        for step, (reads, writes) in enumerate(uses):
            for slot in (*reads, *writes):
                first = self.lifetimes[slot].start if slot in self.lifetimes else step
                self.lifetimes[slot] = range(first, step + 1)
                self._apart[slot].update(writes, reads if slot in writes else ())
        live = [0] * len(uses)
        for slot, life in self.lifetimes.items():
            for step in life:
                live[step] += buffer_size(slot.nbytes)
        tries = []
        for order in _orders():
            tries.append(self._place_all(order))
            if _total(tries[-1]) <= ENOUGH * max(live):
                break
        self.arenas = min(tries, key=_total)

    def _place_all(self, order: Order) -> list[Arena]:
        """Place each slot in the arena that grows least, preferring smaller arenas on a tie."""
        arenas: list[Arena] = []
        for slot in sorted(self.lifetimes, key=lambda s: order(s.nbytes, self.lifetimes[s])):
            size = buffer_size(slot.nbytes)
            best, cost = (Arena(), 0), (size, 0)
            for arena in arenas:
                offset = self._first_gap(slot, arena)
                if offset is not None and offset + size <= self._limits.max_buffer_size:
                    growth = max(offset + size - arena.nbytes, 0)
                    if (growth, arena.nbytes) < cost:
                        best, cost = (arena, offset), (growth, arena.nbytes)
            arena, offset = best
            if not arena.offsets:
                arenas.append(arena)
            arena.offsets[slot], arena.nbytes = offset, max(arena.nbytes, offset + size)
        return arenas

    def _first_gap(self, slot: Slot, arena: Arena) -> int | None:
        """Return the lowest free offset for a slot in an arena, or None if it cannot go there."""
        if any(other in arena.offsets for other in self._apart[slot]):
            return None
        life, offset = self.lifetimes[slot], 0
        taken = sorted(
            (start, start + buffer_size(other.nbytes))
            for other, start in arena.offsets.items()
            if life.start < self.lifetimes[other].stop and self.lifetimes[other].start < life.stop
        )
        for start, end in taken:
            if offset + buffer_size(slot.nbytes) <= start:
                break
            offset = max(offset, round_up(end, self._limits.alignment))
        return None if offset and slot in self._transferred else offset
