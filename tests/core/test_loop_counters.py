"""Shaders are compiled here as they are for Metal: without wgpu's loop counters."""

from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import random
from wgpu_backend import internals
from wgpu_backend.runtimes import native


@pytest.fixture
def as_on_metal(monkeypatch):
    monkeypatch.setattr(native, "BACKENDS_WITHOUT_LOOP_COUNTERS", ("Metal", "Vulkan", "D3D12"))
    with ops.Device(runtime="wgpu") as device:
        yield device


def test_results_have_the_same_bits(as_on_metal):
    src, weights = random(1, 9, 10, 12), random(3, 3, 12, 8, seed=1)
    create = internals.wgpu_module_without_loop_counters
    with mock.patch.object(internals, create.__name__, wraps=create) as created:
        result = ops.conv2d(src, weights, device=as_on_metal)
    assert created.called
    with ops.Device(runtime="wgpu") as device:
        assert np.array_equal(result, ops.conv2d(src, weights, device=device))


def test_a_faulty_shader_is_still_reported(as_on_metal):
    with pytest.raises(ops.DeviceError, match="could not compile the kernel faulty"):
        as_on_metal._manager.pipeline("faulty", "fn main( {", ())
