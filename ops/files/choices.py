"""Chooses among a file's channels or series, by name or by number, and lists them."""

import re
from collections.abc import Sequence

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import option, setting
from .labels import on_one_line

MAX_LISTED = 50


def listing(names: Sequence[str]) -> str:
    """List things by their numbers, from 0, and their names, which may be empty."""
    entries = [f"{n} {on_one_line(name)}".strip() for n, name in enumerate(names[:MAX_LISTED])]
    more = f", and {len(names) - MAX_LISTED:,} more" if names[MAX_LISTED:] else ""
    return ", ".join(entries) + more


def chosen(kind: str, wanted: int | str, names: Sequence[str]) -> int:
    """Return the number of the channel or series that the user wants. `kind` is the option.

    A name may differ in case and punctuation, and a well such as B03 stands for its only field.
    """
    words = _words(str(wanted))
    ways = (
        [n for n, name in enumerate(names) if name == str(wanted)],
        [n for n, name in enumerate(names) if _words(name) == words],
        [n for n, name in enumerate(names) if _words(name.rpartition("/")[0]) == words],
    )
    found = next(filter(None, ways), []) if words else []
    is_number = isinstance(wanted, int) or str(wanted).startswith("#")
    if (number := str(wanted).removeprefix("#")).isdecimal() and int(number) < len(names):
        found = [int(number)] if is_number else sorted({int(number), *found})
    if len(found) != 1:
        how = f"fits {' and '.join(map(str, found[:MAX_LISTED]))}" if found else "fits none"
        advice = "" if any(names) else " They have no names."
        advice = f" '#{found[0]}' chooses by number alone." if found else advice
        raise ValidationError(f"{option(kind)} {wanted} {how} of these: {listing(names)}.{advice}")
    return found[0]


def chosen_series(wanted: int | str | None, names: Sequence[str]) -> int:
    """Return the number of the image to read from a file, which must be chosen among several."""
    if wanted is None and len(names) > 1:
        raise ValidationError(
            f"it holds {len(names):,} separate images: {listing(names)}. Choose one with "
            f"{setting('series')}, by its number or name."
        )
    return chosen("series", 0 if wanted is None else wanted, names)


def _words(name: str) -> list[str]:
    """Return a name's words and numbers, and any sign at the end of one, as in CD4+."""
    words = re.findall(r"[^\W\d_]+|\d+|\+|(?<=\w)-(?!\w)", name.casefold())
    return [word.lstrip("0") or "0" for word in words]
