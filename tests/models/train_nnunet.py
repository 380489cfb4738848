"""Have nnU-Net plan and briefly train a model on crops of the MRI, on the CPU.

    python -m tests.models.train_nnunet BRAIN_FOLDER RESULTS_FOLDER

The MRI's labels are model-labelled, by MeshNet. The result is a real folder, not a useful model.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np

DATASET = 901
CROPS, SIZE = 20, 32
FOLDS, EPOCHS, STEPS_PER_EPOCH = (0, 1), 2, 50


def write_dataset(brain, folder):
    scan, labels = (nibabel.load(brain / name) for name in ("t1_crop.nii.gz", "labels.nii.gz"))
    centres = np.random.default_rng(0).choice(np.argwhere(np.asarray(labels.dataobj)), CROPS)
    for image, name in (scan, "imagesTr/crop{}_0000.nii.gz"), (labels, "labelsTr/crop{}.nii.gz"):
        (folder / name).parent.mkdir(parents=True)
        for number, centre in enumerate(centres):
            box = tuple(slice(at - SIZE // 2, at + SIZE // 2) for at in centre)
            crop = nibabel.Nifti1Image(np.asarray(image.dataobj)[box], scan.slicer[box].affine)
            nibabel.save(crop, folder / name.format(number))
    dataset = {
        "channel_names": {"0": "T1"},
        "labels": {"background": 0, "white matter": 1, "grey matter": 2},
        "numTraining": CROPS,
        "file_ending": ".nii.gz",
    }
    (folder / "dataset.json").write_text(json.dumps(dataset), encoding="utf-8")


def train():
    # nnU-Net reads its folders from the environment as it is imported.
    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planner
    from nnunetv2.run.run_training import get_trainer_from_args

    planner.extract_fingerprints([DATASET], num_processes=1, check_dataset_integrity=True)
    planner.plan_experiments([DATASET])
    planner.preprocess([DATASET], configurations=["3d_fullres"], num_processes=[1])
    for fold in FOLDS:
        trainer = get_trainer_from_args(
            str(DATASET), "3d_fullres", fold, device=torch.device("cpu")
        )
        trainer.num_epochs, trainer.num_iterations_per_epoch = EPOCHS, STEPS_PER_EPOCH
        trainer.num_val_iterations_per_epoch = 2
        trainer.run_training()


if __name__ == "__main__":
    brain, results = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as work:
        os.environ.update(
            nnUNet_raw=f"{work}/raw",
            nnUNet_preprocessed=f"{work}/preprocessed",
            nnUNet_results=str(results),
            nnUNet_n_proc_DA="1",
        )
        write_dataset(brain, Path(work, "raw", f"Dataset{DATASET}_Brain"))
        train()
