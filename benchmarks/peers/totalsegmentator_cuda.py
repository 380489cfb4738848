"""Times TotalSegmentator's command on CUDA with its defaults, as a whole process."""

import subprocess
import sys

import numpy as np
import torch

from ..host import run_watched
from ..timing import Seconds
from ..workloads.base import UnsupportedError
from ..workloads.totalsegmentator import Total


def totalsegmentator(workload: Total) -> float:
    """Time one run, and compare our labels with its own."""
    if not torch.cuda.is_available():
        raise UnsupportedError("it has no CUDA device")
    if workload.has_organs:
        raise UnsupportedError("only our own labels are replaced")
    with workload.case() as case:
        program = sys.executable, "-m", "totalsegmentator.bin.TotalSegmentator"
        theirs = run_watched([*program, *workload.arguments(case, "theirs.nii.gz")])
        subprocess.run(workload.command(case, "ours.nii.gz"), check=True, capture_output=True)
        agreement = np.mean(case.labels("ours.nii.gz") == case.labels("theirs.nii.gz"))
    return Seconds(theirs.seconds, agreement=float(agreement), **theirs.memory)
