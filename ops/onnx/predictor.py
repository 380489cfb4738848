"""Runs an ONNX graph as the network of a pipeline."""

from collections.abc import Mapping
from dataclasses import replace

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
from ..transforms.finishing import OutputInfo
from .nodes import OnnxGraph
from .options import LoadOptions, RunOptions
from .runner import Runner
from .specs import InputSignature, check_inputs
from .tracing import Tracer


class Predictor:
    """An ONNX graph with its windows, on one device. Labels from scores keep a channel axis.

    Args:
        mirrors_all: Whether to mirror along all spatial axes, however many the inputs have.
    """

    def __init__(
        self,
        graph: OnnxGraph,
        loading: LoadOptions,
        running: RunOptions,
        mirrors_all: bool,
        device: Device,
    ) -> None:
        self._graph, self._runner = graph, Runner(Tracer(graph, loading), device)
        self._running, self._mirrors_all = running, mirrors_all
        scores = [spec.name for spec in graph.outputs if graph.holds_scores(spec)]
        self._labelled = scores if running.argmax else []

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
                described[spec.name] = OutputInfo(shape, dtype, None, is_probability)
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
        outs = {name: out[:, 0] if name in self._labelled else out for name, out in outs.items()}
        with error_prefix("Model"):
            arrays = self._runner.run(batch.arrays, options, outs)
        return {
            name: x[:, np.newaxis] if name in self._labelled else x for name, x in arrays.items()
        }

    def _options(self, batch: Batch) -> RunOptions:
        """Return the options that give the scores."""
        rank = max((array.ndim for array in batch.arrays.values()), default=0) - 2
        mirror = range(max(rank, 1)) if self._mirrors_all else self._running.mirror
        return replace(self._running, mirror=mirror, argmax=False, in_turns=batch.in_turns)

    def _feeds(self, batch: Batch) -> InputSignature:
        sources = check_inputs(batch.arrays, self._graph.inputs, self._runner.device)
        return self._runner.feeds(sources, self._options(batch))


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
