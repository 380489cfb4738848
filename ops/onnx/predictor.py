"""Runs an ONNX graph as the network of a pipeline."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Arrays
from ..core.checks import error_prefix
from ..core.device import Device
from ..core.splitting import Shape
from ..core.vocabulary import setting
from ..host.progress import Progress
from ..pipeline.blueprint import Batch
from ..scans.outputs import Grid
from ..scans.windows import Scale
from ..streaming.blocks import is_lazy
from ..streaming.views import LazyReader, Subarray
from ..transforms.finishing import OutputInfo
from .nodes import OnnxGraph
from .options import LoadOptions, RunOptions
from .runner import Runner
from .specs import InputSignature, check_inputs
from .tracing import Tracer

# The bytes for the sums of an image that is read in parts. A GPU's memory may be the host's.
STREAMING_BUDGET = 2**29


class Predictor:
    """An ONNX graph with its windows, on one device. Labels from scores keep a channel axis.

    Args:
        mirrors_all: Whether to mirror along all spatial axes, however many the inputs have.
        channels_last: The outputs whose channels the model itself has last.
    """

    def __init__(
        self,
        graph: OnnxGraph,
        loading: LoadOptions,
        running: RunOptions,
        mirrors_all: bool,
        channels_last: Collection[str],
        device: Device,
    ) -> None:
        self._graph, self._runner = graph, Runner(Tracer(graph, loading), device)
        self._running, self._mirrors_all = running, mirrors_all
        self._channels_last = channels_last
        scores = [spec.name for spec in graph.outputs if graph.holds_scores(spec)]
        self._labelled = scores if running.argmax else []

    def with_options(self, running: RunOptions) -> Self:
        """Return a predictor with other windows, which shares this one's weights and shaders."""
        (other := copy.copy(self))._running = running
        return other

    def describe(self, batch: Batch) -> dict[str, OutputInfo]:
        """Check the inputs, and describe each output without computing it."""
        with error_prefix("Model"):
            feeds = self._feeds(batch)
            infos = self._runner.infos(feeds, self._options(batch))
        described = {}
        for spec in self._graph.outputs:
            shape, dtype = infos[spec.name].shape, infos[spec.name].dtype
            if spec.name in self._labelled:
                _check_scores(shape, max(feeds.shapes.values(), key=len))
                dtype, highest = np.min_scalar_type(shape[1] - 1), shape[1] - 1
                described[spec.name] = OutputInfo((shape[0], 1, *shape[2:]), dtype, highest)
            else:
                is_probability = self._graph.gives_probabilities(spec)
                info = OutputInfo(shape, dtype, None, is_probability)
                described[spec.name] = info._replace(
                    has_channels_last=spec.name in self._channels_last
                )
        return described

    def scales(self, batch: Batch, output: str) -> list[Scale] | None:
        """Return how an output's spatial size follows the input's, or None if that is unknown."""
        return self._runner.scales(self._feeds(batch), output)

    def run(
        self, batch: Batch, grids: Mapping[str, Grid], outs: Arrays, progress: Progress
    ) -> Arrays:
        """Return the outputs. Those in `grids` are resampled, and those in `outs` fill them."""
        argmax = bool(self._labelled)
        options = replace(self._options(batch), argmax=argmax, grids=grids, progress=progress)
        own = {n: Subarray.of(x, 1, 0) if n in self._labelled else x for n, x in outs.items()}
        with error_prefix("Model"):
            arrays = self._runner.run(_sources_of(batch), options, own)
        made = {name: array for name, array in arrays.items() if name not in outs}
        return outs | {n: x[:, np.newaxis] if n in self._labelled else x for n, x in made.items()}

    def _options(self, batch: Batch) -> RunOptions:
        """Return the options that give the scores."""
        rank = max((array.ndim for array in batch.arrays.values()), default=0) - 2
        mirror = range(max(rank, 1)) if self._mirrors_all else self._running.mirror
        options = replace(self._running, mirror=mirror, argmax=False, in_turns=batch.in_turns)
        is_streamed = any(map(is_lazy, batch.arrays.values()))
        return replace(options, memory_budget=STREAMING_BUDGET) if is_streamed else options

    def _feeds(self, batch: Batch) -> InputSignature:
        sources = check_inputs(_sources_of(batch), self._graph.inputs, self._runner.device)
        return self._runner.feeds(sources, self._options(batch))


def _sources_of(batch: Batch) -> Arrays:
    return {name: LazyReader.if_lazy(array) for name, array in batch.arrays.items()}


def _check_scores(shape: Shape, src_shape: Shape) -> None:
    """Refuse an argmax of an output that lacks several channels on axis 1."""
    is_channels_last = (
        shape[1:-1] in (src_shape[2:], src_shape[1:-1]) and shape[2:] != src_shape[2:]
    )
    if shape[1:2] in ((), (1,)) or (len(shape) > 2 and is_channels_last):
        raise ValidationError(
            f"{setting('argmax', True)} needs several channels on axis 1, but the output has shape "
            f"{shape}. Take the scores instead, or use {setting('threshold')} for one channel."
        )
