"""Checks the answers of the kernels on matrix units."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..layers.attention import attention
from ..layers.matmul import matmul
from .layers import Entry, normal

# The allowed error, as a fraction of the largest value. Both sides round a float16 result, and
# float32's catches units that multiply in a narrower type.
TOLERANCES = {"float16": 2e-3, "float32": 2e-5}
# The batch, heads, tokens and head size.
ATTENTION_SHAPE = 2, 3, 200, 64


def wrong_kernels(pairs: Sequence[tuple[Entry, Entry]], device: Device) -> Iterator[str]:
    """Yield the name of each kernel on matrix units whose answer is wrong.

    Args:
        pairs: For each layer, its kernels on matrix units and its plain ones.
        device: The device with the matrix units.
    """
    queries = normal(ATTENTION_SHAPE, "float16")
    keys, values = queries[::-1], queries[:, ::-1]
    # In float32, since NumPy takes long to multiply float16.
    scores = queries.astype(np.float32) @ keys.astype(np.float32).swapaxes(2, 3)
    if not _agrees(matmul(queries, keys.swapaxes(2, 3), device=device), scores):
        yield "matmul in float16"
    weights = np.exp(scores / ATTENTION_SHAPE[-1] ** 0.5)
    expected = weights / weights.sum(-1, keepdims=True) @ values.astype(np.float32)
    if not _agrees(attention(queries, keys, values, device=device), expected):
        yield "attention in float16"
    for units, plain in pairs:
        expected = plain.operands.result_of(plain.programs["light"])
        for role, program in units.programs.items():
            if not _agrees(units.operands.result_of(program), expected):
                yield f"{units.kernels[role]} in {units.problem.src.dtype}"


def _agrees(actual: Array, expected: Array) -> bool:
    """Return whether a result is within its type's tolerance. NaN never is."""
    actual, expected = actual.ravel(), expected.ravel()
    # Arithmetic on float16 is slow, and most values are equal. A sample gives their range.
    largest = float(np.abs(expected[:: 1 + len(expected) // 2**18]).max())
    if actual.dtype == expected.dtype:
        differ = actual.view(f"u{actual.itemsize}") != expected.view(f"u{actual.itemsize}")
        actual, expected = actual[differ], expected[differ]
    errors = np.abs(actual.astype(np.float32) - expected.astype(np.float32))
    return bool((errors <= TOLERANCES[actual.dtype.name] * largest).all()) and 0 < largest < np.inf
