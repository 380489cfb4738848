"""Each vendor's shape of matrix units, and devices that run kernels at those shapes."""

import functools
from dataclasses import replace

import pytest

from tests.support import planning_as_a_gpu
from wgpu_backend.adapter import MatrixShape

SHAPES = {
    "nvidia": MatrixShape(16, 16, 16, 32),
    "amd": MatrixShape(16, 16, 16, 32, is_pinned=True),
    "intel": MatrixShape(8, 16, 16, 16, is_pinned=True),
    "apple": MatrixShape(8, 8, 8, 32, "f32"),
}
EMULATED = {vendor: shape._replace(is_emulated=True) for vendor, shape in SHAPES.items()}
# The emulated form pins nothing, so at AMD's shape it is the same text as at NVIDIA's.
VENDORS = ["nvidia", "intel", "apple"]
# "own" stands for the adapter's real units.
OWN = pytest.param("own", marks=pytest.mark.dawn)
UNITS = [*VENDORS, OWN]


@functools.cache
def shared_device_with(units):
    """One for all tests, so that a shader is compiled once for many inputs."""
    return device_with(units)


def widest_type(device):
    """The widest type that the device's matrix units take."""
    return "float32" if device._target.matrix_shape.operands == "f32" else "float16"


def device_with(units, limits=None):
    """Open a device that plans as a GPU, with its "own" matrix units or a vendor's, emulated."""
    device = planning_as_a_gpu(limits=limits)
    if units != "own":
        device._target = replace(device._target, matrix_shape=EMULATED[units])
    assert device._target.matrix_shape
    return device
