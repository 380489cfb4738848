"""Reads OME-Zarr lazily, and writes it with a pyramid, a block at a time, through ngff-zarr.

A result of labels is stored twice, since the specification nests labels within an image: as that
image, which every viewer opens, and under `labels/`, with the labels' names and colours.
"""

import functools
import json
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array
import ngff_zarr
import numpy as np
from numcodecs import Blosc

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_order

from ...core.arrays import Array
from ...core.checks import one_line
from ...core.splitting import Box, Shape, ceil_div, count_blocks
from ...streaming.blocks import grown, in_blocks
from ...streaming.views import THREADS
from ..choices import chosen_series
from ..geometry import MILLIMETRES, Geometry, unit_of
from ..labels import colour_of
from ..stack import UNNAMED, Header, Stack, Stored
from ..zarr_folders import MARK, attributes_of, entries_of, images_in

# Every viewer of OME-Zarr opens this version.
VERSION, LAYOUT_VERSION = "0.4", 1
SIDE = 1024  # of a chunk
# The pyramid ends with a level of at most this height and width.
SMALLEST_LEVEL = 256
# Dask keeps a little for each block, so an image with more is refused. That is over 10¹¹ voxels.
MAX_BLOCKS = 2**18
# With twice as many elements in a block, reading for windows takes three times as long.
DASK_BLOCK = 2**20
COMPRESSOR = Blosc("lz4", 5, Blosc.SHUFFLE)
SECONDS = {"microsecond": 1e-6, "millisecond": 1e-3, "second": 1, "minute": 60, "hour": 3600}
UNITS = {"nm": "nanometer", "µm": "micrometer", "mm": "millimeter", "cm": "centimeter"}
UNITS |= {"m": "meter", "inch": "inch"}
TYPES = {"t": "time", "c": "channel"}


def read(path: Path, series: int | str | None) -> Stored:
    """Open the finest level of an OME-Zarr's image, or of one `series` of it, as a Dask array."""
    names, folders = zip(*images_in(path), strict=True)
    folder = folders[chosen_series(series, names)].absolute()
    multiscales = ngff_zarr.from_ome_zarr(folder)
    image, attributes = multiscales.images[0], attributes_of(folder)
    kinds = [axis.type for axis in multiscales.metadata.axes]
    axes = "".join(map(_letter_of, image.dims, kinds))
    array = lazily(_Level(folder, multiscales.metadata.datasets[0].path, str(path)), axes)
    labels = [each.get("label") for each in (attributes.get("omero") or {}).get("channels", ())]
    count = array.shape[axes.index("C")] if "C" in axes else 1
    channels = labels if len(labels) == count else [None] * count
    header = Header(knows_frames=True, channel_names=tuple(str(name or "") for name in channels))
    geometry = _geometry_of(image, axes, attributes["multiscales"][0])
    # Some writers store x before y.
    spatial = iter(
        sorted((at for at, x in enumerate(axes) if x in "ZYX"), key=lambda at: -ord(axes[at]))
    )
    order = [next(spatial) if letter in "ZYX" else at for at, letter in enumerate(axes)]
    return Stored(array.transpose(order), "".join(axes[at] for at in order), geometry, header)


def lazily(stored: Any, axes: str) -> Any:
    """Return a stored array as a Dask array, whose blocks have one frame and one channel."""
    own = zip(axes, stored.chunks, stored.shape, strict=True)
    chunk, most = zip(*((a, n) if x in "ZYX" else (1, 1) for x, a, n in own), strict=True)
    if 0 in stored.shape:
        raise ValueError("it is empty.")
    if count_blocks(stored.shape, block := grown(chunk, most, DASK_BLOCK)) > MAX_BLOCKS:
        raise ValueError(
            f"it claims {' × '.join(map(str, stored.shape))} values, which are too many."
        )
    meta = np.empty((0,) * len(axes), stored.dtype)
    return dask.array.from_array(stored, block, name=False, fancy=False, meta=meta)


