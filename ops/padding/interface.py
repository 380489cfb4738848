"""Pad as a class and as a function."""

from typing import Any

from numpy.typing import ArrayLike

from ..core.device import Device
from ..core.operator import Unary
from ..core.tensor import Tensor
from ..host.call import call
from ..host.progress import Progress
from .check import Amounts, PadInfo, check_pad


class Pad(Unary[PadInfo], checker=check_pad):
    """An operator that pads and crops a tensor of any type: ACL's `CLPadLayer`.

    `PadInfo` describes its options.
    """


def pad(
    src: Tensor | ArrayLike,
    padding: Amounts,
    mode: str = "constant",
    value: float = 0,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Pad an array as `numpy.pad` does, bit for bit, or crop it by negative amounts.

    Args:
        src: The array to pad, of any boolean, integer, float or complex type. A host array may be
            larger than a GPU buffer.
        padding: The amounts to add: a number, one (before, after) pair, a pair for each axis, or a
            dict from axes to numbers or pairs.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap", with NumPy's meanings.
        value: The fill value of mode "constant", as a real number. It is quantised if `src` is.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new Tensor, lazy Dask array or NumPy array, whichever `src` is.

    Raises:
        ValidationError: If `padding` or `mode` is invalid, the type of `src` cannot hold `value`,
            more is cropped than an axis has, or a mode other than "constant" extends an empty axis.

    Example:
        >>> ops.pad(np.int32([1, 2, 3]), 2, "reflect").tolist()
        [3, 2, 1, 2, 3, 2, 1]
        >>> ops.pad(np.int32([1, 2, 3]), (-1, 2), value=9).tolist()
        [2, 3, 9, 9]
    """
    info = PadInfo(padding, mode, value)
    return call(
        check_pad, {"src": src}, info, out, progress, device, list_type=None, returns="like src"
    )
