"""Where the voxels of an image lie in the world."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..core.arrays import Array

MILLIMETRES = {"nm": 1e-6, "µm": 1e-3, "mm": 1.0, "cm": 10.0, "inch": 25.4, "m": 1e3}
# As ImageJ, OME, NRRD and NIfTI spell them, in lower case. ImageJ may leave its µ as an escape.
_ALIASES = {
    **{unit: unit for unit in MILLIMETRES},
    **{
        prefix + ending: f"{letter}m"
        for prefix, letter in (
            ("nano", "n"),
            ("micro", "µ"),
            ("milli", "m"),
            ("centi", "c"),
            ("", ""),
        )
        for ending in ("meter", "meters", "metre", "metres")
    },
    **dict.fromkeys(("um", "μm", "micron", "microns", "\\u00b5m"), "µm"),
    **{"in": "inch", "inches": "inch", "pixel": None, "pixels": None, "": None},
}
# Turns the world of ITK and DICOM into NIfTI's, and back.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# Of a voxel. Headers hold their numbers in float32, or as short decimals.
SAME_GRID = 0.01


@dataclass(frozen=True, eq=False)
class Geometry:
    """The spacing, unit, orientation and origin of an image.

    Attributes:
        affine: From (depth, height, width, 1) to the voxel's centre: right, anterior, superior.
        unit: Of the affine, or None if the spacing is not known.
        is_anatomical: Whether those directions are a patient's. A picture's are laid as ITK does.
        frame_seconds: From one frame to the next, if that is known.
        knows_depth: False if a stack gives only the size of its pixels.
        itk_affine: Where ITK's viewers put a NIfTI, if its qform or pixdim contradicts `affine`.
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
        """`spacing` and `origin` are along depth, height and width."""
        affine = np.eye(4)
        affine[2::-1] = np.column_stack([np.diag(spacing), origin])
        return cls(LPS_TO_RAS @ affine, unit_of(unit), False, frame_seconds, knows_depth)

    @property
    def spacing(self) -> Array:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def millimetres(self) -> float | None:
        """Of one unit."""
        return MILLIMETRES.get(self.unit or "")

    @property
    def picture_origin(self) -> Array:
        """What `of_picture` was given. A picture has no place for a patient's."""
        return np.zeros(3) if self.is_anatomical else (LPS_TO_RAS @ self.affine)[2::-1, 3]

    @property
    def orientation(self) -> str | None:
        """Where each axis points most nearly, such as "RAS"."""
        if not self.is_anatomical:
            return None
        from nibabel.orientations import aff2axcodes

        codes = aff2axcodes(self.affine)
        return None if None in codes else "".join(codes)

    def in_unit(self, unit: str) -> Self:
        """An unknown unit is taken for this one."""
        factor = (self.millimetres or MILLIMETRES[unit]) / MILLIMETRES[unit]
        return replace(self._moved(lambda affine: np.diag([factor] * 3 + [1]) @ affine), unit=unit)

    def transposed(self, axes: Sequence[int]) -> Self:
        return self._moved(lambda affine: affine[:, [*axes, 3]])

    def regridded(self, steps: Sequence[float], firsts: Sequence[float]) -> Self:
        """Return that of a grid whose voxels lie at `firsts + steps * index` in this one."""
        change = np.diag([*steps, 1.0])
        change[:3, 3] = firsts
        return self._moved(lambda affine: affine @ change)

    def with_spacing(self, spacing: Sequence[float], unit: str | None) -> Self:
        """Return it with these three steps in place of its own, from the same origin."""
        own = self.in_unit(unit) if unit else self
        scaled = own._moved(lambda affine: with_steps(affine, spacing))
        return replace(scaled, unit=unit, knows_depth=True)

    def as_itk_places_it(self) -> Self:
        """Return the geometry at which a NRRD or MetaImage lies over this image in a viewer."""
        return self if self.itk_affine is None else replace(self, affine=self.itk_affine)

    def _moved(self, change: Callable[[Array], Array]) -> Self:
        itk_affine = None if self.itk_affine is None else change(self.itk_affine)
        return replace(self, affine=change(self.affine), itk_affine=itk_affine)

    def agrees_with(self, other: "Geometry", size: Sequence[int]) -> bool:
        """Whether every voxel of so large an image lies where the other has it."""
        own, others = (each.in_unit("mm") for each in (self, other))
        shifts = np.abs(own.affine - others.affine)[:3] @ [*size, 1]
        return bool(shifts.max() <= SAME_GRID * own.spacing.min()) or np.allclose(
            own.affine, others.affine, atol=1e-3
        )


def with_steps(affine: Array, spacing: Sequence[float]) -> Array:
    """Return an affine with the same directions and origin, and with this spacing."""
    return np.asarray(affine * [*(spacing / np.linalg.norm(affine[:3, :3], axis=0)), 1])


def unit_of(name: str | None) -> str | None:
    return _ALIASES.get((name or "").lower(), name)
