"""Reads the files or images of one of a model's inputs, and joins them as its channels."""

import abc
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import error_prefix
from ..core.splitting import Shape
from ..core.tensor_info import is_real
from ..core.vocabulary import invalid, option, setting
from ..files import formats
from ..files.axes import NetworkInput, arranged, with_chosen_channels, with_named_axes
from ..files.claims import DEFAULT_MAX_GIB, check_max_gib
from ..files.descriptions import describe, logger
from ..files.formats.dicom.series import Series
from ..files.formats.parts import parts_of
from ..files.image import as_stored
from ..files.stack import UNNAMED, Stack, Stored
from ..transforms.sample import Sample, Scan

# The bounds on a spacing, in any unit. They keep the ratios of spacings finite.
FINEST, COARSEST = 1e-12, 1e12


@dataclass(frozen=True, kw_only=True)
class Reader(abc.ABC):
    """A way to read one input of a model, and to find its cases in a folder.

    Attributes:
        axes: The user's names for the axes of each file, if any.
        max_gib: The most that a file may unpack to.
        series: The series to read from a DICOM export, a TIFF or an OME-Zarr that has several.
    """

    axes: str | None = None
    max_gib: float = DEFAULT_MAX_GIB
    series: int | str | None = None

    def __post_init__(self) -> None:
        check_max_gib(self.max_gib)
        if not isinstance(self.axes, str | None):
            raise invalid("axes", self.axes, "letters such as ZCYX")

    @abc.abstractmethod
    def read(self, sources: Sequence[Any]) -> Sample:
        """Read paths or images as the channels of one input. This needs no GPU."""

    def cases_among(self, scans: Sequence[Path]) -> list[tuple[str, Sequence[Path]]]:
        """Return the name and the files of each case in a folder. By default each scan is one."""
        return [(formats.stem_and_result_suffix(scan)[0], [scan]) for scan in scans]

    def parts_of(self, scan: Path | Series) -> list[Path]:
        """Return every file that is read for a scan."""
        return scan.parts if isinstance(scan, Series) else parts_of(scan)

    def why_unsuited(self, series: Series) -> str | None:
        """Return why a series of an export is not meant for the model, or None if it may be."""
        return None

    def _stored(self, source: Any, as_in_file: bool = False, lazily: bool = False) -> Stored:
        return as_stored(source, self.max_gib, as_in_file, self.series, lazily)


