"""Averages the probabilities of several models, and turns the mean into labels."""

import math
import shutil
import tempfile
from typing import Any

import numpy as np

from wgpu_backend.errors import Error

from ...core.arrays import Array
from ...core.device import Device
from ...core.plan import Fault
from ...core.splitting import Shape
from ...graph.labels import check_labels
from ...host.evaluate import Call, evaluate
from ...host.sources import info_of
from ...kernels.expression import SRC, Expression, where
from ...transforms.volumes import update

# Larger probabilities lie in a temporary file, of which the system keeps in RAM what it can spare.
MAX_BYTES_IN_RAM = 2**30


def zeros(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Allocate zeros, in a temporary file if they are large. It vanishes with the array."""
    if (size := math.prod(shape) * dtype.itemsize) <= MAX_BYTES_IN_RAM:
        return np.zeros(shape, dtype)
    # A full disk would end the process, since writes to a mapped file cannot fail.
    if (free := shutil.disk_usage(folder := tempfile.gettempdir()).free) < size:
        raise Error(
            f"an ensemble's probabilities need {size / 2**30:.1f} GiB more in {folder}, which has "
            f"{free / 2**30:.1f}. Make room, or name another folder in the variable TMPDIR."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def add_to(total: Array, addend: Array, divisor: int, device: Device) -> None:
    """Set `total` to `(total + addend) / divisor`, on the GPU, to average probabilities."""
    update(total, (SRC + Expression.input("other")) / divisor, addend, device)


def labels_of(probabilities: Array, regions: Shape, device: Device) -> Array:
    """Return the labels, as (1, z, y, x), for probabilities of (C, z, y, x).

    That is the first highest channel or, with `regions`, the label of the last one above a half.
    """
    if not regions:
        op = check_labels({"src": info_of(probabilities)}, ("argmax", 0, Fault.NONE))
        return np.asarray(evaluate(Call(op, {"src": probabilities}, device)))
    labels = np.zeros((1, *probabilities.shape[1:]), np.min_scalar_type(max(regions)))
    for channel, label in zip(probabilities, regions, strict=True):
        is_inside = Expression.input("other") > 0.5
        painted = where(is_inside, label, Expression.input("src", labels.dtype))
        update(labels[0], painted, channel, device)
    return labels
