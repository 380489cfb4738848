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
from ..graph.graph import Ref
from ..graph.value import Value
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
    """

    folder: Path
    dataset: Dataset
    configuration: Configuration
    folds: tuple[Fold, ...]
    weights: dict[Path, Arrays]
    mirror: Shape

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
        trained = cls(folder, dataset, configuration, (*paths,), weights, first.mirror)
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
        """Build the graph for `batch` windows, and return its builder, input and logits."""
        build = GraphBuilder(precision, fast_math=True)
        src = Ref.new(TensorInfo((batch, len(self.dataset.channels), *size), np.float32))
        architecture, classes = self.configuration.architecture, self.dataset.classes
        return build, src, mean_of_folds(Value.of(build, src), architecture, classes, self.weights)

    def checked_step(self, step: float) -> float:
        """Check that `step` moves a window by at least a voxel and at most its size; return it."""
        least = 1 / min((size for size in self.configuration.patch if size > 1), default=1)
        if isinstance(step, bool) or not is_real(step, least, 1):
            raise invalid("step", step, f"a share of the patch, from {least:.3g} to 1")
        return float(step)

    def __str__(self) -> str:
        folds = "folds" if self.folds[1:] else "fold"
        return f"{self.configuration.name}, {folds} {format_folds(self.folds)}"
