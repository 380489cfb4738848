"""Declares the options of `wgpu-ops segment`. `segmenting.py` does the work."""

import argparse
from pathlib import Path

from ..files.formats import FORMATS
from ..layers.checks import FLOATS
from .run import declare_file_options

EXAMPLES = """\
examples:
  a CT:
    wgpu-ops segment Dataset297_Total ct.nii.gz -o organs.nii.gz --preview look.png
  an MRI with two channels, in a hurry:
    wgpu-ops segment Dataset005_Prostate case_0000.nii.gz case_0001.nii.gz \\
      -o labels.nii.gz --folds 0 --no-mirror
  a folder of cases:
    wgpu-ops segment Dataset005_Prostate imagesTs -o labelsTs
"""


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the options of `wgpu-ops segment` to its parser."""
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, EXAMPLES
    parser.description = f"Run a trained nnU-Net on files:\n{FORMATS}."
    # fmt: off
    add = (files := parser.add_argument_group("files")).add_argument
    add("folder", type=Path, metavar="MODEL_FOLDER", help="with plans.json in it, or beneath it")
    add("inputs", type=Path, nargs="+", metavar="INPUT",
        help="a file for each channel, or a folder of cases such as case_0000.nii.gz")
    add("-o", "--output", required=True, metavar="OUTPUT",
        help="the file of labels or, for a folder of cases, a folder")
    add("--probabilities", type=Path, metavar="FILE",
        help="write those too: a .npz as nnU-Net does, or an image with a channel for each")
    add("--spacing", type=float, nargs=3, metavar="MM",
        help="of the scan, along its axes, if its file does not say")
    add("--orient", metavar="RAS|stored",
        help="how the training set was oriented, or 'stored' to take each scan as it is")
    declare_file_options(files)

    add = parser.add_argument_group("running").add_argument
    add("--folds", nargs="+", metavar="N", help="to average, or 'all' (default: the numbered ones)")
    add("--checkpoint", default="checkpoint_final.pth", metavar="NAME",
        help="the file in each fold (default: %(default)s)")
    add("--trust-trainer", action="store_true",
        help="run it although its trainer is not nnU-Net's, as that leaves the network alone")
    add("--no-mirror", action="store_true", help="do not average over flips: up to 8 times as fast")
    add("--step", type=float, default=0.5, metavar="X",
        help="between windows, as a share of their size (default: %(default)s)")
    add("--precision", choices=FLOATS, default="float32", help="of the network on the GPU")
    # fmt: on
    parser.set_defaults(command=_segment)


def _segment(**options: object) -> None:
    from .segmenting import segment

    segment(argparse.Namespace(**options))
