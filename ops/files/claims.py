"""Refuses a header that claims too large an image, before any memory is allocated for it."""

import math
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ..core.tensor_info import is_real
from ..core.vocabulary import invalid, setting

DEFAULT_MAX_GIB = 8
# Deflate's highest compression ratio.
DEFLATE = 1032


def check_max_gib(given: float) -> float:
    """Return the option `max_gib`, after checking that it is positive and finite."""
    if not is_real(given, sys.float_info.min, sys.float_info.max):
        raise invalid("max_gib", given, "a positive number")
    return given


def check_declared_size(
    shape: Sequence[int],
    dtype: DTypeLike,
    max_gib: float,
    stored: int = 0,
    expansion: float | None = None,
) -> None:
    """Raise ValueError if a header describes an array that is empty or too large.

    Args:
        shape: The shape that the header states.
        dtype: The type that the header states.
        max_gib: The largest allowed size of the array, in GiB.
        stored: The number of bytes in the file.
        expansion: The format's highest compression ratio, if it is known. An array of more than
            `stored * expansion` bytes cannot be in the file.
    """
    claimed = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    claim = f"its header claims {' × '.join(map(str, shape))} values, or {claimed:,} bytes"
    if min(shape, default=1) < 1:
        raise ValueError(f"{claim}, so it holds nothing.")
    if expansion is not None and claimed > stored * expansion:
        raise ValueError(f"{claim}, but it has only {stored:,}. It is damaged or cut short.")
    if sys.platform == "emscripten" and claimed > sys.maxsize:
        raise ValueError(f"{claim}, and in a browser an array holds less than 2 GiB.")
    if claimed > max_gib * 2**30:
        raise ValueError(
            f"{claim}, and the limit is {max_gib:g} GiB. If that is right, raise the limit: "
            f"{setting('max_gib', math.ceil(claimed / 2**30))}."
        )
