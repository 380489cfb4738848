"""A lazy array's blocks, computed without Dask's scheduler, have NumPy's values."""

import dask.array
import numpy as np
import pytest

from tests.support import random
from wgpu_ops.streaming.blocks import in_memory

CHANGES = {
    "steps": lambda x: x[::3, ::9, ::-2],
    "edges": lambda x: np.pad(x, [(0, 3), (2, 0), (0, 30)], "edge"),
    "mirrored": lambda x: np.pad(x, 2, "reflect"),
    "centred": lambda x: x - x.max(),
    "taken": lambda x: x[[3, 1, 1]],
    "empty": lambda x: x[:0],
    "stacked": lambda x: np.stack([x, 2 * x]).transpose(3, 1, 0, 2),
    "reshaped": lambda x: x.reshape(180, 21),
}


@pytest.mark.quick
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_values(change):
    array = random(9, 20, 21)
    lazy = change(dask.array.from_array(array, (2, 7, 5)))
    np.testing.assert_array_equal(in_memory(lazy), change(array), strict=True)
