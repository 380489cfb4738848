"""What `run` and `segment` share: their options for files, and the start of their work."""

import argparse
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from wgpu_backend.errors import ValidationError

from .. import __version__
from ..files import formats
from ..files.claims import DEFAULT_MAX_GIB
from ..files.formats.dicom.entries import is_export
from ..host.progress import Progress
from ..loaders.totalsegmentator import PREFIX
from ..pipeline.folders import Files, names_a_folder
from ..pipeline.pipeline import Pipeline
from ..pipeline.work import Work
from .reports import print_labels, printing_notes

# The keywords of a pipeline that decide only what is refused, and not the results.
LIMITS = "max_gib", "max_folded_gib", "trust_trainer"
PRECISION_HELP = "the type of floats on the GPU (default: auto, float16 where that is faster)"


class FileOptions(NamedTuple):
    """The options that `run` and `segment` share, and that are not the pipeline's."""

    preview: Path | None = None
    table: Path | None = None
    suffix: str | None = None
    skip_done: bool = False
    overwrite: bool = False
    progress: Progress = False

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "FileOptions":
        """Remove these options from a command's, and return them."""
        given = cls(**{name: options.pop(name) for name in cls._fields if name in options})
        # Decided now, since stderr is no terminal while Dawn starts on another thread.
        return given._replace(progress=sys.stderr.isatty())

    def is_for_a_folder(self, given: Files, first_output: str) -> bool:
        """Return whether the command names a folder of scans, and folders for their results."""
        has_slash = first_output.endswith(("/", os.sep))
        to_folders = has_slash or all(map(names_a_folder, given.targets.values()))
        is_folder = is_export(Path(str(given.read[0]))) and to_folders
        if self.suffix and not is_folder:
            raise ValidationError("--suffix is for a folder of scans. Name the output as you wish.")
        return is_folder

    def run(
        self,
        pipeline: Pipeline,
        options: Mapping[str, object],
        given: Files,
        is_folder: bool,
        **fixed_suffixes: str,
    ) -> None:
        """Run a pipeline that was loaded with `options` on one case, or on each case of a folder.

        In a folder, the outputs in `fixed_suffixes` get those in place of `--suffix`.
        """
        deciding = {name: x for name, x in options.items() if name not in LIMITS}
        deciding["version"] = __version__
        work = Work(
            pipeline,
            deciding,
            self.overwrite,
            self.skip_done,
            self.table,
            self.progress,
            print_labels,
        )
        if suffix := self.suffix and f".{self.suffix.lstrip('.')}":
            formats.writer_of(Path(f"--suffix {suffix}"))
        with printing_notes():
            if is_folder:
                work.on_folder(given, dict.fromkeys(given.targets, suffix) | fixed_suffixes)
            else:
                work.on_case(given)


def refuse_a_task(model: object) -> None:
    """Refuse a task of TotalSegmentator in place of a model, since it has options of its own."""
    if str(model).startswith(PREFIX):
        task = str(model).removeprefix(PREFIX)
        raise ValidationError(f"run that with `wgpu-ops totalsegmentator --task {task}`.")


def declare_file_options(group: "argparse._ArgumentGroup") -> None:
    """Add the file options that `run` and `segment` share."""
    # fmt: off
    add = group.add_argument
    add("--axes", metavar="TCZYX", help="name the axes of a file that does not, such as ZCYX")
    add("--series", metavar="N",
        help="the series, well or position, by its number, UID or name in `wgpu-ops series`")
    add("--table", type=Path, metavar="FILE",
        help="write each label's or object's size and mean value, as a .csv or a .json")
    add("--preview", type=Path, metavar="FILE", help="write a picture of the scan and its result")
    add("--suffix", metavar=".nii.gz",
        help="the format of the results in a folder (default: each scan's own)")
    add("--skip-done", action="store_true",
        help="skip the scans that have their results, from this model and these options")
    add("--overwrite", action="store_true", help="replace any file, not only an earlier result")
    add("--max-gib", type=float, metavar="N",
        help=f"refuse a file that unpacks to more GiB (default: {DEFAULT_MAX_GIB})")
    # fmt: on


class Numbers(argparse.Action):
    """Parses numbers that are separated by commas, spaces or x. A flag without any is True.

    Other words are kept, for the pipeline to refuse by name.
    """

    def __call__(self, _: Any, options: argparse.Namespace, given: Any, flag: Any = None) -> None:
        """Store the numbers in the words `given`."""
        words: Sequence[str] = re.findall(r"[^,x\s]+", " ".join(given))
        setattr(options, self.dest, [*map(_number, words)] if given else True)


def _number(word: str) -> float | str:
    for kind in int, float:
        with suppress(ValueError):
            return kind(word)
    return word
