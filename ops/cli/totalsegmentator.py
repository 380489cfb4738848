"""`wgpu-ops totalsegmentator`: takes the flags of TotalSegmentator's command."""

import argparse
import dataclasses
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import Flags, invalid, using_vocabulary
from ..files.descriptions import logger
from ..nnunet.predictor import PRECISIONS
from ..totalsegmentator.command import Command
from ..totalsegmentator.outputs import ENDINGS, RTSTRUCT
from ..totalsegmentator.recipe import PLANS, Options
from ..totalsegmentator.statistics import Statistics
from ..totalsegmentator.tasks import facts, task_named
from .jobs import PRECISION_HELP
from .reports import printing_notes

DESCRIPTION = """\
Run a task of TotalSegmentator, with its flags, weights and outputs. If you publish the results,
cite Wasserthal et al., https://doi.org/10.1148/ryai.230024, and nnU-Net.
"""
EXAMPLES = """\
examples:
  wgpu-ops totalsegmentator -i ct.nii.gz -o organs --statistics
  wgpu-ops totalsegmentator -i export.zip -o organs.dcm --output_type dicom_seg --fast
  wgpu-ops totalsegmentator -i ct.nii.gz -o liver.nii.gz --ml --roi_subset liver
"""
# The flags that would change the result and are lacking, with what to do instead.
LACKING = {
    "radiomics": "Run pyradiomics on the masks.",
    "save_probabilities": "`wgpu-ops segment --probabilities` gives those of one model.",
    "higher_order_resampling_LEGACY": "Use --higher_order_resampling.",
    "nora_tag": "Add the files to Nora afterwards.",
    "test": "It is for TotalSegmentator's own tests.",
}
IGNORED = "nr_thr_resamp", "nr_thr_saving", "crop_path", "verbose", "debug", "license_number"


