"""Finds the files that one image is made of, where a header and its voxels are stored apart."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ..zarr_folders import SUFFIX, is_zarr
from . import headers

PAIR = re.compile(r"(?i)(.*)\.(hdr|img)(\.gz)?")


def parts_of(path: Path) -> list[Path]:
    """Return the files of an image, with its header first."""
    with suppress(OSError, ValueError):  # Reading the image will name the cause.
        if pair := PAIR.fullmatch(path.name):
            return [_half_of_pair(path, pair[1], suffix) for suffix in ("hdr", "img")]
        if path.suffix.lower() in (*headers.NRRD, *headers.METAIMAGE):
            return [path, *headers.data_files(path)]
    # An image within a plate is a part of that plate.
    around = Path(os.path.realpath(path)).parents if is_zarr(path) else ()
    return [path, *(folder for folder in around if folder.suffix.lower() == SUFFIX)]


def _half_of_pair(path: Path, stem: str, suffix: str) -> Path:
    """Find the `.hdr` or `.img` file of a pair, in either case and gzipped or not."""
    names = [f"{stem}.{spell(suffix + end)}" for end in ("", ".gz") for spell in (str, str.upper)]
    halves = [*map(path.with_name, names)]
    if path.name.lower() in map(str.lower, names):
        return path
    return next((each for each in halves if each.is_file()), halves[0])
