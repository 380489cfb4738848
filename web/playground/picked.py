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
WEIGHTS = ".onnx", ".pth", ".pt", ".ckpt", ".h5", ".keras", ".safetensors"
# An ONNX file starts with its version, and then a field that is a string or the graph.
ONNX_MARK, ONNX_FIELDS = 0x08, (0x12, 0x1A, 0x22, 0x28, 0x32, 0x3A, 0x42)


def entries() -> list[Entry]:
    """Return the picked files, with the members of a zip as if it were a folder of its name."""
    found = [*entries_in(Path(), MAX_ZIP_GIB)]
    for entry in found:
        if entry.name.suffix.lower() == ".zip" and len(entry.name.parts) == 1 and not entry.member:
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
    """Say for each file, folder and zip whether it is a model, a scan or DICOM.

    What is none of those goes with a model if there is one, as its external weights do. Beside
    DICOM it is left out, and otherwise it is taken for what the visitor `meant_for`.
    """
    items: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries():
        items[entry.path.relative_to(Path.cwd()).parts[0]].append(entry)
    if not items:
        raise PlainError("There are no files in that.")
    kinds = {name: _kind_of(own) for name, own in items.items()}
    found = {*kinds.values()}
    rest = MODEL if MODEL in found else None if DICOM in found else meant_for
    # Scans beside a model's plans are its training data, and those beside DICOM its derivatives.
    if DICOM in found or not items.keys().isdisjoint(PLANS):
        kinds = {name: None if kind == SCAN else kind for name, kind in kinds.items()}
    return {"kinds": {name: kind or rest for name, kind in kinds.items()}}


def _kind_of(item: list[Entry]) -> str | None:
    if any(each.name.name in PLANS for each in item):
        return MODEL
    with Opener() as opener:
        for entry in item:
            with formats.naming_faults(entry.name), opener.open(entry) as file:
                if entry.name.suffix.lower() in SUFFIXES or is_dicom(file):
                    return DICOM
    if any(each.name.suffix.lower() in WEIGHTS for each in item):
        return MODEL
    if any(formats.suffix_of(Path(each.name)) for each in item):
        return SCAN
    return MODEL if len(item) == 1 and is_onnx(item[0]) else None
