"""Convolution in one call."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import as_array
from ..checks import speaking_for
from ..device import Device
from ..tensor import Tensor
from ..tensor_info import Quantization
from .info import ConvInfo, Padding, PerAxis
from .operators import DirectConv, DirectConv2d, DirectConv3d


def conv2d(
    src: Tensor | ArrayLike,
    weights: Tensor | ArrayLike,
    bias: Tensor | ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    rounding: str = "floor",
    activation: str | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    dst_quantization: Quantization | None = None,
    fast_math: bool = False,
    device: Device | None = None,
) -> Any:
    """Cross-correlate a batch of images with filters, add the bias and apply the activation.

    Args:
        src: float32, by default (N, H, W, C).
        weights: float32, by default (kh, kw, C, O).
        bias: float32, (O,).
        device: By default that of the Tensors, or else `default_device()`.

    The other options are those of `ConvInfo`.

    Returns:
        A new Tensor if `src` is one, without waiting. Otherwise a new array.
    """
    return _convolve(DirectConv2d, **locals())


def conv3d(
    src: Tensor | ArrayLike,
    weights: Tensor | ArrayLike,
    bias: Tensor | ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    rounding: str = "floor",
    activation: str | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    dst_quantization: Quantization | None = None,
    fast_math: bool = False,
    device: Device | None = None,
) -> Any:
    """Cross-correlate a batch of volumes with filters, add the bias and apply the activation.

    Args:
        src: float32, by default (N, D, H, W, C).
        weights: float32, by default (kd, kh, kw, C, O).
        bias: float32, (O,).
        device: By default that of the Tensors, or else `default_device()`.

    The other options are those of `ConvInfo`.

    Returns:
        A new Tensor if `src` is one, without waiting. Otherwise a new array.
    """
    return _convolve(DirectConv3d, **locals())


def _convolve(
    operator: type[DirectConv],
    src: object,
    weights: object,
    bias: object,
    device: Device | None,
    **options: Any,
) -> Tensor | NDArray[Any]:
    with speaking_for(operator.__name__):
        inputs = {
            name: data if isinstance(data, Tensor | None) else as_array(name, data, np.float32)
            for name, data in {"src": src, "weights": weights, "bias": bias}.items()
        }
    dst = operator._apply(inputs, ConvInfo(**options), device)
    return dst if isinstance(src, Tensor) else dst.numpy()
