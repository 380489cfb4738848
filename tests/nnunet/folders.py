"""Writes small model folders, with checkpoints as PyTorch would save them."""

import io
import pickle
import sys
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.nnunet_folders import (
    CONFIGURATION,
    FIRST_STAGE,
    SECOND_STAGE,
    dataset_for,
    plans_for,
    with_cascade,
    write_json,
)
from tests.support import random

STORAGES = {"float32": "Float", "float16": "Half", "float64": "Double", "uint16": "BFloat16"}
TORCH = {name: types.ModuleType(name) for name in ("torch", "torch._utils")}
WIDTHS = 4, 8
CLASSES = 3


def _in_torch(module, name):
    setattr(TORCH[module], name, made := type(name, (), {"__module__": module}))
    return made


REBUILD = _in_torch("torch._utils", "_rebuild_tensor_v2")
STORAGE_CLASSES = {dtype: _in_torch("torch", f"{name}Storage") for dtype, name in STORAGES.items()}


class Saved:
    """A tensor: a view of a flat storage."""

    def __init__(self, storage, shape, strides, offset=0):
        self.arguments = storage, offset, shape, strides, False, OrderedDict()

    @classmethod
    def of(cls, array):
        return cls(array.ravel(), array.shape, tuple(n // array.itemsize for n in array.strides))

    def __reduce__(self):
        return REBUILD, self.arguments


def save(path, stored, protocol=2):
    storages = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray) and value.dtype.name in STORAGES:
                key, _ = storages.setdefault(id(value), (str(len(storages)), value))
                return "storage", STORAGE_CLASSES[value.dtype.name], key, "cuda:0", value.size
            return None

    with mock.patch.dict(sys.modules, TORCH):
        Pickler(pickled := io.BytesIO(), protocol).dump(stored)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickled.getvalue())
        for key, storage in storages.values():
            archive.writestr(f"archive/data/{key}", storage.tobytes())


def checkpoint(weights, mirror=None, **others):
    tensors = {n: Saved.of(x) if isinstance(x, np.ndarray) else x for n, x in weights.items()}
    return {
        "network_weights": OrderedDict(tensors),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": CONFIGURATION},
        "inference_allowed_mirroring_axes": mirror,
    } | others


def weights(rank=3, channels=1, classes=CLASSES, seed=0):
    """For `plans`."""
    narrow, wide = WIDTHS
    shapes = {
        "decoder.transpconvs.0.weight": (wide, narrow, *[2] * rank),
        "decoder.transpconvs.0.bias": (narrow,),
        "decoder.seg_layers.0.weight": (classes, narrow, *[1] * rank),
    }
    for name, columns, sources in (
        ("encoder.stages.0.0", narrow, channels),
        ("encoder.stages.1.0", wide, narrow),
        ("decoder.stages.0", narrow, 2 * narrow),
    ):
        shapes[f"{name}.convs.0.conv.weight"] = (columns, sources, *[3] * rank)
        for key in "conv.bias", "norm.weight", "norm.bias":
            shapes[f"{name}.convs.0.{key}"] = (columns,)
    arrays = {name: random(*shape, seed=seed + n) for n, (name, shape) in enumerate(shapes.items())}
    for name in arrays:
        if ".norm." in name:
            arrays[name] = np.float32(name.endswith("weight")) + arrays[name] / 10
    # So that no class wins everywhere.
    head = arrays["decoder.seg_layers.0.weight"]
    head -= head.mean(1, keepdims=True)
    return arrays | {"decoder.seg_layers.0.bias": np.zeros(classes, np.float32)}


def plans(rank=3, channels=1, network=None, **changes):
    options = {"n_conv_per_stage": 1, "n_conv_per_stage_decoder": [1]} | (network or {})
    given = {"patch": [8] * rank, "spacing": [1.5] * rank, "widths": WIDTHS}
    given["schemes"] = ["ZScoreNormalization"] * channels
    return plans_for(**given | changes, network=options)


def model(name="model", rank=3, channels=1, folds=(0,), mirror=None, dataset=None, **changes):
    folder = Path(name)
    dataset = dataset_for(channels, CLASSES, **dataset or {})
    write_json(folder, plans(rank, channels, **changes), dataset)
    for seed, fold in enumerate(folds):
        stored = checkpoint(weights(rank, channels, seed=20 * seed), mirror)
        save(folder / f"fold_{fold}" / "checkpoint_final.pth", stored)
    return folder


def cascade(root="Dataset005_Prostate", **changes):
    """Return the folders of its two stages."""
    folders = []
    for name, channels in (FIRST_STAGE, 1), (SECOND_STAGE, CLASSES):
        folders.append(folder := Path(root, f"nnUNetTrainer__nnUNetPlans__{name}"))
        write_json(folder, with_cascade(plans(**changes), [2.5] * 3), dataset_for(1, CLASSES))
        stored = checkpoint(weights(channels=channels), init_args={"configuration": name})
        save(folder / "fold_0/checkpoint_final.pth", stored)
    return folders
