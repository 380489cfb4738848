"""Reads and checks everything in a model folder. Needs no device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Arrays
from ..core.checks import flag
from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo, is_real
from ..core.vocabulary import invalid, setting
from ..graph.builder import GraphBuilder
from ..graph.functions import concatenate
from ..graph.graph import Ref
from ..graph.value import Value, elementwise
from .architecture import is_known_trainer
from .checkpoint import read_checkpoint
from .configuration import Configuration
from .dataset import Dataset
from .fields import Fields
from .folder import Fold, find_checkpoints, find_model, format_folds
from .unet import check_finite, mean_of_folds

DEFAULT_CHECKPOINT = "checkpoint_final.pth"


@dataclass(frozen=True)
class Trained:
    """The checked contents of a model folder.

    Attributes:
        weights: Each fold's weights, by the path of its checkpoint.
        mirror: The axes of the patch that may be flipped.
        trainer: The name of the class that trained it.
    """

    folder: Path
    dataset: Dataset
    configuration: Configuration
    folds: tuple[Fold, ...]
    weights: dict[Path, Arrays]
    mirror: Shape
    trainer: str = ""

    @classmethod
    def read(
        cls, given: Path, folds: object, checkpoint: str, trusts_trainer: bool = False
    ) -> Self:
        """Find and read the model at or beneath `given`, and check that it can run.

        The folds must be trained alike, with finite weights that fit the plans. The trainer must be
        known or trusted.
        """
        if not isinstance(checkpoint, str):
            raise invalid("checkpoint", checkpoint, "a file's name")
        trusts_trainer = flag("trust_trainer", trusts_trainer)
        try:
            folder = find_model(given)
            paths = find_checkpoints(folder, folds, checkpoint)
        except OSError as error:
            raise ValidationError(f"{error.filename} cannot be read: {error.strerror}.") from None
        plans = Fields.read(folder / "plans.json")
        dataset = Dataset.of(Fields.read(folder / "dataset.json"))
        first_path, *others = paths.values()
        first = read_checkpoint(first_path)
        configuration = Configuration.of(
            plans, first.configuration, len(dataset.channels), first.trainer
        )
        axes = range(len(configuration.patch))
        if len(set(first.mirror).intersection(axes)) < len(first.mirror):
            raise ValidationError(
                f"{first_path} allows mirroring along {first.mirror}; expected some of {(*axes,)}."
            )
        weights = {first_path: first.weights}
        for path in others:
            weights[path], *settings = read_checkpoint(path)
            if settings != [*first[1:]]:
                raise ValidationError(
                    f"the folds were not trained alike: the configuration, trainer and mirroring "
                    f"are {first[1:]} in {first_path}, and {(*settings,)} in {path}."
                )
        trained = cls(
            folder, dataset, configuration, (*paths,), weights, first.mirror, first.trainer
        )
        is_known = is_known_trainer(first.trainer)
        try:
            trained.traced(1, configuration.patch, "float32")  # which shows whether the weights fit
        except ValidationError as error:
            cause = f" Its trainer {first.trainer!r} may build a network of its own."
            raise ValidationError(f"{error}{'' if is_known else cause}") from None
        if not (is_known or trusts_trainer):
            raise ValidationError(
                f"the trainer {first.trainer!r} is not one of nnU-Net's own, and its code is not "
                "in the folder. If it changes the network, the labels would be wrong. If it "
                f"changes only the training, say so with {setting('trust_trainer', True)}."
            )
        for path, arrays in weights.items():
            check_finite(path, arrays, configuration.architecture)
        return trained

    @property
    def files(self) -> list[Path]:
        """The paths of plans.json, dataset.json and the checkpoints."""
        return [self.folder / "plans.json", self.folder / "dataset.json", *self.weights]

    def traced(self, batch: int, size: Shape, precision: str) -> tuple[GraphBuilder, Ref, Value]:
        """Build the graph for `batch` windows, and return its builder, input and logits.

        In a cascade, the input has the previous stage's labels as one more channel.
        """
        build = GraphBuilder(precision, fast_math=True)
        is_later_stage = bool(self.configuration.previous_stage)
        channels = len(self.dataset.channels) + is_later_stage
        src = Ref.new(TensorInfo((batch, channels, *size), np.float32))
        image = Value.of(build, src)
        image = _with_one_hot(image, self.dataset.foreground) if is_later_stage else image
        architecture, classes = self.configuration.architecture, self.dataset.classes
        return build, src, mean_of_folds(image, architecture, classes, self.weights)

    def checked_step(self, step: float) -> float:
        """Check that `step` moves a window by at least a voxel and at most its size; return it."""
        least = 1 / min((size for size in self.configuration.patch if size > 1), default=1)
        if isinstance(step, bool) or not is_real(step, least, 1):
            raise invalid("step", step, f"a share of the patch, from {least:.3g} to 1")
        return float(step)

    def __str__(self) -> str:
        folds = "folds" if self.folds[1:] else "fold"
        return f"{self.configuration.name}, {folds} {format_folds(self.folds)}"


def _with_one_hot(src: Value, labels: Shape) -> Value:
    """One-hot encode the last input channel, which holds the previous cascade stage's labels.

    This happens for each window, so that those channels never exist for a whole scan.
    """
    last = src.shape[1] - 1
    wanted = src.new_constant(np.array(labels, np.int32).reshape(1, -1, *[1] * (src.rank - 2)))
    one_hot = elementwise(
        lambda found, label: found.as_kind("i").equal(label).as_kind("f"),
        src.sliced({1: slice(last, last + 1)}),
        wanted,
        dtype=src.dtype,
    )
    return concatenate([src.sliced({1: slice(0, last)}), one_hot], 1)
