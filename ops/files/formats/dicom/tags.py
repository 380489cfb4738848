"""Parses the header of one DICOM file into its frames, through pydicom."""

import hashlib
import itertools
import math
import re
import threading
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np
import pydicom
from pydicom import uid
from pydicom.values import convert_SQ

from ...claims import DEFLATE
from .entries import Entry
from .frames import SLICED, Frame, Instance, Vector

DERIVED_CLASSES = "Secondary Capture", "Segmentation", "RT Dose"
# The marks of the parts of a complex image in ImageType, in the order of their volumes.
COMPONENTS = {"M": 0, "MAGNITUDE": 0, "R": 1, "REAL": 1, "I": 2, "IMAGINARY": 2, "P": 3, "PHASE": 3}
# A compressed frame has at least a header of this many bytes.
LEAST_FRAME_BYTES = 8
# Private tags go by their usual numbers, since anonymisers remove the names of their blocks.
# These describe the tiles of a mosaic.
SIEMENS_HEADER, UNITED_TILES = 0x00291010, 0x00651051
GE_COMPONENT, GE_COMPONENTS = 0x0043102F, {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
# Whether the spins are labelled; the numbers of the volume, the b-value and the gradient; and the
# b-value and the gradient themselves.
PHILIPS_LABEL = 0x20051429
PHILIPS_ORDER = 0x20051596, 0x20051412, 0x20051413
PHILIPS_DIFFUSION = 0x20011003, 0x200510B0, 0x200510B1, 0x200510B2
WITHOUT_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss"})
_changing_settings = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Keep pydicom from warning of values that break the standard. It would quote them."""
    with _changing_settings, warnings.catch_warnings(), pydicom.config.disable_value_validation():
        warnings.filterwarnings("ignore", module="pydicom")
        warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")  # nibabel's
        yield


def read_dataset(file: IO[bytes], with_pixels: bool = False, only: list[int] | None = None) -> Any:
    """Read a file that may lack its preamble, and note how it is encoded if it does not say.

    Reading `only` some tags is faster.
    """
    data = pydicom.dcmread(file, stop_before_pixels=not with_pixels, force=True, specific_tags=only)
    if not data.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little = data.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return data


def digest_of_pixels(file: IO[bytes]) -> bytes | None:
    """Return a digest of a file's pixels as they are stored, or None if they cannot be read."""
    with quietly(), suppress(Exception):
        return hashlib.sha256(read_dataset(file, with_pixels=True).PixelData).digest()
    return None


def frames_in(entry: Entry, file: IO[bytes]) -> tuple[Instance | None, list[Frame]]:
    """Return a file's description and frames, or None for no image, such as a report."""
    instance = Instance(entry)
    try:
        data = read_dataset(file)
        instance = _identified(entry, data)
        is_deflated = data.file_meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian
        room = math.inf if is_deflated else entry.size - file.tell()
        if not (room and data.get("Rows")):
            return _without_pixels(instance, data), []
        instance = _with_pixel_format(instance, data)
        pixel_bits = data.Rows * data.Columns * data.get("SamplesPerPixel", 1) * data.BitsAllocated
        is_halved = str(data.get("PhotometricInterpretation")).endswith("_422")
        least = (
            LEAST_FRAME_BYTES if instance.is_compressed else pixel_bits / (16 if is_halved else 8)
        )
        if not 0 < instance.frames * least <= min(room, entry.size * DEFLATE):
            claim = f"{data.Columns} × {data.Rows} × {instance.frames}"
            return instance._replace(fault=f"is damaged or cut short: it claims {claim} pixels"), []
        return instance, [*_frames_of(instance, data)]
    except _UnplacedError as error:
        return instance._replace(fault=str(error)), []
    except Exception:  # pydicom fails in many ways, and its messages may quote the header.
        return instance._replace(fault="is damaged or cut short"), []


class _UnplacedError(Exception):
    """A file whose slices cannot be placed. The message follows the file's name."""


def _without_pixels(instance: Instance, data: Any) -> Instance | None:
    """Return None for an object that is no image, and a damaged file for one that should be."""
    classes = instance.sop_class, data.file_meta.get("MediaStorageSOPClassUID") or ""
    names = " ".join(uid.UID(each).name for each in classes)
    if "Image Storage" not in names and ("Storage" in names or instance.series):
        return None
    # The series' number follows its UID, which may itself be cut short.
    series = "" if instance.number is None else instance.series
    return instance._replace(series=series, fault="is damaged or cut short")


def _identified(entry: Entry, data: Any) -> Instance:
    number = _number(data.get("SeriesNumber"))
    series = data.get("SeriesInstanceUID") or (
        number is not None and f"{data.get('StudyInstanceUID') or entry.name.parent}/{number}"
    )
    sop_class = uid.UID(
        data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID", "")
    )
    return Instance(
        entry,
        str(series or ""),
        hash(str(data.get("PatientID"))),
        None if number is None else int(number),
        _without_the_patient(str(data.get("SeriesDescription") or ""), data),
        re.sub(r"\W", "", str(data.get("Modality") or "")),
        str(sop_class),
        str(data.get("SOPInstanceUID") or ""),
        any(kind in sop_class.name for kind in DERIVED_CLASSES),
    )


def _without_the_patient(text: str, data: Any) -> str:
    """Return free text on one line, without the patient's name or birth date."""
    if not text:
        return text
    words = re.findall(r"[^\W_]{2,}", str(data.get("PatientName") or "").lower())
    words += map("".join, itertools.permutations(words[:3], 2))
    plain = (unicodedata.normalize("NFKD", x).encode("ascii", "ignore").decode() for x in words)
    spellings = {*words, *plain, *(word.translate(WITHOUT_UMLAUTS) for word in words)}
    longest_first = sorted((x for x in spellings if len(x) > 1), key=len, reverse=True)
    # A short name is a part of many other words.
    patterns = [x if len(x) > 3 else rf"(?<![^\W\d_]){x}(?![^\W\d_])" for x in longest_first]
    if date := re.match(r"(\d\d)(\d\d)\D?(\d\d)\D?(\d\d)", str(data.get("PatientBirthDate") or "")):
        year, day = f"({date[1]})?{date[2]}", f"0?{int(date[4])}"
        month = rf"(0?{int(date[3])}|[^\W\d_]{{3,9}})"  # by its number, or by any name
        orders = (year, month, day), (day, month, year), (month, day, year)
        patterns += [r"\W{0,2}_?".join(order) for order in orders]
    text = re.sub("|".join(patterns), "…", text, flags=re.IGNORECASE) if patterns else text
    return " ".join("".join(x if x.isprintable() else " " for x in text).split())


def _with_pixel_format(instance: Instance, data: Any) -> Instance:
    bits, syntax = data.BitsAllocated, data.file_meta.TransferSyntaxUID
    kind = "f" if "PixelRepresentation" not in data and bits > 16 else "u"
    has_palette = data.get("PhotometricInterpretation") == "PALETTE COLOR"
    return instance._replace(
        is_film="FrameTime" in data
        or (instance.modality not in SLICED and "ImagePositionPatient" not in data),
        frames=int(_number(data.get("NumberOfFrames")) or 1),
        samples=3 if has_palette else data.get("SamplesPerPixel", 1),
        stored_type=f"{'i' if data.get('PixelRepresentation') else kind}{math.ceil(bits / 8)}",
        bits=data.get("BitsStored") or bits,
        has_table=has_palette or bool(data.get("ModalityLUTSequence")),
        is_compressed=not syntax.is_transfer_syntax or syntax.is_compressed,
    )


def _frames_of(instance: Instance, data: Any) -> Iterator[Frame]:
    if "PerFrameFunctionalGroupsSequence" in data:
        if len(groups := data.PerFrameFunctionalGroupsSequence) != instance.frames:
            raise _UnplacedError(f"has {instance.frames} frames, but describes {len(groups)}")
        yield from (_frame(instance, index, data, own) for index, own in enumerate(groups))
        return
    first, kinds = _frame(instance, 0, data, None), _words(data.get("ImageType"))
    if "MOSAIC" in kinds:
        yield from _siemens_tiles(first, data)
        return
    if "VFRAME" in kinds and UNITED_TILES in data:
        yield from _united_tiles(first, data[UNITED_TILES].value)
        return
    offsets = _vector(data.get("GridFrameOffsetVector"))  # of a dose
    step = _number(data.get("SpacingBetweenSlices"))
    if step and any(kind.startswith("RECON") and kind.endswith("TOMO") for kind in kinds):  # SPECT
        numbers = _vector(data.get("SliceVector")) or range(instance.frames)
        offsets = tuple(step * number for number in numbers)
    if instance.frames > 1 and not instance.is_film and len(offsets or ()) < instance.frames:
        first = first._replace(position=None)  # That of the file tells only of its first frame.
    for index in range(instance.frames):
        frame = first._replace(number=index, time=(*first.time, index))
        if offsets and first.position and first.orientation:
            position = first.position + (offsets[index] - offsets[0]) * first.normal
            frame = frame._replace(position=(*position.tolist(),))
        yield frame


class _FrameTags(NamedTuple):
    """Looks up a frame's tags: in its functional groups, and then in the file's own.

    Attributes:
        groups: The frame's own functional groups, and the shared ones.
        plain: The file's tags, and those of its detector, where SPECT has its geometry.
        maker: The maker of an MR scanner in capitals, and "" for another modality.
    """

    groups: list[Any]
    plain: list[Any]
    maker: str

    def value(self, keyword: str, group: str = "") -> Any:
        """Return a tag from the functional group of this name, or else from the file, or None."""
        own = [_first(each, f"{group}Sequence") for each in self.groups if group]
        found = (item.get(keyword) for item in (*own, *self.plain) if item is not None)
        return next((each for each in found if each is not None and each != ""), None)

    def number(self, keyword: str, group: str = "") -> float:
        """Return a tag's first number, or 0."""
        return (_vector(self.value(keyword, group)) or (0.0,))[0]

    def private(self, maker: str, tag: int) -> Any:
        """Return a private tag of this maker's MR, or None. One of an unknown type is text."""
        data, value = self.plain[0], None
        if self.maker.startswith(maker) and tag in data:
            with suppress(Exception):  # An anonymiser may have filled it with anything.
                value = data[tag].value
        return value.decode("latin-1").strip() if isinstance(value, bytes) else value


def _frame(instance: Instance, index: int, data: Any, own: Any) -> Frame:
    """Describe a frame by its `own` functional groups, the shared ones, and the file's tags."""
    tags = _FrameTags(
        [each for each in (own, _first(data, "SharedFunctionalGroupsSequence")) if each],
        [each for each in (data, _first(data, "DetectorInformationSequence")) if each],
        str(data.get("Manufacturer")).upper() if instance.modality == "MR" else "",
    )
    kinds = _words(
        tags.value("FrameType", "MRImageFrameType")
        or tags.value("FrameType", "CTImageFrameType")
        or data.get("ImageType")
    )
    spacing = _vector(
        tags.value("PixelSpacing", "PixelMeasures") or data.get("ImagerPixelSpacing"), 2
    )
    step = tags.number("SpacingBetweenSlices", "PixelMeasures")
    return Frame(
        instance,
        index,
        (data.Rows, data.Columns),
        (0, 0),
        _vector(tags.value("ImagePositionPatient", "PlanePosition"), 3),
        _unit_vectors(_vector(tags.value("ImageOrientationPatient", "PlaneOrientation"), 6)),
        spacing if spacing and min(spacing) > 0 else None,
        abs(step or tags.number("SliceThickness", "PixelMeasures")) or None,
        _rescale_of(tags),
        _contrast_of(tags, kinds),
        _settings_of(tags, kinds),
        tags.number("AcquisitionNumber"),
        _time_of(tags),
        "LOCALIZER" in kinds,
    )


def _rescale_of(tags: _FrameTags) -> tuple[float, float]:
    group = "PixelValueTransformation"
    slope = _number(tags.value("DoseGridScaling") or tags.value("RescaleSlope", group))
    if slope is None and tags.maker.startswith("PHILIPS"):  # which may give only this mapping
        mapping = tags._replace(groups=[*tags.groups, *tags.plain])
        return (
            mapping.number("RealWorldValueSlope", "RealWorldValueMapping") or 1,
            mapping.number("RealWorldValueIntercept", "RealWorldValueMapping"),
        )
    return 1 if slope is None else slope, tags.number("RescaleIntercept", group)


def _contrast_of(tags: _FrameTags, kinds: list[str]) -> Vector:
    marks = _words(tags.value("ComplexImageComponent", "MRImageFrameType"))
    marks += [GE_COMPONENTS.get(int(_number(tags.private("GE", GE_COMPONENT)) or 0), "")]
    component = next((COMPONENTS[x] for x in (*marks, *kinds[2:]) if x in COMPONENTS), 0)
    direction = tags.value("DiffusionGradientDirectionSequence", "MRDiffusion") or tags.plain
    gradient = _vector(direction[0].get("DiffusionGradientOrientation"), 3) or (0, 0, 0)
    return (
        component + len(COMPONENTS) * (kinds[:1] == ["DERIVED"]),
        tags.number("EffectiveEchoTime", "MREcho") or tags.number("EchoTime"),
        tags.number("DiffusionBValue", "MRDiffusion"),
        *(round(x, 2) for x in gradient),
    )


def _settings_of(tags: _FrameTags, kinds: list[str]) -> tuple[float | str, ...]:
    return (
        " ".join(kinds),  # which tells water from fat, for one
        tags.number("EchoNumbers"),
        tags.number("InversionTime"),
        tags.number("FlipAngle", "MRTimingAndRelatedParameters"),
        *(_number(tags.private("PHILIPS", tag)) or 0 for tag in PHILIPS_DIFFUSION),
        tags.number("KVP", "CTXRayDetails"),
        str(tags.value("ConvolutionKernel", "CTReconstruction")),
    )


def _time_of(tags: _FrameTags) -> Vector:
    trigger, instance = tags.number("TriggerTime"), tags.number("InstanceNumber")
    # GE and Siemens number their images in order, while a trigger time starts again with each beat.
    is_numbered_in_order = tags.maker.startswith(("GE", "SIEMENS"))
    moment = str(tags.value("FrameAcquisitionDateTime", "FrameContent"))
    return (
        tags.number("TemporalPositionIndex", "FrameContent")
        or tags.number("TemporalPositionIdentifier"),
        tags.number("FrameReferenceTime"),
        tags.number("AcquisitionNumber"),
        tags.private("PHILIPS", PHILIPS_LABEL) == "LABEL",
        *(_number(tags.private("PHILIPS", tag)) or 0 for tag in PHILIPS_ORDER),
        tags.number("NominalCardiacTriggerDelayTime", "CardiacSynchronization"),
        *(_vector(tags.value("DimensionIndexValues", "FrameContent")) or ()),
        *((instance, trigger) if is_numbered_in_order else (trigger, instance)),
        tags.number("AcquisitionTime"),
        _number(re.split("[+-]", moment)[0]) or 0,  # without its time zone
    )


def _siemens_tiles(mosaic: Frame, data: Any) -> Iterator[Frame]:
    """Yield the slices of a square mosaic, which its private CSA header counts and orders."""
    from nibabel.nicom import csareader

    header = csareader.get_csa_header(data, "image") or {"tags": {}}
    if not header["tags"] and SIEMENS_HEADER in data:
        with suppress(Exception):  # The tag may be empty, or hold something else.
            header = csareader.read(data[SIEMENS_HEADER].value)
    count, normal = csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
    spacing, step = mosaic.spacing, mosaic.thickness
    if (
        not (count and mosaic.position and mosaic.orientation and spacing and step)
        or normal is None
    ):
        raise _UnplacedError("is a mosaic that has lost the private tags that place its tiles")
    for number, tile in enumerate(_tiles(mosaic, count, is_square=True)):
        # The header places the whole picture as if it were one slice, centred on the first tile.
        margins = np.subtract(mosaic.size, tile.size) / 2 * spacing
        first = mosaic.position + margins[::-1] @ np.reshape(mosaic.orientation, (2, 3))
        yield tile._replace(position=(*(first + number * step * normal).tolist(),))


def _united_tiles(mosaic: Frame, items: Any) -> Iterator[Frame]:
    """Yield the slices of United Imaging's mosaic, each of which has an item with its place."""
    if isinstance(items, bytes):  # With implicit VRs, a private sequence looks like bytes.
        items = convert_SQ(items, is_implicit_VR=True, is_little_endian=True)
    for tile, item in zip(_tiles(mosaic, len(items), is_square=False), items, strict=True):
        orientation = _unit_vectors(_vector(item.get("ImageOrientationPatient"), 6))
        position = _vector(item.get("ImagePositionPatient"), 3)
        yield tile._replace(position=position, orientation=orientation or mosaic.orientation)


def _tiles(mosaic: Frame, count: int, is_square: bool) -> list[Frame]:
    across = math.ceil(math.sqrt(count))
    down = across if is_square else math.ceil(count / across)
    rows, columns = mosaic.size[0] // down, mosaic.size[1] // across
    if (rows * down, columns * across) != mosaic.size:
        raise _UnplacedError(f"is a mosaic that cannot be cut into {count} tiles")
    corners = ((n // across * rows, n % across * columns) for n in range(count))
    return [mosaic._replace(size=(rows, columns), corner=at, is_tile=True) for at in corners]


def _first(data: Any, keyword: str) -> Any:
    """Return the first item of a sequence in `data`, or None if either is missing."""
    return next(iter(data.get(keyword) or ()), None) if data else None


def _words(value: Any) -> list[str]:
    return [str(x).strip().upper() for x in ([value] if isinstance(value, str) else value or ())]


def _vector(value: Any, count: int | None = None) -> Vector | None:
    """Return a tag's finite numbers, or None if it has anything else, or not `count` of them."""
    try:
        numbers = tuple(map(float, [value] if isinstance(value, str | int | float) else value))
    except (TypeError, ValueError):
        return None
    is_valid = count in (None, len(numbers)) and all(map(math.isfinite, numbers))
    return numbers if numbers and is_valid else None


def _number(value: Any) -> float | None:
    return (_vector(value, 1) or (None,))[0]


def _unit_vectors(cosines: Vector | None) -> Vector | None:
    """Return the two directions of a slice with a length of 1, or None unless they are square."""
    if cosines is None:
        return None
    row, column = cosines[:3], cosines[3:]
    lengths = math.hypot(*row), math.hypot(*column)
    is_square = abs(sum(a * b for a, b in zip(row, column, strict=True))) < 0.01
    if not is_square or max(abs(length - 1) for length in lengths) > 0.01:
        return None
    return (*(x / lengths[0] for x in row), *(x / lengths[1] for x in column))
