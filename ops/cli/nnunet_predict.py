"""`wgpu-ops nnunet-predict`: takes the flags of nnU-Net's `nnUNetv2_predict`."""

import argparse
import io
import os
import sys
from typing import Any

from ..core.device import opening_default_device
from ..core.vocabulary import Flags, using_vocabulary
from ..files.descriptions import logger
from ..nnunet.interfaces.locations import RESULTS_VARIABLE, model_folder
from ..nnunet.interfaces.predictor import nnUNetPredictor
from ..nnunet.predictor import AUTO, PRECISIONS
from ..nnunet.trained import DEFAULT_CHECKPOINT
from .jobs import PRECISION_HELP
from .reports import printing_notes

EXAMPLES = f"""\
examples, with {RESULTS_VARIABLE} set to the folder that holds the datasets' folders:
  all five folds:
    wgpu-ops nnunet-predict -i imagesTs -o labelsTs -d 5 -c 3d_fullres
  one fold, with what nnUNetv2_ensemble needs:
    wgpu-ops nnunet-predict -i imagesTs -o labelsTs -d 5 -c 2d -f 0 --save_probabilities
"""
# The flag for each of the library's names for an option.
FLAGS = {
    **{"dataset": "-d", "trainer": "-tr", "plans": "-p", "configuration": "-c", "folds": "-f"},
    **{"checkpoint": "-chk", "step": "-step_size", "device": "-device"},
    **{"num_parts": "-num_parts", "part_id": "-part_id", "trust_trainer": "--trust-trainer"},
    "folder_with_segs_from_prev_stage": "-prev_stage_predictions",
}


class NnUNetFlags(Flags):
    """The words for options in this command. It refers to `segment` for those that it lacks."""

    def option(self, name: str) -> str:
        """Return an option's flag."""
        return FLAGS.get(name) or f"`wgpu-ops segment` and its {super().option(name)}"


def declare(parser: argparse.ArgumentParser) -> None:
    """Add the options of `wgpu-ops nnunet-predict` to its parser."""
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, EXAMPLES
    parser.description = "Segment a folder of cases, with the flags and files of nnUNetv2_predict."
    # fmt: off
    add = parser.add_argument_group("files").add_argument
    add("-i", dest="source", required=True, metavar="FOLDER",
        help="the cases, with a file such as case_0000.nii.gz for each channel")
    add("-o", dest="output", required=True, metavar="FOLDER",
        help="where the results go; earlier ones are replaced")
    add("--save_probabilities", action="store_true", help="write each case's .npz and .pkl too")
    add("--continue_prediction", action="store_true", help="skip the cases that have their results")
    add("-prev_stage_predictions", metavar="FOLDER",
        help="the labels of a cascade's first stage (default: run that stage)")
    add("-num_parts", type=int, default=1, metavar="N", help="deal the cases out among N commands")
    add("-part_id", type=int, default=0, metavar="N", help="which of those this is, from 0")

    add = parser.add_argument_group("model").add_argument
    add("-d", dest="dataset", required=True,
        help=f"the name or number of a dataset in the folder ${RESULTS_VARIABLE}")
    add("-c", dest="configuration", required=True, help="such as 2d or 3d_fullres")
    add("-tr", dest="trainer", default="nnUNetTrainer", help="(default: %(default)s)")
    add("-p", dest="plans", default="nnUNetPlans", help="(default: %(default)s)")
    add("-f", dest="folds", nargs="+", default=[*"01234"], metavar="N",
        help="the folds to average, or 'all' (default: 0 to 4)")
    add("-chk", dest="checkpoint", default=DEFAULT_CHECKPOINT, metavar="NAME",
        help="the file of weights in each fold (default: %(default)s)")
    add("--trust-trainer", action="store_true", help="as in `wgpu-ops segment`")

    add = parser.add_argument_group("running").add_argument
    add("-step_size", type=float, default=0.5, metavar="X",
        help="the distance between windows, as a fraction of their size (default: %(default)s)")
    add("--disable_tta", action="store_true", help="do not average over flips")
    add("--precision", choices=PRECISIONS, default=AUTO, help=PRECISION_HELP)
    add("--disable_progress_bar", action="store_true", help="show no bar")
    add("-device", default="cuda", help="has no effect: even with cpu, the GPU is used")
    for flag in "-npp", "-nps":
        add(flag, type=int, default=3, metavar="N", help="has no effect")
    for flag in "--not_on_device", "--verbose":
        add(flag, action="store_true", help="has no effect")
    # fmt: on
    parser.set_defaults(command=_predict)


def _predict(**options: Any) -> None:
    given = argparse.Namespace(**options)
    # 3D Slicer decodes the output as UTF-8, but on Windows a pipe has the system's code page.
    if isinstance(sys.stderr, io.TextIOWrapper) and not sys.stderr.isatty():
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    with using_vocabulary(NnUNetFlags()), printing_notes():
        folder = model_folder(given.dataset, given.trainer, given.plans, given.configuration)
        if os.environ.get("CUDA_VISIBLE_DEVICES"):
            logger.warning("CUDA_VISIBLE_DEVICES has no effect here. --adapter chooses the GPU.")
        predictor = nnUNetPredictor(
            tile_step_size=given.step_size,
            use_mirroring=not given.disable_tta,
            device=given.device,
            allow_tqdm=not given.disable_progress_bar,
            precision=given.precision,
        )
        with opening_default_device(given.precision):
            predictor.initialize_from_trained_model_folder(
                folder, given.folds, given.checkpoint, trust_trainer=given.trust_trainer
            )
        predictor.predict_from_files(
            given.source,
            given.output,
            save_probabilities=given.save_probabilities,
            overwrite=not given.continue_prediction,
            num_processes_preprocessing=given.npp,
            num_processes_segmentation_export=given.nps,
            folder_with_segs_from_prev_stage=given.prev_stage_predictions,
            num_parts=given.num_parts,
            part_id=given.part_id,
        )
