"""Layer normalisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.device import Device
from ..core.op import Op, checker
from ..core.splitting import Shape
from ..core.tensor_info import Infos, is_integer
from ..host.call import call, in_float32
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.statistics import NormalizeOp
from .checks import check_floats
from .normalization import check_norm, normalized


@checker("LayerNorm")
def check_norm_over_axes(infos: Infos, options: tuple[Shape, float]) -> Op:
    """Check a normalisation over any axes, as a graph needs, and return its Op.

    `options` holds the axes and eps. The caller must ensure that weight and bias broadcast to src.
    """
    axes, eps = options
    src = check_norm(infos, eps)
    return NormalizeOp(infos, src, "moments", axes, normalized(infos, float(eps)))


@checker("LayerNorm")
def check_layer_norm(infos: Infos, options: tuple[Any, float]) -> Op:
    """Check that `normalized_shape` matches src's last axes, weight and bias, and return the Op."""
    (given, eps), shape = options, check_floats(infos).shape
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    sizes = tuple(listed) if isinstance(listed, list | tuple) else (listed,)
    if not sizes or not all(map(is_integer, sizes)) or sizes != shape[-len(sizes) :]:
        raise ValidationError(
            f"normalized_shape is {given!r}; expected the sizes of one or more of the last axes "
            f"of src {shape}. To normalise other axes, permute them to the end."
        )
    axes = tuple(range(len(shape) - len(sizes), len(shape)))
    for name, each in infos.items():
        if name != "src" and each.shape != sizes:
            raise ValidationError(
                f"{name} has shape {each.shape}; expected normalized_shape, {shape[axes[0] :]}."
            )
    return check_norm_over_axes(infos, (axes, eps))


def layer_norm(
    src: Data,
    normalized_shape: int | Sequence[int],
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    eps: float = 1e-5,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Normalise over the last axes to mean 0 and variance 1, then scale and shift.

    Args:
        src: A float32 or float16 array or Tensor.
        normalized_shape: The sizes of the last axes of `src`, over which to normalise.
        weight: The factors, of shape `normalized_shape`, in float32 or src's type.
        bias: The offsets, of shape `normalized_shape`, in float32 or src's type.
        eps: Added to the variance.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of src's shape and type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: A type or `eps` is invalid, or `normalized_shape` does not match the last
            axes of `src`, or the shape of `weight` or `bias`.

    Example:
        >>> ops.layer_norm(np.float32([[1, 3], [10, 30]]), 2).round(3).tolist()
        [[-1.0, 1.0], [-1.0, 1.0]]
    """
    operands, options = {"src": src, "weight": weight, "bias": bias}, (normalized_shape, eps)
    return call(check_layer_norm, operands, options, out, progress, device, list_type=in_float32)
