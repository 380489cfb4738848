"""Reads and writes PNG, JPEG and similar formats through Pillow, and turns pictures upright."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ExifTags, ImageFile, ImageSequence

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array
from ..claims import DEFLATE, check_declared_size
from ..drafts import CheckedFile
from ..geometry import MILLIMETRES, Geometry
from ..stack import UNNAMED, Header, Stack, Stored

# Pillow cuts the colours of these to 8 bits.
DEEP_DECODERS = {"PNG": "png_decode", "JPEG2000": "jpeg2k_decode", "AVIF": "avif_decode"}
# The resolutions that writers store when they do not know the pixel size.
SCREEN_DPIS = (1, 72, 96)
JPEG: dict[str, Any] = {"quality": 95}
OPTIONS = {".jpg": JPEG, ".jpeg": JPEG, ".webp": {"lossless": True}}
# The axes that each orientation code flips. From 5 on, rows and columns are swapped first.
FLIPS = {2: "X", 3: "YX", 4: "Y", 5: "", 6: "X", 7: "YX", 8: "Y"}


def read(path: Path, max_gib: float, as_in_file: bool) -> Stored:
    """Read all frames of a picture, and apply its EXIF orientation unless `as_in_file`."""
    with _without_pillows_limit(), PIL.Image.open(path) as picture:
        if isinstance(picture, ImageFile.StubImageFile):  # such as HDF5, which it only recognises
            raise PIL.UnidentifiedImageError
        # A phone's JPEG may hold previews as further frames.
        count = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
        shape = (count, picture.height, picture.width, len(picture.getbands()))
        # A byte of a PNG holds up to eight pixels.
        expansion = 8 * DEFLATE if picture.format == "PNG" and count == 1 else None
        sizes = [n for n in shape if n != 1]
        check_declared_size(sizes, np.uint8, max_gib, path.stat().st_size, expansion)
        if (pages := _deep_colours(path, picture)) is None:
            frames = ImageSequence.Iterator(picture) if count > 1 else [picture]
            pages = np.stack([_pixels(frame) for frame in frames])
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
        geometry = geometry_of_dpi(*picture.info.get("dpi", (1, 1)))
    axes, header = f"{UNNAMED}YXC", Header(has_alpha=pages.shape[-1] in (2, 4))
    if len(pages) == 1:
        pages, axes = (pages[0], "YXC") if pages.shape[-1] > 1 else (pages[0, ..., 0], "YX")
    image = Stored(pages, axes, geometry, header)
    return image if as_in_file else upright(image, orientation)


def geometry_of_dpi(across: float, down: float) -> Geometry:
    """Convert dots per inch to a geometry. A writer's default, such as 72, gives no spacing."""
    if not (across > 0 and down > 0) or round(across) in SCREEN_DPIS:
        return Geometry.of_picture()
    height, width = (MILLIMETRES["inch"] / float(dots) for dots in (down, across))
    return Geometry.of_picture((1, height, width), "mm", knows_depth=False)


def _deep_colours(path: Path, picture: Any) -> Array | None:
    """Decode a picture of over 8 bits a channel that Pillow would truncate, or return None."""
    if picture.mode not in ("RGB", "RGBA", "LA", "L"):
        return None
    storage = picture.tile[0][3] if picture.tile else None  # the decoder's arguments
    largest = storage[-1] if picture.format == "PPM" and isinstance(storage, tuple) else 0
    is_deep = ";16B" in str(storage) or largest > 255
    if picture.format in DEEP_DECODERS and (is_deep or picture.format != "PNG"):
        pixels = getattr(imagecodecs, DEEP_DECODERS[picture.format])(path.read_bytes())
        if pixels.itemsize > 1:
            channels = np.atleast_3d(pixels).shape[-1]
            return np.asarray(pixels).reshape(-1, picture.height, picture.width, channels)
    elif largest > 255 and picture.mode == "RGB":
        return _deep_ppm(path, picture, largest)
    elif is_deep:
        raise ValueError("Pillow would drop half of its 16 bits. Save it as a PNG or a TIFF.")
    return None


def _deep_ppm(path: Path, picture: Any, largest: int) -> Array:
    """Return a PPM's colours from 0 to 65,535, as Pillow returns a PGM's greys."""
    decoder, _, offset, _ = picture.tile[0]
    data, shape = path.read_bytes()[offset:], (1, picture.height, picture.width, 3)
    if decoder == "ppm_plain":
        values = np.array(re.sub(b"#.*", b"", data).split()[: math.prod(shape)], "u2")
    else:
        values = np.frombuffer(data, ">u2", math.prod(shape))
    scaled = np.rint(np.minimum(values, largest) * (65535 / largest))
    return np.asarray(scaled, np.uint16).reshape(shape)


def _pixels(frame: PIL.Image.Image) -> Array:
    if frame.mode in ("P", "PA", "CMYK", "YCbCr"):
        frame = frame.convert("RGBA" if frame.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(frame.convert("L") if frame.mode == "1" else frame))


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Lift Pillow's limit on pixels in the block. `max_gib`, which users can raise, applies."""
    limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        PIL.Image.MAX_IMAGE_PIXELS = limit


def check(path: Path, image: Stack) -> None:
    """Refuse an image whose type, channels or number of pages the format cannot hold."""
    is_png, dtype = path.suffix.lower() == ".png", image.array.dtype
    frames, channels, depth, *_ = image.as_picture().array.shape
    has_type = dtype == np.uint8 or (is_png and channels == 1 and dtype == np.uint16)
    if not has_type or channels not in ((1, 2, 3, 4) if is_png else (1, 3)) or frames * depth > 1:
        raise ValidationError(
            f"this format cannot hold {frames * depth} page(s) with {channels} channel(s) of "
            f"{dtype}. Write a TIFF, a NIfTI or a .npy."
        )


def write(path: Path, image: Stack) -> None:
    """Write a 2D image in the format of the path's suffix, with its resolution if that is known."""
    image = image.as_picture()
    pixels = np.moveaxis(image.array[0, :, 0], 0, -1)
    options = dict(OPTIONS.get(path.suffix.lower(), {}))
    if image.geometry and image.geometry.millimetres:
        dpi = MILLIMETRES["inch"] / image.geometry.in_unit("mm").spacing[:0:-1]
        # JPEG counts dots per inch in 16 bits, and the others dots per metre in 32.
        if dpi.max() < (2**16 if "quality" in options else 2**31 / 40):
            options["dpi"] = tuple(dpi.tolist())
    picture = PIL.Image.fromarray(pixels[..., 0] if image.channels == 1 else pixels)
    with CheckedFile(path) as file:
        picture.save(file, PIL.Image.registered_extensions()[path.suffix.lower()], **options)


def upright(image: Stored, orientation: object) -> Stored:
    """Apply an EXIF orientation code to a picture. Any value but 2 to 8 leaves it unchanged."""
    if not isinstance(orientation, int) or orientation not in FLIPS:
        return image
    array, geometry = image.array, image.geometry
    if orientation >= 5:
        array = array.swapaxes(*map(image.axes.index, "YX"))
        if geometry is not None:
            spacing = geometry.spacing[[0, 2, 1]].tolist()
            geometry = replace(geometry, affine=Geometry.of_picture(spacing).affine)
    array = np.flip(array, tuple(map(image.axes.index, FLIPS[orientation])))
    # The metadata is dropped, since its map coordinates refer to the pixels as they were stored.
    return replace(image, array=array, geometry=geometry, header=image.header._replace(native=None))
