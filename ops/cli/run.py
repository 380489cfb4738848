"""Declares the options of `wgpu-ops run`. `running.py` does the work."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from ..files.claims import DEFAULT_MAX_GIB
from ..files.formats import FORMATS
from ..layers.checks import FLOATS
from ..onnx.options import DEFAULT_MAX_FOLDED_GIB

EXAMPLES = """\
examples:
  a CT:
    wgpu-ops run unet.onnx ct.nii.gz -o organs.nii.gz --scale -1000:400 \\
      --orient RAS --spacing 1.5 --window 128 --argmax --preview look.png
  a microscope's stack, with a 2D model over its slices:
    wgpu-ops run nuclei.onnx stack.ome.tif -o mask.ome.tif --scale 1%:99.8% \\
      --pad-to 16 --sigmoid --threshold
  a photograph:
    wgpu-ops run resnet18.onnx cup.jpg -o scores.npy --scale 0:255 \\
      --mean .485,.456,.406 --std .229,.224,.225 --resize
"""
TAKE_NEGATIVES = ("--scale", "--mean", "--nan", "--threshold")


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the options of `wgpu-ops run` to its parser."""
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, EXAMPLES
    parser.description = f"Run an ONNX model on files:\n{FORMATS}."
    # fmt: off
    add = (files := parser.add_argument_group("files")).add_argument
    add("path", type=Path, metavar="MODEL", help="an ONNX file")
    add("inputs", nargs="+", metavar="INPUT",
        help="a file, a file for each channel, or a folder of them; NAME=FILE for several inputs")
    add("-o", "--output", dest="outputs", action="append", required=True, metavar="OUTPUT",
        help="a file or, for a folder of scans, a folder; repeat NAME=FILE for several outputs")
    add("--scan-spacing", type=float, nargs=3, metavar="MM",
        help="of the scan, along its axes, if its file gives none or two")
    declare_file_options(files)

    add = parser.add_argument_group("intensities, in this order").add_argument
    add("--nan", type=float, metavar="VALUE", help="replace NaN")
    add("--scale", metavar="none|minmax|zscore|LO:HI",
        help="as the model was trained, such as 0:255 or 1%%:99.8%%; required but for .npy")
    add("--mean", nargs="+", metavar="X", help="subtract these from the channels")
    add("--std", nargs="+", metavar="X", help="divide the channels by these")

    add = parser.add_argument_group("the network's grid, from which results come back").add_argument
    add("--orient", metavar="RAS", help="where the network's axes point")
    add("--spacing", nargs="+", metavar="MM", help="one number, or three in the order of --orient")
    add("--resize", nargs="*", metavar="N", help="to the model's fixed size, or to this one")
    add("--pad-to", type=int, metavar="N", help="add zeros, up to a multiple of N on each axis")

    add = parser.add_argument_group("running").add_argument
    add("--window", nargs="+", metavar="N", help="run in blended windows, such as 128,128,128")
    add("--overlap", type=float, help="of neighbouring windows (default: 0.25)")
    add("--mirror", nargs="*", metavar="AXIS", help="average over flips: of all axes, or as in 0,2")
    add("--precision", choices=FLOATS,
        help="of the floats on the GPU (default: float32, but a model in float64 is refused)")
    add("--fast-math", action="store_true", help="use faster kernels, which round a little more")
    add("--max-folded-gib", type=float, default=DEFAULT_MAX_FOLDED_GIB, metavar="N",
        help="refuse a model that computes more of constants (default: %(default)s)")
    add("--profile", action="store_true", help="print each operator's time on the GPU")

    add = parser.add_argument_group("labels").add_argument
    add("--argmax", action="store_true", help="write the label of the highest-scoring channel")
    add("--sigmoid", action="store_true", help="turn logits into probabilities, from 0 to 1")
    add("--threshold", nargs="?", type=float, const=True, metavar="X",
        help="write 1 where a single channel is above X (default: 0.5, for scores from 0 to 1)")
    # fmt: on
    parser.set_defaults(command=_run)


def declare_file_options(group: "argparse._ArgumentGroup") -> None:
    """Add the file options that `run` and `segment` share."""
    # fmt: off
    add = group.add_argument
    add("--axes", metavar="TCZYX", help="those of a file that does not name its own, such as ZCYX")
    add("--preview", type=Path, metavar="FILE", help="write a picture of the scan and its result")
    add("--suffix", metavar=".nii.gz", help="of the results in a folder (default: each scan's own)")
    add("--skip-done", action="store_true",
        help="skip the scans that have their results, from this model and these options")
    add("--overwrite", action="store_true", help="replace files that are not earlier results too")
    add("--max-gib", type=float, default=DEFAULT_MAX_GIB, metavar="N",
        help=f"refuse a file that unpacks to more (default: {DEFAULT_MAX_GIB})")
    # fmt: on


def _run(**options: object) -> None:
    from .running import run

    run(argparse.Namespace(**options))


def with_negatives_joined(arguments: Sequence[str]) -> list[str]:
    """Join a value such as -1000:400 to its option, lest argparse take it for an option itself."""
    result: list[str] = []
    for each in arguments:
        if result and result[-1] in TAKE_NEGATIVES and re.match(r"-[\d.].*[:,e]", each):
            result[-1] += f"={each}"
        else:
            result.append(each)
    return result
