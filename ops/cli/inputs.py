"""Reads the files of one of a model's inputs, and scales their intensities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, converted, copy_into
from ..core.checks import error_prefix
from ..files import formats
from ..files.axes import NetworkInput, arranged
from ..files.image import Image
from ..files.orientation import Reorientation
from ..files.scaling import IntensityMap
from ..onnx.specs import Spec
from .reports import described
from .settings import Settings


@dataclass
class Input:
    """One input of a model, read from its files and scaled.

    Loading an input needs no GPU, so it can overlap the run of another case.

    Attributes:
        array: The scaled values. If there is an `image`, they are reoriented, and their axes are
            (time, channels, depth, height, width).
        image: The file's original values and geometry, or None for a plain array.
        added_axes: How many of the model's leading axes the file lacks.
        is_batch: Whether the frames are the batch of a .npy, and so run together.
        turn: The reorientation from `image` to `array`.
        line: The map that scaled the first frame or channel whose values are not all equal.
        nans: How many values are NaN and were not replaced.
        notes: Lines to print about what was read.
    """

    array: Array
    image: Image | None = None
    added_axes: int = 0
    is_batch: bool = False
    turn: Reorientation = field(default_factory=Reorientation)
    line: IntensityMap = field(default_factory=IntensityMap)
    nans: int = 0
    notes: list[str] = field(default_factory=list)


def load(paths: Sequence[Path], spec: Spec, settings: Settings) -> Input:
    """Read the files of the input `spec`, join them as channels, and reorient and scale them."""
    files = []
    for path in paths:
        image = formats.read(path, settings.max_gib)
        with error_prefix(str(path)):
            files.append(_fitted(path, image, spec, settings, len(paths)))
    with error_prefix(", ".join(map(str, paths))):
        whole = files[0] if len(files) == 1 else _joined(files)
        if whole.image is not None:
            whole.turn = _turn_for(whole.image, settings.orient)
            whole.array = whole.turn.apply(whole.array)
        is_npy = all(formats.kind_of(path) == "npy" for path in paths)
        if not is_npy and settings.scaling.method is None:
            raise ValidationError(
                "say how the model expects it to be scaled, with --scale none, minmax, zscore or "
                "LO:HI. The wrong scale gives results that only look right."
            )
        _scale(whole, settings, [each.array.shape[1] for each in files[1:]])
        if settings.scaling.method or not settings.scaling.changes_nothing:
            whole.array = _in_type(whole.array, spec.dtype)
    return whole


def _fitted(path: Path, image: Image, spec: Spec, settings: Settings, files: int) -> Input:
    """Arrange one file's axes for the model. `files` is the number of files in this input."""
    shape = spec.shape or ()
    channels = shape[1] if len(shape) > 1 and isinstance(shape[1], int) else None
    if files > 1:
        channels = 1 if channels == files else None
    needs = NetworkInput(len(shape) - 2 if shape else None, channels)
    if formats.kind_of(path) == "npy" and settings.axes is None:
        own = _in_the_models_axes(image.array, shape)
        fits = own.image is None or channels in (None, own.image.channels)
        if fits or is_channels_last(spec):
            own.image = own.image and _with_given_spacing(own.image, settings)
            own.notes.append(described("read", path, own.image or image.array))
            return own
    image = _with_given_spacing(arranged(image, needs, settings.axes), settings)
    added = 2 if image.channels == 1 else 1
    is_repeated = image.array.strides[1] == 0
    as_read = replace(image, array=image.array[:, :1]) if is_repeated else image
    return Input(image.array, image, added, notes=[described("read", path, as_read)])


def _with_given_spacing(image: Image, settings: Settings) -> Image:
    if settings.scan_spacing is None:
        return image
    # A NIfTI's own header would override the new spacing in its results.
    header = None if image.is_scan else image.header
    return replace(image.with_spacing(settings.scan_spacing, "mm"), header=header)


def _in_the_models_axes(array: Array, shape: Sequence[object]) -> Input:
    """Wrap an array whose axes are in the model's order, adding a missing batch and channel."""
    lacking = len(shape) - array.ndim
    added = lacking if lacking in (1, 2) else 0
    array = array.reshape((1,) * added + array.shape)
    if array.ndim not in (4, 5) or array.size == 0 or len(shape) not in (0, array.ndim):
        return Input(array, None, added)
    is_flat = array.ndim == 4
    image = Image(array[:, :, np.newaxis] if is_flat else array, flat_axis=0 if is_flat else None)
    return Input(image.array, image, added, is_batch=True)


