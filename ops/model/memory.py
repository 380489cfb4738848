"""Shares buffers between tensors that are never alive together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from .calls import Slot


def lifetimes(uses: Sequence[Collection[Slot]]) -> dict[Slot, range]:
    """From the first step that uses each slot to the last."""
    spans: dict[Slot, range] = {}
    for step, slots in enumerate(uses):
        for slot in slots:
            spans[slot] = range(spans[slot].start if slot in spans else step, step + 1)
    return spans


@dataclass
class Shared:
    """One buffer. Its first slot is the largest."""

    slots: list[Slot]
    busy: set[int]

    @property
    def nbytes(self) -> int:
        return self.slots[0].nbytes


def share(spans: Mapping[Slot, range]) -> list[Shared]:
    """Place the largest first, each in the smallest buffer that is free for its whole life.

    A buffer holds one tensor at a time, since WebGPU lets no dispatch both read and write it.
    """
    buffers: list[Shared] = []
    for slot in sorted(spans, key=lambda slot: -slot.nbytes):
        free = next((each for each in reversed(buffers) if each.busy.isdisjoint(spans[slot])), None)
        if free is None:
            buffers.append(free := Shared([], set()))
        free.slots.append(slot)
        free.busy.update(spans[slot])
    return buffers
