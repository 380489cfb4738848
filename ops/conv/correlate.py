"""Filtering a plain image or volume."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgpu_backend.errors import ValidationError

from ..arrays import as_array, converted
from ..base import common_device, tensors_among
from ..checks import one_of, speaking_for
from ..device import Device, check_device
from ..padding.info import MODES
from ..padding.operators import pad
from ..tensor import Tensor
from .check import TYPES
from .functions import conv2d, conv3d


def correlate(
    array: Tensor | ArrayLike,
    kernel: Tensor | ArrayLike,
    mode: str = "symmetric",
    value: float = 0,
    *,
    device: Device | None = None,
) -> Any:
    """Filter a 2D or 3D array as `scipy.ndimage.correlate` does, in float32.

    Args:
        array: float32, or integers of 8 or 16 bits, with no batch or channel axes.
        kernel: With as many axes as `array`. It is centred on `size // 2`, and rounded to
            float32 unless it is a Tensor.
        mode: How `pad` extends the edges. SciPy's "reflect", "mirror" and "nearest" are
            "symmetric", "reflect" and "edge" here; "constant" and "wrap" are the same.
        value: The constant of that mode.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        float32 of the shape of `array`: a new Tensor if that is one, and otherwise a new array.
    """
    with speaking_for("correlate"):
        src = array if isinstance(array, Tensor) else as_array("array", array, np.float32)
        if not isinstance(kernel, Tensor):
            kernel = converted("kernel", as_array("kernel", kernel), np.dtype(np.float32))
        _check(src, kernel, mode)
        device = common_device(
            tensors_among({"array": src, "kernel": kernel}), check_device(device)
        )
        if not isinstance(src, Tensor):
            src = Tensor.from_numpy(src, device=device)
        shape = src.shape
        margins = [(size // 2, (size - 1) // 2) for size in kernel.shape]
        if 0 not in shape:
            src, margins = pad(src, margins, mode, value), [(0, 0)] * len(shape)
        dst = (conv2d if len(shape) == 2 else conv3d)(
            src.reshape((1, *src.shape, 1)),
            kernel.reshape((*kernel.shape, 1, 1)),
            padding=margins,
        ).reshape(shape)
    return dst if isinstance(array, Tensor) else dst.numpy()


def _check(array: Any, kernel: Any, mode: object) -> None:
    one_of("mode", mode, MODES)
    if len(array.shape) not in (2, 3):
        raise ValidationError(
            f"array has shape {array.shape}; expected 2 or 3 axes. "
            "For batches and channels, use conv2d or conv3d."
        )
    if len(kernel.shape) != len(array.shape) or 0 in kernel.shape:
        raise ValidationError(
            f"kernel has shape {kernel.shape}; expected {len(array.shape)} axes, as array has, "
            "and none empty. Give it size 1 along an axis that is not to be filtered."
        )
    for name, data, types in (
        ("array", array, TYPES["float32"][0]),
        ("kernel", kernel, ["float32"]),
    ):
        if data.dtype.name not in types:
            raise ValidationError(
                f"{name} is {data.dtype.name}; expected {' or '.join(types)}. "
                "Cast it with .astype('float32')."
            )
