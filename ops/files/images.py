"""Reads and writes images and stacks of them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..onnx.specs import Spec
from .tiffs import is_tiff, read_tiff

# A lossy format would change labels.
OUTPUT_SUFFIXES = (".png", ".tif", ".tiff")


def read_image(path: Path, spec: Spec) -> Array:
    """Return channels first. The pages of a stack are its depth."""
    pages, has_alpha = read_tiff(path) if is_tiff(path) else _read_frames(path)
    shape = spec.shape or ()
    channels = np.moveaxis(pages if len(pages) > 1 or len(shape) == 5 else pages[0], -1, 0)
    return _with_channels(channels, has_alpha, shape[1] if len(shape) > 1 else None)


def _read_frames(path: Path) -> tuple[Array, bool]:
    with Image.open(path) as image:
        if ";16B" in str(getattr(image, "tile", ())) and len(image.getbands()) > 1:
            raise ValueError("Pillow would drop half of its 16 bits of colour. Save it as a TIFF.")
        # A phone's JPEG may hold previews as further frames.
        frames = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
        pages = np.stack([_pixels(frame) for frame in frames])
    return pages, pages.shape[-1] in (2, 4)


def _pixels(frame: Image.Image) -> Array:
    if frame.mode in ("P", "PA", "CMYK", "YCbCr"):
        frame = frame.convert("RGBA" if frame.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(frame.convert("L") if frame.mode == "1" else frame))


def _with_channels(channels: Array, has_alpha: bool, wanted: object) -> Array:
    """Add or drop the channels that say nothing."""
    if has_alpha and wanted in (1, 3):
        opaque = 1 if channels.dtype.kind == "f" else np.iinfo(channels.dtype).max
        if channels[-1].min() < opaque:
            raise ValueError("it is partly transparent, and the model has no channel for that.")
        channels = channels[:-1]
    if (len(channels), wanted) == (3, 1):
        if np.any(channels != channels[0]):
            raise ValueError("it is in colour, and the model takes grey. Convert it first.")
        return channels[:1]
    return channels.repeat(3, axis=0) if (len(channels), wanted) == (1, 3) else channels


def check_writable(path: Path, pixels: Array) -> None:
    as_tiff, channels = path.suffix.lower() != ".png", pixels.shape[-1]
    grey_types = ("uint8", "uint16", "float32") if as_tiff else ("uint8", "uint16")
    types = grey_types if channels == 1 else ("uint8",)
    if pixels.dtype.name not in types or channels > 4 or pixels.ndim > (4 if as_tiff else 3):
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
