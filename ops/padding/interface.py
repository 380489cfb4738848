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
    """Pads and crops a tensor of any type: ACL's `CLPadLayer`. See `PadInfo`."""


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
    """Return what `numpy.pad` would, bit for bit. Negative amounts crop.

    Args:
        src: Of any boolean, integer, float or complex type. On the host, it may exceed a buffer.
        padding: A number, one (before, after) pair, or a pair for each axis.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap".
        value: The constant, as a real number. It is quantised if `src` is.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of `src`, or else `default_device()`.

    Returns:
        `out`, or else a new result of the kind of `src`: a Tensor, a lazy Dask array or an array.
    """
    info = PadInfo(padding, mode, value)
    return call(
        check_pad,
        {"src": src},
        info,
        out,
        progress,
        device,
        list_type=lambda *_: None,
        returns="like src",
    )
