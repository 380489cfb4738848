"""Reads a model's inputs from `.npy` files, NIfTI scans and images, and writes its outputs."""

import tempfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from PIL import Image, ImageSequence

from wgpu_backend.errors import Error, ValidationError

from ..arrays import as_array, converted
from ..checks import speaking_for
from .graph import one_line
from .scaling import Scaling
from .specs import Array, Spec

# A lossy format would change labels.
IMAGE_OUTPUTS = (".png", ".tif", ".tiff")
UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    ImageFileError,
    HeaderDataError,
    Image.DecompressionBombError,
)


@dataclass(frozen=True)
class Scan:
    """An input as the model takes it, with the number of leading axes that its file lacks."""

    array: Array
    added_axes: int
    nifti: Any = None


def kind_of(path: Path) -> str:
    name = path.name.lower()
    return (
        "npy"
        if name.endswith(".npy")
        else "nifti"
        if name.endswith((".nii", ".nii.gz"))
        else "image"
    )


def read(path: Path, spec: Spec, scaling: Scaling) -> Scan:
    kind = kind_of(path)
    if kind != "npy" and scaling.method is None:
        raise ValidationError(
            f"say how the model expects {path} to be scaled, with --scale none, minmax, zscore or "
            "LO:HI. The wrong scale gives results that only look right."
        )
    try:
        scan = _read_array(path, spec) if kind == "npy" else _read_picture(path, spec)
    except UNREADABLE as error:
        raise ValidationError(f"{path} cannot be read: {one_line(error)}") from None
    if kind == "npy" and scaling.changes_nothing:
        return scan
    with speaking_for(str(path)):
        array = as_array("it", scan.array)
        if not scaling.changes_nothing:
            array = scaling.apply(array, by_channel=kind == "nifti")
        return replace(scan, array=converted("it", array, spec.dtype))


def _read_array(path: Path, spec: Spec) -> Scan:
    array = np.lib.format.open_memmap(path, "r")
    lacking = len(spec.shape or ()) - array.ndim
    added = lacking if lacking in (1, 2) else 0
    return Scan(array.reshape((1,) * added + array.shape), added)


def _read_picture(path: Path, spec: Spec) -> Scan:
    nifti = nibabel.load(path) if kind_of(path) == "nifti" else None
    channels = _read_image(path, spec) if nifti is None else _read_nifti(nifti, spec)
    return Scan(channels[np.newaxis], 1 + (len(channels) == 1), nifti)


def _read_nifti(image: Any, spec: Spec) -> Array:
    """Return channels first. NIfTI has three axes of space, and then any others."""
    voxels = np.asarray(image.dataobj)
    if voxels.dtype.names:  # RGB
        voxels = np.stack([voxels[name] for name in voxels.dtype.names], axis=-1)
    if len(spec.shape or ()) == 4 and voxels.shape[2:3] in ((), (1,)):
        return np.moveaxis(voxels.reshape(*voxels.shape[:2], -1), -1, 0)
    return np.moveaxis(voxels.reshape(*(*voxels.shape, 1)[:3], -1), -1, 0)


def _read_image(path: Path, spec: Spec) -> Array:
    """Return channels first. The pages of a stack are its depth."""
    shape = spec.shape or ()
    with Image.open(path) as image:
        # A phone's JPEG may hold previews as further frames.
        frames = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
        pages = np.stack([_pixels(frame) for frame in frames])
    channels = np.moveaxis(pages if len(pages) > 1 or len(shape) == 5 else pages[0], -1, 0)
    wanted = shape[1] if len(shape) > 1 else None
    if len(channels) in (2, 4) and wanted in (1, 3):
        if channels[-1].min() < 255:
            raise ValueError("it is partly transparent, and the model has no channel for that.")
        channels = channels[:-1]
    if wanted == 1 and np.all(channels == channels[0]):
        return channels[:1]
    return channels.repeat(3, axis=0) if (len(channels), wanted) == (1, 3) else channels


def _pixels(frame: Image.Image) -> Array:
    if frame.mode in ("P", "PA", "CMYK", "YCbCr"):
        frame = frame.convert("RGBA" if frame.has_transparency_data else "RGB")
    return np.atleast_3d(np.asarray(frame.convert("L") if frame.mode == "1" else frame))


