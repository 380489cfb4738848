"""Times nnU-Net on CUDA with its defaults: its four steps, without imports and model loading."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from ..host import run_watched
from ..nnunet_folders import in_strict_float32, predictor_for
from ..timing import Seconds
from ..workloads.base import UnsupportedError
from ..workloads.segmentation import Segmentation, SegmentationCase

STEPS = "preparing", "network", "labelling", "writing"


def segment(workload: Segmentation) -> float:
    """Time nnU-Net, and compare our labels with its default ones and its strict float32 ones.

    `stock_agreement` and `strict_agreement` are of our float32. The figures that end in
    `_with_strict` hold our float16 and our default against nnU-Net's own half precision.
    """
    if not torch.cuda.is_available():
        raise UnsupportedError("it has no CUDA device")
    with workload.case() as case:
        command = [sys.executable, "-m", __name__, str(case.model), str(case.scan)]
        stock = run_watched([*command, "stock.nii.gz"])
        subprocess.run([*command, "strict.nii.gz"], check=True, capture_output=True)
        for precision in "float32", "float16", "auto":
            ours = [*case.command(f"{precision}.nii.gz"), "--precision", precision]
            subprocess.run(ours, check=True, capture_output=True)

        def share(one: str, other: str) -> float:
            return float(np.mean(case.labels(f"{one}.nii.gz") == case.labels(f"{other}.nii.gz")))

        agreements = {f"{kind}_agreement": share("float32", kind) for kind in ("stock", "strict")}
        for kind in "stock", "float16", "auto":
            agreements[f"{kind}_with_strict"] = share(kind, "strict")
    steps = dict(zip(STEPS, map(float, stock.output.split()[-len(STEPS) :]), strict=True))
    return Seconds(sum(steps.values()), **steps, **agreements, **stock.memory)


def _predict(case: SegmentationCase, output: str) -> None:
    """Segment a case with nnU-Net, and print the seconds of each step.

    It runs in strict float32 if the name `output` starts with "strict".
    """
    from nnunetv2.inference.export_prediction import (
        convert_predicted_logits_to_segmentation_with_correct_shape as labels_of,
    )

    predictor = predictor_for(case.model, "cuda")
    managers = predictor.plans_manager, predictor.configuration_manager
    preprocessor = managers[1].preprocessor_class(verbose=False)
    times = [time.perf_counter()]
    data, _, properties = preprocessor.run_case(
        [str(case.scan)], None, *managers, predictor.dataset_json
    )
    times.append(time.perf_counter())
    with in_strict_float32() if output.startswith("strict") else contextlib.nullcontext():
        logits = predictor.predict_logits_from_preprocessed_data(torch.from_numpy(data)).cpu()
    times.append(time.perf_counter())
    labels = labels_of(logits, *managers, predictor.label_manager, properties)
    times.append(time.perf_counter())
    writer = managers[0].image_reader_writer_class()
    writer.write_seg(labels, str(case.scan.with_name(output)), properties)
    print(*np.diff([*times, time.perf_counter()]))


if __name__ == "__main__":
    _predict(SegmentationCase(*map(Path, sys.argv[1:3])), sys.argv[3])
