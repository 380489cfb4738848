"""Helpers for the tests of files."""

import numpy as np

from tests.onnx_graphs import save
from wgpu_ops.cli import main
from wgpu_ops.files.axes import NetworkInput, arranged
from wgpu_ops.files.formats import read


def run(line):
    main(["run", *line.split()])


def as_input(path, channels=1, rank=3, axes=None):
    """Return what a model with so many channels and spatial axes gets of the first frame."""
    image = arranged(read(path), NetworkInput(rank, channels), axes)
    array = (
        image.array[0] if image.flat_axis is None else image.array[0].squeeze(1 + image.flat_axis)
    )
    return np.float32(array)


def model(name, body="y = Identity(x)", channels=1, sizes="d,h,w", **constants):
    return save(
        f"{name}.onnx", f"(float[1,{channels},{sizes}] x) => (float[] y)", body, **constants
    )
