"""What a SEG and a structure set share: the patient, the study, and references to source slices."""

import datetime
import importlib
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.tag import Tag

from wgpu_backend.errors import ValidationError

from ....core.arrays import Array
from ...drafts import CheckedFile
from ...labels import check_one_volume, labels_in, on_one_line
from ...stack import Stack
from .entries import Opener
from .frames import Frame
from .pixels import Source
from .tags import read_dataset
from .volumes import Layout

MAKER = "wgpu-ops"
# The tags that are taken from the source: those that must be there even if empty, and the others.
COPIED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("ReferringPhysicianName", "StudyID", "AccessionNumber", "PositionReferenceIndicator"),
)
COPIED_IF_PRESENT = "IssuerOfPatientID", "StudyDescription", "PatientAge", "PatientWeight"
# Viewers list series by number, and results belong after the scanner's own.
SERIES_NUMBER_OFFSET = 1000
MAX_TEXT = 64


def check(path: Path, image: Stack) -> None:
    """Refuse anything but one volume of labels on the grid of a DICOM series."""
    check_one_volume(image)
    if not isinstance(source := image.header.native, Source):
        raise ValidationError(
            "this format refers to the slices of a DICOM scan, and the labels lie on none. Write a "
            ".seg.nrrd."
        )
    geometry = source.layout.geometry
    has_uids = all(frame.file.sop_instance for frame in source.layout.frames[0])
    if not (geometry.is_anatomical and geometry.unit and has_uids):
        raise ValidationError(
            "this format needs slices with positions and UIDs. Write a .seg.nrrd."
        )


def item(**values: Any) -> Any:
    """Return a dataset with these tags, by keyword."""
    dataset = Dataset()
    dataset.update(values)
    return dataset


def encoded(**values: Any) -> bytes:
    """Return tags as the file holds them, in order, so that they can be repeated at no cost."""
    buffer = DicomBytesIO()
    buffer.is_implicit_VR = buffer.is_little_endian = True
    write_dataset(buffer, item(**values))
    return bytes(buffer.getvalue())


def element(keyword: str, value: bytes) -> bytes:
    """Return one tag as the file holds it, for a value that is encoded already."""
    tag = Tag(keyword)
    return struct.pack("<2HI", tag.group, tag.element, len(value)) + value


def add_sequence(data: Any, keyword: str, items: Iterable[bytes]) -> None:
    """Add a sequence of encoded items. pydicom takes a millisecond for each, and there are many."""
    # With implicit VRs, the file does not tell bytes from a sequence.
    data.add_new(keyword, "OB", b"".join(element("Item", each) for each in items))


def code(value: str, scheme: str, meaning: str) -> list[Any]:
    """Return a sequence that holds one coded concept."""
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def text(name: str) -> str:
    """Return a name as DICOM can hold it: short, and without the backslash that parts values."""
    return on_one_line(name).replace("\\", "/").encode()[:MAX_TEXT].decode(errors="ignore")


def reference_to(frame: Frame) -> Any:
    """Return the item that refers to a source slice."""
    file = frame.file
    reference = item(
        ReferencedSOPClassUID=file.sop_class, ReferencedSOPInstanceUID=file.sop_instance
    )
    if file.frames > 1:
        reference.ReferencedFrameNumber = frame.number + 1
    return reference


def planes_of(image: Stack) -> Iterator[tuple[Frame, Array]]:
    """Yield each source slice with its labels, as rows and columns.

    If the scan was resampled to an even grid, those are the labels of the nearest slice there.
    """
    layout: Layout = image.header.native.layout
    for frame, place in zip(layout.frames[0], layout.places.tolist(), strict=True):
        yield frame, np.ascontiguousarray(image.array[0, 0, :, :, round(place)].T)


def masks_in(plane: Array) -> Iterator[tuple[int, Array]]:
    """Yield each label in a slice but 0, with its mask."""
    return ((label, plane == label) for label in labels_in(plane) if label)


def new_object(image: Stack, sop_class: str, modality: str) -> tuple[Any, Any]:
    """Return a new object in a new series of the scan's study, and the scan's own header."""
    first = image.header.native.layout.frames[0][0].file
    with Opener() as opener, opener.open(first.entry) as file:
        source = read_dataset(file)
    if str(source.get("SOPInstanceUID") or "") != first.sop_instance:
        raise ValidationError(f"{first.entry.name} has changed since the scan was read.")
    now, version = datetime.datetime.now(), importlib.import_module("wgpu_ops").__version__
    data = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(None),
        StudyInstanceUID=source.get("StudyInstanceUID") or uid.generate_uid(None),
        SeriesInstanceUID=uid.generate_uid(None),
        FrameOfReferenceUID=source.get("FrameOfReferenceUID") or uid.generate_uid(None),
        Modality=modality,
        SeriesNumber=abs(first.number or 0) % 10**6 + SERIES_NUMBER_OFFSET,
        SeriesDescription=f"Automatic segmentation by {MAKER}",
        InstanceNumber=1,
        InstanceCreationDate=f"{now:%Y%m%d}",
        InstanceCreationTime=f"{now:%H%M%S}",
        Manufacturer=MAKER,
        ManufacturerModelName=MAKER,
        DeviceSerialNumber="0",
        SoftwareVersions=version,
    )
    for keyword in (*COPIED, *filter(source.get, COPIED_IF_PRESENT)):
        setattr(data, keyword, str(source.get(keyword) or ""))
    return data, source


def save(path: Path, data: Any) -> None:
    """Write an object with implicit VRs, which every reader takes, and which allow long values."""
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    with CheckedFile(path) as file:
        data.save_as(file, enforce_file_format=True)
