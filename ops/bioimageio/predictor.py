"""Runs a package as the network of a pipeline: its steps, its tiles and its ONNX graph."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, Arrays
from ..core.device import Device
from ..core.splitting import Shape, whole_box
from ..files.spool import Spool
from ..host.progress import Progress
from ..onnx.options import RunOptions
from ..onnx.predictor import Predictor
from ..onnx.specs import Spec
from ..pipeline.blueprint import Batch
from ..scans.network import format_shape
from ..scans.outputs import Grid
from ..scans.windows import Scale
from ..streaming.sink import Sink
from ..transforms.finishing import OutputInfo
from .package import Package
from .steps import EnsureDtype, Step, after
from .tensors import Tensor
from .tiles import padded


class PackagePredictor:
    """A package on one device. It takes images as they were read, and gives finished outputs."""

    def __init__(
        self, package: Package, running: RunOptions, mirrors_all: bool, device: Device
    ) -> None:
        self._package, self._running, graph = package, running, package.graph
        self._inputs = [*zip(package.inputs, graph.inputs, strict=True)]
        self._outputs = [*zip(package.outputs, graph.outputs, strict=True)]
        self._network = Predictor(graph, package.loading, running, mirrors_all, (), device)

    def describe(self, batch: Batch) -> dict[str, OutputInfo]:
        """Check the inputs, and describe each output without computing it."""
        infos = self._network_for(batch).describe(self._placeholders(batch))
        described = {}
        for tensor, spec in self._outputs:
            is_mask = tensor.result_type.kind == "b"
            described[tensor.name] = OutputInfo(
                self._unpadded(batch, tensor.name, infos[spec.name].shape),
                np.dtype(np.uint8) if is_mask else tensor.result_type,
                1 if is_mask else None,
                self._package.gives_probabilities(tensor),
                has_channels_last=tensor.order[1] == len(tensor.axes) - 1,
                channel_names=tensor.channel_names,
            )
        return described

    def scales(self, batch: Batch, output: str) -> Sequence[Scale] | None:
        """Return how an output's spatial size follows the input's, or None if that is unknown."""
        name = next(spec.name for tensor, spec in self._outputs if tensor.name == output)
        return self._network_for(batch).scales(self._placeholders(batch), name)

    def run(
        self, batch: Batch, grids: Mapping[str, Grid], outs: Mapping[str, Any], progress: Progress
    ) -> Arrays:
        """Return the outputs. Those in `outs`, which are Sinks, are filled without being held."""
        network = self._network_for(batch)
        arrays = {spec.name: self._prepared(tensor, spec, batch) for tensor, spec in self._inputs}
        prepared, wanted = Batch(arrays, True), self.describe(batch)
        infos, spools = network.describe(prepared), {}
        own: dict[str, Any] = {}
        with ExitStack() as sinks:
            for tensor, spec in (pair for pair in self._outputs if pair[0].name in outs):
                info, target, steps = infos[spec.name], outs[tensor.name], tensor.steps
                if not all(step.takes_tiles for step in steps):
                    target = spools[tensor.name] = Spool(wanted[tensor.name].shape, info.dtype)
                    steps = ()
                sink = Sink(info.shape, info.dtype, target, partial(_finished, steps, {}))
                own[spec.name] = sinks.enter_context(sink)
            made = network.run(prepared, {}, own, progress)
        results = dict(outs)
        for tensor, spec in self._outputs:
            if (name := tensor.name) in spools:
                outs[name].fill_from(_finished(tensor.steps, batch.arrays, spools[name].lazily()))
            elif name not in outs:
                array = made[spec.name][whole_box(wanted[name].shape)]
                results[name] = _finished(tensor.steps, batch.arrays, array)
        return results

    def _network_for(self, batch: Batch) -> Predictor:
        """Return the network with the tiles for this batch, or with none if it runs whole."""
        tiling, size = self._package.tiling, _size_of(batch)
        if len(sizes := {array.shape[2:] for array in batch.arrays.values()}) > 1:
            shown = " and ".join(map(format_shape, sorted(sizes)))
            raise ValidationError(f"the inputs must be of one size, and not {shown}.")
        tile = tiling.tile_for(size)
        others = [each.name for each in self._package.outputs if len(each.space) != len(size)]
        if others and tile != size:
            raise ValidationError(
                f"the output {others[0]!r} is no image, so the input cannot be tiled or padded. "
                f"Crop or resize it from {format_shape(size)} to {format_shape(tile)}."
            )
        if tile == tiling.padded_size(size):
            return self._network
        halo = tiling.halo_for(tile)
        running = replace(self._running, window=tile, halo=halo if any(halo.sizes) else None)
        return self._network.with_options(running)

    def _prepared(self, tensor: Tensor, spec: Spec, batch: Batch) -> Array:
        steps = *tensor.steps, EnsureDtype(spec.dtype, repr(tensor.name), truncates=False)
        array = after(steps, batch.arrays, batch.arrays[tensor.name])
        return padded(array, self._package.tiling.padded_size(array.shape[2:]), tensor.padding)

    def _placeholders(self, batch: Batch) -> Batch:
        """Return zeros of the shapes and types that the network will get."""
        arrays = {}
        for tensor, spec in self._inputs:
            shape = batch.arrays[tensor.name].shape
            size = self._package.tiling.padded_size(shape[2:])
            arrays[spec.name] = np.broadcast_to(spec.dtype.type(0), shape[:2] + size)
        return Batch(arrays, True)

    def _unpadded(self, batch: Batch, output: str, shape: Shape) -> Shape:
        """Return the shape of an output without what the input's padding adds to it."""
        size = _size_of(batch)
        if (whole := self._package.tiling.padded_size(size)) == size or len(shape) != len(size) + 2:
            return shape
        scales = [Scale()] * len(size) if shape[2:] == whole else self.scales(batch, output)
        return shape[:2] + tuple(map(Scale.of, scales, size)) if scales else shape


def _size_of(batch: Batch) -> Shape:
    return next(iter(batch.arrays.values())).shape[2:]


def _finished(steps: Sequence[Step], inputs: Arrays, array: Array) -> Array:
    array = after(steps, inputs, array)
    return array.astype(np.uint8) if array.dtype == bool else array
