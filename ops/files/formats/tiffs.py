"""Reads and writes TIFFs, with ImageJ's and OME's axes.

It uses tifffile, since Pillow misreads many of their types.
"""

import logging
import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array, dense
from ..choices import chosen_series
from ..claims import DEFLATE, check_declared_size
from ..drafts import CheckedFile
from ..labels import on_one_line
from ..stack import UNNAMED, Header, Stack, Stored
from .pictures import upright
from .tiff_geometry import (
    MapTags,
    channel_names_of,
    geometry_of,
    imagej_options,
    map_tags_of,
    ome_options,
    wells_of,
)

# The highest compression ratio by TIFF's code: for none, LZW, Deflate (twice) and PackBits.
EXPANSIONS = {1: 1, 5: 4096, 8: DEFLATE, 32946: DEFLATE, 32773: 64}
IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")


def read(path: Path, max_gib: float, as_in_file: bool, wanted: int | str | None) -> Stored:
    """Read a TIFF's image. Unless `as_in_file`, convert it to grey or RGB and turn it upright."""
    with _refusing_damage(), _open(path) as file:
        images = _images_in(file)
        # Each file of a set describes the images of all, but stands for its own.
        own = [n for n, each in enumerate(images) if each[0].keyframe.parent is file]
        wanted = own[0] if wanted is None and len(own) == 1 else wanted
        series = images[chosen_series(wanted, _names_of(images, file))]
        page, number = series[0].keyframe, file.series.index(series[0])
        _check_size(series, path.stat().st_size, max_gib)
        pixels, axes = _pixels_of(series[0]), series[0].axes
        if len(series) > 1:
            pixels, axes = np.stack([pixels, *(x.asarray() for x in series[1:])]), f"I{axes}"
        channels = pixels.shape[axes.index("C")] if "C" in axes and "S" not in axes else 0
        if not as_in_file:
            pixels, axes = _in_plain_colours(pixels, axes, page, file.is_imagej)
        is_cmyk = page.photometric == tifffile.PHOTOMETRIC.SEPARATED
        header = Header(
            guesses_axes=bool(file.is_shaped and "axes" not in file.shaped_metadata[0]),
            has_alpha=any(page.extrasamples[-1:]) and not is_cmyk,  # 0 marks a plain channel.
            knows_frames=file.is_ome,
            native=map_tags_of(page),
            channel_names=channel_names_of(file, number, channels),
        )
        axes = re.sub("[^TCZYX]", UNNAMED, axes.replace("S", "C"))
        image = Stored(pixels, axes, geometry_of(file, page, number), header)
        return image if as_in_file else upright(image, page.tags.valueof("Orientation"))


def series_names(path: Path) -> list[str]:
    """Return the name of each separate image in a TIFF."""
    with _refusing_damage(), _open(path) as file:
        return _names_of(_images_in(file), file)


def _open(path: Path) -> Any:
    """Open a TIFF, ignoring the shape in tifffile's description if that is out of date.

    Another program may have changed the image and kept the description.
    """
    with tifffile.TiffFile(path) as file:
        page = file.pages.first if file.pages else None
        if page is None or not page.shaped_description:
            return tifffile.TiffFile(path)
        stated = re.search(r"shape\W+([\d, ]*)", page.shaped_description)
        shape = [int(n) for n in re.findall(r"\d+", stated[1] if stated else "") if n != "1"]
        own = [n for n in page.shape if n != 1]
        count, pages = math.prod(shape) // max(page.size, 1), file.pages
        # Further pages may be another array that tifffile has appended.
        ends_there = count == len(pages) or (count < len(pages) and pages[count].shaped_description)
        has_pages = "truncated" in page.shaped_description or bool(ends_there)
    is_current = shape[len(shape) - len(own) :] == own and has_pages
    return tifffile.TiffFile(path) if is_current else tifffile.TiffFile(path, is_shaped=False)


def _check_size(series: Sequence[Any], stored: int, max_gib: float) -> None:
    first, page = series[0], series[0].keyframe
    expansion: float | None = EXPANSIONS.get(page.compression)
    is_sparse = page.is_tiled and not all(page.databytecounts)
    is_here = page.parent is first.parent and not first.is_multifile
    if expansion and is_here and not is_sparse:
        expansion *= 8 * first.dtype.itemsize / np.min(page.bitspersample)
    else:
        expansion = None
    shape = first.shape if len(series) == 1 else (len(series), *first.shape)
    check_declared_size(shape, first.dtype, max_gib, stored, expansion)


def _images_in(file: Any) -> list[list[Any]]:
    """Return tifffile's series for each separate image.

    A stack that was written page by page is one image, with a series for each page.
    """
    series = [each for each in file.series if not each.keyframe.is_reduced]
    if not series:
        raise ValueError("it holds no image.")
    are_pages = not file.is_ome and len({(each.shape, each.dtype) for each in series}) == 1
    return [series] if are_pages else [[each] for each in series]


def _names_of(images: Sequence[Sequence[Any]], file: Any) -> list[str]:
    """Return each image's name, or its well and field, such as B/3/0, if it is on a plate."""
    wells = wells_of(file)
    return [wells.get(file.series.index(first), str(first.name or "")) for first, *_ in images]


