"""Reads the scan that a visitor opens, or one series of a DICOM export, and holds it for runs."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

import wgpu_ops as ops
from wgpu_ops.files import formats
from wgpu_ops.files.claims import DEFAULT_MAX_GIB
from wgpu_ops.files.descriptions import describe
from wgpu_ops.files.formats.dicom.entries import Entry, Opener
from wgpu_ops.files.formats.dicom.series import Export, Series, export_at
from wgpu_ops.files.stack import Stored

from .picked import MAX_ZIP_GIB
from .replies import MAX_CHANNELS_SHOWN, Array, PlainError, Reply, view_in_place

STUDY_DATE = 0x00080020

# The image of each input, by its name in the command.
held: dict[str, ops.Image] = {}


def open_files(*names: str) -> Reply:
    """Read the files of a scan's channels, and return a description and a view of each."""
    return _hold({name: formats.read(Path(name)) for name in names})


def list_series(export: int) -> Reply:
    """Return the DICOM series of the picked files, and which it is if only one is a scan.

    `export` is a number that differs for each set of files.
    """
    found = _export(export)
    if not found.series:
        raise PlainError("That DICOM holds no images, but only such things as reports or plans.")
    scans = [number for number, each in enumerate(found.series) if each in found.scans()]
    return {
        "series": [_listed(each, found.series) for each in found.series],
        "chosen": scans[0] if len(scans) == 1 else 0 if len(found.series) == 1 else None,
        "input": str(_root()),
    }


def open_series(export: int, number: int) -> Reply:
    """Read one of the series that `list_series` gave, and return what `open_files` does."""
    return _hold({str(_root()): formats.read(_export(export).series[number], DEFAULT_MAX_GIB)})


def _root() -> Path:
    """Return the folder, zip or file that holds the export."""
    return next(Path().iterdir())


@functools.lru_cache(1)
def _export(number: int) -> Export:
    with formats.naming_faults(_root()):
        return export_at(_root(), MAX_ZIP_GIB)


def _listed(series: Series, among: Sequence[Series]) -> Reply:
    file, layout = series.first, series.layout
    size = " × ".join(map(str, layout.size)) if layout else ""
    remark = "a localiser" if series.is_localizer else series.fault.rstrip(".")
    facts = [file.description, file.modality, size, _date_of(file.entry)]
    if len(patients := [*dict.fromkeys(each.first.patient for each in among)]) > 1:
        facts.append(f"patient {patients.index(file.patient) + 1} of {len(patients)}")
    is_unique = series.number and sum(each.number == series.number for each in among) == 1
    if not is_unique and file.entry.name.parent.name:
        facts.append(f"in {file.entry.name.parent}")
    title = ", ".join(filter(None, (*facts, remark)))
    return {
        "title": f"{series.number}: {title}" if series.number else title,
        "key": series.number if is_unique else series.uid,
        "isReadable": layout is not None,
        "isCompressed": any(each.is_compressed for each in series.files),
    }


def _date_of(entry: Entry) -> str:
    """Return the date of a slice's study, which tells it from a prior one, or else ""."""
    tags = formats.module_of("dicom.tags")
    # The series' own fault tells of a damaged file.
    with suppress(Exception), tags.quietly(), Opener() as opener, opener.open(entry) as file:
        return str(date.fromisoformat(tags.read_dataset(file, False, [STUDY_DATE]).StudyDate))
    return ""


def _hold(images: dict[str, Stored]) -> Reply:
    """Keep the images for later runs, once they have proved to be fit for the viewer."""
    channels: list[Reply] = []
    for name, image in images.items():
        volumes = _volumes_of(image)
        for number, volume in enumerate(volumes[: MAX_CHANNELS_SHOWN - len(channels)], 1):
            title = name if len(volumes) == 1 else f"{name}, volume {number}"
            geometry = image.geometry if image.header.is_medical else None
            channels.append({"title": title, "view": view_in_place(volume, geometry)})
    held.clear()
    held.update({str(Path(name)): ops.Image._of(image) for name, image in images.items()})
    return {"about": _described(next(iter(images.values()))), "channels": channels}


def _described(image: Stored) -> str:
    if not image.header.is_medical:
        return str(describe(image.array))
    volumes = _volumes_of(image)
    about = describe(replace(image, array=volumes[0]).stacked("ZYX"))
    return f"the first of its {len(volumes)} volumes: {about}" if len(volumes) > 1 else str(about)


def _volumes_of(image: Stored) -> list[Array]:
    """Return each frame and channel as a 3D array. A scan has those last, and a .npy first."""
    array: Array = image.array
    if array.ndim < 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise PlainError(
            f"{image.header.name} is no image: it holds {array.dtype} of shape {array.shape}."
        )
    if not image.header.is_medical:
        array = array if array.ndim > 2 else array[np.newaxis]
        return [array[index] for index in np.ndindex(array.shape[:-3])]
    others = array.shape[len({*image.axes} & {*"XYZ"}) :]
    return [np.atleast_3d(array[(..., *index)]) for index in np.ndindex(others)]
