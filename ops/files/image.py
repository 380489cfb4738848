"""`Image` and `read_image`, the public interface to scans and pictures."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, as_array
from ..core.checks import error_prefix
from . import drafts, formats
from .axes import as_stack
from .claims import DEFAULT_MAX_GIB, check_max_gib
from .formats import npy
from .formats.dicom.series import Series, check_series
from .geometry import Geometry
from .stack import AXES, UNNAMED, Header, Stored


class Image:
    """A scan or a picture: an array, the meaning of its axes, and where its voxels lie.

    Args:
        array: The voxels, which are not copied. With an `affine`, the axes of space come first, as
            in nibabel.
        affine: The 4 × 4 matrix from a voxel's index to its position in millimetres to the right,
            anterior and superior, as in nibabel. Without it there is no spacing or orientation.
        axes: A letter from "TCZYX" for each axis, such as "YXC" for a photograph. A scan's start
            with "XYZ", and any other image has Z, Y and X in that order. By default a pipeline
            infers them from what its network takes.

    Raises:
        ValidationError: If the array holds no numbers, or the affine or the axes do not suit it.

    Example:
        >>> scan = ops.Image(np.zeros((4, 5, 6), np.int16), np.diag([0.5, 0.5, 2, 1]))
        >>> scan.axes, scan.spacing
        ('XYZ', (0.5, 0.5, 2.0))
        >>> scan.save("zeros.nii.gz")
        >>> ops.read_image("zeros.nii.gz").array.shape
        (4, 5, 6)
    """

    def __init__(
        self, array: ArrayLike, affine: ArrayLike | None = None, axes: str | None = None
    ) -> None:
        with error_prefix("Image"):
            voxels = as_array("array", array)
            if axes is not None:
                _check_axes(axes, voxels.ndim, affine is not None)
            if affine is None and not (axes or "").startswith("X"):
                header = Header(guesses_axes=axes is None)
                self._stored = Stored(voxels, axes or UNNAMED * voxels.ndim, None, header)
            else:
                self._stored = _as_scan(voxels, affine, axes)

    @property
    def array(self) -> Array:
        """The voxels, on the file's own axes. A NIfTI's are nibabel's `np.asarray(dataobj)`."""
        return self._stored.array

    @property
    def axes(self) -> str:
        """A letter for each axis of `array`, such as "XYZ" for a scan or "YXC" for a photograph.

        X, Y and Z are space, T is time, C is channels, and Q is an axis whose meaning is not known.
        """
        return self._stored.axes

    @property
    def affine(self) -> Array | None:
        """The 4 × 4 matrix from a voxel's index to its position, or None without a spacing.

        The index is along the spatial axes of `array`. The position is in millimetres to the right,
        anterior and superior. A NIfTI's affine is nibabel's, so in the unit that its header names.
        """
        geometry, header = self._stored.geometry, self._stored.header
        if hasattr(header.native, "affine"):
            return np.array(header.native.affine)
        if not (geometry and geometry.millimetres):
            return None
        axes = self._spatial_axes
        return geometry.in_unit("mm").transposed([*axes, *{0, 1, 2} - {*axes}]).affine

    @property
    def spacing(self) -> tuple[float | None, ...]:
        """The size of a voxel in millimetres along each spatial axis, in the order of `array`.

        An entry is None if the file does not give it.
        """
        geometry, header = self._stored.geometry, self._stored.header
        steps: list[float | None] = [None] * 3
        if geometry and geometry.millimetres:
            steps = [n * geometry.millimetres for n in header.spacing or geometry.spacing.tolist()]
            steps[0] = steps[0] if geometry.knows_depth else None
        return tuple(steps[axis] for axis in self._spatial_axes)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The name of each channel of an OME-TIFF or an OME-Zarr, or () if there are no names."""
        names = self._stored.header.channel_names
        return names if any(names) else ()

    def with_array(self, array: ArrayLike) -> Image:
        """Return an image with other voxels, and all else as in this one.

        Unlike `Image(array, image.affine)`, it keeps the unit and the file's header, and makes up
        no orientation where the file has none.

        Args:
            array: The new voxels, in the shape of `array` and of any type.

        Raises:
            ValidationError: If the array has another shape.
        """
        if (voxels := as_array("array", array)).shape != self.array.shape:
            raise ValidationError(f"array has shape {voxels.shape}; expected {self.array.shape}.")
        header = self._stored.header._replace(labels=None)
        return Image._of(replace(self._stored, array=voxels, header=header))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the image, with as much of its geometry as the format can hold.

        The file appears whole or not at all, and replaces any of that name. A folder is replaced
        only if wgpu-ops wrote it. Only a `.npy` keeps axes of size 1 for time and channels.

        Args:
            path: The file, whose suffix chooses the format, such as `.nii.gz`, `.nrrd`, `.tif`,
                `.ome.zarr`, `.png` or `.npy`. Integers may also be saved as labels: `.seg.nrrd` or,
                on the grid of a DICOM scan, `.seg.dcm` and `.rtstruct.dcm`.

        Raises:
            ValidationError: If the format cannot hold the image, or the path cannot be a file.
            Error: If the file cannot be written, or the format's package is not installed.
        """
        formats.writer_of(path := as_path(path))
        drafts.check_target(path)
        if formats.kind_of(path) == "npy":
            drafts.write_all({path: partial(npy.write_array, array=self.array)})
        else:
            drafts.write_all({path: lambda draft: formats.write(draft, as_stack(self._stored))})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)

    def __repr__(self) -> str:
        return f"<Image {self.array.dtype} {self.array.shape} {self.axes}>"

    @property
    def _spatial_axes(self) -> list[int]:
        """The geometry's axis for each spatial axis of the array. Unnamed pages are slices."""
        order = "XYZ" if self._stored.header.is_medical else "ZYX"
        axes = self.axes if "Z" in self.axes else self.axes.replace(UNNAMED, "Z", 1)
        axes = axes if "X" in axes else "ZYX"[-len(self.axes) :]
        return [order.index(name) for name in axes if name in order]

    @classmethod
    def _of(cls, stored: Stored) -> Image:
        image = object.__new__(cls)
        image._stored = stored
        return image


