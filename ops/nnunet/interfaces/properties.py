"""Converts between a scan's geometry and nnU-Net's "properties", the dict in a case's `.pkl`.

nnU-Net's ensembling writes its labels by these properties.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array
from ...core.device import Device
from ...core.splitting import shape_of
from ...files.geometry import LPS_TO_RAS, Geometry
from ...files.image import Image
from ...files.orientation import Reorientation
from ...files.stack import Stack
from ...transforms.sample import Sample, Scan
from ..configuration import Configuration
from ..preprocessing import cropping_for
from ..reader import FOR_PICTURES, FOR_STACKS, REORIENTED, REVERSED
from .literal_reader import LiteralReader

Properties = dict[str, Any]
OF_NIBABEL, OF_ITK = "nibabel_stuff", "sitk_stuff"


def properties_of(scan: Scan, reader: LiteralReader) -> Properties:
    """Return the properties that nnU-Net's reader gives a scan: its spacing and its geometry."""
    image, properties = scan.image, {"spacing": reader.spacing_of(scan)}
    if image is None or reader.name in (FOR_PICTURES, FOR_STACKS):
        return properties
    stored, turn = reader.geometry_of(image), scan.archive_axes.then(REVERSED)
    turned, reorients = stored.reoriented(turn, image.size), reader.name.endswith("WithReorient")
    own: Properties
    if reader.name.startswith("Nibabel"):
        own = {"original_affine": stored.affine}
        own |= {"reoriented_affine": turned.affine} if reorients else {}
        return {OF_NIBABEL: own, **properties}
    rank, affine = len(image.header.spacing) or 3, LPS_TO_RAS @ turned.affine
    own = {
        "spacing": tuple(turned.spacing[:rank].tolist()),
        "origin": tuple(affine[:rank, 3].tolist()),
        "direction": tuple((affine[:rank, :rank] / turned.spacing[:rank]).ravel().tolist()),
    }
    own |= {"original_orientation": stored.orientation} if reorients else {}
    return {OF_ITK: own, **properties}


def crop_properties(image: Array, configuration: Configuration, device: Device) -> Properties:
    """Return the properties that say how an image of (C, z, y, x) is cropped for a model."""
    sample = replace(Sample.of(Scan(Stack(image[np.newaxis]))), device=device)
    inverse = sample.after(cropping_for(configuration)).inverse
    assert inverse is not None
    assert inverse.crop is not None
    return {
        "shape_before_cropping": inverse.uncropped_shape(1)[2:],
        "bbox_used_for_cropping": [[part.start, part.stop] for part in inverse.crop],
        "shape_after_cropping_and_before_resampling": shape_of(inverse.crop),
    }


def image_of(labels: Array, properties: Mapping[str, Any], reader: str) -> Image:
    """Return labels of (z, y, x) as the image that nnU-Net's `reader` would write."""
    if reader == FOR_PICTURES:
        return Image(labels[0], axes="YX")
    if reader == FOR_STACKS:
        return Image(labels, axes="ZYX")
    key = OF_NIBABEL if reader.startswith("Nibabel") else OF_ITK
    try:
        own, reorients = properties[key], reader.endswith("WithReorient")
        if key == OF_NIBABEL:
            affine = np.reshape(
                own["reoriented_affine" if reorients else "original_affine"], (4, 4)
            )
            wanted = Geometry(np.asarray(own["original_affine"]), "mm", True).orientation
        else:
            affine, wanted = _affine_of(own), own["original_orientation"] if reorients else None
    except (KeyError, TypeError, ValueError) as error:
        raise ValidationError(
            f"the image's properties do not say where to place its labels in a file ({error!r}). "
            f"Give those that {reader} returns, with {key!r}."
        ) from None
    if key == OF_ITK and len(own["spacing"]) == 2:
        if len(labels) > 1:
            raise ValidationError(f"the image has {len(labels)} slices, but {key!r} is of one.")
        stored = Image(labels[0].T, affine, "XY")._stored
        # ITK's writer keeps the number of axes that a header of ITK's has.
        return Image._of(replace(stored, header=stored.header._replace(format="itk", native=2)))
    turn = Reorientation.between(REORIENTED, wanted) if reorients and wanted else Reorientation()
    turned = Geometry(affine, "mm").reoriented(turn, labels.shape[::-1])
    return Image(turn.apply(labels.T[np.newaxis, np.newaxis])[0, 0], turned.affine)


def _affine_of(itk: Mapping[str, Any]) -> Array:
    """Return the affine of an image with this spacing, origin and direction in ITK."""
    rank, affine = len(itk["spacing"]), np.eye(4)
    affine[:rank, :rank] = np.reshape(itk["direction"], (rank, rank)) * itk["spacing"]
    affine[:rank, 3] = itk["origin"]
    return np.asarray(LPS_TO_RAS @ affine)
