"""Recognises the folder of an OME-Zarr, and finds the images in a plate or a collection."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SUFFIX = ".zarr"
METADATA = "zarr.json", ".zattrs", ".zgroup", ".zarray"
# The root attribute of a folder that we wrote. It holds its layout's version, and its entries.
MARK = "wgpu-ops"


def is_zarr(path: Path) -> bool:
    """Return whether a path is named as a Zarr, or is a folder with a Zarr's metadata."""
    if path.suffix.lower() == SUFFIX:
        return True
    # Unlike Path's methods, these are false for a bad name.
    return os.path.isdir(path) and any(os.path.isfile(path / x) for x in METADATA)  # noqa: PTH112, PTH113


def is_ours(folder: Path) -> bool:
    """Return whether a folder is an OME-Zarr that wgpu-ops wrote."""
    try:
        return isinstance(attributes_of(folder).get(MARK), dict)
    except (OSError, ValueError, TypeError, AttributeError):
        return False


def entries_of(folder: Path) -> list[str]:
    """Return the names in an image's folder, and in its group of labels."""
    return sorted(
        x.relative_to(folder).as_posix() for at in ("*", "labels/*") for x in folder.glob(at)
    )


def added_to(folder: Path) -> list[str]:
    """Return what has been put into an OME-Zarr that wgpu-ops wrote."""
    written = attributes_of(folder)[MARK].get("entries", ())
    return [name for name in entries_of(folder) if name not in written]


def attributes_of(folder: Path) -> dict[str, Any]:
    """Return a group's attributes, with OME's at the top in every version."""
    if (path := folder / "zarr.json").is_file():
        attributes = json.loads(path.read_bytes()).get("attributes", {})
    else:
        attributes = json.loads(path.read_bytes()) if (path := folder / ".zattrs").exists() else {}
    return {**attributes, **attributes.get("ome", {})}


def images_in(folder: Path) -> list[tuple[str, Path]]:
    """Return the name and the folder of each image in an image, a well, a plate or a collection."""
    if not (found := [*_images_in(folder)]):
        raise ValueError("it is no OME-Zarr: it has no metadata of an image, a well or a plate.")
    return found


def _images_in(folder: Path) -> Iterator[tuple[str, Path]]:
    attributes = attributes_of(folder)
    if "multiscales" in attributes:
        yield _name_of(attributes), folder
    elif "plate" in attributes:
        for well in (each["path"] for each in attributes["plate"]["wells"]):
            yield from (
                (f"{well}/{field}", folder / well / field) for field in _fields(folder / well)
            )
    elif "well" in attributes:
        yield from ((field, folder / field) for field in _fields(folder))
    elif "bioformats2raw.layout" in attributes:
        numbered = (folder / str(number) for number in itertools.count())
        listed = [folder / path for path in attributes_of(folder / "OME").get("series", ())]
        for image in listed or itertools.takewhile(Path.is_dir, numbered):
            yield _name_of(attributes_of(image)), image


def _fields(well: Path) -> list[str]:
    return [each["path"] for each in attributes_of(well).get("well", {}).get("images", ())]


def _name_of(attributes: dict[str, Any]) -> str:
    first, *_ = attributes.get("multiscales") or [{}]
    return str(first.get("name") or "")
