"""Filtering of an image or volume that has no batch or channel axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import as_array, converted
from ..core.checks import check_addressable, error_prefix, float32_advice, require
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import PlanBuilder
from ..core.program import Program
from ..core.splitting import Box, Region
from ..core.tensor import Tensor
from ..core.tensor_info import Infos, TensorInfo
from ..host.call import call, in_float32
from ..host.progress import Progress
from ..host.remembering import checked
from ..host.sources import Data
from ..padding.check import PadInfo, check_pad
from .check import TYPES, check_conv2d, check_conv3d
from .info import ConvInfo
from .op import ConvOp
from .planning.kernel import Kernel


def correlate(
    array: Data,
    kernel: Data,
    mode: str = "symmetric",
    value: float = 0,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Filter a 2D or 3D array as `scipy.ndimage.correlate` does, in float32.

    Unlike SciPy, this multiplies by the kernel's zeros too, so a NaN spoils its whole window.

    Args:
        array: The image or volume, with no batch or channel axes, in float32 or integers of 8 or 16
            bits. A host array may be larger than a GPU buffer.
        kernel: The filter, with as many axes as `array`. It is centred on index `size // 2` of each
            axis. A host array is rounded to float32, and a Tensor must be float32.
        mode: How the edges are extended, named as in `pad`. SciPy's "reflect", "mirror" and
            "nearest" are "symmetric", "reflect" and "edge" here; "constant" and "wrap" are the
            same.
        value: The value beyond the edges in mode "constant".
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new result of the kind of `array`. It is float32, in the shape of `array`.

    Raises:
        ValidationError: If `array` is not 2D or 3D, `kernel` is empty or has another rank, or a
            type, the mode or the value is not supported.

    Example:
        >>> ops.correlate(np.float32([[1, 2, 3]]), [[1, 1, 1]], "constant").tolist()
        [[3.0, 6.0, 5.0]]
    """
    if not isinstance(kernel, Tensor):
        with error_prefix(check_correlation.name):
            kernel = as_array("kernel", kernel)
            check_addressable("kernel", TensorInfo(kernel.shape, np.float32))
            kernel = converted("kernel", kernel, np.dtype(np.float32))
    arguments = {"array": array, "kernel": kernel}, (mode, value), out, progress, device
    return call(check_correlation, *arguments, list_type=in_float32, returns="like src")


@dataclass(frozen=True)
class CorrelateOp(Op):
    """The Op of `correlate`, which pads the array and convolves it as an image of one channel."""

    pad: Op
    kernel_choice: Kernel | None = None  # as in ConvOp

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the padding of the array into a scratch buffer, and the convolution of that."""
        padded = builder.scratch("padded", self.pad.dst.nbytes).name
        builder.run(self.pad, src="array", dst=padded)
        builder.run(self._convolution(), src=padded, weights="kernel")

    def program(self, device: Device) -> Program:
        """Return the compiled plan, with the convolution's tuned kernel if the device has one."""
        choice = self._convolution().tuned(device).kernel_choice if self.dst.nbytes else None
        return Op.program(replace(self, kernel_choice=choice), device)

    def _convolution(self) -> ConvOp:
        padded, kernel = self.pad.dst, self.inputs["kernel"]
        src = TensorInfo((1, *padded.shape, 1), padded.dtype)
        weights = TensorInfo((*kernel.shape, 1, 1), kernel.dtype)
        check = check_conv2d if len(kernel.shape) == 2 else check_conv3d
        op = checked(check, {"src": src, "weights": weights}, ConvInfo())
        return cast(ConvOp, op).changed(kernel_choice=self.kernel_choice)

    def check_aliasing(self, tensors: Mapping[str, Tensor]) -> None:
        """Check the operands for shared memory. dst may be the array, which is copied first."""
        super().check_aliasing({name: x for name, x in tensors.items() if name != "array"})

    def sources(self, box: Box) -> dict[str, Region]:
        """Return the region of the array that a box of dst reads, with the kernel's halo."""
        return {"array": self.pad.sources(self._with_halo(box))["src"]}

    def part(self, box: Box) -> Self:
        """Return the correlation that computes one box of dst, with its part of the pad."""
        return replace(super().part(box), pad=self.pad.part(self._with_halo(box)))

    def _with_halo(self, box: Box) -> Box:
        """Return the box of the padded array that a box of dst reads."""
        axes = zip(box, self.inputs["kernel"].shape, strict=True)
        return tuple(slice(part.start, part.stop + taps - 1) for part, taps in axes)

    @property
    def work_per_output(self) -> int:
        """The multiply-adds for one output: the number of elements in the kernel."""
        return math.prod(self.inputs["kernel"].shape)

    @property
    def tensors(self) -> Infos:
        """The tensors that must each fit a buffer, including the padded array."""
        return {**super().tensors, "the padded array": self.pad.dst}

    def check_size(self, device: Device | None) -> None:
        """Raise ValidationError if the correlation or its pad is too large for one run."""
        super().check_size(device)
        self.pad.check_size(None)


@checker("correlate")
def check_correlation(infos: Infos, options: tuple[str, float]) -> Op:
    """Check the operands and the (mode, value) of `correlate`, and return a CorrelateOp."""
    require(infos, "array")
    array, kernel = infos["array"], infos["kernel"]
    _check(array, kernel)
    # Nothing can be mirrored into the margins of an empty array, and nothing reads them.
    margins = [(n // 2, (n - 1) // 2) if array.nbytes else (0, 0) for n in kernel.shape]
    pad = check_pad({"src": array}, PadInfo(margins, *options))
    return CorrelateOp(infos, TensorInfo(array.shape, np.float32), pad)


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
    for name, info, types in ("array", array, TYPES["float32"][0]), ("kernel", kernel, ["float32"]):
        if info.dtype.name not in types or info.quantization:
            arrived = "quantised" if info.quantization else info.dtype.name
            raise ValidationError(
                f"{name} is {arrived}; expected {' or '.join(types)}. {float32_advice(info)}"
            )
