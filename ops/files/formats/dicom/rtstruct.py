"""Writes labels as a DICOM structure set, with contours on each source slice."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

from ....core.arrays import Array
from ...labels import colour_of, default_name, names_in
from ...stack import Stack
from .contours import outlines_of
from .derived import (
    MAKER,
    add_sequence,
    check,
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

__all__ = ["check", "write"]

# The retired class by which structure sets still refer to their study.
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def write(path: Path, image: Stack) -> None:
    """Write a region of interest for each label that is found, numbered as that label is."""
    names, references = names_in(image), []
    contours: dict[int, list[bytes]] = defaultdict(list)
    with quietly():
        for frame, plane in planes_of(image):
            references.append(reference_to(frame))
            start = encoded(
                ContourImageSequence=references[-1:], ContourGeometricType="CLOSED_PLANAR"
            )
            for label, mask in masks_in(plane):
                contours[label] += [start + _contour(x, frame) for x in outlines_of(mask)]
        data, source = new_object(image, uid.RTStructureSetStorage, "RTSTRUCT")
        series = item(
            SeriesInstanceUID=source.get("SeriesInstanceUID"), ContourImageSequence=references
        )
        study = item(
            ReferencedSOPClassUID=STUDY_CLASS,
            ReferencedSOPInstanceUID=data.StudyInstanceUID,
            RTReferencedSeriesSequence=[series],
        )
        space = item(
            FrameOfReferenceUID=data.FrameOfReferenceUID, RTReferencedStudySequence=[study]
        )
        # An object needs a region, even if nothing was found.
        labels = sorted(contours) or [min(names, default=1)]
        data.update(
            {
                "OperatorsName": "",
                "ApprovalStatus": "UNAPPROVED",
                "StructureSetLabel": MAKER,
                "StructureSetDate": data.InstanceCreationDate,
                "StructureSetTime": data.InstanceCreationTime,
                "ReferencedFrameOfReferenceSequence": [space],
                "StructureSetROISequence": [_region(x, names.get(x, ""), space) for x in labels],
                "ROIContourSequence": [_drawing(label, contours[label]) for label in labels],
                "RTROIObservationsSequence": [*map(_observation, labels)],
            }
        )
        save(path, data)


def _contour(outline: Array, frame: Frame) -> bytes:
    """Return the tags that give a contour's points, from its rows and columns on a slice."""
    directions = np.reshape(frame.orientation or (), (2, 3))[::-1]
    points = frame.position + (outline * frame.spacing) @ directions
    values = {
        "NumberOfContourPoints": str(len(points)),
        "ContourData": "\\".join(["%.5f"] * points.size) % (*points.ravel().tolist(),),
    }
    return b"".join(
        element(name, f"{x}{' ' * (len(x) % 2)}".encode()) for name, x in values.items()
    )


def _region(label: int, name: str, space: Any) -> Any:
    return item(
        ROINumber=label,
        ROIName=text(name).strip() or default_name(label),
        ReferencedFrameOfReferenceUID=space.FrameOfReferenceUID,
        ROIGenerationAlgorithm="AUTOMATIC",
    )


def _drawing(label: int, contours: list[bytes]) -> Any:
    drawing = item(ReferencedROINumber=label, ROIDisplayColor=[*colour_of(label)])
    if contours:
        add_sequence(drawing, "ContourSequence", contours)
    return drawing


def _observation(label: int) -> Any:
    return item(
        ObservationNumber=label,
        ReferencedROINumber=label,
        RTROIInterpretedType="",
        ROIInterpreter="",
    )