@dataclass(frozen=True)
class ImageReader(Reader):
    """A reader that arranges each image's axes to suit the shape of a model's input.

    Attributes:
        shape: The shape of the input, with other values than integers for its free sizes. It is
            empty if the number of axes is unknown.
        spacing: The scan's spacing in millimetres, if it is to replace the file's.
        channel: The names or numbers of the channels to take, if not all.
        model_axes: The letters of the model's own axes, with T for the batch, if they are not
            those of `shape`. It is None if the model leaves open where it has its channels.
        is_lazy: Whether an OME-Zarr is only opened, to be read a block at a time.
    """

    shape: tuple[object, ...]
    spacing: Sequence[float] = ()
    channel: Sequence[int | str] = ()
    model_axes: str | None = ""
    is_lazy: bool = False

    def read(self, sources: Sequence[Any]) -> Sample:
        """Read paths or images, check that they share a grid, and join them as channels."""
        if self.channel and len(sources) > 1:
            raise ValidationError(
                f"{option('channel')} chooses within one file, not among several."
            )
        scans = [self._scan(self._stored(x, lazily=self.is_lazy), len(sources)) for x in sources]
        scan = scans[0]
        if len(scans) > 1:
            scan = Scan(scan.data, tuple(each.headers[0] for each in scans), (), 1, scan.is_batch)
            images = [each.image for each in scans if each.image]
            with error_prefix(scan.name):
                if len(images) < len(scans) or len({(x.frames, x.size) for x in images}) > 1:
                    raise ValidationError("as channels of one input, they must be of one size.")
                channels = tuple(each.channels for each in images)
                scan = scan._replace(data=joined(images), channels=channels)
        read = ((each.name, each.all_channels or each.data) for each in scans)
        return with_read_notes(Sample.of(scan._replace(max_gib=self.max_gib)), read)

    def why_unsuited(self, series: Series) -> str | None:
        """Pass over single slices for a 3D model, and colour for a model of one channel."""
        if series.is_flat and len(self.shape) == 5:
            return "it is a single slice"
        takes_grey = self.shape[1:2] == (1,) and not self.channel
        return "it is in colour" if series.first.samples > 1 and takes_grey else None

    def _scan(self, stored: Stored, files: int) -> Scan:
        """Arrange one file's axes for the model. `files` is the number of files in this input."""
        shape, headers = self.shape, (stored.header,)
        channels = shape[1] if len(shape) > 1 and isinstance(shape[1], int) else None
        if files > 1:
            channels = 1 if channels == files else None
        needs = NetworkInput(len(shape) - 2 if shape else None, channels)
        with error_prefix(stored.header.name):
            if stored.header.format == "npy" and {*stored.axes} <= {UNNAMED} and not self.axes:
                scan = self._in_the_models_axes(stored)
                if scan.image and self.channel:
                    return self._with_chosen(scan, needs)
                if scan.image is None or channels in (None, scan.image.channels):
                    return scan
            if self.model_axes is None:
                raise ValidationError(
                    f"the model's input has shape {shape}, which leaves open where its channels "
                    f"are. Say so with {setting('layout', 'channels-first')}, as in PyTorch, or "
                    f"{setting('layout', 'channels-last')}, as in Keras."
                )
            if self.channel:
                image = self._with_spacing(
                    arranged(stored, needs._replace(channels=None), self.axes)
                )
                return self._with_chosen(Scan(image, headers), needs)
            image = self._with_spacing(arranged(stored, needs, self.axes))
        return Scan(image, headers, added_axes=2 if image.channels == 1 else 1)

    def _with_chosen(self, scan: Scan, needs: NetworkInput) -> Scan:
        """Keep only the channels that the user chose for the network, and all for the table."""
        assert scan.image is not None
        image = with_chosen_channels(scan.image, self.channel, needs)
        added = scan.added_axes if scan.is_batch else 2 if image.channels == 1 else 1
        return scan._replace(data=image, all_channels=scan.image, added_axes=added)

    def _in_the_models_axes(self, stored: Stored) -> Scan:
        """Take a plain array's axes for the model's, adding a missing batch and channel."""
        lacking = len(self.shape) - stored.array.ndim
        added = lacking if lacking in (1, 2) else 0
        array = stored.array.reshape((1,) * added + stored.array.shape)
        whole = self.model_axes or ""
        order: Shape = (0, 1, 2)
        for axes in whole, whole.replace("T", ""), whole.replace("T", "").replace("C", ""):
            if axes and len(axes) == stored.array.ndim:
                named = with_named_axes(stored, axes)
                array, order = (
                    named.array if "Z" in axes else named.array[:, :, 0],
                    named.axis_order,
                )
                break
        is_image = array.ndim in (4, 5) and array.size and len(self.shape) in (0, array.ndim)
        if not is_image:
            return Scan(array, (stored.header,), added_axes=added)
        image = replace(stored, array=array).stacked("TCYX" if array.ndim == 4 else "TCZYX")
        image = replace(image, flat_axis=0 if array.ndim == 4 else None, axis_order=order)
        return Scan(self._with_spacing(image), (stored.header,), added_axes=added, is_batch=True)

    def _with_spacing(self, image: Stack) -> Stack:
        if not self.spacing:
            return image
        image = image.with_spacing(self.spacing, "mm")
        # A NIfTI's own header would override the new spacing in its results.
        return (
            replace(image, header=image.header._replace(native=None)) if image.is_medical else image
        )


def is_spacing(value: object) -> bool:
    """Return whether a value is a valid voxel spacing along one axis."""
    return is_real(value, FINEST, COARSEST) and not isinstance(value, bool)


def common_image(images: Sequence[Stack]) -> Stack:
    """Check that the scans share a grid, and return the image whose geometry results take."""
    placed = [each.geometry for each in images if each.geometry and each.is_medical]
    if not all(np.isfinite(each.affine).all() for each in placed):
        raise ValidationError("the scan's header places it at NaN or infinity. Correct its affine.")
    if not all(each.agrees_with(placed[0], images[0].size) for each in placed[1:]):
        raise ValidationError("the scans have different affines. Resample them to one grid first.")
    return max(images, key=lambda each: (each.is_medical, each.flat_axis is None))


def joined(images: Sequence[Stack]) -> Stack:
    """Concatenate images of one size as channels, after checking that they share a grid."""
    like = common_image(images)
    if len(images) == 1:
        return like
    header = like.header._replace(channel_names=sum((x.channel_names for x in images), ()))
    return replace(like, array=np.concatenate([x.array for x in images], axis=1), header=header)


def with_read_notes(sample: Sample, files: Iterable[tuple[str, Any]]) -> Sample:
    """Add a note for each name and image that was read, if anyone listens: ranges take time."""
    for name, data in files if logger.isEnabledFor(logging.INFO) else ():
        # Grey may be repeated as colours.
        is_repeated = isinstance(data, Stack) and getattr(data.array, "strides", (1, 1))[1] == 0
        as_read = replace(data, array=data.array[:, :1]) if is_repeated else data
        sample = sample.with_note(f"read {name}: {describe(as_read)}", logging.INFO)
    return sample
