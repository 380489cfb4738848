"""One output of a pipeline, and its conversion to the form that each kind of file stores."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import error_prefix
from ..core.device import Device
from ..core.splitting import Shape
from ..core.vocabulary import setting
from ..files import formats
from ..files.descriptions import two_spacings
from ..files.formats import npy
from ..files.labels import MAX_LABEL, default_name
from ..files.preview import preview
from ..files.stack import Stack
from ..streaming.blocks import in_memory, is_lazy
from ..transforms.finishing import OutputInfo
from ..transforms.instances import Objects
from ..transforms.sample import Scan
from .objects import object_columns
from .table import LabelTable

Writer = Callable[[Path], None]

# The output that may be written as nnU-Net's archive, and that archive's suffix.
PROBABILITIES, ARCHIVE = "probabilities", ".npz"
# Networks overshoot black and white a little. A picture is refused if more than MAX_CLIPPED of its
# values lie outside that range by more than OVERSHOOT times its width.
MAX_CLIPPED, OVERSHOOT = 0.05, 0.25
NEEDS_AN_IMAGE = "needs an image, and a result that is one."


@dataclass(frozen=True, eq=False)
class Prediction:
    """One output of a network, brought back to the scan.

    Attributes:
        data: An image on the scan's axes, or a plain array if the output is no image of the scan.
        info: What was known of it before the run.
        scan: The scan that it was computed from.
        has_channel_axis: False if the model gave an image without one, as a `.npy` then does too.
        black_and_white: The values of black and white, if the output has the input's scale.
        names: The labels that each name covers.
        objects: What is known of its objects, if it holds their numbers in place of labels.
    """

    data: Stack | Array
    info: OutputInfo
    scan: Scan
    has_channel_axis: bool
    black_and_white: Array | None
    names: Mapping[str, Shape]
    objects: Objects | None = None

    @property
    def image(self) -> Stack | None:
        """The image, or None for a plain array."""
        return self.data if isinstance(self.data, Stack) else None

    @property
    def array(self) -> Array:
        """The values."""
        return self.data.array if isinstance(self.data, Stack) else self.data

    def with_objects(self, numbers: Stack | Array, counts: Shape) -> Self:
        """Return the output with the numbers of its objects, of which each frame has a count."""
        has_classes = self.info.highest_label not in (None, 1) or any(map(any, self.names.values()))
        return replace(
            self, data=numbers, objects=Objects(counts, self.array if has_classes else None)
        )

    def in_memory(self) -> Self:
        """Return the output with its values in memory, or refuse if they are too many for that."""
        if not (self.image and is_lazy(self.array)):
            return self
        self._check_fits_memory()
        return replace(self, data=replace(self.image, array=in_memory(self.array)))

    def _check_fits_memory(self) -> None:
        if is_lazy(self.scan.array) and (gib := self.array.nbytes / 2**30) > self.scan.max_gib:
            raise ValidationError(
                f"the result takes {gib:.3g} GiB, and only an .ome.zarr is written without holding "
                f"it whole. Write that, or give {setting('max_gib', math.ceil(gib))}."
            )

    def count_labels(self) -> LabelTable | None:
        """Count its labels, or return None if it holds none that can be counted."""
        if self.objects:
            return None
        if (labels := self.image) and self.scan.measuring_geometry:
            labels = labels.with_geometry(self.scan.measuring_geometry)
        return LabelTable.of(labels, self.names) if labels else None

    @property
    def label_names(self) -> dict[int, str]:
        """The name of each label that the model names: that of the smallest region that has it."""
        regions = sorted(self.names.items(), key=lambda region: -len(region[1]))
        return dict(sorted({label: name for name, labels in regions for label in labels}.items()))

    def check_measurable(self) -> None:
        """Refuse an output that cannot hold labels for a table, whatever its values."""
        if not (self.image and self.image.channels == 1 and self.array.dtype.kind in "iub"):
            raise ValidationError(
                "a table needs one channel of labels, on an image. An ONNX model gives labels with "
                f"{setting('argmax', True)} or {setting('threshold')}."
            )

    def rows(self, table: LabelTable | None, device: Device) -> list[dict[str, Any]]:
        """Return the rows of `Result.table`, given what `count_labels` returned."""
        self.check_measurable()
        if self.objects:
            frames = self._object_columns(self.objects)
            return [
                dict(zip(own, row, strict=True))
                for own in frames
                for row in zip(*own.values(), strict=True)
            ]
        if table is None or self.scan.image is None:
            raise ValidationError(f"a table needs labels from 0 to {MAX_LABEL:,}.")
        if table.image.frames == 1:
            return table.rows(self.scan.image, device)
        rows = []
        for frame in range(table.image.frames):
            labels, scan = (
                replace(x, array=x.array[frame : frame + 1]) for x in (table.image, self.scan.image)
            )
            own = LabelTable.of(labels, self.names)
            rows += [{"frame": frame, **row} for row in own.rows(scan, device)] if own else []
        return rows

    @property
    def object_titles(self) -> list[str]:
        """The columns of its table if it has objects, known without measuring any."""
        if not self.objects:
            return []
        return [*next(self._object_columns(self.objects._replace(counts=(0,))))]

    def _object_columns(self, objects: Objects) -> Iterator[dict[str, list[Any]]]:
        scan = self.scan.all_channels or self.scan.image
        assert self.image is not None
        assert scan is not None
        return object_columns(self.image, objects, scan, self.label_names)

    def preview(self) -> Stack:
        """Return a picture of the scan with the output."""
        if not (self.scan.image and self.image):
            raise ValidationError(f"a preview {NEEDS_AN_IMAGE}")
        return preview(self.scan.image, self.image, has_objects=bool(self.objects))

    def check(self, path: Path) -> None:
        """Refuse a file that cannot hold an output of this shape and type, whatever its values."""
        if formats.kind_of(path) != "zarrs":
            self._check_fits_memory()
        if _is_archive(path) or formats.kind_of(path) == "npy":
            return
        image, suffix = self.image, formats.suffix_of(path)
        with error_prefix(str(path)):
            if image is None:
                shape = self.array.shape
                raise ValidationError(f"a result of shape {shape} is not one image. Write a .npy.")
            is_lost = self.scan.image and self.scan.image.is_medical and image.geometry is None
            if is_lost and formats.kind_of(path) in ("nifti", "itk"):
                raise ValidationError(
                    f"the result is {image.size}, and the scan's affine does not fit it. Write a "
                    ".npy."
                )
            if image.has_two_spacings and suffix not in (".nii", ".nii.gz"):
                raise ValidationError(two_spacings(image))
            if image.array.dtype.kind != "f" and image.channels == 1 and suffix in formats.LOSSY:
                raise ValidationError("a JPEG would change the labels. Write a PNG.")
            if self._becomes_shades(path):
                if image.channels not in (1, 3):
                    raise ValidationError(
                        f"this format cannot hold {image.channels} channels of scores. Write a "
                        f"TIFF, or labels with {setting('argmax', True)}."
                    )
                image = replace(image, array=np.broadcast_to(np.uint8(0), image.array.shape))
            formats.writer_of(path).check(path, image)

    def for_file(self, path: Path) -> tuple[Writer, Stack | Array | None]:
        """Return a function that writes a draft of `path`, and its contents unless it is a .npz."""
        is_zarr = formats.kind_of(path) == "zarrs"
        if is_lazy(self.array) and not is_zarr:
            return self.in_memory().for_file(path)
        if _is_archive(path):
            array = self.scan.archive_axes.apply(self.array)[0] if self.image else self.array
            return partial(npy.write_archive, probabilities=array), None
        if formats.kind_of(path) == "npy":
            array = self.as_array()
            return partial(npy.write_array, array=array), array
        assert self.image is not None
        image = self._in_shades(self.image, path) if self._becomes_shades(path) else self.image
        names = {} if is_zarr and self.objects else self._names_for_files()
        image = held = replace(image, header=image.header._replace(labels=names))
        if formats.kind_of(path) in ("tiffs", "pictures", "zarrs") and image.geometry:
            held = replace(image, geometry=replace(image.geometry, is_anatomical=False))
        return partial(formats.write, image=image), held

    def as_array(self) -> Array:
        """Return the output on the model's axes, without those that were added to the input."""
        scan, array, has_channels = self.scan, self.array, self.has_channel_axis
        if self.image:
            flat_axis = self.image.flat_axis
            array = array if flat_axis is None else array.squeeze(2 + flat_axis)
            array = array if has_channels else array[:, 0]
        else:
            is_flat = scan.image is not None and scan.image.flat_axis is not None
            has_channels = array.ndim in (2, scan.array.ndim - is_flat)
        is_last = self.info.has_channels_last
        is_whole = not scan.added_axes or array.ndim == 0 or (len(array) != 1 and scan.is_batch)
        is_channel_added = scan.added_axes == 2 or (array.dtype.kind != "f" and not is_last)
        if has_channels and array.shape[1:2] == (1,) and is_channel_added and not is_whole:
            array = array[:, 0]
        elif is_last:
            array = np.moveaxis(array, 1, -1)
        return np.asarray(array[0]) if not is_whole and len(array) == 1 else array

    def _names_for_files(self) -> dict[int, str] | None:
        """Return a name for each label but 0 that is named or found, or None for other values."""
        names, highest = self.label_names, self.info.highest_label
        if self.objects:
            return None
        if highest is None or not {*range(1, highest + 1)} <= {*names}:
            if (table := self.count_labels()) is None:
                return None
            names = {n: default_name(n) for n in np.flatnonzero(table.counts).tolist()} | names
        return {label: name for label, name in sorted(names.items()) if label}

    def _becomes_shades(self, path: Path) -> bool:
        return formats.kind_of(path) == "pictures" and self.array.dtype.kind == "f"

    def _in_shades(self, image: Stack, path: Path) -> Stack:
        """Convert floats to 8 bits. With the scan's channels, they get its black and white."""
        has_scans_channels = self.scan.image and self.scan.image.channels == image.channels
        ends = self.black_and_white if has_scans_channels else None
        black, white = (
            each.reshape(-1, 1, 1, 1) for each in (np.arange(2.0) if ends is None else ends)
        )
        shades = (image.array - black) / (white - black)
        if np.isnan(shades).any():
            raise ValidationError(
                f"the result holds NaN, which {path} cannot. A TIFF keeps the values."
            )
        if (clipped := np.mean(np.abs(shades - 0.5) > 0.5 + OVERSHOOT)) > MAX_CLIPPED:
            raise ValidationError(
                f"{clipped:.0%} of the result lies far outside {black.min():.4g} to "
                f"{white.max():.4g}, and would be clipped in {path}. A TIFF keeps the values, and "
                f"{setting('sigmoid', True)} brings logits into range."
            )
        return replace(image, array=np.rint(shades.clip(0, 1) * 255).astype(np.uint8))


def check_suffix(path: Path, output: str) -> None:
    """Refuse a path whose suffix names no format in which the output `output` can be written."""
    if not (output == PROBABILITIES and _is_archive(path)):
        formats.writer_of(path)


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ARCHIVE
