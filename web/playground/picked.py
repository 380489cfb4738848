"""Tells apart the files that a visitor has picked, which lie in the working folder."""

from collections import defaultdict
from pathlib import Path

from wgpu_ops.files import formats
from wgpu_ops.files.formats.dicom.entries import SUFFIXES, Entry, Opener, entries_in
from wgpu_ops.files.formats.dicom.entries import starts_as_dicom as is_dicom

from .replies import PlainError, Reply

# A zip is read a file at a time, so it may be far larger than Python's memory.
MAX_ZIP_GIB = 64
MODEL, SCAN, DICOM = "model", "scan", "dicom"
PLANS = "plans.json", "plans.pkl"
WEIGHTS = ".onnx", ".pth", ".pt", ".ckpt", ".h5", ".keras", ".safetensors", ".data"
VOLUMES = ".nii", ".nii.gz", ".mgz", ".mgh", ".npy"
# An ONNX file starts with its version, and then a field that is a string or the graph.
ONNX_MARK, ONNX_FIELDS = 0x08, (0x12, 0x1A, 0x22, 0x28, 0x32, 0x3A, 0x42)


def entries() -> list[Entry]:
    """Return the picked files, with the members of a zip as if it were a folder of its name."""
    found = [*entries_in(Path(), MAX_ZIP_GIB)]
    for entry in found:
        if entry.name.suffix.lower() == ".zip" and _is_loose(entry) and not entry.member:
            with formats.naming_faults(entry.name):  # It has not opened, and this raises why.
                next(entries_in(entry.path, MAX_ZIP_GIB), None)
    return found


def is_onnx(entry: Entry) -> bool:
    """Return whether a file is named as an ONNX model, or starts as one does."""
    if entry.name.suffix.lower() == ".onnx":
        return True
    with Opener() as opener, opener.open(entry) as file:
        start = file.read(3)
    return len(start) == 3 and start[0] == ONNX_MARK and start[1] > 2 and start[2] in ONNX_FIELDS


def sort(meant_for: str) -> Reply:
    """Return the paths of the picked files that are of a model, of a scan, and DICOM.

    A zip may be of several. Any other file goes with a model, as its external weights do, and is
    left out beside a scan. Alone, it is taken for what the visitor `meant_for`.
    """
    if not (found := entries()):
        raise PlainError("There are no files in that.")
    models = [each.name.parent for each in found if each.name.name in PLANS]
    kinds: dict[str, list[Entry]] = defaultdict(list)
    others: list[Entry] = []
    with Opener() as opener:
        for entry in found:
            # Scans within a model's folder are those that it was validated on.
            is_of_model = any(map(entry.name.is_relative_to, models))
            kind = MODEL if is_of_model else _kind_of(entry, opener)
            (kinds[kind] if kind else others).append(entry)
    scans = kinds.get(SCAN, [])
    if DICOM in kinds:
        if loose := next((each.name for each in scans if _is_loose(each)), None):
            raise PlainError(f"That is both DICOM and {loose}. Open one scan at a time.")
        kinds.pop(SCAN, None)  # They were made from it.
    elif zipped := next((each.name.name for each in scans if each.member), None):
        raise PlainError(f"Unzip {zipped} first.")
    if MODEL in kinds or not kinds:
        kinds[MODEL if kinds else meant_for] += others
    here = Path.cwd()
    return {kind: [*{str(x.path.relative_to(here)) for x in own}] for kind, own in kinds.items()}


def _kind_of(entry: Entry, opener: Opener) -> str | None:
    with formats.naming_faults(entry.name), opener.open(entry) as file:
        if entry.name.suffix.lower() in SUFFIXES or is_dicom(file):
            return DICOM
    # A folder may hold pictures too. One that was picked by itself is told that it cannot be read.
    suffix = formats.suffix_of(Path(entry.name))
    if suffix in VOLUMES or (suffix and _is_loose(entry)):
        return SCAN
    is_weights = entry.name.suffix.lower() in WEIGHTS
    return MODEL if is_weights or (_is_loose(entry) and is_onnx(entry)) else None


def _is_loose(entry: Entry) -> bool:
    return len(entry.name.parts) == 1
