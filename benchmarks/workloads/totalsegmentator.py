"""TotalSegmentator's command on the benchmark's CT, as a whole process, with seeded weights."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np

from .base import WrongAnswerError
from .segmentation import CT, SegmentationCase

# The share of each axis that the made-up body takes.
BODY = np.array([1, 0.55, 0.75])
ORGANS = 117


@dataclass(frozen=True)
class Total:
    """The task total, with five models like the benchmark's 3D U-Net, or with one for `--fast`.

    Attributes:
        flags: The flags, beside `-i` and `-o`.
        has_organs: Whether made-up organs replace the networks' labels once those are computed.
            Seeded weights give noise, which would put every class on every slice.
    """

    name: str
    flags: tuple[str, ...]
    has_organs: bool = False

    operator: ClassVar[str] = "totalsegmentator"
    rate_unit: ClassVar[str] = CT.rate_unit

    @property
    def amount(self) -> float:
        """The number of voxels, in millions."""
        return CT.amount

    @contextmanager
    def case(self) -> Iterator[SegmentationCase]:
        """Write the CT and the models, and point TotalSegmentator's variable at them."""
        with (
            CT.case() as case,
            mock.patch.dict(os.environ, TOTALSEG_HOME_DIR=str(case.scan.parent)),
        ):
            os.environ.pop("TOTALSEG_WEIGHTS_PATH", None)
            stop_usage_statistics(case.scan.parent)
            self._write_models()
            if self.has_organs:
                np.save(case.scan.with_name("organs.npy"), _organs())
            yield case

    def arguments(self, case: SegmentationCase, output: str) -> list[str]:
        """Return the arguments that write `output` beside the scan."""
        return ["-i", str(case.scan), "-o", str(case.scan.with_name(output)), *self.flags]

    def command(self, case: SegmentationCase, output: str) -> list[str]:
        """Return our command line."""
        program = WITH_ORGANS if self.has_organs else "from wgpu_ops.cli import main; main()"
        return [sys.executable, "-c", program, "totalsegmentator", *self.arguments(case, output)]

    def check_masks(self, case: SegmentationCase, output: str) -> None:
        """Check that a folder has each class's mask, of the volume that its statistics give."""
        import nibabel

        folder = case.scan.with_name(output)
        statistics = json.loads((folder / "statistics.json").read_bytes())
        name, measures = max(statistics.items(), key=lambda each: each[1]["volume"])
        voxels = np.count_nonzero(nibabel.load(folder / f"{name}.nii.gz").dataobj)
        has_volume = voxels and np.isclose(voxels * np.prod(CT.spacing), measures["volume"])
        if not has_volume or len([*folder.glob("*.nii.gz")]) != ORGANS:
            raise WrongAnswerError("masks are missing, or disagree with the statistics")

    def _write_models(self) -> None:
        from wgpu_ops.totalsegmentator.recipe import Options, recipe_for

        from ..nnunet_folders import dataset_for, plans_for, write_model

        is_fast = "--fast" in self.flags
        recipe = recipe_for("total", Options(fast=is_fast))
        patch, widths = ([112, 112, 128], CT.widths[:5]) if is_fast else ([CT.patch] * 3, CT.widths)
        for model, _, classes in recipe.parts:
            plans = plans_for(patch, recipe.spacing, widths, reader="NibabelIOWithReorient")
            write_model(model.folder / model.name, plans, dataset_for(1, classes + 1))


def stop_usage_statistics(home: Path) -> None:
    """Write the settings with which TotalSegmentator sends nothing, into its folder."""
    config = {"totalseg_id": "offline", "prediction_counter": 0, "send_usage_stats": False}
    (home / "config.json").write_text(json.dumps(config), "utf-8")


def _organs() -> Any:
    """Return a body of compact organs along S, A and R: the cells around random points."""
    centres = np.random.default_rng(0).uniform(-1, 1, (ORGANS, 3)) * BODY * [1, 0.7, 0.7]
    points = np.moveaxis(np.indices([96] * 3), 0, -1) / 47.5 - 1
    nearest = np.argmin([np.square(points - centre).sum(-1) for centre in centres], 0)
    return np.uint8((nearest + 1) * (np.hypot(*(points / BODY).T[1:]).T < 1))


WITH_ORGANS = """
import os, numpy
from wgpu_ops.cli import main
from wgpu_ops.totalsegmentator import segmenter
organs = numpy.load(os.environ["TOTALSEG_HOME_DIR"] + "/organs.npy")
zoomed = segmenter.zoomed_labels
segmenter.zoomed_labels = lambda labels, size, device: zoomed(organs, size, device)
main()
"""

TOTAL = Total("total", ("--ml",))
FAST_TOTAL = Total("total_fast", ("--ml", "--fast"))
ORGANS_IN_ONE = replace(TOTAL, name="total_organs", has_organs=True)
MASKS = Total("total_masks", ("--statistics",), has_organs=True)
TOTALS = TOTAL, FAST_TOTAL, ORGANS_IN_ONE, MASKS
