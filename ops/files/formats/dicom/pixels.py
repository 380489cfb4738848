"""Reads the pixels of a DICOM series into an image, in their real units."""

import functools
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder
from pydicom.pixels.decoders.base import Decoder

from wgpu_backend.threads import in_parallel

from ....core.arrays import Array
from ...claims import check_declared_size
from ...descriptions import logger
from ...stack import Header, Stored
from ..modules import module_of
from .entries import Opener
from .frames import Frame, Instance
from .series import Series
from .tags import quietly, read_dataset
from .volumes import Layout

# The tags of the pixels' layout, of the offsets of compressed frames, and of the pixels themselves.
PIXEL_TAGS = [
    *(0x00280000 + n for n in (2, 4, 6, 8, 0x10, 0x11, 0x100, 0x101, 0x102, 0x103)),
    *(0x7FE00000 + n for n in (1, 2, 8, 9, 0x10)),
]


class Source(NamedTuple):
    """The slices that an image was read from, to which a SEG or a structure set refers."""

    layout: Layout
    modality: str


def read(series: Series, max_gib: float) -> Stored:
    """Read a series, with the axes columns, rows and slices, and then any volumes and colours."""
    if (layout := series.layout) is None:
        raise ValueError(series.fault)
    frames = [frame for volume in layout.frames for frame in volume]
    if not any(frame.rescale[0] for frame in frames):  # Some writers mean no slope by 0.
        frames = [frame._replace(rescale=(1, frame.rescale[1])) for frame in frames]
    (columns, rows, depth), samples = layout.size, frames[0].file.samples
    dtype = _type_for(frames, layout.is_even)
    counts = [n for n in (len(layout.frames), samples) if n > 1]
    check_declared_size([*layout.size, *counts], dtype, max_gib)
    slices = np.empty((len(frames), rows, columns, samples), dtype)
    _fill(slices, frames)
    voxels = slices.reshape(len(layout.frames), -1, *slices.shape[1:])
    if not layout.is_even:
        voxels = _resampled(voxels, layout.places, depth)
        gaps = np.diff(layout.places) * (step := layout.geometry.spacing[2])
        message = "%s has slices from %.3g to %.3g mm apart. They are resampled to %.3g mm."
        logger.warning(message, series, gaps.min(), gaps.max(), step)
    is_kept = {"X": True, "Y": True, "Z": layout.has_depth, "T": len(voxels) > 1, "C": samples > 1}
    array = voxels.transpose(3, 2, 1, 0, 4)[
        tuple(slice(None) if x else 0 for x in is_kept.values())
    ]
    spacing = tuple(layout.geometry.spacing[: 3 if layout.has_depth else 2].tolist())
    header = Header("dicom", spacing=spacing, native=Source(layout, series.first.modality))
    return Stored(array, "".join(filter(is_kept.get, is_kept)), layout.geometry, header)


def _type_for(frames: Sequence[Frame], is_even: bool) -> np.dtype[Any]:
    """Return the stored type if no frame is rescaled, int16 if that holds all, and else a float."""
    kinds = {(x.file.stored_type, x.file.bits, x.file.has_table, *x.rescale) for x in frames}
    stored = np.result_type(*(kind[0] for kind in kinds))
    if frames[0].file.has_table and frames[0].file.samples > 1:
        return np.dtype(np.uint16)  # a palette's
    if is_even and not any(has_table for _, _, has_table, *_ in kinds):
        if all(kind[3:] == (1, 0) for kind in kinds):
            return stored
        are_whole = all(slope % 1 == 0 == intercept % 1 for *_, slope, intercept in kinds)
        reach = max(2**bits * abs(slope) + abs(intercept) for _, bits, _, slope, intercept in kinds)
        if are_whole and reach < 2**15:
            return np.dtype(np.int16)
    return np.result_type(stored, np.float32)


def _fill(slices: Array, frames: Sequence[Frame]) -> None:
    """Decode each file once, and put each of its frames into the slice of the same index."""
    by_file: dict[Instance, list[int]] = defaultdict(list)
    for index, frame in enumerate(frames):
        by_file[frame.file].append(index)
    opening = threading.Lock()

    def fill(file: Instance) -> None:
        with opening, opener.open(file.entry) as opened:
            data = read_dataset(opened, True, None if file.has_table else PIXEL_TAGS)
        pixels = _decoded(data, file)
        for index in by_file[file]:
            frame, out = frames[index], slices[index]
            (row, column), (rows, columns) = frame.corner, frame.size
            own = pixels[frame.number, row : row + rows, column : column + columns]
            slope, intercept = (1, 0) if file.has_table else frame.rescale
            if slope == 1:
                np.add(own, out.dtype.type(intercept), out, casting="unsafe", dtype=out.dtype)
            else:
                out[...] = own * np.float64(slope) + intercept

    with quietly(), Opener() as opener:
        if any(file.is_compressed for file in by_file):
            in_parallel("decoder", (functools.partial(fill, file) for file in by_file))
        else:
            for file in by_file:
                fill(file)


def _decoded(data: Any, file: Instance) -> Array:
    """Return a file's pixels as (frames, rows, columns, samples), after any lookup table."""
    syntax = data.file_meta.TransferSyntaxUID
    decoder = _decoder_for(syntax)
    try:
        pixels, _ = decoder.as_array(data)
        if file.has_table and file.samples > 1:
            pixels = apply_color_lut(pixels, data)[..., :3]
        elif file.has_table:
            pixels = apply_modality_lut(pixels, data)
        return np.asarray(pixels).reshape(file.frames, data.Rows, data.Columns, file.samples)
    except MemoryError:
        raise
    except Exception as error:  # pydicom and the codecs fail in many ways.
        raise ValueError(f"the pixels of {file.entry.name} are damaged or cut short.") from error


@functools.cache
def _decoder_for(syntax: Any) -> Any:
    """Return a decoder of our own, so that pydicom's stay as other code expects them."""
    if syntax.is_transfer_syntax and not syntax.is_compressed:
        return get_decoder(syntax)
    if not (codecs := module_of("dicom.codecs")).is_available(syntax):
        raise ValueError(f"its pixels are in {syntax.name}, which cannot be decoded.")
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (codecs.__name__, "decode"))
    return decoder


def _resampled(volumes: Array, places: Array, depth: int) -> Array:
    """Interpolate (volumes, slices, ...) linearly from slices at `places` to `depth` even ones."""
    result = np.empty((len(volumes), depth, *volumes.shape[2:]), volumes.dtype)
    for index, at in enumerate(np.interp(np.arange(depth), places, np.arange(len(places)))):
        below = min(int(at), len(places) - 2)
        share = float(at - below)
        result[:, index] = (1 - share) * volumes[:, below] + share * volumes[:, below + 1]
    return result