@dataclass(frozen=True)
class _Level:
    """One array of an OME-Zarr, whose damage raises a ValidationError that has the image's name."""

    folder: Path
    path: str
    name: str

    @functools.cached_property
    def _array(self) -> Any:
        return ngff_zarr.open_array(self.folder, self.path)

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "dtype", "ndim", "chunks"):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __getitem__(self, box: Box) -> Any:
        try:
            self.folder.stat()  # Chunks that are gone would read as zeros.
            return self._array[box]
        except Exception as error:  # The codecs have many errors for a damaged chunk.
            raise ValidationError(f"{self.name} cannot be read: {one_line(error)}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _Level, (self.folder, self.path, self.name)


def _letter_of(name: str, kind: str | None) -> str:
    """Return an axis's letter of `AXES`, by its type and its name."""
    if kind and kind in TYPES.values():
        return kind[0].upper()
    return name.upper() if name.lower() in (*"tczyx",) else UNNAMED


def _geometry_of(image: Any, axes: str, multiscale: Mapping[str, Any]) -> Geometry:
    """Return the geometry of a level, after the transformations that all levels share."""
    scale, origin = (
        np.array([x[d] for d in image.dims], float) for x in (image.scale, image.translation)
    )
    for each in multiscale.get("coordinateTransformations") or ():
        factors = each.get("scale", 1)
        scale, origin = scale * factors, origin * factors + each.get("translation", 0)
    if not (np.isfinite([scale, origin]).all() and scale.all()):
        return Geometry.of_picture()
    units = dict(zip(axes, map((image.axes_units or {}).get, image.dims), strict=True))
    unit, spacing, start = unit_of(units.get("X")), np.ones(3), np.zeros(3)
    for at, letter in enumerate("ZYX"):
        if letter in axes:
            sizes = [MILLIMETRES.get(x or "") for x in (unit_of(units[letter]), unit)]
            ratio = sizes[0] / sizes[1] if sizes[0] and sizes[1] else 1
            spacing[at], start[at] = (ratio * x[axes.index(letter)] for x in (abs(scale), origin))
    seconds = SECONDS.get(units.get("T") or "", 0) * scale[axes.find("T")]
    knows_depth = bool(units.get("Z")) or (unit is None and "Z" in axes)
    return Geometry.of_picture(spacing.tolist(), unit, start.tolist(), seconds or None, knows_depth)


def check(path: Path, image: Stack) -> None:
    """Refuse complex numbers. An OME-Zarr holds every other image."""
    if image.array.dtype.kind == "c":
        raise ValidationError("an OME-Zarr cannot hold complex numbers. Write a .npy.")


def write(path: Path, image: Stack) -> None:
    """Write an image with a pyramid, whose levels each halve the height and the width."""
    image = image.as_picture()
    array = image.array.astype(np.uint8) if image.array.dtype == bool else image.array
    array = array.astype(np.float32) if array.dtype == np.float16 else array  # as viewers need
    labels, names = image.header.labels, image.header.channel_names
    has = {"t": image.frames > 1, "c": image.channels > 1 or any(names), "z": image.size[0] > 1}
    dims = [name for name in "tczyx" if has.get(name, True)]
    array = array[tuple(slice(None) if name in dims else 0 for name in "tczyx")]
    count = max(math.ceil(math.log2(max(image.size[1:]) / SMALLEST_LEVEL)), 1) + 1
    shapes = [
        (*array.shape[:-2], *(ceil_div(n, 2**k) for n in array.shape[-2:])) for k in range(count)
    ]
    levels = create(path, shapes, array.dtype, dims, image.geometry, is_averaged=labels is None)

    def store(level: int, box: Box, part: Array) -> None:
        if level:
            part = _halved(part) if labels is None else part[..., ::2, ::2]
            box = (*box[:-2], *(slice(x.start // 2, ceil_div(x.stop, 2)) for x in box[-2:]))
        levels[level][box] = part

    for level in range(count):
        # Each thread writes whole chunks of its own.
        grain = (1,) * (len(dims) - 2) + (SIDE * (2 if level else 1),) * 2
        source = levels[level - 1] if level else array
        for _ in in_blocks(functools.partial(store, level), source, grain=grain):
            pass
    if labels is not None:
        _nest_as_labels(path, labels)
    if any(names):
        _add_attributes(path, {"omero": _display_of(names, levels[-1], dims.index("c"))})
    _add_attributes(path, {MARK: {"version": LAYOUT_VERSION, "entries": entries_of(path)}})


def create(
    path: Path,
    shapes: Sequence[Shape],
    dtype: np.dtype[Any],
    dims: Sequence[str],
    geometry: Geometry | None = None,
    is_averaged: bool = False,
) -> list[Any]:
    """Create an OME-Zarr with a level of each shape, and return their arrays to be filled.

    A pixel of a coarser level lies in the middle of those that it is the average of, or else on
    the first of them.
    """
    geometry = geometry or Geometry.of_picture()
    unit = UNITS.get(geometry.unit or "", geometry.unit)
    units = {"y": unit, "x": unit, "z": unit if geometry.knows_depth else None}
    units["t"] = "second" if geometry.frame_seconds else None
    steps = {"t": geometry.frame_seconds or 1, **dict(zip("zyx", geometry.spacing, strict=True))}
    origin = dict(zip("zyx", geometry.picture_origin, strict=True))
    chunks = (1,) * (len(dims) - 2) + (SIDE, SIDE)
    images, datasets = [], []
    for level, shape in enumerate(shapes):
        scale = {d: float(steps.get(d, 1)) * 2 ** (level * (d in "yx")) for d in dims}
        shifts = {d: (scale[d] - steps.get(d, 1)) / 2 * is_averaged for d in dims}
        start = {d: float(origin.get(d, 0) + shifts[d]) for d in dims}
        empty = dask.array.zeros(shape, dtype=dtype.newbyteorder("="), chunks=chunks)
        images.append(ngff_zarr.NgffImage(empty, dims, scale, start))
        placing = [ngff_zarr.Scale([*scale.values()]), ngff_zarr.Translation([*start.values()])]
        datasets.append(ngff_zarr.v04.zarr_metadata.Dataset(str(level), placing))
    axes = [ngff_zarr.v04.zarr_metadata.Axis(d, TYPES.get(d, "space"), units.get(d)) for d in dims]
    metadata = ngff_zarr.v04.zarr_metadata.Metadata(axes, datasets, None, name=_stem_of(path))
    multiscales = ngff_zarr.NgffMultiscales(images, metadata)
    options = {"metadata_only": True, "consolidate_metadata": False, "compressor": COMPRESSOR}
    ngff_zarr.to_ome_zarr(path, multiscales, VERSION, **options)
    return [ngff_zarr.open_array(path, dataset.path) for dataset in datasets]


def _stem_of(path: Path) -> str:
    return path.stem.removesuffix(".ome").lstrip(".") or "image"


def _halved(array: Array) -> Array:
    """Average each 2 × 2 pixels. An odd last row or column counts twice."""
    even = np.pad(
        array, [(0, 0)] * (array.ndim - 2) + [(0, n % 2) for n in array.shape[-2:]], "edge"
    )
    quarters = even.astype(np.result_type(array, np.float32)) / 4
    with np.errstate(invalid="ignore"):  # Infinities of both signs give NaN.
        mean = sum(quarters[..., y::2, x::2] for y in (0, 1) for x in (0, 1))
    return np.asarray(mean if array.dtype.kind == "f" else np.rint(mean), array.dtype)


def _nest_as_labels(path: Path, names: Mapping[int, str]) -> None:
    """Copy an image into its own group of labels, with the names and colours of any named ones."""
    group, name = path / "labels", _stem_of(path)
    copies: list[Callable[[], object]] = []
    shutil.copytree(
        path,
        group / name,
        ignore=lambda at, _: ["labels"] if Path(at) == path else [],
        copy_function=lambda *ends: copies.append(functools.partial(shutil.copyfile, *ends)),
    )
    for _ in in_order("blocks", copies, THREADS):
        pass
    shutil.copy(path / ".zgroup", group)
    _add_attributes(group, {"labels": [name]})
    described: dict[str, Any] = {"version": VERSION, "source": {"image": "../../"}}
    if names:
        described["colors"] = [{"label-value": n, "rgba": [*colour_of(n), 255]} for n in names]
        described["properties"] = [{"label-value": n, "name": x} for n, x in names.items()]
    _add_attributes(group / name, {"image-label": described})


def _display_of(names: Sequence[str], coarsest: Any, axis: int) -> dict[str, Any]:
    """Return the metadata that names the channels, which must also give a colour and a range."""
    channels = []
    for number, name in enumerate(names):
        # The middle frame and slice are enough.
        middle = [number if at == axis else n // 2 for at, n in enumerate(coarsest.shape[:-2])]
        values = np.nan_to_num(coarsest[tuple(middle)], posinf=0, neginf=0)
        low, high = float(values.min()), float(values.max())
        window = {"min": low, "max": high, "start": low, "end": high}
        colour = bytes(colour_of(number + 1)).hex().upper() if len(names) > 1 else "FFFFFF"
        channels.append({"label": name, "color": colour, "window": window, "active": True})
    return {"channels": channels, "version": VERSION}


def _add_attributes(group: Path, attributes: Mapping[str, Any]) -> None:
    text = json.dumps({**attributes_of(group), **attributes}, indent=1)
    (group / ".zattrs").write_text(text, encoding="utf-8")
