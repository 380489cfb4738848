"""`wgpu-ops segment`: runs a trained nnU-Net on files."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wgpu_backend.errors import ValidationError

from ..core.device import opening_default_device
from ..files import formats
from ..files.formats import FORMATS
from ..nnunet.folder import check_folder
from ..nnunet.predictor import AUTO, IMAGE, LABELS, PRECISIONS
from ..nnunet.trained import DEFAULT_CHECKPOINT
from ..pipeline.folders import Files, has_scans, names_a_folder
from ..pipeline.pipeline import Pipeline
from ..pipeline.prediction import ARCHIVE, PROBABILITIES
from .jobs import PRECISION_HELP, FileOptions, declare_file_options, refuse_a_task

EXAMPLES = """\
examples:
  a CT:
    wgpu-ops segment Dataset297_Total ct.nii.gz -o organs.nii.gz --preview look.png
  an MRI with two channels, in a hurry:
    wgpu-ops segment Dataset005_Prostate case_0000.nii.gz case_0001.nii.gz \\
      -o labels.nii.gz --folds 0 --no-mirror
  a hospital's export, with a table of the volumes:
    wgpu-ops segment Dataset297_Total export.zip -o results --suffix .seg.dcm --table organs.csv
  a folder of cases:
    wgpu-ops segment Dataset005_Prostate imagesTs -o labelsTs
"""


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the options of `wgpu-ops segment` to its parser."""
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, EXAMPLES
    parser.description = f"Run a trained nnU-Net on files:\n{FORMATS}."
    parser.argument_default = argparse.SUPPRESS  # The pipeline has the defaults.
    # fmt: off
    add = (files := parser.add_argument_group("files")).add_argument
    add("folder", type=Path, metavar="MODEL_FOLDER", help="has plans.json, or a folder with it")
    add("inputs", type=Path, nargs="+", metavar="INPUT",
        help="a file for each channel, a DICOM export, or a folder of cases")
    add("-o", "--output", required=True, metavar="OUTPUT",
        help="the file of labels or, for a folder of cases, a folder")
    add("--probabilities", type=Path, metavar="FILE",
        help="write the probabilities too: as nnU-Net's .npz, or as an image's channels")
    add("--spacing", type=float, nargs=3, metavar="MM",
        help="the scan's spacing along its axes, in place of its file's")
    add("--orient", metavar="RAS|stored",
        help="how the training set was oriented, or 'stored' to take each scan as it is")
    declare_file_options(files)

    add = parser.add_argument_group("running").add_argument
    add("--folds", nargs="+", metavar="N",
        help="the folds to average, or 'all' (default: the numbered ones)")
    add("--checkpoint", metavar="NAME",
        help=f"the file of weights in each fold (default: {DEFAULT_CHECKPOINT})")
    add("--ensemble", type=Path, action="append", metavar="OTHER_MODEL",
        help="average the probabilities with those of another model; may be repeated")
    add("--postprocess", action="store_true",
        help="keep the largest components, as the model's postprocessing.pkl says")
    add("--postprocess-file", type=Path, metavar="FILE", help="postprocess as this file says")
    add("--trust-trainer", action="store_true",
        help="run a model whose custom trainer changes only the training, not the network")
    add("--no-mirror", dest="mirror", action="store_false",
        help="do not average over flips: up to 8 times as fast")
    add("--step", type=float, metavar="X",
        help="the distance between windows, as a fraction of their size (default: 0.5)")
    add("--precision", choices=PRECISIONS, help=PRECISION_HELP)
    # fmt: on
    parser.set_defaults(command=_segment)


def _segment(folder: Path, inputs: Sequence[Path], output: str, **options: Any) -> None:
    refuse_a_task(folder)
    files, probabilities = FileOptions.taken_from(options), options.pop("probabilities", None)
    targets = {LABELS: Path(output)} | ({PROBABILITIES: probabilities} if probabilities else {})
    given = Files({IMAGE: inputs}, targets, files.preview)
    is_folder = files.is_for_a_folder(given, output)
    _check_kinds(given, output, is_folder)
    check_folder(folder)
    if "folds" in options:
        options["folds"] = ",".join(options["folds"]).split(",")
    # The GPU opens while the model and the first case are read.
    with opening_default_device(options.get("precision", AUTO)):
        pipeline = Pipeline.load(folder, probabilities=bool(probabilities), **options)
        print(f"loaded {pipeline._blueprint.description}", file=sys.stderr, flush=True)
        files.run(pipeline, options, given, is_folder, probabilities=ARCHIVE)


def _check_kinds(given: Files, output: str, is_folder: bool) -> None:
    """Refuse a folder where a file is expected, and a file where a folder is."""
    first, *others = (Path(str(each)) for each in given.read)
    path = given.targets.get(PROBABILITIES)
    if is_folder:
        if path and not names_a_folder(path):
            raise ValidationError("for a folder of cases, --probabilities must name a folder too.")
    elif first.is_dir() and not others and has_scans(first):
        raise ValidationError(
            f"{first} is a folder of cases, so -o and --probabilities must name folders. End a "
            "name that has a dot with /."
        )
    elif output.endswith(("/", os.sep)) or os.path.isdir(output):  # noqa: PTH112
        raise ValidationError(
            f"{output} is a folder. Name the file of labels, or give a folder of cases."
        )
    elif path and formats.WRITTEN.get(formats.suffix_of(path) or "") == "pictures":
        raise ValidationError(f"{path} cannot hold probabilities. Write a .npz or a TIFF.")
