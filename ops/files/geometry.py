"""The geometry of an image: where its voxels lie in world coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..core.arrays import Array
from .orientation import Reorientation

MILLIMETRES = {"nm": 1e-6, "µm": 1e-3, "mm": 1.0, "cm": 10.0, "inch": 25.4, "m": 1e3}
_PREFIXES = {"nano": "nm", "micro": "µm", "milli": "mm", "centi": "cm", "": "m"}
# The names of units in ImageJ, OME, NRRD and NIfTI, in lower case. ImageJ may escape its µ.
_ALIASES = {
    **{unit: unit for unit in MILLIMETRES},
    **{
        prefix + ending: unit
        for prefix, unit in _PREFIXES.items()
        for ending in ("meter", "meters", "metre", "metres")
    },
    **dict.fromkeys(("um", "μm", "micron", "microns", "\\u00b5m"), "µm"),
    **{"in": "inch", "inches": "inch", "pixel": None, "pixels": None, "": None},
}
# Converts the world coordinates of ITK and DICOM to NIfTI's, and back.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# The fraction of a voxel by which equal grids may differ. Headers hold their numbers in float32,
# or as short decimals.
SAME_GRID = 0.01


@dataclass(frozen=True, eq=False)
class Geometry:
    """The spacing, unit, orientation and origin of an image.

    Attributes:
        affine: The 4 × 4 matrix from a voxel's index (depth, height, width, 1) to its centre in RAS
            coordinates: right, anterior, superior.
        unit: The affine's unit of length, or None if the spacing is not known.
        is_anatomical: Whether the affine's directions refer to a patient. If not, as for a picture,
            the axes are laid out as ITK lays them.
        frame_seconds: The time from one frame to the next, if it is known.
        knows_depth: False if a stack gives the size of its pixels but not the slice spacing.
        itk_affine: The affine that ITK's viewers use for a NIfTI, if its qform or pixdim
            contradicts `affine`.
    """

    affine: Array
    unit: str | None
    is_anatomical: bool = False
    frame_seconds: float | None = None
    knows_depth: bool = True
    itk_affine: Array | None = None

    @classmethod
    def of_picture(
        cls,
        spacing: Sequence[float] = (1, 1, 1),
        unit: str | None = None,
        origin: Sequence[float] = (0, 0, 0),
        frame_seconds: float | None = None,
        knows_depth: bool = True,
    ) -> Self:
        """Build the geometry of a picture or a stack, which has no anatomical orientation.

        `spacing` and `origin` are along depth, height and width.
        """
        affine = np.eye(4)
        affine[2::-1] = np.column_stack([np.diag(spacing), origin])
        return cls(LPS_TO_RAS @ affine, unit_of(unit), False, frame_seconds, knows_depth)

    @property
    def spacing(self) -> Array:
        """The distance between voxels along depth, height and width, in `unit`."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def millimetres(self) -> float | None:
        """The length of `unit` in millimetres, or None if the unit is not known."""
        return MILLIMETRES.get(self.unit or "")

    @property
    def picture_origin(self) -> Array:
        """The origin as `of_picture` takes it.

        It is zero for an anatomical geometry, since picture formats cannot hold patient
        coordinates.
        """
        return np.zeros(3) if self.is_anatomical else (LPS_TO_RAS @ self.affine)[2::-1, 3]

    @property
    def orientation(self) -> str | None:
        """The nearest anatomical direction of each axis, such as "RAS", or None if unknown."""
        if not self.is_anatomical:
            return None
        from nibabel.orientations import aff2axcodes

        codes = aff2axcodes(self.affine)
        return None if None in codes else "".join(codes)

    def in_unit(self, unit: str) -> Self:
        """Convert the geometry to `unit`. If its present unit is unknown, the numbers are kept."""
        factor = (self.millimetres or MILLIMETRES[unit]) / MILLIMETRES[unit]
        return replace(self._moved(lambda affine: np.diag([factor] * 3 + [1]) @ affine), unit=unit)

    def transposed(self, axes: Sequence[int]) -> Self:
        """Return the geometry of the image with its spatial axes permuted by `axes`."""
        return self._moved(lambda affine: affine[:, [*axes, 3]])

    def reoriented(self, turn: Reorientation, size: Sequence[int]) -> Self:
        """Return the geometry of an image of `size` after a reorientation."""
        steps = [-1 if axis in turn.flipped else 1 for axis in range(3)]
        firsts = [size[own] - 1 if n < 0 else 0 for own, n in zip(turn.axes, steps, strict=True)]
        return self.transposed(turn.axes).regridded(steps, firsts)

    def regridded(self, steps: Sequence[float], firsts: Sequence[float]) -> Self:
        """Return the geometry of a new grid, whose voxel i lies at index `firsts + steps * i`."""
        change = np.diag([*steps, 1.0])
        change[:3, 3] = firsts
        return self._moved(lambda affine: affine @ change)

    def with_spacing(self, spacing: Sequence[float], unit: str | None) -> Self:
        """Return the geometry with a new spacing and unit, and the same origin and directions."""
        own = self.in_unit(unit) if unit else self
        scaled = own._moved(lambda affine: with_steps(affine, spacing))
        return replace(scaled, unit=unit, knows_depth=True)

    def as_itk_places_it(self) -> Self:
        """Return the geometry at which a NRRD or MetaImage lies over this image in a viewer."""
        return self if self.itk_affine is None else replace(self, affine=self.itk_affine)

    def _moved(self, change: Callable[[Array], Array]) -> Self:
        """Apply `change` to both `affine` and `itk_affine`."""
        itk_affine = None if self.itk_affine is None else change(self.itk_affine)
        return replace(self, affine=change(self.affine), itk_affine=itk_affine)

    def agrees_with(self, other: "Geometry", size: Sequence[int]) -> bool:
        """Return whether both geometries put each voxel of an image of `size` in the same place."""
        own, others = (each.in_unit("mm") for each in (self, other))
        shifts = np.abs(own.affine - others.affine)[:3] @ [*size, 1]
        is_near = bool(shifts.max() <= SAME_GRID * own.spacing.min())
        return is_near or np.allclose(own.affine, others.affine, atol=1e-3)


def with_steps(affine: Array, spacing: Sequence[float]) -> Array:
    """Return `affine` with a new spacing, and the same directions and origin."""
    return np.asarray(affine * [*(spacing / np.linalg.norm(affine[:3, :3], axis=0)), 1])


def unit_of(name: str | None) -> str | None:
    """Return the standard name of a unit, None for pixels, or `name` if it is not recognised."""
    return _ALIASES.get((name or "").lower(), name)
