"""Makes small bioimage.io packages, and runs them in bioimageio.core."""

import hashlib
import warnings
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.support import random

HEAD = {
    "type": "model",
    "name": "A small network",
    "description": "For tests.",
    "authors": [{"name": "wgpu-ops"}],
    "cite": [{"text": "wgpu-ops", "url": "https://example.com/"}],
    "license": "MIT",
    "documentation": "README.md",
    "timestamp": "2026-01-01T00:00:00",
}
FREE = {"min": 8, "step": 4}
# Each output depends on inputs up to 7 pixels away, and on where the pooling's blocks lie.
UNET = """
    a = Conv<pads = [1, 1, 1, 1]>(x, k1)  b = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(a)
    c = ConvTranspose<strides = [4, 4]>(b, k2)  y = Conv<pads = [1, 1, 1, 1]>(c, k3)
"""
UNET_WEIGHTS = {"k1": (3, 2, 3, 3), "k2": (3, 3, 4, 4), "k3": (2, 3, 3, 3)}


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def step(name, **kwargs):
    return {"id": name, "kwargs": kwargs} if kwargs else {"id": name}


def axes_of(letters, channels, size, halo=None):
    """Axes of format 0.5. Those of an output, with no `size`, follow the input's."""
    for letter in letters:
        if letter == "b":
            yield {"type": "batch"}
        elif letter == "c":
            yield {"type": "channel", "channel_names": [f"c{n}" for n in range(channels)]}
        else:
            own = dict(size) if isinstance(size, dict) else size
            axis = {"type": "space", "id": letter}
            yield (
                axis
                | {"size": own or {"tensor_id": "raw", "axis_id": letter}}
                | ({"halo": halo} if halo else {})
            )


def described(before=(), after=(), letters="bcyx", channels=2, size=FREE, halo=None):
    """A description in format 0.5, without its weights."""
    raw = {"id": "raw", "axes": [*axes_of(letters, channels, size)], "preprocessing": [*before]}
    axes = [*axes_of(letters, channels, None, halo)]
    scores = {"id": "scores", "axes": axes, "postprocessing": [*after]}
    return HEAD | {"format_version": "0.5.9", "inputs": [raw], "outputs": [scores]}


def described_in_0_4(before=(), after=(), halo=0):
    def steps(own):
        return [{"name" if key == "id" else key: x for key, x in each.items()} for each in own]

    shared = {"axes": "bcyx", "data_type": "float32"}
    raw = {"name": "raw", "shape": {"min": [1, 2, 8, 8], "step": [0, 0, 4, 4]}}
    shape = {"reference_tensor": "raw", "scale": [1] * 4, "offset": [0] * 4}
    scores = {"name": "scores", "shape": shape, "halo": [0, 0, halo, halo]}
    return HEAD | {
        "format_version": "0.4.10",
        "inputs": [shared | raw | {"preprocessing": steps(before)}],
        "outputs": [shared | scores | {"postprocessing": steps(after)}],
        "test_inputs": ["in.npy"],
        "test_outputs": ["out.npy"],
    }


def package(stated, body="y = Identity(x)", shape="n,2,h,w", folder="net", **constants):
    """Write a package, and return its folder."""
    (folder := Path(folder)).mkdir(exist_ok=True)
    weights = save(folder / "w.onnx", f"(float[{shape}] x) => (float[] y)", body, **constants)
    entry = {"source": "w.onnx", "sha256": sha256(weights), "opset_version": 18}
    YAML(typ="safe", pure=True).dump({"weights": {"onnx": entry}} | stated, folder / "rdf.yaml")
    return folder


def unet(**options):
    return package(described(**options), UNET, **UNET_WEIGHTS)


def in_core(folder, array):
    """Return what bioimageio.core makes of an array in the network's own axes."""
    from bioimageio.core import create_prediction_pipeline
    from bioimageio.core.digest_spec import create_sample_for_model
    from bioimageio.spec import ValidationContext, build_description

    context = ValidationContext(root=folder.absolute(), perform_io_checks=False, log_warnings=False)
    with context, warnings.catch_warnings(action="ignore"):  # It leaves files open.
        model = build_description(YAML(typ="safe", pure=True).load(folder / "rdf.yaml"))
        assert not model.validation_summary.errors, model.validation_summary.errors
        sample = create_sample_for_model(model, inputs={"raw": array})
        # For a step that names no axes, the one sample is the data set.
        options = {"keep_updating_initial_dataset_statistics": True}
        with create_prediction_pipeline(model, weights_format="onnx", **options) as pipeline:
            return np.asarray(pipeline.predict_without_blocking(sample).members["scores"].data)


IMAGE = (np.abs(random(1, 2, 12, 16)) * [[[300]], [[900]]] + 50).astype(np.uint16)
YX, CYX = ["y", "x"], ["channel", "y", "x"]
ZSCORE = step("zero_mean_unit_variance", axes=YX)
SHRINK = step("scale_linear", gain=0.002, offset=-1.0)


def predicted(folder, array, **options):
    np.save("in.npy", array)
    ops.Pipeline.load(folder, **options)("in.npy").save("out.npy")
    return np.load("out.npy")
