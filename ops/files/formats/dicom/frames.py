"""What the headers of a DICOM export say: about each file, and about each frame in it."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import Array
from .entries import Entry

# The modalities whose frames are slices. Any other file without a position is a picture or a film.
SLICED = "CT", "MR", "PT", "NM", "RTDOSE", "SEG"

Vector = tuple[float, ...]


class Instance(NamedTuple):
    """One DICOM file with pixels.

    Attributes:
        series: What its series is known by: its UID, or else its study and number.
        patient: A digest that tells its patient from others.
        description: The series' description, without the patient's name or birth date.
        is_derived_object: Whether it is a segmentation, a dose or a screen capture.
        is_film: Whether its frames follow each other in time, at one place.
        samples: The number of channels, after any palette.
        stored_type: The NumPy type of the stored pixels.
        bits: How many bits of that type are used.
        has_table: Whether a palette or a lookup table, rather than a slope, gives its values.
        is_compressed: Whether its pixels are.
        fault: What is wrong with it, if it is damaged. Its other fields may then be empty.
    """

    entry: Entry
    series: str = ""
    patient: int = 0
    number: int | None = None
    description: str = ""
    modality: str = ""
    sop_class: str = ""
    sop_instance: str = ""
    is_derived_object: bool = False
    is_film: bool = False
    frames: int = 1
    samples: int = 1
    stored_type: str = "u2"
    bits: int = 16
    has_table: bool = False
    is_compressed: bool = False
    fault: str | None = None


class Frame(NamedTuple):
    """One slice: a frame of a file, or a tile of a mosaic. Lengths are millimetres in DICOM's LPS.

    Attributes:
        number: Which frame of the file it is, from 0.
        size: Its rows and columns.
        corner: Its first row and column in that frame, which are not 0 in a mosaic.
        position: The centre of its first pixel.
        orientation: The unit vectors along a row, and then down a column.
        spacing: The distance between rows, and between columns.
        thickness: The distance to the next slice as the header states it, or else its thickness.
        rescale: The slope and the intercept that give its real values.
        contrast: What it shows, which is the same throughout a volume: a code for whether it is
            derived and for its complex component, the echo time, the b-value, and the gradient.
        settings: More that may tell its volume from others, such as the inversion time. Each of
            these may also change from slice to slice.
        acquisition: The number of the scan that it was made in, within its series.
        time: The numbers by which it is ordered among frames at the same position.
        is_tile: Whether it is a tile of a mosaic.
    """

    file: Instance
    number: int
    size: tuple[int, int]
    corner: tuple[int, int]
    position: Vector | None
    orientation: Vector | None
    spacing: Vector | None
    thickness: float | None
    rescale: tuple[float, float]
    contrast: Vector
    settings: tuple[float | str, ...]
    acquisition: float
    time: Vector
    is_localizer: bool
    is_tile: bool = False

    @property
    def normal(self) -> Array:
        """The unit vector across the slice, or zeros if it has no orientation."""
        return np.cross(*np.reshape(self.orientation or [0] * 6, (2, 3)))
