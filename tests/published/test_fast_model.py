"""TotalSegmentator's real `--fast` model on its own test scan. `make test-published` runs this.

WGPU_OPS_TOTALSEG_FILES may name another address for the scan and its model-labelled reference.
"""

import os

import numpy as np
import pooch

from tests.totalsegmentator.scans import voxels_in
from wgpu_ops.cli import main

FILES = (
    "https://raw.githubusercontent.com/wasserth/TotalSegmentator/"
    "0e65a448d557382b1e925276212b3bec7f5aff83/tests/reference_files"
)


def test_the_published_fast_model_gives_the_published_labels(tmp_path):
    address = os.environ.get("WGPU_OPS_TOTALSEG_FILES") or FILES
    scan, reference = (
        pooch.retrieve(f"{address}/{name}", None, name, tmp_path)
        for name in ("example_ct_sm.nii.gz", "example_seg_fast.nii.gz")
    )
    main(["totalsegmentator", "-i", scan, "-o", str(tmp_path / "ours.nii"), "--fast", "--ml"])
    ours, expected = voxels_in(tmp_path / "ours.nii"), voxels_in(reference)
    masks = [(ours == label, expected == label) for label in np.unique(expected) if label]
    scores = [2 * np.sum(a & b) / (a.sum() + b.sum()) for a, b in masks]
    print(f"mean Dice {np.mean(scores):.4f} over {len(scores)} classes")
    assert np.mean(scores) >= 0.99
