"""What the loaders share: how well a model matches their kind, and checks of options."""

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.tensor_info import is_real
from ..core.vocabulary import invalid, option
from ..pipeline.reading import is_spacing


class Match(enum.IntEnum):
    """How sure a loader is that a model is of its kind. The surest loads it, or says why not."""

    NO = 0
    PERHAPS = 1
    PROBABLY = 2
    YES = 3


def check_list(
    name: str, given: object, is_valid: Callable[[Any], bool], expected: str
) -> tuple[Any, ...]:
    """Return an option that is None, one value or a list of them as a tuple, checking each."""
    if given is None:
        return ()
    plain = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
    values = tuple(plain) if isinstance(plain, list | tuple | range) else (plain,)
    if not values or not all(is_valid(each) and not isinstance(each, bool) for each in values):
        raise invalid(name, given, expected)
    return values


def check_scan_spacing(name: str, given: object) -> tuple[float, ...]:
    """Return an option that gives a scan's own spacing as three numbers, or as none."""
    spacing = check_list(name, given, lambda n: is_real(n, -math.inf, math.inf), "3 numbers")
    if len(spacing) not in (0, 3) or not all(map(is_spacing, spacing)):
        raise ValidationError(f"{option(name)} takes positive numbers of millimetres, for 3 axes.")
    return tuple(map(float, spacing))
