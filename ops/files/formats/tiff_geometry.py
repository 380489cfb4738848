"""Reads and writes a TIFF's geometry: resolution tags, ImageJ or OME metadata, and GeoTIFF tags."""

from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from ..geometry import MILLIMETRES, Geometry, unit_of
from ..stack import Stack
from .pictures import geometry_of_dpi

# GeoTIFF's scale, tie points, transformation, and three tables of keys.
MAP_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600}
RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}


class MapTags(NamedTuple):
    """The GeoTIFF tags that place a picture on a map, kept to be copied to its result."""

    tags: list[tuple[Any, ...]]  # as tifffile writes them


def map_tags_of(page: Any) -> MapTags:
    """Return the GeoTIFF tags of a page."""
    found = (page.tags[code] for code in MAP_TAGS if code in page.tags)
    return MapTags([(tag.code, tag.dtype, tag.count, tag.value, True) for tag in found])


def channel_names_of(file: Any, image: int, count: int) -> tuple[str, ...]:
    """Return the names of an image's `count` channels, which are "" without OME's metadata."""
    names = []
    if file.is_ome:
        with suppress(IndexError, ElementTree.ParseError):
            names = [x.get("Name", "") for x in _pixels_of(file, image).iterfind("{*}Channel")]
    return tuple(names) if len(names) == max(count, 1) else ("",) * count


def geometry_of(file: Any, page: Any, image: int) -> Geometry:
    """Return an image's geometry, from its OME metadata, ImageJ metadata or resolution tags.

    Invalid numbers leave the spacing unknown, so that the pixels can still be read.
    """
    try:
        with np.errstate(all="raise"):
            geometry = _of_ome(_pixels_of(file, image)) if file.is_ome else _of_tags(file, page)
    except (ArithmeticError, IndexError, TypeError, ValueError, ElementTree.ParseError):
        return Geometry.of_picture()
    is_sane = np.isfinite(geometry.affine).all() and geometry.spacing.all()
    return geometry if is_sane else Geometry.of_picture()


def _of_tags(file: Any, page: Any) -> Geometry:
    down, across = (np.divide(*page.tags.valueof(f"{a}Resolution", (1, 1))) for a in "YX")
    if not file.is_imagej:
        unit = RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit", 2))
        if unit == "inch":
            return geometry_of_dpi(across, down)
        return Geometry.of_picture((1, 1 / down, 1 / across), unit, knows_depth=False)
    known = file.imagej_metadata
    unit = unit_of(str(known.get("unit", "")))
    spacing = np.abs([float(known.get("spacing", 1)), 1 / down, 1 / across])
    spacing *= [_ratio(known.get(f"{axis}unit", unit), unit) for axis in "zyx"]
    origin = -spacing * [float(known.get(f"{axis}origin", 0)) for axis in "zyx"]
    seconds = float(known.get("finterval", 0)) * SECONDS.get(known.get("tunit", "sec"), 0)
    return Geometry.of_picture(spacing.tolist(), unit, origin.tolist(), seconds or None)


