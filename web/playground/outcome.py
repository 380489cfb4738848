"""Turns a `Result` into the files that the page offers, and into what it shows."""

import tempfile
from collections.abc import Mapping
from contextlib import chdir, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import wgpu_ops as ops
from wgpu_ops.files import formats
from wgpu_ops.pipeline.spreadsheet import write_table

from . import labels
from .replies import PlainError, Reply

Names = Mapping[str, tuple[int]]


def names_in(text: str) -> Names:
    """Return the label of each name in a visitor's list, which starts at 1 and may have gaps."""
    given = [(x.strip(), (label,)) for label, x in enumerate(text.split(","), 1) if x.strip()]
    if len(names := dict(given)) < len(given):
        raise PlainError("Give each label a name of its own.", "names")
    return names


class Outcome(NamedTuple):
    """A run's result, the file for each output with the labels first, and any for the table."""

    result: ops.Result
    targets: Mapping[str, Path]
    table: Path | None

    def files_and_rows(self, names: Names) -> Reply:
        """Return the files of the run and the rows of its table, with any names for the labels.

        The `wanted` files come first. A `.seg.nrrd` and a CSV follow, if the labels suit them.
        """
        (_, path), *others = self.targets.items()
        result, stem, rows = self._labels(names), formats.stem_and_result_suffix(path)[0], []
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            result.save(path)
            for name, other in others:
                self.result[name].save(other)
            with suppress(ops.ValidationError):
                result.save(f"{stem.removesuffix('.seg')}.seg.nrrd")
            with nullcontext() if self.table else suppress(ops.ValidationError):
                rows, table = result.table(), self.table or Path(f"{stem}.csv")
                write_table(table, rows, has_cases=False, titles=result._output.object_titles)
            wanted = [*self.targets.values()]
            paths = *wanted, *sorted({*Path().iterdir()} - {*wanted}, reverse=True)
            files = [{"name": each.name, "contents": each.read_bytes()} for each in paths]
        return {"files": files, "wanted": len(wanted), **labels.listed(result._output, rows)}

    def overlay(self) -> Reply | None:
        """Return the labels for the viewer, or None if they cannot be drawn over the scan."""
        return labels.overlay(self._labels({})._output)

    def _labels(self, names: Names) -> ops.Result:
        own = self.result[output := next(iter(self.targets))]
        return ops.Result({output: replace(own._output, names=names)}, output) if names else own
