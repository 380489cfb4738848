"""Writes labels as a binary DICOM Segmentation, with a frame for each label on each slice."""

import functools
import importlib.resources
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.tag import Tag

from ...geometry import LPS_TO_RAS
from ...labels import colour_of, default_name, names_in
from ...stack import Stack
from .derived import (
    MAKER,
    add_sequence,
    check,
    code,
    element,
    encoded,
    item,
    masks_in,
    new_object,
    planes_of,
    reference_to,
    save,
    text,
)
from .frames import Frame
from .tags import quietly
from .volumes import Layout

__all__ = ["check", "write"]

TISSUE = ["85756007", "SCT", "Tissue"]
# From linear sRGB to CIE XYZ as fractions of white. That is D65, as in 3D Slicer and DCMTK.
TO_XYZ = np.array([[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0178, 0.1095, 0.8727]])


def write(path: Path, image: Stack) -> None:
    """Write a segment for each label that is named, whether it is found or not.

    Segments are numbered from 1 without gaps, as the standard demands. With the absent ones, a
    segment has one number in all scans, which is usually its label.
    """
    names, layout = names_in(image) or {1: default_name(1)}, image.header.native.layout
    numbers = {label: number for number, label in enumerate(names, 1)}
    sources, frames = [], []
    for index, (frame, plane) in enumerate(planes_of(image)):
        sources.append(frame)
        frames += [
            (numbers[x], index, np.packbits(mask, None, "little")) for x, mask in masks_in(plane)
        ]
    rows, columns = sources[0].size
    # An object needs a frame, even if nothing was found.
    frames = sorted(frames, key=lambda x: x[:2]) or [
        (1, 0, np.zeros(-(-rows * columns // 8), "u1"))
    ]
    with quietly():
        data, source = new_object(image, uid.SegmentationStorage, "SEG")
        data.update(_image_tags(rows, columns, len(frames), source))
        data.ContentDate, data.ContentTime = data.InstanceCreationDate, data.InstanceCreationTime
        data.SegmentSequence = [_segment(numbers[x], x, name) for x, name in names.items()]
        data.SharedFunctionalGroupsSequence = [_shared_groups(layout)]
        add_sequence(data, "PerFrameFunctionalGroupsSequence", _frame_groups(layout, frames))
        files = {frame.file.sop_instance: frame.file.sop_class for frame in sources}
        instances = [
            item(ReferencedSOPClassUID=x, ReferencedSOPInstanceUID=own) for own, x in files.items()
        ]
        series = source.get("SeriesInstanceUID") or ""
        data.ReferencedSeriesSequence = [
            item(SeriesInstanceUID=series, ReferencedInstanceSequence=instances)
        ]
        bits = np.stack([packed for *_, packed in frames])
        if rows * columns % 8:  # Frames follow each other without padding.
            bits = np.packbits(np.unpackbits(bits, 1, rows * columns, "little"), None, "little")
        data.add_new("PixelData", "OB", bits.tobytes())
        save(path, data)


def _image_tags(rows: int, columns: int, frames: int, source: Any) -> dict[str, Any]:
    organization = uid.generate_uid(None)
    dimensions = [
        item(
            DimensionOrganizationUID=organization,
            DimensionIndexPointer=Tag(keyword),
            FunctionalGroupPointer=Tag(group),
            DimensionDescriptionLabel=keyword,
        )
        for keyword, group in (
            ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
            ("ImagePositionPatient", "PlanePositionSequence"),
        )
    ]
    return {
        "ImageType": ["DERIVED", "PRIMARY"],
        "ContentLabel": "SEGMENTATION",
        "ContentDescription": "Labels from a neural network",
        "ContentCreatorName": "",
        "SegmentationType": "BINARY",
        "SegmentsOverlap": "NO",
        "Rows": rows,
        "Columns": columns,
        "NumberOfFrames": frames,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "PixelRepresentation": 0,
        "BitsAllocated": 1,
        "BitsStored": 1,
        "HighBit": 0,
        "LossyImageCompression": source.get("LossyImageCompression") or "00",
        "DimensionOrganizationSequence": [item(DimensionOrganizationUID=organization)],
        "DimensionIndexSequence": dimensions,
    }


def _segment(number: int, label: int, name: str) -> Any:
    codes = _codes_by_name().get(name, {"category": TISSUE, "type": TISSUE})
    segment = item(
        SegmentNumber=number,
        SegmentLabel=text(name).strip() or default_name(label),
        SegmentDescription=default_name(label),
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=MAKER,
        SegmentedPropertyCategoryCodeSequence=code(*codes["category"]),
        SegmentedPropertyTypeCodeSequence=(kind := code(*codes["type"])),
        RecommendedDisplayCIELabValue=_as_cielab(colour_of(label)),
    )
    if "type_modifier" in codes:
        kind[0].SegmentedPropertyTypeModifierCodeSequence = code(*codes["type_modifier"])
    if "region" in codes:
        segment.AnatomicRegionSequence = region = code(*codes["region"])
        if "region_modifier" in codes:
            region[0].AnatomicRegionModifierSequence = code(*codes["region_modifier"])
    return segment


@functools.cache
def _codes_by_name() -> dict[str, dict[str, list[str]]]:
    """Return SNOMED's codes for the names that TotalSegmentator uses. A model gives no codes."""
    table = importlib.resources.files(__package__).joinpath("codes.json")
    return dict(json.loads(table.read_bytes())["structures"])


def _shared_groups(layout: Layout) -> Any:
    first = layout.frames[0][0]
    groups = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=_decimals(first.orientation))]
    )
    if layout.is_even:
        groups.PixelMeasuresSequence = [measures := _measures(layout, 1)]
        measures.SpacingBetweenSlices = measures.SliceThickness
    return groups