def read_image(
    path: str | PathLike[str], *, series: int | str | None = None, max_gib: float = DEFAULT_MAX_GIB
) -> Image:
    """Read a scan or a picture, with its geometry. This needs no GPU.

    Args:
        path: A NIfTI, Analyze, MGZ, NRRD, MetaImage, GIPL, TIFF, PNG, JPEG or `.npy` file, or
            the folder of an OME-Zarr. Or DICOM: a file of any name, a folder of any depth, a
            DICOMDIR or a zip.
        series: The image to read, if there are several. For DICOM it is a series' number or UID.
            For a TIFF or an OME-Zarr it is a number from 0, or a name such as "B/3/0".
        max_gib: The most that the file may unpack to, in GiB.

    Returns:
        The image, with the file's own axes and type. A file's slope and intercept are applied.

    Raises:
        ValidationError: If the file is missing, damaged, too large, or in no known format. Also
            if DICOM forms no volume, or there are several series; the message then lists them.
        Error: If the format's package is not installed.
    """
    stored = formats.read(as_path(path), check_max_gib(max_gib), series=check_series(series))
    if stored.header.format == "npy":  # A mapped array would change, or vanish, with its file.
        if stored.array.nbytes > max_gib * 2**30:
            raise ValidationError(f"{path} is over {max_gib:g} GiB. Raise max_gib, or map it.")
        stored = replace(stored, array=np.array(stored.array))
    return Image._of(stored)


def is_path(given: object) -> bool:
    """Return whether an argument is one path: a string or a path object."""
    return isinstance(given, str | PathLike)


def as_path(given: Any) -> Path:
    """Return a path that a user gave, refusing anything but a string or a path object."""
    if not is_path(given):
        raise ValidationError(f"path is a {type(given).__name__}; expected a path.")
    return Path(given)


def as_stored(
    given: Any,
    max_gib: float,
    as_in_file: bool = False,
    series: int | str | None = None,
    lazily: bool = False,
) -> Stored:
    """Read a path, or convert an Image, a nibabel or SimpleITK image, or an array.

    `as_in_file`, `series` and `lazily` are as in `formats.read`.
    """
    if isinstance(given, str | PathLike | Series):
        return formats.read(
            given if isinstance(given, Series) else Path(given), max_gib, as_in_file, series, lazily
        )
    packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    for package, kind in ("nibabel", "nifti"), ("SimpleITK", "itk"):
        if package in packages:
            return formats.convert(kind, given)
    if not hasattr(given, "__array__"):
        raise ValidationError(
            f"the scan is {type(given)}; expected a path, an Image of wgpu-ops, nibabel or "
            "SimpleITK, an array, or a list of those as channels."
        )
    return (given if isinstance(given, Image) else Image(given))._stored


def _check_axes(axes: object, rank: int, has_affine: bool) -> None:
    letters = axes if isinstance(axes, str) else ""
    pattern = "XYZ?[TC]*" if has_affine else "XYZ?[TC]*|[TC]*Z?[TC]*Y[TC]*X[TC]*"
    if not (len({*letters}) == len(letters) == rank and re.fullmatch(pattern, letters)):
        raise ValidationError(
            f"axes is {axes!r}; expected a different letter of {AXES} for each of the array's "
            f"{rank} axes, with XYZ first{'' if has_affine else ' or with ZYX in that order'}."
        )


def _as_scan(voxels: Array, affine: ArrayLike | None, axes: str | None) -> Stored:
    geometry = Geometry(np.eye(4), None)
    if affine is not None:
        geometry = Geometry(_checked_affine(as_array("affine", affine)), "mm", is_anatomical=True)
    if not 2 <= voxels.ndim <= 5 or voxels.size == 0:
        raise ValidationError(f"array has shape {voxels.shape}; expected 2 to 5 axes, none empty.")
    axes = axes or f"XYZ{UNNAMED}C"[: voxels.ndim]
    spacing = tuple(geometry.spacing[: 3 if "Z" in axes else 2].tolist())
    return Stored(voxels, axes, geometry, Header("nifti", spacing=spacing))


def _checked_affine(affine: Array) -> Array:
    is_matrix = affine.shape == (4, 4) and affine.dtype.kind in "fiu" and np.isfinite(affine).all()
    if not (is_matrix and affine[3].tolist() == [0, 0, 0, 1] and np.linalg.det(affine)):
        raise ValidationError(
            f"affine is {affine.tolist()}; expected an invertible 4 × 4 matrix whose last row is "
            "0, 0, 0, 1."
        )
    return affine.astype(np.float64)
