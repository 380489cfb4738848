"""Runs a visitor's code, and checks its result against NumPy."""

import time
import traceback
from typing import Any

import numpy as np

import wgpu_ops as ops
from wgpu_ops.core.vocabulary import Vocabulary, using_vocabulary

from .replies import Array, PlainError, Reply, reason_for

Names = dict[str, Any]

CODE_NAME = "<your code>"
# NumPy checks only so many multiply-adds, or it would be what the visitor waits for.
MAX_CHECKED_PRODUCTS = 2**21


def run_code(code: str, **given: Array) -> tuple[Names, float]:
    """Run a visitor's code on copies of the `given` arrays. Return its variables and time in ms."""
    names = {"__name__": "__main__", **{name: array.copy() for name, array in given.items()}}
    start = time.perf_counter()
    try:
        with using_vocabulary(Vocabulary()):  # The visitor writes keywords here.
            exec(compile(code, CODE_NAME, "exec"), names)
        ops.default_device().synchronize()
    except SyntaxError as error:
        raise PlainError(f"Line {error.lineno}: SyntaxError: {error.msg}") from None
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"Line {frame.lineno}: " for frame in frames if frame.filename == CODE_NAME]
        kind = f"{type(error).__name__}: " if isinstance(error, ops.Error) else ""
        raise PlainError(f"{''.join(lines[-1:])}{kind}{reason_for(error)}") from None
    return names, 1e3 * (time.perf_counter() - start)


def array_named(name: str, names: Names) -> Array:
    """Return the variable `name` as an array, or raise PlainError unless it holds real numbers."""
    if name not in names:
        raise PlainError(f"The code must leave an array in the variable {name}.")
    if not isinstance(names[name], np.ndarray | ops.Tensor):
        raise PlainError(f"{name} is of type {type(names[name]).__name__}; expected an array.")
    array = np.asarray(names[name])
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise PlainError(
            f"{name} is {array.dtype} of shape {array.shape}; expected some real numbers."
        )
    return array


def compare(result: Array, src: Array, names: Names) -> Reply:
    """Compare samples of the result with the float64 filter that the code's variables describe.

    The variables are `kernel` and `mode`, and optionally `stride` and `bias`. The reply is empty if
    they describe no filter that fits the result.
    """
    try:
        kernel = np.asarray(names["kernel"], np.float64)
        stride, bias = int(names.get("stride", 1)), float(names.get("bias", 0))
        margins = [(n // 2, (n - 1) // 2) for n in kernel.shape]
        padded = np.pad(src, margins + [(0, 0)] * (src.ndim - kernel.ndim), names["mode"])
        strided = (slice(None, None, stride),) * kernel.ndim
        centres = src[strided]
    except (IndexError, KeyError, TypeError, ValueError):
        return {}
    if centres.shape != result.shape or kernel.ndim == 0 or kernel.size == 0 or stride < 1:
        return {}
    places = _places(centres, result, max(MAX_CHECKED_PRODUCTS // kernel.size, 3))
    at = np.unravel_index(places, result.shape)
    corners = [index * stride if axis < kernel.ndim else index for axis, index in enumerate(at)]
    firsts, values = np.ravel_multi_index(corners, padded.shape), padded.ravel()
    expected = np.full(len(places), bias)
    with np.errstate(all="ignore"):
        for tap, weight in np.ndenumerate(kernel):
            offset = np.ravel_multi_index(tap + (0,) * (src.ndim - kernel.ndim), padded.shape)
            expected += weight * values[firsts + offset]
    is_finite = np.isfinite(expected)
    if not is_finite.any():
        return {}
    wanted = expected[is_finite]
    difference = np.abs(result[at][is_finite] - wanted).max() / (np.abs(wanted).max() or 1)
    return {"difference": float(difference), "compared": wanted.size}


def _places(src: Array, result: Array, count: int) -> Array:
    """Choose at most `count` flat indices at which to compare the result.

    A scan is mostly background. So a third of the indices lie anywhere, a third where `src` is not
    background, and a third where `result` is not.
    """
    if result.size <= count:
        return np.arange(result.size)
    random = np.random.default_rng(0)
    anywhere = random.integers(result.size, size=count // 3)
    chosen = [anywhere]
    for array in src, result:
        some = array[np.unravel_index(anywhere, array.shape)]
        signal = np.flatnonzero((array != np.sort(some)[len(some) // 2]) & np.isfinite(array))
        chosen.append(random.choice(signal, count // 3) if len(signal) > count // 3 else signal)
    return np.unique(np.concatenate(chosen)).astype(np.intp)
