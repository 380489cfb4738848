"""Converts a scan's spacing to the unit of an nnU-Net's plans, which the plans do not name."""

from collections.abc import Sequence
from pathlib import Path

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import setting
from ..files.geometry import MILLIMETRES
from ..files.stack import Stack
from ..pipeline.reading import is_spacing
from .fields import Fields, is_list

# How thick nnU-Net takes a 2D image to be, in pixels.
FLAT = 999
# Plans are in millimetres, unless the scan's spacing in one of these units is within a factor of
# NEAR of theirs. These lie a thousand times apart, so that cannot be chance.
DISTINCT_UNITS, NEAR = ("nm", "µm", "m"), 5


def stated_spacing(image: Stack, planned: Sequence[float], may_keep_unit: bool) -> list[float]:
    """Return the spacing that a file gives for depth, height and width, in the plans' unit.

    Args:
        image: The image that was read from the file.
        planned: The typical spacing of the training set.
        may_keep_unit: Whether the model's reader ignores units, so that a training set in µm has
            plans in µm.
    """
    geometry, is_flat = image.geometry, image.flat_axis is not None
    if not (geometry and geometry.unit and (geometry.knows_depth or is_flat)):
        raise ValidationError(f"it does not give its spacing. Give that with {setting('spacing')}.")
    if geometry.millimetres is None:
        raise ValidationError(
            f"its spacing is in {geometry.unit!r}, which is no known unit. Give it with "
            f"{setting('spacing')}."
        )
    steps = [*(image.header.spacing or geometry.spacing.tolist())]
    finest = min(steps[axis] for axis in image.spatial_axes if axis < len(steps))
    units = [geometry.unit, *([] if image.is_medical else ["µm"])] if may_keep_unit else []
    factors = (geometry.millimetres / MILLIMETRES[unit] for unit in units if unit in DISTINCT_UNITS)
    suitable = (each for each in factors if 1 / NEAR < finest * each / min(planned) < NEAR)
    factor = next(suitable, geometry.millimetres)
    steps = [step * factor for step in steps]
    if is_flat and not image.is_medical:
        return [FLAT * max(steps[1:]), *steps[1:]]
    return steps if len(steps) == 3 else [*steps, FLAT * max(steps)]


def spacing_in(path: Path) -> list[float]:
    """Return the spacing in the JSON file that nnU-Net's TIFF reader expects beside a stack."""
    expected = "3 positive numbers"
    return [*Fields.read(path).get("spacing", lambda x: is_list(x, 3, is_spacing), expected)]
