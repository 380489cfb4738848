"""`wgpu-ops run`: runs an ONNX model on files."""

import argparse
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from wgpu_backend.errors import ValidationError

from ..bioimageio.folder import is_package
from ..core.device import default_device, opening_default_device
from ..files.formats import FORMATS
from ..layers.checks import FLOATS
from ..nnunet.predictor import AUTO
from ..onnx.options import DEFAULT_MAX_FOLDED_GIB
from ..pipeline.folders import Files
from ..pipeline.pipeline import Pipeline
from .jobs import FileOptions, Numbers, declare_file_options, refuse_a_task

EXAMPLES = """\
examples:
  a CT:
    wgpu-ops run unet.onnx ct.nii.gz -o organs.nii.gz --scale -1000:400 \\
      --orient RAS --spacing 1.5 --window 128 --argmax --preview look.png
  a microscope's stack, with a 2D model over its slices:
    wgpu-ops run nuclei.onnx stack.ome.tif -o mask.ome.tif --scale 1%:99.8% \\
      --pad-to 16 --sigmoid --threshold
  nuclei, counted by a bioimage.io package:
    wgpu-ops run bioimageio.yaml well.ome.tif -o nuclei.ome.zarr --channel DAPI \\
      --threshold --instances --table nuclei.csv
  a photograph:
    wgpu-ops run resnet18.onnx cup.jpg -o scores.npy --scale 0:255 \\
      --mean .485,.456,.406 --std .229,.224,.225 --resize
"""
TAKE_NEGATIVES = ("--scale", "--mean", "--nan", "--threshold")


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the options of `wgpu-ops run` to its parser."""
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, EXAMPLES
    parser.description = f"Run an ONNX model or a bioimage.io package on files:\n{FORMATS}."
    parser.argument_default = argparse.SUPPRESS  # The pipeline has the defaults.
    # fmt: off
    add = (files := parser.add_argument_group("files")).add_argument
    add("path", type=Path, metavar="MODEL", help="an ONNX file, or a bioimage.io package")
    add("inputs", nargs="+", metavar="INPUT",
        help="a file, a file for each channel, or a folder of them; NAME=FILE for several inputs")
    add("-o", "--output", dest="outputs", action="append", required=True, metavar="OUTPUT",
        help="a file or, for a folder of scans, a folder; repeat NAME=FILE for several outputs")
    add("--scan-spacing", type=float, nargs=3, metavar="MM",
        help="the scan's spacing along its axes, if its file gives none or two")
    add("--channel", action="append", metavar="NAME",
        help="the channel for the model, by name or by number from 0; or several, as in DAPI,GFP")
    add("--layout", choices=("channels-first", "channels-last"),
        help="where the model has its channels, if its shapes leave that open")
    declare_file_options(files)

    add = parser.add_argument_group("intensities, in this order").add_argument
    add("--nan", type=float, metavar="VALUE", help="replace NaN")
    add("--scale", metavar="none|minmax|zscore|LO:HI",
        help="scale as in training, such as 0:255 or 1%%:99.8%%; an ONNX file needs it for images")
    add("--mean", nargs="+", action=Numbers, metavar="X", help="subtract these from the channels")
    add("--std", nargs="+", action=Numbers, metavar="X", help="divide the channels by these")

    add = parser.add_argument_group("the network's grid, from which results come back").add_argument
    add("--orient", metavar="RAS", help="turn the scan so that its axes point as the network's do")
    add("--spacing", nargs="+", action=Numbers, metavar="MM",
        help="resample to this spacing: one number, or three in the order of --orient")
    add("--resize", nargs="*", action=Numbers, metavar="N",
        help="resample to the model's fixed size, or to this one")
    add("--pad-to", type=int, metavar="N", help="add zeros, up to a multiple of N on each axis")

    add = parser.add_argument_group("running").add_argument
    add("--window", nargs="+", action=Numbers, metavar="N",
        help="run in blended windows, such as 128,128,128")
    add("--overlap", type=float, metavar="X",
        help="the fraction by which windows overlap (default: 0.25)")
    add("--mirror", nargs="*", action=Numbers, metavar="AXIS",
        help="average over flips: of all axes, or as in 0,2")
    add("--precision", choices=FLOATS,
        help="the type of floats on the GPU (default for ONNX: float32; float64 is refused)")
    add("--fast-math", action="store_true", help="use faster kernels, which round a little more")
    add("--max-folded-gib", type=float, metavar="N",
        help=f"the most GiB that computed constants may take (default: {DEFAULT_MAX_FOLDED_GIB})")
    add("--profile", action="store_true", help="print each operator's time on the GPU")

    add = parser.add_argument_group("labels").add_argument
    add("--keep-channel", metavar="NAME",
        help="keep one channel of the scores, by its name in a package or by number from 0")
    add("--argmax", action="store_true", help="write the label of the highest-scoring channel")
    add("--sigmoid", action="store_true", help="turn logits into probabilities, from 0 to 1")
    add("--threshold", nargs="?", type=float, const=True, metavar="X",
        help="write 1 where a single channel is above X (default: 0.5, for scores from 0 to 1)")
    add("--instances", nargs="?", type=int, const=True, metavar="N",
        help="number the connected objects, without those of fewer than N voxels")
    # fmt: on
    parser.set_defaults(command=_run)


def _run(
    path: Path, inputs: Sequence[str], outputs: Sequence[str], profile: bool = False, **options: Any
) -> None:
    refuse_a_task(path)
    files = FileOptions.taken_from(options)
    is_chosen = any("=" in word for word in outputs)
    choice: dict[str, Any] = {"outputs": lambda names: [*paths_by_name("output", outputs, names)]}
    # The GPU opens while the model and the first case are read.
    is_nnunet = path.is_dir() and not is_package(path)
    with opening_default_device(options.get("precision", AUTO if is_nnunet else None)):
        pipeline = Pipeline.load(path, **options, **(choice if is_chosen else {}))
        targets = paths_by_name("output", outputs, pipeline._blueprint.outputs)
        if repeated := [name for name, paths in targets.items() if len(paths) > 1]:
            raise ValidationError(f"the output {repeated[0]!r} is given two files.")
        sources = paths_by_name("input", inputs, [*pipeline._blueprint.inputs])
        given = Files(sources, {name: path for name, (path,) in targets.items()}, files.preview)
        with default_device().profile() if profile else nullcontext() as times:
            files.run(pipeline, options, given, files.is_for_a_folder(given, outputs[0]))
    if times is not None:
        sys.stdout.write(f"{times}\n")


def paths_by_name(role: str, words: Sequence[str], names: Sequence[str]) -> dict[str, list[Path]]:
    """Group the arguments NAME=FILE by the name of the model's input or output.

    `role` is "input" or "output". A plain FILE is allowed if the model has only one of those.
    """
    paths, listed = defaultdict(list), ", ".join(map(repr, names)) or "none"
    for word in words:
        name = next((name for name in names if word.startswith(f"{name}=")), None)
        # A file's own name may hold a "=" too, as in id=7.nii.gz.
        is_path = os.path.exists(word) if role == "input" else name is None  # noqa: PTH110
        is_path = is_path and len(names) == 1
        if name is None and not is_path and re.match(r"[\w.:-]+=", word):
            raise ValidationError(
                f"there is no {role} {word.partition('=')[0]!r}; the model has {listed}. "
                + (f"Nor is there a file {word}." if len(names) == 1 else f"Write NAME={word}.")
            )
        if name is None and len(names) != 1:
            raise ValidationError(f"the model's {role}s are {listed}, so write NAME={word}.")
        if name is None or is_path:
            paths[names[0]].append(Path(word))
        else:
            paths[name].append(Path(word[len(name) + 1 :]))
    return dict(paths)


def with_negatives_joined(arguments: Sequence[str]) -> list[str]:
    """Join a value such as -1000:400 to its option, lest argparse take it for an option itself."""
    result: list[str] = []
    for each in arguments:
        if result and result[-1] in TAKE_NEGATIVES and re.match(r"-[\d.].*[:,e]", each):
            result[-1] += f"={each}"
        else:
            result.append(each)
    return result
