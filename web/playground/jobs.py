"""Reads the command that the page shows, as the arguments of `Pipeline.load` and `Result.save`.

The page's settings and its “More options” thus mean just what they do on the desktop.
"""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from wgpu_ops import cli
from wgpu_ops.cli.jobs import FileOptions
from wgpu_ops.cli.run import paths_by_name
from wgpu_ops.loaders.totalsegmentator import PREFIX
from wgpu_ops.pipeline.prediction import check_suffix
from wgpu_ops.pipeline.spreadsheet import check_suffix_of_table

from .controls import DESKTOP_ONLY, OF_NNUNET, OF_ONNX, Controls
from .replies import PlainError


class Job(NamedTuple):
    """What a command asks for.

    Attributes:
        model: The name of the model, for `Pipeline.load`.
        options: Its keywords.
        inputs: The name of each channel's file.
        outputs: The files to write, as FILE or as NAME=FILE. The first is for the labels.
        table: The file for the table, if one is named.
        series: The DICOM series, if one is named.
        profiles: Whether to print each operator's time.
        controls: The words for its options on the page.
    """

    model: str
    options: dict[str, Any]
    inputs: Sequence[str]
    outputs: Sequence[str]
    table: Path | None
    series: str | None
    profiles: bool
    controls: Controls

    @classmethod
    def of(cls, command: str) -> Self:
        """Parse a command line of `run`, `segment` or `totalsegmentator`."""
        try:
            _, *arguments = shlex.split(command)
        except ValueError:
            raise PlainError("A quotation mark is not closed.", "more") from None
        options = cli.parse(arguments, _Parser)
        files = FileOptions.taken_from(options)
        if files.preview:
            raise PlainError(f"A preview needs Pillow. {DESKTOP_ONLY}", "more")
        for name in "command", "adapter", "ml":  # A browser has one adapter.
            options.pop(name, None)
        take = options.pop
        if arguments[0] == "run":
            model, inputs, outputs = take("path"), take("inputs"), take("outputs")
        elif arguments[0] == "segment":
            model, inputs, outputs = take("folder"), take("inputs"), [f"labels={take('output')}"]
            if "probabilities" in options:
                outputs.append(f"probabilities={options['probabilities']}")
                options["probabilities"] = True
            if "folds" in options:
                options["folds"] = ",".join(options["folds"]).split(",")
        else:
            model, inputs, outputs = PREFIX + take("task"), [take("input")], [take("output")]
        series, profiles = take("series", None), take("profile", False)
        inputs = [str(Path(each)) for each in inputs]
        controls = Controls(OF_ONNX if arguments[0] == "run" else OF_NNUNET)
        return cls(str(model), options, inputs, outputs, files.table, series, profiles, controls)

    def targets(self, names: Sequence[str]) -> dict[str, Path]:
        """Return the file for each of the wanted outputs, among those of these `names`."""
        targets = {name: x[-1] for name, x in paths_by_name("output", self.outputs, names).items()}
        if any(path.parent != Path() for path in filter(None, (*targets.values(), self.table))):
            raise PlainError("Here, a result takes the name of a file, without a folder.", "more")
        if self.table:
            check_suffix_of_table(self.table)
        for name, path in targets.items():
            check_suffix(path, name)
        return targets


class _Parser(argparse.ArgumentParser):
    """A parser that raises PlainError where the command would exit."""

    def error(self, message: str) -> NoReturn:
        raise PlainError(message, "more")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise PlainError("To segment, take out --help.", "more")
