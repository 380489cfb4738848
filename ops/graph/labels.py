"""Turns scores into labels, and records a fault if a score is NaN."""

from dataclasses import replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.op import Op, checker
from ..core.plan import Fault
from ..core.splitting import Shape
from ..core.tensor_info import Infos
from ..layers.reductions import reduction_of
from .value import Value


def stored_label_type(classes: int) -> np.dtype[Any]:
    """Return the narrowest type for labels of `classes` classes. int32 stands in for uint32.

    Shaders do not support uint32 tensors.
    """
    return np.dtype("uint8" if classes <= 2**8 else "uint16" if classes <= 2**16 else "int32")


def unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the unsigned integer type of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


def check_scores(name: str, shape: Shape) -> None:
    """Refuse an output that has too few channels to choose a label from."""
    if len(shape) < 2 or shape[1] < 2:
        raise ValidationError(
            f"argmax needs several channels on axis 1, but the output {name!r} has shape {shape}. "
            "Take the scores instead."
        )


def score_fault(precision: str) -> Fault:
    """Return the fault to record if a network of this precision gives scores that are NaN."""
    return Fault.FLOAT16_SCORES if precision == "float16" else Fault.NAN_SCORES


@checker("Argmax")
def check_labels(infos: Infos, options: tuple[str, int, Fault]) -> Op:
    """Return an "argmax" or "argmin" Op that gives the narrowest label type.

    `options` holds the function, the axis, and the fault to record for a NaN score.
    """
    function, axis, fault = options
    dtype = stored_label_type(infos["src"].shape[axis])
    return replace(reduction_of(infos, function, (axis,), True, dtype), score_fault=fault)


def labels_of(
    scores: Value, axis: int, function: str = "argmax", allows_nan: bool = False
) -> Value:
    """Return the index of the highest or lowest score along an axis, which is kept with size 1."""
    is_checked = scores.dtype.kind == "f" and not allows_nan
    fault = score_fault(scores.build.precision) if is_checked else Fault.NONE
    return scores.apply(check_labels, (function, scores.stored_axis(axis), fault))
