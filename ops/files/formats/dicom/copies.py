"""Finds the files that an export holds twice, and tells them from others with the same UIDs."""

import hashlib
from collections import Counter, defaultdict
from pathlib import PurePosixPath

from ..modules import module_of
from .entries import Opener
from .frames import Frame, Instance

# The files of a series, each with its frames.
Group = list[tuple[Instance, list[Frame]]]


def without_copies(group: Group, passed: Counter[str]) -> list[Group]:
    """Drop duplicate files within a folder, and separate the folders that repeat each other.

    Those may be copies too, or other patients to whom an anonymiser has given the same UIDs.
    """
    by_folder: dict[PurePosixPath, dict[object, tuple[Instance, list[Frame]]]] = defaultdict(dict)
    for file, frames in _without_twins(group, passed):
        # Some anonymisers give all slices one UID, so a copy must agree in more than that.
        identity = (file.sop_instance, *frames[0][1:]) if frames and file.sop_instance else file
        own = by_folder[file.entry.name.parent]
        own[file if identity in own else identity] = file, frames  # Then its pixels differ.
    merged = {key: value for own in by_folder.values() for key, value in own.items()}
    folders = [[*own.values()] for own in by_folder.values()]
    copies = [
        (file, merged[key][0])
        for own in by_folder.values()
        for key, (file, _) in own.items()
        if file is not merged[key][0]
    ]
    if copies and all(len(folder) == len(merged) for folder in folders):
        return folders
    # Folders that only overlap are halves of one scan, if the files that they share are the same.
    with Opener() as opener:
        if any(digest_of(file, opener) != digest_of(kept, opener) for file, kept in copies):
            return folders
    passed["second copies"] += len(copies)
    return [[*merged.values()]]


def _without_twins(group: Group, passed: Counter[str]) -> Group:
    """Drop each file that repeats the frames and pixels of one in its folder, under any UID."""
    keys = [(file.entry.name.parent, *(frame[1:] for frame in frames)) for file, frames in group]
    uses = Counter(keys)
    kept: dict[object, tuple[Instance, list[Frame]]] = {}
    with Opener() as opener:
        for key, (file, frames) in zip(keys, group, strict=True):
            pixels = None
            if frames and uses[key] > 1:
                with opener.open(file.entry) as opened:
                    pixels = module_of("dicom.tags").digest_of_pixels(opened)
            kept.setdefault((key, pixels or file), (file, frames))
    passed["second copies"] += len(group) - len(kept)
    return [*kept.values()]


def digest_of(file: Instance, opener: Opener) -> bytes:
    """Return a digest of all of a file's bytes."""
    with opener.open(file.entry) as opened:
        return hashlib.sha256(opened.read()).digest()
