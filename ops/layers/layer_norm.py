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
from ..kernels.normalize import NormalizeOp
from .checks import check_floats
from .normalization import check_norm, normalized


@checker("LayerNorm")
def check_norm_over_axes(infos: Infos, options: tuple[Shape, float]) -> Op:
    """For a graph, whose axes lie in any order. Its weight and bias must broadcast to src."""
    axes, eps = options
    src = check_norm(infos, eps)
    return NormalizeOp(infos, src, "moments", axes, normalized(infos, float(eps)))


@checker("LayerNorm")
def check_layer_norm(infos: Infos, options: tuple[Any, float]) -> Op:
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
    """Give the last axes, of `normalized_shape`, mean 0 and variance 1; then scale and shift."""
    operands, options = {"src": src, "weight": weight, "bias": bias}, (normalized_shape, eps)
    return call(check_layer_norm, operands, options, out, progress, device, list_type=in_float32)
