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
from ..labelling.stream import label_stored
from ..streaming.blocks import blockwise, is_lazy
from ..streaming.views import Computed, Subarray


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
        numbers, found = (_stored if is_lazy(image.array) else _held)(image.array, device)
        if self.least <= 1:
            array = numbers.astype(np.min_scalar_type(max(found)))
            return replace(image, array=array), tuple(found)
        tables = [self._renumbering(numbers[at], count) for at, count in enumerate(found)]
        counts = tuple(int(table.max()) for table in tables)
        dtype = np.min_scalar_type(max(counts))
        frames = [
            blockwise(x.astype(dtype).take, numbers[at], dtype) for at, x in enumerate(tables)
        ]
        return replace(image, array=np.stack(frames)), counts

    def _renumbering(self, numbers: Array, count: int) -> Array:
        """Return the new number of each object, which is 0 for one that is too small."""
        is_kept = counts_in(numbers, count) >= self.least
        is_kept[0] = False
        return np.asarray(np.cumsum(is_kept) * is_kept)


def _held(labels: Array, device: Device) -> tuple[Array, list[int]]:
    """Return the objects' numbers in a Stack's array that is in memory, and each frame's count."""
    out = np.empty(labels.shape, LABEL_TYPE)
    pairs = zip(labels[:, 0], out[:, 0], strict=True)
    return out, [label(frame, out=own, device=device)[1] for frame, own in pairs]


def _stored(labels: Array, device: Device) -> tuple[Array, list[int]]:
    """Return the objects' numbers in a Stack's lazy array, as another, and each frame's count."""
    spool = Spool(labels.shape, LABEL_TYPE)
    frames = [
        label_stored(Computed(frame), Subarray(Subarray(spool, 0, at), 0, 0), device)
        for at, frame in enumerate(labels[:, 0])
    ]
    numbers = np.stack([module_of("zarrs").lazily(each, "ZYX") for each in frames])
    return numbers[:, np.newaxis], [each.count for each in frames]
