"""Runs a prediction: preprocessing, then a sliding-window job that turns scores into labels."""

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..core.splitting import Shape
from ..graph.plans import ExecutableCache
from ..host.progress import Progress
from ..scans.job import Job
from ..scans.network import Network, Traced, format_shape
from ..scans.outputs import Request
from ..scans.windows import Windows, spatial_axes
from .preprocessing import Preprocessing
from .resampling import Spacing
from .trained import Trained

# The name of the network's input, and a name for its logits for each result that they become.
IMAGE, LABELS, PROBABILITIES = "image", "labels", "probabilities"


class Predictor:
    """A trained model on one device, ready to segment images."""

    def __init__(self, trained: Trained, precision: str, device: Device) -> None:
        self.trained, self.device, self._precision = trained, device, precision
        patch = self._patch = trained.configuration.patch
        advice = [
            *(["precision float16"] if precision == "float32" else []),
            *(["fewer folds"] if trained.folds[1:] else []),
            "an adapter with more room",
        ]
        remedy = f"The model's patch is {format_shape(patch)}. Use {' or '.join(advice)}."
        self._network = Network(
            self._trace, [IMAGE], patch, True, ExecutableCache(device), precision, remedy
        )
        self._network.check_sizes()

    def predict(
        self,
        image: Array,
        spacing: Spacing,
        mirror: bool,
        step: float,
        with_probabilities: bool,
        progress: Progress,
    ) -> tuple[Array, Array | None]:
        """Return an image's labels, and its probabilities or None, from checked arguments."""
        dataset, configuration, rank = (
            self.trained.dataset,
            self.trained.configuration,
            len(self._patch),
        )
        preprocessing = Preprocessing(image, spacing, configuration, self.device)
        src = self._as_samples(preprocessing.for_network())

        requests = {LABELS: Request(None, preprocessing.inverse_grid[-rank:], dataset.regions)}
        if with_probabilities:
            requests[PROBABILITIES] = requests[LABELS]._replace(
                dtype=np.dtype(np.float32), as_probabilities=True
            )
        flipped = tuple(sorted(spatial_axes(rank)[axis] for axis in self.trained.mirror if mirror))
        job = Job(
            self._network,
            {IMAGE: src.shape},
            requests,
            lambda size, window, _: Windows.like_nnunet(size, window, step, flipped),
        )

        # Outside the crop, all is background.
        results = {LABELS: np.zeros((1, *image.shape[1:]), job.outputs[LABELS].info.dtype)}
        if with_probabilities:
            results[PROBABILITIES] = np.zeros((dataset.classes, *image.shape[1:]), np.float32)
            results[PROBABILITIES][0] = not dataset.regions
        order, crop = (
            (0, *(1 + axis for axis in configuration.axes)),
            (slice(None), *preprocessing.crop),
        )
        outs = {name: self._as_samples(x.transpose(order)[crop]) for name, x in results.items()}
        job.run({IMAGE: src}, outs, None, progress)
        return results[LABELS][0], results.get(PROBABILITIES)

    def _as_samples(self, volume: Array) -> Array:
        """View (C, z, y, x) as the network takes it: one volume, or a sample for each slice."""
        return volume[np.newaxis] if len(self._patch) == 3 else volume.swapaxes(0, 1)

    def _trace(self, batch: int | None, size: Shape) -> Traced:
        build, src, logits = self.trained.traced(batch or 1, size, self._precision)
        return Traced(build, {IMAGE: src}, dict.fromkeys((LABELS, PROBABILITIES), logits))
