"""Writes microscopes' files with other people's libraries, and reads results back."""

import json
from pathlib import Path

import numpy as np
import tifffile
import zarr

TYPES = {"t": "time", "c": "channel"}


def ome_tiff(path, *arrays, channels=("GFP", "DAPI")):
    """Write an image of CYX for each array, named A1, A2 and so on, at 0.5 µm."""
    with tifffile.TiffWriter(path, ome=True) as file:
        for number, array in enumerate(arrays, 1):
            sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
            names = {"Name": f"A{number}", "Channel": {"Name": [*channels]}}
            file.write(array, photometric="minisblack", metadata={"axes": "CYX", **sizes, **names})
    return path


def ome_tiff_by_hand(path, pixels, images, head="", uuid=0):
    """Write pages with OME-XML. Each image is its name, pixel size, channels and place of data."""
    height, width = pixels.shape[-2:]
    parts = (
        f'<Image ID="Image:{number}" Name="{name}"><Pixels DimensionOrder="XYCZT" Type="uint16" '
        f'SizeX="{width}" SizeY="{height}" SizeC="{len(channels)}" SizeZ="1" SizeT="1" '
        f'PhysicalSizeX="{size}" PhysicalSizeY="{size}">'
        + "".join(f'<Channel Name="{each}"/>' for each in channels)
        + f"{data}</Pixels></Image>"
        for number, (name, size, channels, data) in enumerate(images)
    )
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    xml = f'<OME xmlns="{schema}" UUID="urn:uuid:{uuid}">{head}{"".join(parts)}</OME>'
    tifffile.imwrite(path, pixels, description=xml, metadata=None, photometric="minisblack")
    return path


def ome_zarr(path, array, axes="cyx", channels=(), version="0.4", chunk=16):
    """Write an image by hand, with zarr-python, at 0.5 µm and 2 µm between slices."""
    group = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3)
    chunks = [chunk if name in "yx" else 1 for name in axes]
    names = {"dimension_names": [*axes]} if version != "0.4" else {}
    group.create_array("0", shape=array.shape, dtype=array.dtype, chunks=chunks, **names)[:] = array
    scale = {"type": "scale", "scale": [{"z": 2, "y": 0.5, "x": 0.5}.get(x, 1) for x in axes]}
    space = {"type": "space", "unit": "micrometer"}
    multiscale = {
        "axes": [{"name": x} | ({"type": TYPES[x]} if x in TYPES else space) for x in axes],
        "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
    }
    window = {"min": 0, "max": 9, "start": 0, "end": 9}
    shown = [{"label": name, "color": "FFFFFF", "window": window} for name in channels]
    attributes = {"multiscales": [multiscale]} | ({"omero": {"channels": shown}} if shown else {})
    if version == "0.4":
        multiscale["version"] = version
    group.attrs.update(
        attributes if version == "0.4" else {"ome": attributes | {"version": version}}
    )
    return path


def plate(path, wells):
    """Write a plate of row A, with one field in each well."""
    group = zarr.open_group(path, mode="w", zarr_format=2)
    paths = [f"A/{number}" for number in range(1, len(wells) + 1)]
    group.attrs["plate"] = {"wells": [{"path": each} for each in paths], "version": "0.4"}
    for well, array in zip(paths, wells, strict=True):
        group.require_group(well).attrs["well"] = {"images": [{"path": "0"}]}
        ome_zarr(f"{path}/{well}/0", array, "yx")
    return path


def level(path, number=0):
    return np.asarray(zarr.open_array(f"{path}/{number}", mode="r")[:])


def attributes(path):
    return json.loads(Path(path, ".zattrs").read_text(encoding="utf-8"))