class UnderscoredFlags(Flags):
    """The words for options on TotalSegmentator's command line."""

    def option(self, name: str) -> str:
        """Return an option's flag. Those that TotalSegmentator lacks are spelt as ours are."""
        return super().option(name) if name == "max_gib" else f"--{name}"


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the options of `wgpu-ops totalsegmentator` to its parser."""
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, EXAMPLES
    parser.description, parser.argument_default = DESCRIPTION, argparse.SUPPRESS
    on: dict[str, Any] = {"action": "store_true"}
    # fmt: off
    add = parser.add_argument_group("files").add_argument
    add("-i", dest="input", type=Path, metavar="SCAN", help="a NIfTI, a DICOM export, or any scan")
    add("-o", dest="output", metavar="OUTPUT",
        help="the folder for a mask of each class, or the file for --ml or DICOM")
    add("-ml", "--ml", **on, help="write one file with a label for each class")
    add("-ot", "--output_type", nargs="+", metavar="TYPE", help=f"any of {', '.join(ENDINGS)}")
    add("-sl", "--save_lowres", **on, help="keep the coarse grid of --fast or --fastest")
    add("-v1o", "--v1_order", **on, help="number the labels as version 1 did")
    add("-ndm", "--no_derived_masks", **on, help="leave out the body and the skin of the task body")
    add("-ss", "--skip_saving", **on, help="write no labels")
    add("-p", "--preview", **on, help="write a picture of three slices")
    add("-rp", "--report", type=Path, metavar="FILE", help="describe the run in a JSON file")
    add("--series", metavar="N", help="the DICOM series, by its number or UID in `wgpu-ops series`")
    add("--overwrite", **on, help="replace any file, not only an earlier result")
    add("--max-gib", type=float, metavar="N", help="refuse a scan that unpacks to more GiB")

    add = parser.add_argument_group("models").add_argument
    add("-ta", "--task", default="total", help="what to segment (default: total)")
    add("-f", "--fast", **on, help="run the model for 3 mm")
    add("-ff", "--fastest", **on, help="run the model for 6 mm")
    add("-ms", "--model_size", choices=PLANS, help="the size of the models of total_v3")
    add("-rs", "--roi_subset", nargs="+", metavar="CLASS", help="find only these classes")
    add("-rsr", "--roi_subset_robust", nargs="+", metavar="CLASS",
        help="--roi_subset with --robust_crop")
    add("-rc", "--robust_crop", **on, help="crop by the model for 3 mm, and not that for 6 mm")
    add("-bs", "--body_seg", **on, help="crop to the body first")
    add("-fs", "--force_split", **on, help="run the scan in thirds")
    add("-ro", "--resampling_order", type=int, metavar="N",
        help="0, 1 or 3: the order of the spline that resamples the scan (default: 1)")
    add("-ho", "--higher_order_resampling", "--high_order_resampling", **on,
        help="resample scores in place of labels, for smooth borders")
    add("-rmb", "--remove_small_blobs", nargs="?", type=float, const=True, metavar="MM3",
        help="drop components of at most this volume (default: 200)")
    add("--precision", choices=PRECISIONS, help=PRECISION_HELP)

    add = parser.add_argument_group("statistics").add_argument
    add("-s", "--statistics", nargs="?", type=Path, const=True, metavar="FILE",
        help="write each class's volume and intensity (default: statistics.json)")
    add("--table", type=Path, metavar="FILE", help="write the table of `wgpu-ops segment` too")
    add("-sii", "--stats_include_incomplete", dest="include_incomplete", **on,
        help="measure the classes that the scan cuts off, too")
    add("-sa", "--stats_aggregation", dest="aggregation", choices=("mean", "median"),
        help="how the intensity is taken (default: mean)")
    add("-sx", "--statistics_extra", dest="extra", **on, help="add the spread, centre and box")

    add = parser.add_argument_group("messages").add_argument
    add("-q", "--quiet", **on, help="print only warnings")
    add("-lt", "--list-tasks", **on, help="list the tasks")
    add("-lc", "--list-classes", nargs="?", const="total", metavar="TASK", help="list its classes")
    add("--version", **on, help="print the version of TotalSegmentator that this follows")

    add = parser.add_argument_group("taken, but without effect").add_argument
    add("-d", "--device", help="the GPU runs it, even with cpu; --adapter chooses among several")
    add("-nr", "--nr_thr_resamp", type=int, metavar="N")
    add("-ns", "--nr_thr_saving", type=int, metavar="N")
    add("-cp", "--crop_path", metavar="PATH")
    add("-l", "--license_number", metavar="KEY", help="it is neither stored nor sent")
    add("-v", "--verbose", **on)
    add("--debug", **on)

    add = parser.add_argument_group("refused").add_argument
    add("-r", "--radiomics", **on)
    add("-sp", "--save_probabilities", metavar="FILE")
    add("--higher_order_resampling_LEGACY", "--high_order_resampling_LEGACY", **on)
    add("-t", "--nora_tag", metavar="TAG")
    add("--test", type=int, metavar="N")
    # fmt: on
    parser.set_defaults(command=_totalsegmentator)


def _totalsegmentator(**given: Any) -> None:
    if lines := _listing(given):
        print("\n".join(lines))
        return
    if lacking := [flag for flag, name in (("-i", "input"), ("-o", "output")) if name not in given]:
        raise ValidationError(f"give {' and '.join(lacking)}.")
    for name, advice in LACKING.items():
        if given.pop(name, None) not in (None, 0, "None"):
            raise ValidationError(f"--{name} is not supported. {advice}")
    is_quiet, device = given.pop("quiet", False), given.pop("device", "gpu")
    level = logging.WARNING if is_quiet else logging.INFO
    with using_vocabulary(UnderscoredFlags()), printing_notes(level):
        command = _command({name: x for name, x in given.items() if name not in IGNORED})
        if device != "gpu":
            logger.info("--device %s has no effect: any GPU is used, without CUDA.", device)
        command.run(not is_quiet and sys.stderr.isatty())


def _command(given: dict[str, Any]) -> Command:
    def taken(kind: type[Any]) -> Any:
        names = (field.name for field in dataclasses.fields(kind))
        return kind(**{name: given.pop(name) for name in names if name in given})

    if "roi_subset_robust" in given:
        given |= {"roi_subset": given.pop("roi_subset_robust"), "robust_crop": True}
    if "output_type" in given:
        given["output_type"] = _types(given["output_type"])
    options, measures = taken(Options), taken(Statistics)
    return Command(options=options, measures=measures, **given)


def _types(words: Sequence[str]) -> list[str]:
    types = [RTSTRUCT if word == "dicom" else word for word in ",".join(words).split(",")]
    if not {*types} <= {*ENDINGS}:
        raise invalid("output_type", types, f"some of {', '.join(ENDINGS)}")
    return types


def _listing(given: dict[str, Any]) -> list[str]:
    """Return the lines that are asked for in place of a run, if any are."""
    if "version" in given:
        return [facts()["version"]]
    if "list_classes" in given:
        return [f"{n:4}  {x}" for n, x in enumerate(task_named(given["list_classes"]).classes, 1)]
    if "list_tasks" not in given:
        return []
    rows = [("TASK", "MODALITY", "LICENSE", "CLASSES")]
    for task in map(task_named, facts()["tasks"]):
        licence = "yes" if task.needs_licence else "no"
        rows.append((task.name, task.modality, licence, str(len(task.classes))))
    return ["{:28}{:10}{:9}{}".format(*row) for row in rows]
