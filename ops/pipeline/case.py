"""Runs a pipeline's network on the samples of one case, and brings its outputs back to the scan."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..core.splitting import Shape, whole_box
from ..files.descriptions import logger
from ..files.spool import Spool
from ..files.stack import Stack
from ..host.progress import Progress
from ..streaming.blocks import is_lazy
from ..streaming.sink import Sink
from ..streaming.views import Subarray
from ..transforms.finishing import Finishing, OutputInfo
from ..transforms.instances import Instances
from ..transforms.inverse import OutputGrid
from ..transforms.sample import Sample
from .blueprint import Batch, Predictor
from .prediction import Prediction
from .reading import common_image


class Case:
    """One run of a pipeline, with its inputs on the network's grid and its outputs planned.

    Attributes:
        placeholders: For each output, zeros of its final shape and type, which take no memory.
            They let a command check its files before the run.
    """

    def __init__(
        self,
        samples: Mapping[str, Sample],
        predictor: Predictor,
        device: Device,
        finishing: Sequence[Finishing] = (),
        names: Mapping[str, Shape] | None = None,
        instances: Instances | None = None,
    ) -> None:
        self._predictor, self.device = predictor, device
        self._finishing, self._names = finishing, names or {}
        main = _main_input(samples)
        self._sample, self._inverse = samples[main], samples[main].inverse
        arrays = {name: sample.batch for name, sample in samples.items()}
        in_turns = self._inverse is not None and not self._sample.scan.is_batch
        self._batch = Batch(arrays, in_turns, self._sample.spacing, self._inverse)
        self._infos = predictor.describe(self._batch)
        self._grids = {
            name: self._inverse.grid_for(
                name, info.shape, arrays[main].shape, partial(predictor.scales, self._batch, name)
            )
            for name, info in self._infos.items()
            if self._inverse
        }
        self.placeholders = {name: self._placeholder(name) for name in self._infos}
        self._instances, first = instances, next(iter(self._infos))
        if instances:
            instances.check(first, (own := self.placeholders[first]).data)
            self.placeholders[first] = own.with_objects(own.data, ())

    def run(
        self, progress: Progress, zeros: Callable[..., Array] = np.zeros
    ) -> dict[str, Prediction]:
        """Run the network, and return its finished outputs by name.

        `zeros` allocates the outputs of a scan that was cropped, as `numpy.zeros` does.
        """
        grids = {name: grid for name, grid in self._grids.items() if grid}
        samplings = {name: grid.samplings for name, grid in grids.items() if grid.samplings}
        wholes: dict[str, Array] = {}
        outs: dict[str, Any] = {}
        if (inverse := self._inverse) and inverse.crop:
            # The network fills the crop in place, so that a result never exists twice.
            for name, grid in grids.items():
                info = _with_channels(self._infos[name], grid)
                whole = wholes[name] = zeros(inverse.uncropped_shape(info.shape[1]), info.dtype)
                if info.background:
                    whole[:, 0] = info.background
                out = inverse.as_batch(whole[whole_box(whole.shape[:2]) + inverse.crop])
                outs[name] = out
        spools = {}
        with ExitStack() as sinks:
            for name, grid in grids.items() if is_lazy(self._sample.array) else ():
                spools[name], sink = self._spooled(name, _with_channels(self._infos[name], grid))
                outs[name] = sinks.enter_context(sink)
            outs = {
                n: x if self._has_channels(n) else Subarray.of(x, 1, 0) for n, x in outs.items()
            }
            arrays = self._predictor.run(self._batch, samplings, outs, progress)
        outputs = {}
        for name in self._infos:
            steps = self._finishing
            if name in spools and inverse:
                array, steps = (
                    inverse.from_batch(spools[name].lazily()),
                    steps[len(self._on_tiles) :],
                )
            else:
                array = wholes[name] if name in wholes else self._unpadded(name, arrays[name])
            outputs[name] = self._finished(name, self._after(steps, array))
            self._warn_of(outputs[name])
        return outputs

    @property
    def _on_tiles(self) -> list[Finishing]:
        return [*takewhile(lambda step: step.takes_tiles, self._finishing)]

    def _after(self, steps: Sequence[Finishing], array: Array) -> Array:
        return reduce(lambda values, step: step.apply(values, self.device), steps, array)

    def _spooled(self, name: str, info: OutputInfo) -> tuple[Spool, Sink]:
        """Return the store for an output of a lazy scan, and the Sink that the network fills."""
        kept = reduce(lambda own, step: step.describe(name, own), self._on_tiles, info)
        spool = Spool(kept.shape, kept.dtype)
        return spool, Sink(info.shape, info.dtype, spool, partial(self._after, self._on_tiles))

    def _finished(self, name: str, array: Array) -> Prediction:
        """Place an output on the scan, and number its objects if it is to have them."""
        placeholder = self.placeholders[name]
        output = self._output(name, array, placeholder.info)
        if not (self._instances and placeholder.objects and output.image):
            return output
        return output.with_objects(*self._instances.apply(output.image, self.device))

    def _has_channels(self, name: str) -> bool:
        grid = self._grids.get(name)
        return grid is None or len(self._infos[name].shape) == len(grid.size) + 2

    def _placeholder(self, name: str) -> Prediction:
        info, grid, inverse = self._infos[name], self._grids.get(name), self._inverse
        info = _with_channels(info, grid) if grid else info
        for step in self._finishing:
            info = step.describe(name, info)
        zeros = partial(np.broadcast_to, info.dtype.type(0))
        if not (grid and inverse):
            return self._output(name, zeros(info.shape), info)
        if inverse.crop:
            return self._output(name, zeros(inverse.uncropped_shape(info.shape[1])), info)
        return self._output(name, inverse.from_batch(zeros(info.shape[:2] + grid.size)), info)

    def _unpadded(self, name: str, array: Array) -> Array:
        """Cut any padding from an output that is an image, and give it a Stack's five axes."""
        if not (self._inverse and (grid := self._grids[name])):
            return array
        array = array if self._has_channels(name) else array[:, np.newaxis]
        return self._inverse.from_batch(array[whole_box(array.shape[:2] + grid.size)])

    def _output(self, name: str, array: Array, info: OutputInfo) -> Prediction:
        grid, sample = self._grids.get(name), self._sample
        data = self._inverse.placed(array, grid.scales) if self._inverse and grid else array
        if isinstance(data, Stack):
            data = replace(data, header=data.header._replace(channel_names=info.channel_names))
        ends = None if info.holds_probabilities else sample.black_and_white
        return Prediction(data, info, sample.scan, self._has_channels(name), ends, self._names)

    def _warn_of(self, output: Prediction) -> None:
        """Warn if an output stays on the network's grid, or loses a GeoTIFF's coordinates."""
        if not (inverse := self._inverse):
            return
        if output.image is None:
            is_moved = inverse.resampled or inverse.crop or any(inverse.reorientation.flipped)
            if output.array.ndim > 2 and (is_moved or inverse.reorientation.axes != (0, 1, 2)):
                logger.warning("It is no image of the scan, so it stays on the network's grid.")
        elif getattr(inverse.image.header.native, "tags", None) and not output.image.header.native:
            logger.warning("The result has another size than its map, so it loses its coordinates.")


def _main_input(samples: Mapping[str, Sample]) -> str:
    """Return the name of the input on whose grid the outputs are placed."""
    if images := {name: image for name, x in samples.items() if (image := x.scan.image)}:
        like = common_image([*images.values()])
        return next(name for name, image in images.items() if image is like)
    return max(samples, key=lambda name: samples[name].array.ndim)


def _with_channels(info: OutputInfo, grid: OutputGrid) -> OutputInfo:
    """Give an output that is an image a channel axis, if it has none."""
    is_lacking = len(info.shape) == len(grid.size) + 1
    return info._replace(shape=(info.shape[0], 1, *info.shape[1:])) if is_lacking else info
