"""The slices of src that a range of a padded axis reads, and the padding that they then need."""

from typing import NamedTuple

Margins = tuple[int, int]  # before and after. A negative one crops.


class PaddedWindow(NamedTuple):
    """Slices of one axis of src, and the margins that pad them into a range of dst."""

    reads: tuple[slice, ...]  # to be joined in this order
    margins: Margins = (0, 0)


def padded_window(mode: str, size: int, start: int, end: int) -> PaddedWindow:
    """Return the PaddedWindow for the range from `start` to `end` of a padded axis.

    The range counts from src's first element, and `mode` extends the axis without end on both
    sides. The window reads at most one element more than the range has.
    """
    length = end - start
    if mode == "constant":
        low, high = (clip(index, 0, size) for index in (start, end))
        return _filling(length, low, high, before=clip(-start, 0, length))
    if mode == "edge" or size == 1:
        low, high = clip(start, 0, size - 1), clip(end, 1, size)
        return _filling(length, low, high, before=clip(-start, 0, length - 1))
    if mode == "wrap":
        start %= size
        if length >= size:
            return _filling(length, 0, size, before=-start)
        overhang = start + length - size
        head = slice(start, min(start + length, size))
        return PaddedWindow((head, slice(0, overhang)) if overhang > 0 else (head,))

    # Mirrored copies alternate with plain ones. Shift the range to the two copies around index 0.
    skipped = int(mode == "reflect")
    period = size - skipped
    start = (start + period) % (2 * period) - period
    end = start + length
    if length > period:
        return _filling(length, 0, size, before=-start)
    if start < 0:
        low = max(-end, 0)
        return _filling(length, low, max(end, skipped - start), before=-start - low)
    low = min(start, size + period - end)
    return _filling(length, low, min(end, size), before=low - start)


def _filling(length: int, low: int, high: int, before: int) -> PaddedWindow:
    """Return the window that reads from `low` to `high`, padded or cropped to `length`."""
    return PaddedWindow((slice(low, high),), (before, length - before - (high - low)))


def clip(number: int, lowest: int, highest: int) -> int:
    """Clamp a number to the range from `lowest` to `highest`, inclusive."""
    return min(max(number, lowest), highest)
