"""Resamples and pads an image to a network's grid, and puts results back on the image's axes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, converted
from ..core.device import Device
from ..core.splitting import Shape, round_up
from ..files.image import Image
from ..layers.resampling import resample
from ..onnx.specs import Spec
from ..scans.windows import Scale
from .inputs import Input
from .reports import say, two_spacings
from .settings import Settings


class NetworkGrid:
    """The mapping between an image's grid and the grid on which the network runs.

    A 2D network gets the slices of a volume as its samples. Sizes cover only the network's spatial
    axes.

    Attributes:
        own: The image's size.
        resampled: The size after `--spacing` or `--resize`.
        padded: The size after `--pad-to`, which is what the network gets.
        sliced: The axis across which slices are taken, or None for a 3D network.
        samples: The number of frames times the number of slices.
    """

    def __init__(self, source: Input, spec: Spec, settings: Settings) -> None:
        assert source.image is not None
        self.source, self.image, self._settings = source, source.image, settings
        image, size = source.image, source.array.shape[2:]
        self.sliced: int | None = None  # counted after reorientation
        if image.flat_axis is not None:
            self.sliced = source.turn.axes.index(image.flat_axis)
        elif len(spec.shape or ()) == 4:
            self.sliced = 2 if image.is_scan else 0
        self.axes = [axis for axis in range(3) if axis != self.sliced]
        self.slices = 1 if self.sliced is None else size[self.sliced]
        self.samples = image.frames * self.slices
        self.own = tuple(size[axis] for axis in self.axes)
        self.resampled = self._resampled_size(spec)
        self.padded = tuple(round_up(n, settings.pad_to or 1) for n in self.resampled)
        self.is_unchanged = self.padded == self.resampled == self.own
        float32_bytes = 4 * self.samples * image.channels * math.prod(self.padded)
        if not self.is_unchanged and float32_bytes > settings.max_gib * 2**30:
            raise ValidationError(
                f"on the network's grid it would have the size {self.padded}, which is over the "
                f"limit of {settings.max_gib:g} GiB. If that is right, raise --max-gib."
            )

    def to_network(self, device: Device) -> Array:
        """Return the input resampled and padded, as (samples, channels, ...)."""
        array = self.source.array
        if self.sliced is not None:
            array = np.moveaxis(array, 2 + self.sliced, 1).reshape(self.samples, -1, *self.own)
        if self.is_unchanged:
            return array
        result = np.zeros(array.shape[:2] + self.padded, array.dtype)
        for index in np.ndindex(array.shape[:2]):
            part = self._at_spacing(array[index], device)
            whole = np.rint(part) if array.dtype.kind != "f" else part
            result[(*index, *map(slice, self.resampled))] = (
                whole if whole.dtype == array.dtype else converted("it", whole, array.dtype)
            )
        return result

    def to_image(self, result: Array, scales: Sequence[Scale] | None) -> Image:
        """Turn a result of (samples, channels, ...) into an Image with the input's axes.

        If the result has another size than the input, its geometry is derived from `scales`.
        """
        if self.sliced is not None:
            stacked = result.reshape(self.image.frames, self.slices, *result.shape[1:])
            result = np.moveaxis(stacked, 1, 2 + self.sliced)
        turn, geometry = self.source.turn, self.image.geometry
        image = replace(self.image, array=turn.undo(result))
        if image.size == self.image.size:
            return image
        if image.has_two_spacings:  # The result needs a header of its own.
            raise ValidationError(two_spacings(self.image))
        if getattr(image.header, "tags", None) and any(result.strides):  # A blank has no strides.
            say("The result has another size than its map, so it loses the map's coordinates.")
        if geometry is None or scales is None:
            return replace(image, geometry=None, header=None)
        steps, firsts = [1.0] * 3, [0.0] * 3
        for axis, (factor, margin) in zip(self.axes, scales, strict=True):
            own, step = turn.axes[axis], float(1 / factor)
            steps[own], firsts[own] = step, (margin / 2 + 0.5) * step - 0.5
            if axis in turn.flipped:
                firsts[own] = self.image.size[own] - 1 - firsts[own] - (image.size[own] - 1) * step
        geometry = geometry.regridded(steps, firsts)
        spacing = tuple(geometry.spacing[: len(image.spacing)].tolist())
        return replace(image, geometry=geometry, spacing=spacing, header=None)

    def _resampled_size(self, spec: Spec) -> Shape:
        spacing, resize, rank = self._settings.spacing, self._settings.resize, len(self.own)
        if resize is not None:
            sizes = resize * rank if len(resize) == 1 else resize or (spec.shape or ())[2:]
            if len(fixed := tuple(n for n in sizes if isinstance(n, int))) != rank:
                raise ValidationError(f"--resize needs {rank} sizes, unless the model fixes them.")
            return fixed
        if spacing is None:
            return self.own
        geometry = self.image.geometry
        uses_depth = 0 in (self.source.turn.axes[axis] for axis in self.axes)
        if not (geometry and geometry.millimetres and (geometry.knows_depth or not uses_depth)):
            raise ValidationError(
                "it does not give its spacing, which --spacing needs. Give it with --scan-spacing."
            )
        if self.image.has_two_spacings:
            raise ValidationError(two_spacings(self.image))
        if len(spacing) not in (1, 3, rank):
            raise ValidationError(f"--spacing has {len(spacing)} numbers, for {rank} axes.")
        wanted = np.take(spacing, self.axes) if len(spacing) == 3 else np.array(spacing)
        own = geometry.in_unit("mm").spacing[[*self.source.turn.axes]][self.axes]
        return tuple(max(round(n), 1) for n in (self.own * own / wanted).tolist())

    def _at_spacing(self, array: Array, device: Device) -> Array:
        if self.resampled == self.own:
            return array
        if self._settings.resize is None or array.ndim == 3:
            return np.asarray(resample(array, self.resampled, device=device))
        import PIL.Image

        # Photographs shrink a lot, and were shrunk for training with Pillow's antialiasing.
        picture = PIL.Image.fromarray(np.ascontiguousarray(array, np.float32))
        height, width = self.resampled
        return np.asarray(picture.resize((width, height), PIL.Image.Resampling.BILINEAR))
