"""Norms that convolutions on matrix units take over, at each vendor's shape and on Dawn."""

from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests import layer_reference, reference
from tests.matrix_shapes import OWN, UNITS, device_with, shared_device_with, widest_type
from tests.onnx_graphs import save
from tests.support import noting_shaders, random, values_of
from wgpu_ops.conv.families.matrices import Blocks, SubgroupTile
from wgpu_ops.conv.families.matrix_patch import MatrixPatchTile

# Each rounding to float16 on the way adds to the error.
TOLERANCES = {"float32": 1e-5, "float16": 2e-3}
FAMILIES = pytest.mark.parametrize("family", [SubgroupTile, MatrixPatchTile])


def run(tmp_path, device, family, size, channels=24, dtype=None):
    """Check a convolution, a norm and a classifier. Return both convolutions' shaders."""
    shape, dtype = device._target.matrix_shape, dtype or widest_type(device)
    tile = family.of(Blocks(2, 2, 2, 16 // shape.columns, steps=16 // shape.depth), shape)

    def choose(problem, target):
        assert tile.suits(problem, target.limits)
        return tile

    shapes = {"w": (channels, 8, 1, 2), "b": (channels,), "c": (channels,)}
    shapes |= {"head": (10, channels, 1, 1), "bias": (10,)}
    arrays = {name: random(*each, seed=len(name)).astype("f2") for name, each in shapes.items()}
    # Samples that differ, so that none can pass with another's statistics.
    x = random(3, 8, size[0], size[1] + 1) * np.float32([1, 5, 0.2]).reshape(3, 1, 1, 1)
    body = """a = Conv(x, w)  n = InstanceNormalization(a, b, c)  r = LeakyRelu(n)
        y = Conv(r, head, bias)"""
    constants = {name: np.float32(each) for name, each in arrays.items()}
    path = save(tmp_path / "net.onnx", f"(float{[*x.shape]} x) => (y)", body, **constants)
    with mock.patch("wgpu_ops.conv.op.choose_kernel", choose), noting_shaders() as noted:
        actual = ops.Model.load(path, device, dtype)(x)

    w, b, c, head, bias = map(np.float64, arrays.values())
    first = reference.convolve(x.astype(dtype), w, layout="NCHW")
    normed = layer_reference.instance_norm(first, weight=b, bias=c, layout="NCHW")
    expected = reference.convolve(np.maximum(normed, 0.01 * normed), head, bias, layout="NCHW")
    assert reference.relative_error(actual, expected) <= TOLERANCES[dtype]
    assert np.abs(actual - expected).max() <= 2 * TOLERANCES[dtype] * np.abs(expected).max()
    return [shader for shader in noted if shader.template == family.template]


def fusions(shaders):
    """Whether any gathers moments, applies a prologue, and writes channels first."""
    teams, prologues = (values_of(name, shaders) - {None} for name in ("team", "prologue"))
    return [bool(teams), bool(prologues), True in values_of("dst_is_planar", shaders)]


@FAMILIES
@pytest.mark.parametrize("units", UNITS)
def test_one_layer_gathers_a_norms_moments_and_the_next_applies_it(units, family, tmp_path):
    # Only a patch may be ragged, since other tiles would span two images.
    size = (7, 19) if family is MatrixPatchTile else (8, 16)
    assert fusions(run(tmp_path, shared_device_with(units), family, size)) == [True] * 3


@pytest.mark.parametrize("units", ["apple", OWN])
def test_a_tile_that_spans_two_images_applies_a_norm_but_gathers_nothing(units, tmp_path):
    """Here the channels fill whole stages, and Apple's units widen float16."""
    shaders = run(tmp_path, shared_device_with(units), SubgroupTile, (7, 9), 16, "float16")
    assert fusions(shaders) == [False, True, True]


def test_half_a_vector_of_float16_channels_takes_no_prologue(tmp_path):
    shaders = run(tmp_path, shared_device_with("intel"), SubgroupTile, (8, 16), channels=12)
    assert fusions(shaders) == [True, False, True]


@FAMILIES
def test_in_pieces(family, tmp_path):
    device = device_with("intel", {"max-work-per-submission": 2**17})
    shaders = run(tmp_path, device, family, (8, 16))
    assert fusions(shaders) == [True] * 3
    assert len(shaders) >= 6
