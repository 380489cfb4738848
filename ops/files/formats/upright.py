"""Rotates or flips a picture by its EXIF or TIFF orientation, as viewers do."""

from dataclasses import replace

import numpy as np

from ..geometry import Geometry
from ..stack import Stored

# For each orientation code: whether rows and columns swap, and which axes are then flipped.
TURNS = {
    2: (False, "X"),
    3: (False, "YX"),
    4: (False, "Y"),
    5: (True, ""),
    6: (True, "X"),
    7: (True, "YX"),
    8: (True, "Y"),
}


def upright(image: Stored, orientation: object) -> Stored:
    """Apply an EXIF orientation code to a picture. Any value but 2 to 8 leaves it unchanged."""
    if not isinstance(orientation, int) or orientation not in TURNS:
        return image
    is_transposed, backwards = TURNS[orientation]
    array, geometry = image.array, image.geometry
    if is_transposed:
        array = array.swapaxes(*map(image.axes.index, "YX"))
        if geometry is not None:
            spacing = geometry.spacing[[0, 2, 1]].tolist()
            geometry = replace(geometry, affine=Geometry.of_picture(spacing).affine)
    array = np.flip(array, tuple(map(image.axes.index, backwards)))
    # The metadata is dropped, since its map coordinates refer to the pixels as they were stored.
    return replace(image, array=array, geometry=geometry, header=image.header._replace(native=None))
