"""What the commands print: the library's notes, and the labels' volumes."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from ..files.descriptions import logger, two_spacings
from ..pipeline.prediction import Prediction
from ..pipeline.table import LabelTable


class _AboveBars(logging.StreamHandler[TextIO]):
    """A handler that does not print into the line of a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with _without_bars():
            super().emit(record)


def _without_bars() -> AbstractContextManager[object]:
    """Return a context that hides any progress bar, without the slow import of tqdm."""
    bars = getattr(sys.modules.get("tqdm"), "tqdm", None)
    return bars.external_write_mode(sys.stderr) if bars else nullcontext()


@contextmanager
def printing_notes(least: int = logging.INFO) -> Iterator[None]:
    """Print to stderr what a pipeline reads, writes and warns of in the block."""
    handler, level, propagates = _AboveBars(sys.stderr), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(least)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates


def print_labels(path: Path, output: Prediction, table: LabelTable | None) -> None:
    """Print to stderr each label's volume, or its area in 2D, or the number of objects."""
    counted = [f"  {sum(output.objects.counts):,} object(s)"] if output.objects else []
    with _without_bars():
        for line in _lines(table) if table else counted:
            print(line, file=sys.stderr, flush=True)


def _lines(table: LabelTable) -> Iterator[str]:
    if table.image.frames > 1:
        yield f"  in all {table.image.frames} frames:"
    for labels, name, voxels in table.listed:
        named = "" if name is None else f", {_printable(name)}"
        amounts = filter(None, [table.format_count(voxels), table.format_size(voxels)])
        yield f"  label {'+'.join(map(str, labels))}{named}: {', '.join(amounts)}"
    if table.unlisted:
        yield f"  and {table.unlisted:,} more labels"
    if absent := [_printable(name or "") for _, name, voxels in table.regions if not voxels]:
        yield f"  not found: {', '.join(absent)}"
    if table.image.has_two_spacings:
        yield f"There are no volumes, since {two_spacings(table.image)}"


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