def _pixels_of(series: Any) -> Any:
    """Read a series, which may begin in another file than the one that describes it."""
    if (home := series.keyframe.parent) is series.parent:
        return series.asarray()
    # Without a key, tifffile would look for the other file's pixels in this one.
    with closing(home.filehandle) as handle:
        handle.open()
        return series.asarray(key=slice(None)).reshape(series.shape)


def _in_plain_colours(pixels: Array, axes: str, page: Any, is_imagej: bool) -> tuple[Array, str]:
    """Convert pixels to RGB, or to grey with 0 as black, and return them with their axes.

    ImageJ's lookup tables are ignored, since they only tint its display.
    """
    is_named = "PhotometricInterpretation" in page.tags
    colours = getattr(page.photometric, "name", page.photometric) if is_named else "MINISBLACK"
    if colours == "PALETTE" and not is_imagej:
        return _palette_of(page)[pixels.astype(np.intp)], f"{axes}S"
    is_bilevel, is_unsigned = pixels.dtype == bool, pixels.dtype.kind in "bu"
    pixels = pixels * np.uint8(255) if is_bilevel else pixels
    white = 255 if is_bilevel else 2 ** int(np.max(page.bitspersample)) - 1
    if colours == "MINISWHITE" and is_unsigned and not is_imagej:
        grey = np.moveaxis(pixels, axes.index("S"), 0)[0] if "S" in axes else pixels
        grey[...] = white - grey
    elif colours == "SEPARATED" and is_unsigned and page.samplesperpixel == 4:
        clear = 1 - np.moveaxis(pixels, axes.index("S"), 0) / np.float32(white)
        rgb = np.rint(clear[:3] * clear[3] * white).astype(pixels.dtype)
        pixels = np.moveaxis(rgb, 0, axes.index("S"))
    elif colours not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE"):
        is_decoded_to_rgb = (colours, page.compression) == ("YCBCR", tifffile.COMPRESSION.JPEG)
        if not is_decoded_to_rgb:
            raise ValueError(f"its colours are {colours}. Convert it to RGB or grey.")
    return pixels, axes


def _palette_of(page: Any) -> Array:
    """Return a page's palette, in 8 bits if that loses nothing.

    TIFF stores palettes in 16 bits. Most are widened from 8, and some hold 8-bit values unscaled.
    """
    table: Array = page.colormap.T
    if table.max() <= 255:
        return table.astype(np.uint8)
    is_widened = not np.any(table % 256) or not np.any(table % 257)
    return (table >> 8).astype(np.uint8) if is_widened else table


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Raise ValueError if tifffile logs a warning of damage in the block.

    For missing pages tifffile only warns, and leaves them out or fills in zeros.
    """
    logger, heard = logging.getLogger("tifffile"), BufferingHandler(sys.maxsize)
    heard.setLevel(logging.WARNING)
    logger.addHandler(heard)
    try:
        yield
    finally:
        logger.removeHandler(heard)
    for message in (record.getMessage() for record in heard.buffer):
        is_about_a_tag = re.search(r"TiffTag|\btag\b", message)
        if not is_about_a_tag or re.search("(?i)offset|corrupt|bytecount", message):
            raise ValueError(f"it is damaged or cut short: {message}")


def check(path: Path, image: Stack) -> None:
    """Accept any image, since a TIFF holds every shape. `write` checks the range of integers."""


def write(path: Path, image: Stack) -> None:
    """Write an ImageJ TIFF, or an OME-TIFF if the name has ".ome." or ImageJ lacks the type."""
    image = image.as_picture()
    dtype = {"float16": "f4", "int64": "i4"}.get(image.array.dtype.name, image.array.dtype)
    pixels = image.array.astype(dtype, copy=False)
    if pixels.dtype.kind == "i" and not np.array_equal(pixels, image.array):
        raise ValidationError("a TIFF cannot hold integers of over 32 bits. Write a .npy.")
    is_ome = ".ome." in path.name.lower() or pixels.dtype.name not in IMAGEJ_TYPES
    options = (ome_options if is_ome else imagej_options)(image)
    is_colour = pixels.dtype == np.uint8 and image.channels in (3, 4)
    pages = pixels.transpose(0, 2, 1, 3, 4)[..., np.newaxis]
    pages = pages.swapaxes(2, 5) if is_colour else pages
    # For ImageJ, tifffile would take a width of 1 for the samples. For OME, it refuses 1 sample.
    pages = pages[..., 0] if is_ome and not is_colour else pages
    options["metadata"]["axes"] = "TZCYXS"[: pages.ndim]
    if is_ome and not is_colour and any(image.channel_names):
        options["metadata"]["Channel"] = {"Name": [*map(on_one_line, image.channel_names)]}
    tags = image.header.native.tags if isinstance(image.header.native, MapTags) else ()
    with CheckedFile(path) as file:
        photometric = "rgb" if is_colour else "minisblack"
        # tifffile would reorder a scan's voxels on one core.
        tifffile.imwrite(file, dense(pages), photometric=photometric, extratags=tags, **options)
