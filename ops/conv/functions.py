"""Convolution in one call."""

from typing import Any

from numpy.typing import ArrayLike

from ..core.arrays import as_array, is_untyped
from ..core.checks import require, speaking_for
from ..core.device import Device
from ..core.tensor import Tensor
from ..core.tensor_info import Quantization
from ..host.evaluate import evaluate
from ..host.sources import Source, as_source, info_of
from ..kernels.activation import Activation
from .check import TYPES
from .info import ConvInfo, Padding, PerAxis
from .operators import Convolution, ConvTranspose2d, ConvTranspose3d, DirectConv2d, DirectConv3d
from .stencil import ConvStencil, TransposedStencil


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
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    dst_quantization: Quantization | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Cross-correlate a batch of images with filters, add the bias and apply the activation.

    Args:
        src: By default (N, H, W, C). On the host, of any size.
        weights: By default (kh, kw, C / groups, O). float32, float16 or quantised.
        bias: (O,), of the type of the weights, or int32 if they are quantised.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: Show a bar while a host array is worked through.
        device: By default that of the Tensors, or else `default_device()`.

    The other options are those of `ConvInfo`.

    Returns:
        `out`, or else a new result of the kind of `src`: a Tensor, a lazy Dask array or an array.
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
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    dst_quantization: Quantization | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Cross-correlate a batch of volumes with filters, add the bias and apply the activation.

    Args:
        src: By default (N, D, H, W, C). On the host, of any size.
        weights: By default (kd, kh, kw, C / groups, O). float32, float16 or quantised.
        bias: (O,), of the type of the weights, or int32 if they are quantised.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: Show a bar while a host array is worked through.
        device: By default that of the Tensors, or else `default_device()`.

    The other options are those of `ConvInfo`.

    Returns:
        `out`, or else a new result of the kind of `src`: a Tensor, a lazy Dask array or an array.
    """
    return _convolve(DirectConv3d, **locals())


def conv_transpose2d(
    src: Tensor | ArrayLike,
    weights: Tensor | ArrayLike,
    bias: Tensor | ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Spread each pixel of a batch over a window of the result, as PyTorch does.

    By default `src` is (N, H, W, C) and `weights` (kh, kw, O / groups, C), in float32 or
    float16. The options are those of `ConvTransposeInfo`, and the rest is as in `conv2d`.
    """
    return _convolve(ConvTranspose2d, **locals())


def conv_transpose3d(
    src: Tensor | ArrayLike,
    weights: Tensor | ArrayLike,
    bias: Tensor | ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Spread each voxel of a batch over a window of the result, as PyTorch does.

    By default `src` is (N, D, H, W, C) and `weights` (kd, kh, kw, O / groups, C), in float32 or
    float16. The options are those of `ConvTransposeInfo`, and the rest is as in `conv3d`.
    """
    return _convolve(ConvTranspose3d, **locals())


def _convolve(
    operator: type[Convolution[Any]],
    src: object,
    weights: object,
    bias: object,
    out: object,
    progress: bool,
    device: Device | None,
    **options: Any,
) -> Any:
    with speaking_for(operator.__name__):
        inputs = _read_inputs({"src": src, "weights": weights, "bias": bias})
        infos = {name: info_of(data) for name, data in inputs.items()}
        require(infos, "src")
    operands = {name: data for name, data in inputs.items() if name != "src"}
    kind = ConvStencil if operator._OPTIONS is ConvInfo else TransposedStencil
    stencil = kind(operator, infos["src"], operands, operator._OPTIONS(**options))
    return evaluate(stencil, inputs["src"], out, progress, device)


def _read_inputs(given: dict[str, object]) -> dict[str, Source]:
    """Python's lists are float32, unless the arrays beside them call for another type."""
    typed = {
        name: as_source(name, data)
        for name, data in given.items()
        if data is not None and not is_untyped(data)
    }
    if len(typed) == sum(data is not None for data in given.values()):
        return typed
    types = {name: data.dtype.name for name, data in typed.items()}
    real = "float16" if "float16" in (types.get("src"), types.get("weights")) else "float32"
    _, bias = TYPES.get(types.get("weights", real), TYPES[real])
    return {
        name: typed[name]
        if name in typed
        else as_array(name, data, bias if name == "bias" else real)
        for name, data in given.items()
        if data is not None
    }
