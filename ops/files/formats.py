"""Reads a model's inputs from `.npy` files, NIfTI scans and images, and writes its outputs."""

import gzip
import io
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from wgpu_backend.errors import Error, ValidationError

from ..core.arrays import Array, as_array, converted
from ..core.checks import one_line, speaking_for
from ..onnx.specs import Spec
from . import images
from .scaling import Scaling


@dataclass(frozen=True)
class Scan:
    """An input as the model takes it, with the number of leading axes that its file lacks."""

    array: Array
    added_axes: int
    nifti: Any = None


def kind_of(path: Path) -> str:
    name = path.name.lower()
    if name.endswith((".nii", ".nii.gz")):
        return "nifti"
    return "npy" if name.endswith(".npy") else "image"


def read(path: Path, spec: Spec, scaling: Scaling) -> Scan:
    kind = kind_of(path)
    try:
        scan = _read_array(path, spec) if kind == "npy" else _read_picture(path, spec)
    except Exception as error:  # Four libraries, each with many errors for a damaged file.
        raise ValidationError(f"{path} cannot be read: {one_line(error)}") from error
    if kind == "npy" and scaling.changes_nothing:
        return scan
    with speaking_for(str(path)):
        if kind != "npy" and scaling.method is None:
            raise ValidationError(
                "say how the model expects it to be scaled, with --scale none, minmax, zscore or "
                "LO:HI. The wrong scale gives results that only look right."
            )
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
    channels = images.read_image(path, spec) if nifti is None else _read_nifti(nifti, spec)
    return Scan(channels[np.newaxis], 2 if len(channels) == 1 else 1, nifti)


def _read_nifti(image: Any, spec: Spec) -> Array:
    """Return channels first. NIfTI has three axes of space, and then any others."""
    if image.get_filename().lower().endswith(".gz"):
        # nibabel stops before the checksum.
        with gzip.open(image.get_filename()) as stream:
            stream.seek(0, io.SEEK_END)
    voxels = np.asarray(image.dataobj)
    if voxels.dtype.names:  # RGB
        voxels = np.stack([voxels[name] for name in voxels.dtype.names], axis=-1)
    if len(spec.shape or ()) == 4 and voxels.shape[2:3] in ((), (1,)):
        return np.moveaxis(voxels.reshape(*voxels.shape[:2], -1), -1, 0)
    return np.moveaxis(voxels.reshape(*(*voxels.shape, 1)[:3], -1), -1, 0)


def common_scan(scans: Sequence[Scan]) -> Scan:
    """The input that outputs are modelled on."""
    affines = [scan.nifti.affine for scan in scans if scan.nifti is not None]
    if not all(np.allclose(affine, affines[0], atol=1e-3) for affine in affines):
        raise ValidationError("the scans have different affines. Resample them to one grid first.")
    return max(scans, key=lambda scan: (scan.nifti is not None, scan.array.ndim))


def check_targets(targets: Sequence[Path], sources: Sequence[Path]) -> None:
    """Refuse before the run what would fail after it."""
    taken = {path.resolve() for path in sources}
    for path in targets:
        if kind_of(path) == "image" and path.suffix.lower() not in images.OUTPUT_SUFFIXES:
            raise ValidationError(f"{path} must end in .npy, .nii, .nii.gz, .png, .tif or .tiff.")
        try:
            if not path.parent.is_dir() or path.is_dir():
                raise ValidationError(f"{path} must name a file in a folder that exists.")
            # Only trying shows which names a file system takes.
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                Path(folder, path.name).touch()
        except OSError as error:
            raise ValidationError(f"{path} cannot be written: {error.strerror}.") from None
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


def check_result(path: Path, blank: Array, like: Scan) -> None:
    """Refuse before the run a result that its file cannot hold."""
    if kind_of(path) != "npy":
        with speaking_for(str(path)):
            # Labels are narrowed by their values, which are not known yet.
            dtype = np.float32 if blank.dtype.kind == "f" else np.uint8
            _as_picture(path, np.broadcast_to(dtype(0), blank.shape), like)


def _write(path: Path, result: Array, like: Scan) -> None:
    if kind_of(path) == "npy":
        np.save(path, _without_added_axes(result, like))
        return
    picture = _as_picture(path, result.astype(np.float32) if result.dtype == "f2" else result, like)
    if kind_of(path) == "nifti":
        _write_nifti(path, picture, like)
    else:
        images.write_image(path, picture)


def _without_added_axes(result: Array, like: Scan) -> Array:
    if not like.added_axes or result.shape[:1] != (1,):
        return result
    has_one_channel = result.ndim in (2, like.array.ndim) and result.shape[1:2] == (1,)
    is_channel_added = like.added_axes == 2 or result.dtype.kind != "f"
    return np.asarray(result[0, 0] if has_one_channel and is_channel_added else result[0])


def _as_picture(path: Path, result: Array, like: Scan) -> Array:
    """Return one sample with its channels last. Labels may come without a channel axis."""
    if (
        result.ndim not in (like.array.ndim, like.array.ndim - 1)
        or result.ndim < 3
        or len(result) != 1
    ):
        raise ValidationError(f"a result of shape {result.shape} is not one image. Write a .npy.")
    picture = np.moveaxis(result[0] if result.ndim == like.array.ndim else result, 0, -1)
    if kind_of(path) == "image":
        images.check_writable(path, picture)
    elif like.nifti is not None and picture.shape[:-1] != like.array.shape[2:]:
        raise ValidationError(
            f"the result is {picture.shape[:-1]} but the scan {like.array.shape[2:]}, so the "
            "scan's affine does not fit it. Write a .npy."
        )
    return picture


def _write_nifti(path: Path, voxels: Array, like: Scan) -> None:
    *size, channels = voxels.shape
    voxels = voxels.reshape(*(*size, 1, 1)[:3], *([channels] if channels > 1 else []))
    if like.nifti is None:
        image = nibabel.Nifti1Image(voxels, np.eye(4), dtype=voxels.dtype)
    else:
        image = type(like.nifti)(voxels, like.nifti.affine, like.nifti.header, dtype=voxels.dtype)
        # These describe the scan's values, and would mislead a viewer.
        image.header["cal_min"] = image.header["cal_max"] = image.header["intent_code"] = 0
    nibabel.save(image, path)