def check_targets(targets: Sequence[Path], sources: Sequence[Path]) -> None:
    """Refuse before the run what would fail after it."""
    taken = {path.resolve() for path in sources}
    for path in targets:
        if kind_of(path) == "image" and path.suffix.lower() not in IMAGE_OUTPUTS:
            raise ValidationError(f"{path} must end in .npy, .nii, .nii.gz, .png, .tif or .tiff.")
        if not path.parent.is_dir() or path.is_dir():
            raise ValidationError(f"{path} must name a file in a folder that exists.")
        if path.resolve() in taken:
            raise ValidationError(f"{path} is already an input or an output. Choose another name.")
        taken.add(path.resolve())


def write(results: Mapping[Path, Array], like: Scan) -> None:
    """Files appear only when all are written."""
    drafts = {}
    with ExitStack() as folders:
        try:
            for path, result in results.items():
                folder = folders.enter_context(tempfile.TemporaryDirectory(dir=path.parent))
                drafts[path] = Path(folder, path.name.lower())
                with speaking_for(str(path)):
                    _write(drafts[path], _narrowed(result), like)
            for path, draft in drafts.items():
                draft.replace(path)
        except OSError as error:
            raise Error(f"{path} cannot be written: {error.strerror or error}.") from None


def _narrowed(result: Array) -> Array:
    is_labels = result.dtype.kind in "iub" and result.min(initial=0) >= 0
    return result.astype(np.min_scalar_type(int(result.max(initial=0)))) if is_labels else result


def _write(path: Path, result: Array, like: Scan) -> None:
    kind = kind_of(path)
    has_channels = result.ndim >= like.array.ndim
    if kind == "npy":
        if like.added_axes and result.shape[:1] == (1,):
            result = result[0]
            # A single channel goes if the input had none, or if it only holds labels.
            if result.shape[:1] == (1,) and (like.added_axes == 2 or result.dtype.kind != "f"):
                result = result[0] if has_channels or result.ndim == 1 else result
        np.save(path, result)
        return
    if result.ndim + (not has_channels) != like.array.ndim or result.ndim < 3 or len(result) != 1:
        raise ValidationError(f"a result of shape {result.shape} is not one image. Write a .npy.")
    pixels = np.moveaxis(result[0], 0, -1) if has_channels else result[0, ..., np.newaxis]
    pixels = pixels.astype(np.float32) if pixels.dtype == np.float16 else pixels
    if kind == "nifti":
        _write_nifti(path, pixels, like)
    else:
        _write_image(path, pixels)


def _write_nifti(path: Path, voxels: Array, like: Scan) -> None:
    *size, channels = voxels.shape
    if like.nifti is not None and tuple(size) != like.array.shape[2:]:
        raise ValidationError(
            f"the result is {tuple(size)} but the scan {like.array.shape[2:]}, so the scan's "
            "affine does not fit it. Write a .npy."
        )
    voxels = voxels.reshape(*(*size, 1, 1)[:3], *[channels] * (channels > 1))
    if like.nifti is None:
        image = nibabel.Nifti1Image(voxels, np.eye(4), dtype=voxels.dtype)
    else:
        image = type(like.nifti)(voxels, like.nifti.affine, like.nifti.header, dtype=voxels.dtype)
        # The scan's display range would hide labels in a viewer.
        image.header["cal_min"] = image.header["cal_max"] = 0
    nibabel.save(image, path)


def _write_image(path: Path, pixels: Array) -> None:
    is_tiff, channels = path.suffix != ".png", pixels.shape[-1]
    types = ("uint8", "uint16", *["float32"] * is_tiff) if channels == 1 else ("uint8",)
    if pixels.dtype.name not in types or channels > 4 or pixels.ndim > 3 + is_tiff:
        raise ValidationError(
            f"this format cannot hold {channels} channel(s) of {pixels.dtype} in "
            f"{pixels.ndim - 1}D. Write a .npy or a NIfTI, or labels with --argmax."
        )
    stack = pixels if pixels.ndim == 4 else pixels[np.newaxis]
    first, *rest = (Image.fromarray(page[..., 0] if channels == 1 else page) for page in stack)
    first.save(path, save_all=bool(rest), append_images=rest)
