"""ONNX's CumSum, on the kernel's teams, segments and pieces."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.support import keeping_limits, planning_as_a_gpu, random

SMALL = {"max-storage-buffer-binding-size": 2**11, "max-loop-iterations": 64}
TYPES = {"float32": "float", "float16": "float16", "int32": "int32", "int64": "int64"}


def running_sum(folder, src, axis, device=None, flags=""):
    signature = f"({TYPES[src.dtype.name]}{list(src.shape)} x) => (y)"
    path = save(folder / "net.onnx", signature, f"y = CumSum{flags}(x, axis)", axis=np.int64(axis))
    return ops.Model.load(path, device, "float16" if src.dtype == "f2" else "float32")(src)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "limits"),
    [
        ((5, 1003), 1, "float32", {}),
        ((2, 9001), 1, "int64", {}),
        ((3, 601, 10), 1, "float16", {}),
        ((37, 43), 1, "float16", {}),
        ((7, 1), 1, "float32", {}),
        ((2, 3001), 1, "float32", SMALL),
        ((2, 70, 45), 1, "int32", SMALL),
        ((19, 500), 0, "float32", SMALL),
        ((1, 900), 0, "float32", SMALL),
    ],
    ids=str,
)
def test_whole_numbers_add_up_exactly(shape, axis, dtype, limits, tmp_path):
    src, device = np.rint(3 * random(*shape)).astype(dtype), planning_as_a_gpu(limits=limits)
    with keeping_limits(device):
        actual = running_sum(tmp_path, src, axis, device)
    np.testing.assert_array_equal(actual, src.cumsum(axis, dtype), strict=True)


@pytest.mark.driver
def test_an_infinity_spoils_only_what_follows_it(tmp_path):
    src = np.ones(5000, np.float32)
    src[1234] = np.inf
    flags = "<exclusive = 1, reverse = 1>"
    actual = running_sum(tmp_path, src, 0, planning_as_a_gpu(), flags)
    assert actual.tolist() == [np.inf] * 1234 + [*range(3765, -1, -1)]