def is_channels_last(spec: Spec) -> bool:
    """Return whether an input looks channels last: after the batch, only its last size is ≤ 4."""
    is_few = [isinstance(size, int) and size <= 4 for size in spec.shape or ()]
    return len(is_few) > 3 and is_few[-1] and not any(is_few[1:-1])


def _joined(files: Sequence[Input]) -> Input:
    """Concatenate several files as the channels of one input."""
    images = [each.image for each in files if each.image is not None]
    if len(images) < len(files) or len({(each.frames, each.size) for each in images}) > 1:
        raise ValidationError("as channels of one input, they must be images of one size.")
    like = common_image(images)
    array = np.concatenate([each.array for each in images], axis=1)
    notes = [note for each in files for note in each.notes]
    return Input(array, replace(like, array=array), 1, files[0].is_batch, notes=notes)


def common_image(images: Sequence[Image]) -> Image:
    """Check that the scans share a grid, and return the image whose geometry results take."""
    placed = [each.geometry for each in images if each.geometry and each.is_scan]
    if not all(each.agrees_with(placed[0], images[0].size) for each in placed):
        raise ValidationError("the scans have different affines. Resample them to one grid first.")
    return max(images, key=lambda each: (each.is_scan, each.flat_axis is None))


def _turn_for(image: Image, wanted: str | None) -> Reorientation:
    if wanted is None:
        return Reorientation(image.axis_order)
    if not (own := image.geometry and image.geometry.orientation):
        raise ValidationError("it does not say how it is oriented, so --orient cannot be used.")
    return Reorientation.between(own, wanted)


def _scale(whole: Input, settings: Settings, later_files: Sequence[int]) -> None:
    """Replace NaN in an input and scale its intensities, updating `whole`.

    Each frame and each file is scaled separately. So is each channel of a scan and, with
    percentiles, each channel of any image but 8-bit RGB. `later_files` holds the number of channels
    in each file after the first.
    """
    array, scaling = whole.array, settings.scaling
    nans = int(np.isnan(array).sum()) if array.dtype.kind == "f" else 0
    whole.nans = nans if settings.nan is None else 0
    if scaling.changes_nothing and not (nans and settings.nan is not None):
        return
    is_scaled = not scaling.changes_nothing
    if is_scaled and (array.ndim < 2 or array.size == 0 or array.dtype.kind == "c"):
        raise ValidationError(f"{array.dtype} of shape {array.shape} cannot be scaled.")
    # float32 would lose the differences between large values, such as those of a 32-bit counter.
    whole.array = np.empty(array.shape, np.result_type(array, "f4") if is_scaled else array.dtype)
    copy_into(whole.array, array)
    if nans and settings.nan is not None:
        whole.array[np.isnan(whole.array)] = settings.nan
    if not is_scaled:
        return
    channels = array.shape[1]
    is_colour = channels == 3 and array.dtype == np.uint8
    is_scan = whole.image is not None and whole.image.is_scan
    by_channel = is_scan or (scaling.has_percentiles and not is_colour)
    cuts = (
        range(1, channels)
        if by_channel
        else channels - np.cumsum(later_files[::-1], dtype=int)[::-1]
    )
    lines = [scaling.scale(part) for frame in whole.array for part in np.split(frame, [*cuts])]
    if blank := sum(line.unit == 0 for line in lines):
        if blank == len(lines):
            raise ValidationError("that --scale needs values that are not all equal, or nearly so.")
        whole.notes.append(
            f"{blank} of its channels or frames hold one value, or nearly, and become zero."
        )
    whole.line = next(line for line in lines if line.unit)
    scaling.standardize(whole.array)


def _in_type(array: Array, dtype: np.dtype[np.generic]) -> Array:
    if array.dtype == dtype:
        return array
    if not np.can_cast(array.dtype, dtype) or math.prod(array.shape) == 0:
        return converted("it", array, dtype)
    copy_into(result := np.empty(array.shape, dtype), array)
    return result