def _measures(layout: Layout, steps: float) -> Any:
    """Return the size of the voxels of a slice that is so many steps of the grid thick."""
    first = layout.frames[0][0]
    step = abs((LPS_TO_RAS @ layout.geometry.affine)[:3, 2] @ first.normal)
    return item(PixelSpacing=_decimals(first.spacing), SliceThickness=_decimals([steps * step]))


def _frame_groups(layout: Layout, frames: list[tuple[int, int, Any]]) -> Iterator[bytes]:
    """Yield the functional groups of each frame, given its segment's number and its slice."""
    sources = layout.frames[0]
    derivations = [*map(_derivation, sources)]
    places = [item(ImagePositionPatient=_decimals(frame.position)) for frame in sources]
    positions = [encoded(PlanePositionSequence=[place]) for place in places]
    for index, steps in enumerate(() if layout.is_even else np.gradient(layout.places)):
        positions[index] += encoded(PixelMeasuresSequence=[_measures(layout, steps)])
    for number, index, _ in frames:
        indices = element("DimensionIndexValues", struct.pack("<2I", number, index + 1))
        segment = element("ReferencedSegmentNumber", struct.pack("<H", number))
        yield (
            derivations[index]
            + element("FrameContentSequence", element("Item", indices))
            + positions[index]
            + element("SegmentIdentificationSequence", element("Item", segment))
        )


def _derivation(frame: Frame) -> bytes:
    reference = reference_to(frame)
    purpose = "121322", "DCM", "Source image for image processing operation"
    reference.PurposeOfReferenceCodeSequence = code(*purpose)
    reference.SpatialLocationsPreserved = "NO" if frame.is_tile else "YES"
    how = code("113076", "DCM", "Segmentation")
    derivation = item(DerivationCodeSequence=how, SourceImageSequence=[reference])
    return encoded(DerivationImageSequence=[derivation])


def _decimals(numbers: Any) -> list[str]:
    """Format numbers within the 16 characters of a decimal string."""
    return [f"{number:.10g}" for number in numbers]


def _as_cielab(colour: tuple[int, ...]) -> list[int]:
    """Convert sRGB to CIELab, scaled to 16 bits as DICOM stores it."""
    rgb = np.divide(colour, 255)
    xyz = TO_XYZ @ np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29)
    shares = (116 * y - 16) / 100, (500 * (x - y) + 128) / 255, (200 * (y - z) + 128) / 255
    return [round(65535 * share) for share in shares]
