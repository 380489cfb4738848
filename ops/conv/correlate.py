"""Filtering a plain image or volume."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgpu_backend.errors import ValidationError

from ..core.arrays import as_array, converted
from ..core.checks import check_addressable, one_of, speaking_for, to_float32
from ..core.device import Device
from ..core.tensor import Tensor, allocate
from ..core.tensor_info import TensorInfo
from ..host.evaluate import evaluate
from ..host.sources import as_source, info_of
from ..host.stencil import Data, Stencil
from ..host.windows import Margins, Window, padded_window
from ..padding.check import check_pad
from ..padding.info import MODES, PadInfo
from ..padding.operators import Pad
from .check import TYPES
from .operators import DirectConv2d, DirectConv3d


def correlate(
    array: Tensor | ArrayLike,
    kernel: Tensor | ArrayLike,
    mode: str = "symmetric",
    value: float = 0,
    *,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Filter a 2D or 3D array as `scipy.ndimage.correlate` does, in float32.

    Args:
        array: float32, or integers of 8 or 16 bits, with no batch or channel axes. On the host,
            of any size.
        kernel: With as many axes as `array`. It is centred on `size // 2`, and rounded to
            float32 unless it is a Tensor.
        mode: How `pad` extends the edges. SciPy's "reflect", "mirror" and "nearest" are
            "symmetric", "reflect" and "edge" here; "constant" and "wrap" are the same.
        value: The constant of that mode.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: Show a bar while a host array is worked through.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        float32 of the shape of `array`: `out`, or else a new result of the kind of `array`.
    """
    with speaking_for(Filter.subject):
        src = as_source("array", array, np.float32)
        if not isinstance(kernel, Tensor):
            kernel = as_array("kernel", kernel)
            check_addressable("kernel", TensorInfo(kernel.shape, np.float32))
            if kernel.dtype != np.float32:
                kernel = converted("kernel", kernel, np.dtype(np.float32))
        _check(info_of(src), info_of(kernel))
        margins = [(size // 2, (size - 1) // 2) for size in kernel.shape]
        stencil = Filter(info_of(src), kernel, margins, one_of("mode", mode, MODES), value)
    return evaluate(stencil, src, out, progress, device)


class Filter(Stencil):
    """A pad, and then a convolution without padding."""

    subject = "correlate"
    src_name = "array"

    def __init__(
        self, src: TensorInfo, kernel: Data, margins: Sequence[Margins], mode: str, value: float
    ) -> None:
        self.src, self.operands, self.taps = src, {"kernel": kernel}, kernel.shape
        self.margins, self.mode, self.value = margins, mode, value
        self.work_per_output = math.prod(self.taps)
        axes = zip(src.shape, margins, self.taps, strict=True)
        self.dst = TensorInfo([size + sum(pair) - taps + 1 for size, pair, taps in axes], "float32")
        check_pad({"src": src}, PadInfo(0, mode, value))

    def window(self, axis: int, start: int, end: int) -> Window:
        first = start - self.margins[axis][0]
        length = end - start + self.taps[axis] - 1
        return padded_window(self.mode, self.src.shape[axis], first, first + length)

    def reach(self, axis: int, outputs: int) -> int:
        return outputs + self.taps[axis]

    def with_margins(self, src: TensorInfo, margins: Sequence[Margins]) -> Self:
        return type(self)(src, self.operands["kernel"], margins, self.mode, self.value)

    def run(self, src: Data, dst: Tensor | None, device: Device) -> Tensor:
        kernel, shape = self.operands["kernel"], self.dst.shape
        with speaking_for(self.subject):
            if 0 in shape:
                return dst or allocate(self.dst, device)
            padded = Pad._apply({"src": src}, PadInfo(self.margins, self.mode, self.value), device)
            operands = {
                "src": padded.reshape((1, *padded.shape, 1)),
                "weights": kernel.reshape((*self.taps, 1, 1)),
                "dst": dst and dst.reshape((1, *shape, 1)),
            }
            operator = DirectConv2d if len(shape) == 2 else DirectConv3d
            return operator._apply(operands, None, device).reshape(shape)


def _check(array: TensorInfo, kernel: TensorInfo) -> None:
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
    for name, info, types in (
        ("array", array, TYPES["float32"][0]),
        ("kernel", kernel, ["float32"]),
    ):
        if info.dtype.name not in types or info.quantization:
            arrived = "quantised" if info.quantization else info.dtype.name
            raise ValidationError(
                f"{name} is {arrived}; expected {' or '.join(types)}. {to_float32(info)}"
            )
