"""Converts a model's result to the form that its file stores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import error_prefix
from ..core.faults import MESSAGES
from ..core.plan import Fault
from ..files import formats, npy
from ..files.image import Image
from ..files.scaling import Scaling
from .inputs import Input
from .reports import two_spacings

# By how much blending and float16 may take a probability past 0 or 1.
ROUNDING = 1e-3
# Networks overshoot black and white a little. A picture is refused if more than MAX_CLIPPED of its
# values lie outside that range by more than OVERSHOOT times its width.
MAX_CLIPPED, OVERSHOOT = 0.05, 0.25


def narrowed(result: Array) -> Array:
    """Convert non-negative integers to the smallest unsigned type. Other results are unchanged."""
    is_labels = result.dtype.kind in "iub" and result.min(initial=0) >= 0
    if not is_labels:
        return result
    return result.astype(np.min_scalar_type(int(result.max(initial=0))), copy=False)


def thresholded(scores: Array, threshold: float, expects_probabilities: bool) -> Array:
    """Return 1 where the scores are above the threshold, and 0 elsewhere.

    NaN is refused. If `expects_probabilities`, so are scores outside 0 to 1.
    """
    lowest, highest = scores.min(initial=np.inf), scores.max(initial=-np.inf)
    if np.isnan(lowest):
        raise ValidationError(MESSAGES[Fault.NAN_SCORES])
    if expects_probabilities and (lowest < -ROUNDING or highest > 1 + ROUNDING):
        raise ValidationError(
            f"the scores run from {lowest:.4g} to {highest:.4g}, so they are no probabilities to "
            "cut at 0.5. If they are logits, add --sigmoid. Otherwise give --threshold a value."
        )
    return (scores > threshold).view(np.uint8)


def check_writable(path: Path, blank: Image | Array, like: Input) -> None:
    """Refuse, before the run, a result that its file cannot hold.

    `blank` is an array or image of zeros that stands in for the result.
    """
    kind = formats.kind_of(path)
    if kind == "npy":
        return
    with error_prefix(str(path)):
        if not isinstance(blank, Image):
            raise ValidationError(
                f"a result of shape {blank.shape} is not one image. Write a .npy."
            )
        is_lost = like.image is not None and like.image.is_scan and blank.geometry is None
        if is_lost and kind in ("nifti", "itk"):
            raise ValidationError(
                f"the result is {blank.size}, and the scan's affine does not fit it. Write a .npy."
            )
        if blank.has_two_spacings and formats.suffix_of(path) not in (".nii", ".nii.gz"):
            raise ValidationError(two_spacings(blank))
        is_labels = blank.array.dtype.kind != "f"
        if is_labels and blank.channels == 1 and formats.suffix_of(path) in formats.LOSSY:
            raise ValidationError("a JPEG would change the labels. Write a PNG.")
        # Labels are narrowed by their values, which are not known yet, and floats become shades.
        if kind == "pictures":
            if not is_labels and blank.channels not in (1, 3):
                raise ValidationError(
                    f"this format cannot hold {blank.channels} channels of scores. Write a TIFF, "
                    "or labels with --argmax."
                )
            blank = replace(blank, array=np.broadcast_to(np.uint8(0), blank.array.shape))
        formats.writer_of(path).check(path, blank)


def for_file(
    path: Path, result: Image | Array, like: Input, scaling: Scaling | None
) -> Image | Array:
    """Convert a float result to 8 bits if its file is a picture, and else leave it unchanged.

    Any `scaling` of the input `like` is undone, so that black and white are the input's.
    """
    if not isinstance(result, Image) or formats.kind_of(path) != "pictures":
        return result
    if result.array.dtype.kind != "f":
        return result
    black, white = np.array([[0.0], [1.0]])
    if scaling and like.image is not None and like.image.channels == result.channels:
        dtype = like.image.array.dtype
        lightest = np.iinfo(dtype).max if dtype.kind == "u" else 1
        black, white = scaling.black_and_white(like.line, lightest)
    black, white = (each.reshape(-1, 1, 1, 1) for each in (black, white))
    shades = (result.array - black) / (white - black)
    if np.isnan(shades).any():
        raise ValidationError(
            f"the result holds NaN, which {path} cannot. A TIFF keeps the values."
        )
    if (clipped := np.mean(np.abs(shades - 0.5) > 0.5 + OVERSHOOT)) > MAX_CLIPPED:
        raise ValidationError(
            f"{clipped:.0%} of the result lies far outside {black.min():.4g} to {white.max():.4g}, "
            f"and would be clipped in {path}. A TIFF keeps the values, and --sigmoid brings logits "
            "into range."
        )
    return replace(result, array=np.rint(shades.clip(0, 1) * 255).astype(np.uint8))


def preview_of(result: Image | Array, like: Input) -> Image:
    """Return a picture of the scan with its result."""
    picture: Image = formats.module_of("preview").preview(like.image, result)
    return picture


def writer(path: Path, result: Image | Array, like: Input) -> Callable[[Path], None]:
    """Return a function that writes `result`, in the format of `path`, to the draft it is given."""
    if formats.kind_of(path) == "npy":
        return partial(npy.write_array, array=_as_array(result, like))
    module = formats.writer_of(path)

    def write(draft: Path) -> None:
        module.check(draft, result)
        module.write(draft, result)

    return write


def as_stored(path: Path, result: Image | Array, like: Input) -> Image | Array:
    """Return a result as its file stores it, so that the report describes the file."""
    kind = formats.kind_of(path)
    if kind == "npy":
        return _as_array(result, like)
    if kind in ("tiffs", "pictures") and isinstance(result, Image) and result.geometry:
        return replace(result, geometry=replace(result.geometry, is_anatomical=False))
    return result


def _as_array(result: Image | Array, like: Input) -> Array:
    """Return a result as the array for a .npy, without the axes that were added to the input."""
    if isinstance(result, Image):
        array, has_channels = result.array, result.has_channel_axis
        array = array if result.flat_axis is None else array.squeeze(2 + result.flat_axis)
        array = array if has_channels else array[:, 0]
    else:
        is_flat = like.image is not None and like.image.flat_axis is not None
        array, has_channels = result, result.ndim in (2, like.array.ndim - is_flat)
    if not like.added_axes or array.ndim == 0 or (len(array) != 1 and like.is_batch):
        return array
    is_channel_added = like.added_axes == 2 or array.dtype.kind != "f"
    if has_channels and array.shape[1:2] == (1,) and is_channel_added:
        array = array[:, 0]
    return np.asarray(array[0]) if len(array) == 1 else array
