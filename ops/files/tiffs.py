"""Reads TIFFs through tifffile. Pillow misreads many of their types, and knows no axes."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..core.arrays import Array

BYTE_ORDER_MARKS = (b"II", b"MM")
PLAIN_COLOURS = ("MINISBLACK", "MINISWHITE", "RGB")


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) in BYTE_ORDER_MARKS


def read_tiff(path: Path) -> tuple[Array, bool]:
    """Return (depth, height, width, channels), and whether the last channel is alpha."""
    with _refusing_damage(), tifffile.TiffFile(path) as file:
        series = [each for each in file.series if not each.keyframe.is_reduced]
        pixels, axes = _one_image(series, file.is_ome)
        page = series[0].keyframe
        colours = page.photometric.name
        is_decoded_to_rgb = (colours, page.compression.name) == ("YCBCR", "JPEG")
        if colours == "PALETTE":
            if not file.is_imagej:  # whose tables only tint the display
                table = (page.colormap.T >> 8).astype(np.uint8)
                pixels, axes = table[pixels.astype(np.intp)], f"{axes}S"
        elif colours not in PLAIN_COLOURS and not is_decoded_to_rgb:
            raise ValueError(f"its colours are {colours}. Convert it to RGB or grey.")
        has_alpha = any(page.extrasamples[-1:])  # 0 marks a plain channel.
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    return _in_order(pixels, axes), has_alpha


def _one_image(series: Sequence[Any], is_ome: bool) -> tuple[Array, str]:
    """A stack that was written page by page is a series for each page."""
    first, *rest = series
    if not rest:
        return first.asarray(), first.axes
    if is_ome or any((each.shape, each.dtype) != (first.shape, first.dtype) for each in rest):
        raise ValueError(f"it holds {len(series)} separate images. Save one of them.")
    return np.stack([each.asarray() for each in series]), f"I{first.axes}"


def _in_order(pixels: Array, axes: str) -> Array:
    sizes = [(name, size) for name, size in zip(axes, pixels.shape, strict=True) if size > 1]
    depths = [size for name, size in sizes if name not in "YXCS"]
    if len(depths) > 1 or sum(name in "CS" for name, _ in sizes) > 1:
        raise ValueError(
            f"it is a hyperstack of shape {pixels.shape} and axes {axes}, which are more than "
            "depth, height, width and channels. Save a .npy with the model's axes."
        )
    order = sorted(range(len(axes)), key=lambda axis: "YXCS".find(axes[axis]))
    height, width = (pixels.shape[axes.index(name)] for name in "YX")
    return pixels.transpose(order).reshape(*(depths or [1]), height, width, -1)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Of missing pages tifffile only logs a warning, and leaves them out or fills in zeros."""
    logger, heard = logging.getLogger("tifffile"), BufferingHandler(sys.maxsize)
    heard.setLevel(logging.WARNING)
    logger.addHandler(heard)
    try:
        yield
    finally:
        logger.removeHandler(heard)
        if heard.buffer:
            raise ValueError(f"it is damaged or cut short: {heard.buffer[0].getMessage()}")
