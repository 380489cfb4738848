"""Pad in one call."""

from typing import Any

from numpy.typing import ArrayLike

from ..core.checks import speaking_for
from ..core.device import Device
from ..core.tensor import Tensor
from ..host.evaluate import evaluate
from ..host.sources import as_source, info_of
from .info import Amounts, PadInfo
from .stencil import PadStencil


def pad(
    src: Tensor | ArrayLike,
    padding: Amounts,
    mode: str = "constant",
    value: float = 0,
    *,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Return what `numpy.pad` would, bit for bit. Negative amounts crop.

    Args:
        src: Of any boolean, integer, float or complex type. On the host, of any size.
        padding: A number, one (before, after) pair, or a pair for each axis.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap".
        value: The constant, as a real number. It is quantised if `src` is.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: Show a bar while a host array is worked through.
        device: By default that of `src`, or else `default_device()`.

    Returns:
        `out`, or else a new result of the kind of `src`: a Tensor, a lazy Dask array or an array.
    """
    with speaking_for(PadStencil.subject):
        data = as_source("src", src)
        described = info_of(data)
    return evaluate(
        PadStencil(described, PadInfo(padding, mode, value)), data, out, progress, device
    )
