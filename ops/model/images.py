"""Reads and writes images and stacks of them, through Pillow."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from wgpu_backend.errors import ValidationError

from .specs import Array, Spec

# A lossy format would change labels.
OUTPUT_SUFFIXES = (".png", ".tif", ".tiff")
TIFF_BITS, TIFF_DESCRIPTION = 258, 270


def read_image(path: Path, spec: Spec) -> Array:
    """Return channels first. The pages of a stack are its depth."""
    with warnings.catch_warnings(record=True, action="always") as heard, Image.open(path) as image:
        _check_readable(image)
        # A phone's JPEG may hold previews as further frames.
        frames = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
        pages = np.stack([_pixels(frame) for frame in frames])
        # Of a stack that is cut short, Pillow only warns, and gives the first pages.
        if image.format == "TIFF" and any(each.category is UserWarning for each in heard):
            raise ValueError("it is damaged or cut short.")
    shape = spec.shape or ()
    channels = np.moveaxis(pages if len(pages) > 1 or len(shape) == 5 else pages[0], -1, 0)
    return _with_channels(channels, shape[1] if len(shape) > 1 else None)


def _check_readable(image: Any) -> None:
    tags = getattr(image, "tag_v2", {})
    is_deep = ";16B" in str(image.tile) or max(tags.get(TIFF_BITS, (8,))) > 8
    if is_deep and len(image.getbands()) > 1:
        raise ValueError("Pillow would drop half of its 16 bits of colour. Save it as a .npy.")
    if re.search(r"^channels=([2-9]|\d\d)", str(tags.get(TIFF_DESCRIPTION)), re.MULTILINE):
        raise ValueError("it is a hyperstack, whose pages are not just depth. Save it as a .npy.")


def _pixels(frame: Image.Image) -> Array:
    if frame.mode in ("P", "PA", "CMYK", "YCbCr"):
        frame = frame.convert("RGBA" if frame.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(frame.convert("L") if frame.mode == "1" else frame))


def _with_channels(channels: Array, wanted: object) -> Array:
    """Add or drop the channels that say nothing."""
    if len(channels) in (2, 4) and wanted in (1, 3):
        if channels[-1].min() < 255:
            raise ValueError("it is partly transparent, and the model has no channel for that.")
        channels = channels[:-1]
    if (len(channels), wanted) == (3, 1):
        if np.any(channels != channels[0]):
            raise ValueError("it is in colour, and the model takes grey. Convert it first.")
        return channels[:1]
    return channels.repeat(3, axis=0) if (len(channels), wanted) == (1, 3) else channels


def check_writable(path: Path, pixels: Array) -> None:
    is_tiff, channels = path.suffix.lower() != ".png", pixels.shape[-1]
    types = ("uint8", "uint16", *["float32"] * is_tiff) if channels == 1 else ("uint8",)
    if pixels.dtype.name not in types or channels > 4 or pixels.ndim > 3 + is_tiff:
        raise ValidationError(
            f"this format cannot hold {channels} channel(s) of {pixels.dtype} in "
            f"{pixels.ndim - 1}D. Write a .npy or a NIfTI, or labels with --argmax."
        )


def write_image(path: Path, pixels: Array) -> None:
    stack = pixels if pixels.ndim == 4 else pixels[np.newaxis]
    first, *rest = (
        Image.fromarray(page[..., 0] if page.shape[-1] == 1 else page) for page in stack
    )
    first.save(path, save_all=bool(rest), append_images=rest)
