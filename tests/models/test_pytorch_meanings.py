"""The functions' options mean what PyTorch's do."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

import wgpu_ops as ops
from tests.support import random

sizes = st.lists(st.integers(1, 13), min_size=2, max_size=3)


def assert_like_pytorch(name, size, /, **options):
    src = random(2, 3, *size)
    try:
        expected = getattr(functional, name)(torch.from_numpy(src), **options).numpy()
    except RuntimeError:
        assume(False)
    actual = getattr(ops, name)(src, layout=f"NC{'DHW'[-len(size) :]}", **options)
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@settings(max_examples=300)
@given(sizes, st.integers(1, 5), st.integers(1, 4), st.integers(0, 2), st.booleans(), st.data())
def test_pooling(size, kernel, stride, padding, ceil_mode, data):
    options = {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    if data.draw(st.booleans()):
        name, more = "max", {"dilation": data.draw(st.integers(1, 3))}
    else:
        name, more = "avg", {"count_include_pad": data.draw(st.booleans())}
    assert_like_pytorch(f"{name}_pool{len(size)}d", size, **options, **more)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "corners"])
@settings(max_examples=150)
@given(sizes, st.integers(1, 30), st.sampled_from([None, 0.5, 0.7, 1.05, 1.5, 2, 2.1, 10 / 3]))
def test_interpolation(mode, size, resized, factor):
    options = {"mode": mode, **({"scale_factor": factor} if factor else {"size": resized})}
    if factor and mode == "nearest" and len(size) == 2:
        # Here PyTorch's 2D kernel ignores the factor, unlike its 3D one.
        assume(all(int(n * factor) not in (n, 2 * n) for n in size) or factor == 2)
    if not mode.startswith("nearest"):
        linear = "bilinear" if len(size) == 2 else "trilinear"
        options |= {"mode": linear, "align_corners": mode == "corners"}
    assert_like_pytorch("interpolate", size, **options)
