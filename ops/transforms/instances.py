"""Numbers the connected objects of a result, which may be larger than memory."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.device import Device
from ..core.vocabulary import setting
from ..files.formats.modules import module_of
from ..files.labels import counts_in
from ..files.spool import Spool
from ..files.stack import Stack
from ..labelling.interface import label
from ..labelling.op import LABEL_TYPE
from ..labelling.stream import Slabs, label_stored
from ..streaming.blocks import blockwise, is_lazy
from ..streaming.views import LazyReader, Subarray


class Objects(NamedTuple):
    """What is known of a result's numbered objects, beside the image of their numbers.

    Attributes:
        counts: How many there are in each frame.
        classes: The labels that they were found in, if those tell several classes apart.
    """

    counts: tuple[int, ...]
    classes: Array | None = None


@dataclass(frozen=True)
class Instances:
    """Numbers each frame's objects from 1: the voxels of one label that connect by their faces.

    Attributes:
        least: The fewest voxels of an object. Smaller ones become background.
    """

    least: int = 1

    def check(self, name: str, data: Stack | Array) -> None:
        """Refuse an output that is not one channel of labels on an image."""
        if not (isinstance(data, Stack) and data.channels == 1 and data.array.dtype.kind in "iub"):
            raise ValidationError(
                f"{setting('instances', True)} needs one channel of labels on an image, which "
                f"{name!r} is not. Add {setting('threshold')} for one channel of scores, or "
                f"{setting('argmax', True)} for several."
            )

    def apply(self, image: Stack, device: Device) -> tuple[Stack, tuple[int, ...]]:
        """Return the numbers in the narrowest type that holds them, and each frame's count."""
        frames, counts = (_stored if is_lazy(image.array) else _held)(image.array, device)
        if self.least > 1:
            tables = [*map(self._renumbering, frames, counts)]
            counts = [int(table.max()) for table in tables]
            dtype = np.min_scalar_type(max(counts))
            pairs = zip(tables, frames, strict=True)
            frames = [blockwise(table.astype(dtype).take, frame, dtype) for table, frame in pairs]
        else:
            dtype = np.min_scalar_type(max(counts))
            frames = [frame.astype(dtype) for frame in frames]
        return replace(image, array=np.stack(frames)[:, np.newaxis]), tuple(counts)

    def _renumbering(self, numbers: Array, count: int) -> Array:
        """Return the new number of each object, which is 0 for one that is too small."""
        is_kept = counts_in(numbers, count) >= self.least
        is_kept[0] = False
        return np.asarray(np.cumsum(is_kept) * is_kept)


def _held(labels: Array, device: Device) -> tuple[list[Array], list[int]]:
    """Return the objects' numbers in each frame of a Stack's array in memory, and their counts."""
    found = [label(frame, device=device) for frame in labels[:, 0]]
    return [numbers for numbers, _ in found], [count for _, count in found]


def _stored(labels: Array, device: Device) -> tuple[list[Array], list[int]]:
    """Return the objects' numbers in each frame of a Stack's lazy array, and their counts."""
    arrays = LazyReader(labels), Spool(labels.shape, LABEL_TYPE)

    def numbered(frame: int) -> Slabs:
        src, out = (Subarray(Subarray(each, 0, frame), 0, 0) for each in arrays)
        return label_stored(src, out, device)

    frames = [*map(numbered, range(len(labels)))]
    return [module_of("zarrs").lazily(x, "ZYX") for x in frames], [x.count for x in frames]
