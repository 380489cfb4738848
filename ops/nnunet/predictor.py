"""Runs a trained nnU-Net as the network of a pipeline: a job that turns scores into labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from ..core.arrays import Arrays, Float16OverflowError
from ..core.device import Device
from ..core.splitting import Shape
from ..core.vocabulary import option
from ..files.descriptions import logger
from ..graph.plans import ExecutableCache
from ..host.progress import Progress, over_attempts
from ..layers.checks import FLOATS
from ..pipeline.blueprint import Batch
from ..pipeline.prediction import PROBABILITIES
from ..scans.job import Job
from ..scans.network import Network, Traced, format_shape
from ..scans.outputs import Grid, Request
from ..scans.windows import Windows, spatial_axes
from ..transforms.finishing import OutputInfo
from .trained import Trained

# The names of the network's input, and of its logits when they become labels.
IMAGE, LABELS = "image", "labels"
# The name of the input for the labels of a cascade's previous stage, if they come from a file.
EARLIER = "previous stage"
# The precision that is float16 where that is faster and does not overflow, and else float32.
AUTO = "auto"
PRECISIONS = AUTO, *FLOATS


def outputs_for(has_probabilities: bool) -> tuple[str, ...]:
    """Return the names of an nnU-Net's outputs."""
    return (LABELS, PROBABILITIES) if has_probabilities else (LABELS,)


@dataclass(frozen=True)
class Predictor:
    """A trained model with its windows, on one device.

    Attributes:
        mirrors: Whether to average over the flips that the checkpoint allows.
        step: The largest distance between windows, as a fraction of their size.
        blends_by_gaussian: Whether a window counts most at its centre, or the same everywhere.
        fallback: Returns the network in float32, if that is to run where `network` overflows.
    """

    trained: Trained
    network: Network
    mirrors: bool = True
    step: float = 0.5
    outputs: tuple[str, ...] = (LABELS,)
    blends_by_gaussian: bool = True
    fallback: Callable[[], Network] | None = None

    @classmethod
    def on(
        cls,
        trained: Trained,
        precision: str,
        device: Device,
        plans: ExecutableCache | None = None,
        **fields: Any,
    ) -> Self:
        """Put the model on a device, or refuse it if it is too large for the device's buffers.

        Of the models that share `plans`, only the one that ran last keeps its working memory.
        """
        on_device = partial(_network, trained, plans or ExecutableCache(device))
        if precision != AUTO:
            return cls(trained, on_device(precision), **fields)
        if not device._is_faster_in_float16:
            return cls(trained, on_device("float32"), **fields)
        in_float32 = cache(partial(on_device, "float32", may_narrow=False))
        return cls(trained, on_device("float16"), fallback=in_float32, **fields)

    def describe(self, batch: Batch) -> dict[str, OutputInfo]:
        """Describe the labels and any probabilities. Outside the crop, all is background."""
        dataset, (samples, _, *size) = self.trained.dataset, batch.arrays[IMAGE].shape
        highest = max(dataset.regions or [dataset.classes - 1])
        scores = (samples, dataset.classes, *size)
        infos = {
            LABELS: OutputInfo((samples, 1, *size), np.min_scalar_type(highest), highest),
            PROBABILITIES: OutputInfo(scores, np.dtype("f4"), None, True, not dataset.regions),
        }
        return {name: infos[name] for name in self.outputs}

    def scales(self, batch: Batch, output: str) -> None:
        """Return None. Only outputs of another size than the input's need scales."""

    def run(
        self, batch: Batch, grids: Mapping[str, Grid], outs: Arrays, progress: Progress
    ) -> Arrays:
        """Fill and return `outs`, with the scores resampled to `grids`.

        Both have every output, since nnU-Net's transforms always crop and resample.
        """
        if self.fallback is None:
            return self._run(batch, grids, outs, progress)
        attempts = over_attempts(progress)
        try:
            return self._run(batch, grids, outs, next(attempts))
        except Float16OverflowError:
            logger.warning(
                "%s overflows in float16, so it runs again in float32.", self.trained.folder
            )
        # Outside the handler, whose traceback holds the first run's memory.
        return replace(self, network=self.fallback())._run(batch, grids, outs, next(attempts))

    def _run(
        self, batch: Batch, grids: Mapping[str, Grid], outs: Arrays, progress: Progress
    ) -> Arrays:
        trained, src = self.trained, batch.arrays[IMAGE]
        requests = {LABELS: Request(None, grids[LABELS], trained.dataset.regions)}
        if PROBABILITIES in self.outputs:
            requests[PROBABILITIES] = requests[LABELS]._replace(
                dtype=np.dtype(np.float32), as_probabilities=True
            )
        axes = spatial_axes(src.ndim - 2)
        flipped = tuple(sorted(axes[axis] for axis in trained.mirror if self.mirrors))
        job = Job(
            self.network,
            {IMAGE: src.shape},
            requests,
            lambda size, window, _: self._windows(size, window, flipped),
        )
        job.run({IMAGE: src}, {**outs, LABELS: outs[LABELS][:, 0]}, None, progress)
        return outs

    def _windows(self, size: Shape, window: Shape, flipped: Shape) -> Windows:
        windows = Windows.like_nnunet(size, window, self.step, flipped)
        if self.blends_by_gaussian:
            return windows
        return replace(windows, gaussian_weights=(*map(np.ones_like, windows.gaussian_weights),))


def _network(
    trained: Trained, plans: ExecutableCache, precision: str, may_narrow: bool = True
) -> Network:
    """Return a model's network in one type of float, or refuse one too large for the device."""

    def trace(batch: int | None, size: Shape) -> Traced:
        build, src, logits = trained.traced(batch or 1, size, precision)
        return Traced(build, {IMAGE: src}, dict.fromkeys(outputs_for(True), logits))

    patch = trained.configuration.patch
    advice = [
        *([f"{option('precision')} float16"] if precision == "float32" and may_narrow else []),
        *(["fewer folds"] if len(trained.folds) > 1 else []),
        "an adapter with more room",
    ]
    remedy = f"The model's patch is {format_shape(patch)}. Use {' or '.join(advice)}."
    network = Network(trace, [IMAGE], patch, True, plans, precision, remedy)
    network.check_sizes()
    return network