def wells_of(file: Any) -> dict[int, str]:
    """Return the well and field of each OME image on a plate, by its number among the series."""
    places = {}
    with suppress(TypeError, ValueError, KeyError, ElementTree.ParseError):
        root = ElementTree.fromstring(file.ome_metadata)
        numbers = {image.get("ID"): n for n, image in enumerate(_images_with_pixels(root))}
        for well in root.iterfind("{*}Plate/{*}Well"):
            row, column = (int(well.attrib[name]) for name in ("Row", "Column"))
            letters = "A" * (row // 26) + chr(ord("A") + row % 26)  # A plate has up to 48 rows.
            for field, image in enumerate(well.iterfind("{*}WellSample/{*}ImageRef")):
                if (number := numbers.get(image.get("ID"))) is not None:
                    places[number] = f"{letters}/{column + 1}/{field}"
    return places


def _images_with_pixels(root: ElementTree.Element) -> list[ElementTree.Element]:
    """Return the OME images that tifffile has a series for: not those with only metadata."""
    images = root.findall("{*}Image")
    return [each for each in images if each.find("{*}Pixels/{*}TiffData") is not None] or images


def _pixels_of(file: Any, image: int) -> ElementTree.Element:
    images = _images_with_pixels(ElementTree.fromstring(file.ome_metadata))
    return images[image].findall("{*}Pixels")[0]


def _of_ome(pixels: ElementTree.Element) -> Geometry:
    plane = next(pixels.iterfind("{*}Plane"), ElementTree.Element("Plane"))
    unit = pixels.get("PhysicalSizeXUnit", "µm") if "PhysicalSizeX" in pixels.attrib else None

    def lengths(element: ElementTree.Element, name: str, default: float) -> list[float]:
        return [
            float(element.get(key, default)) * _ratio(element.get(f"{key}Unit", "µm"), unit)
            if (key := name + axis) in element.attrib
            else default
            for axis in "ZYX"
        ]

    seconds = float(pixels.get("TimeIncrement", 0))
    seconds *= SECONDS.get(pixels.get("TimeIncrementUnit", "s"), 0)
    spacing, origin = lengths(pixels, "PhysicalSize", 1), lengths(plane, "Position", 0)
    knows_depth = "PhysicalSizeZ" in pixels.attrib
    return Geometry.of_picture(spacing, unit, origin, seconds or None, knows_depth)


def _ratio(unit: str | None, other: str | None) -> float:
    """Return the factor that converts `unit` to `other`, or 1 if either is unknown."""
    sizes = [MILLIMETRES.get(unit_of(each) or "") for each in (unit, other)]
    return sizes[0] / sizes[1] if sizes[0] and sizes[1] else 1


def imagej_options(image: Stack) -> dict[str, Any]:
    """Return the arguments of `tifffile.imwrite` that store the geometry as ImageJ does."""
    geometry = image.geometry or Geometry.of_picture()
    (depth, height, width), metadata = geometry.spacing, dict[str, Any]()
    if geometry.unit or depth != 1:
        unit = {"µm": "micron", None: "pixel"}.get(geometry.unit, geometry.unit)
        metadata["unit"] = str(unit).encode("ascii", "backslashreplace").decode()
    if "unit" in metadata and geometry.knows_depth:
        metadata["spacing"] = depth
    for axis, pixels in zip("zyx", -geometry.picture_origin / geometry.spacing, strict=True):
        if pixels:
            metadata[f"{axis}origin"] = pixels
    if geometry.frame_seconds:
        metadata["finterval"] = geometry.frame_seconds
    return {"imagej": True, "metadata": metadata, "resolution": (1 / width, 1 / height)}


def ome_options(image: Stack) -> dict[str, Any]:
    """Return the arguments of `tifffile.imwrite` that store the geometry as OME metadata."""
    geometry, metadata = image.geometry or Geometry.of_picture(), dict[str, Any]()
    options = {"ome": True, "metadata": metadata}
    if geometry.frame_seconds:
        metadata |= {"TimeIncrement": geometry.frame_seconds, "TimeIncrementUnit": "s"}
    if not geometry.millimetres:
        return options
    geometry = geometry.in_unit("µm")
    for axis in image.spatial_axes if geometry.knows_depth else (1, 2):
        metadata[f"PhysicalSize{'ZYX'[axis]}"] = geometry.spacing[axis]
        metadata[f"PhysicalSize{'ZYX'[axis]}Unit"] = "µm"
    if geometry.picture_origin.any():
        is_colour = image.array.dtype == np.uint8 and image.channels in (3, 4)
        _, planes, _ = np.indices((image.frames, image.size[0], 1 if is_colour else image.channels))
        positions = geometry.picture_origin + np.outer(planes, [geometry.spacing[0], 0, 0])
        metadata["Plane"] = [{} for _ in positions]
        for plane, position in zip(metadata["Plane"], positions.tolist(), strict=True):
            for name, value in zip("ZYX", position, strict=True):
                plane |= {f"Position{name}": value, f"Position{name}Unit": "µm"}
    # For readers that know no OME.
    per_centimetre = tuple(1e4 / geometry.spacing[:0:-1])
    return {**options, "resolution": per_centimetre, "resolutionunit": tifffile.RESUNIT.CENTIMETER}
