"""`NnUNet`, the public interface to a trained nnU-Net."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, Arrays, as_array
from ..core.checks import error_prefix, flag, one_of
from ..core.device import Device, check_device, default_device, opening_default_device
from ..host.progress import Progress, cancellable, check_progress
from ..pipeline.reading import is_spacing
from .combining.ensemble import Ensemble
from .combining.stages import read_stages
from .folder import Fold
from .predictor import AUTO, PRECISIONS, outputs_for
from .trained import DEFAULT_CHECKPOINT, Trained


class NnUNet:
    """A trained nnU-Net v2 model, with its preprocessing, sliding windows and resampling.

    It takes arrays on nnU-Net's own axes; `Pipeline` takes files and images. Create one with
    `load`. An NnUNet cannot be pickled, so load it in each process.

    Example:
        >>> net = ops.NnUNet.load("Dataset005_Prostate", folds=[0, 1])
        >>> image = np.random.default_rng(0).random((2, 4, 24, 24), np.float32)
        >>> net.predict(image, spacing=(3.6, 0.625, 0.625)).shape
        (4, 24, 24)
    """

    _ensemble: Ensemble

    def __init__(self, *args: NoReturn, **kwargs: NoReturn) -> None:
        raise TypeError("Make an NnUNet with NnUNet.load(folder).")

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        device: Device | None = None,
        folds: Fold | Iterable[Fold] | None = None,
        checkpoint: str = DEFAULT_CHECKPOINT,
        precision: str = AUTO,
        *,
        trust_trainer: bool = False,
    ) -> NnUNet:
        """Load a model folder, without PyTorch and without running code from its checkpoints.

        Args:
            folder: The folder with plans.json, or one up to six levels above it that holds no other
                model. A cascade runs its first stage from the folder beside it, with the same
                folds and checkpoint.
            device: The device to run on. By default `default_device()`.
            folds: The folds to average: numbers, or "all" for the fold of that name. By default,
                each numbered fold that has the checkpoint, or else the fold "all".
            checkpoint: The name of the checkpoint file in each fold.
            precision: The type of the network's floats on the device: "float32", "float16" or
                "auto". That is float16 where the GPU's trial found it faster, and float32
                elsewhere. With "auto", a network that overflows runs again in float32.
            trust_trainer: Accept a model whose trainer is not a known one. The trainer's code is
                not in the folder, so this asserts that it changes only the training, and not the
                network.

        Returns:
            The model, which compiles on its first prediction.

        Raises:
            ValidationError: If an argument is invalid, the folder is damaged, or the model is
                unsupported or too large for the device's buffers.
        """
        with error_prefix("NnUNet"):
            device, precision = check_device(device), one_of("precision", precision, PRECISIONS)
            if not isinstance(folder, str | PathLike):
                raise ValidationError(f"folder is a {type(folder).__name__}; expected a path.")
            with nullcontext() if device else opening_default_device(precision):
                stages = read_stages(Path(folder), folds, checkpoint, trust_trainer)
            net = object.__new__(cls)
            net._ensemble = Ensemble.on([stages], precision, device or default_device())
        return net

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the channels that an image must have, in order."""
        return self._ensemble.trained.dataset.channels

    @property
    def labels(self) -> dict[str, int | tuple[int, ...]]:
        """The label value of each name in dataset.json. A region of several labels has a tuple."""
        labels = self._ensemble.trained.dataset.labels
        return {name: values if len(values) > 1 else values[0] for name, values in labels.items()}

    @property
    def folds(self) -> tuple[Fold, ...]:
        """The folds whose predictions are averaged."""
        return self._ensemble.trained.folds

    @property
    def device(self) -> Device:
        """The device that the model runs on."""
        return self._ensemble.device

    @cancellable
    def predict(
        self,
        image: ArrayLike,
        spacing: ArrayLike,
        mirror: bool = True,
        step: float = 0.5,
        probabilities: bool = False,
        progress: Progress = False,
    ) -> Any:
        """Segment an image, and return the labels on the image's own grid.

        The image is not reoriented, so it must be oriented as the training set was.

        Args:
            image: An array of (C, z, y, x), as nnU-Net's readers give it: a NIfTI's axes in
                reverse. A 2D picture has a z of size 1.
            spacing: The voxel size along z, y and x, in the unit of the training set.
            mirror: Average over the flips that the checkpoint allows, which take up to 8 passes.
            step: The largest distance between neighbouring windows, as a fraction of their size.
            probabilities: Also return the probability of each class or region.
            progress: True for a bar on stderr, or a function of (done, total), which may raise.

        Returns:
            The labels as (z, y, x), in uint8, or in uint16 if a label exceeds 255. With
            `probabilities`, a tuple of the labels and a float32 array of (classes or regions, z, y,
            x).

        Raises:
            ValidationError: If an argument is invalid, or the image or the network's scores hold
                NaN or infinity.
            OutOfMemoryError: If the device has too little memory for one window.
        """
        with error_prefix("NnUNet"):
            array, steps = checked_image(image, self._ensemble.trained), checked_spacing(spacing)
            ensemble = self._ensemble.with_settings(
                mirrors=flag("mirror", mirror),
                step=step,
                outputs=outputs_for(flag("probabilities", probabilities)),
            )
            outputs = ensemble.segment(array, steps, check_progress(progress))
        return as_returned(outputs)

    def __reduce__(self) -> NoReturn:
        raise TypeError("An NnUNet lives on its device. Load its folder in each process.")

    def __repr__(self) -> str:
        return f"<NnUNet {self._ensemble.trained} on {self.device.adapter.name}>"


def checked_image(image: ArrayLike, trained: Trained) -> Array:
    """Return a user's image as an array of (C, z, y, x) that has the model's channels."""
    channels = trained.dataset.channels
    array, count = as_array("image", image), len(channels)
    if array.ndim != 4 or len(array) != count or array.size == 0:
        advice = _advice_on_axes(trained, array.ndim) if array.ndim in (3, 4) else ""
        raise ValidationError(
            f"image has shape {array.shape}; expected ({count}, z, y, x), for the channels "
            f"{', '.join(map(repr, channels))}.{advice}"
        )
    if array.dtype.kind == "c":
        raise ValidationError("image holds complex numbers; expected real ones.")
    return array


def _advice_on_axes(trained: Trained, rank: int) -> str:
    """Return advice on converting arrays from common image libraries to nnU-Net's axes."""
    reader, has_one = trained.configuration.reader, len(trained.dataset.channels) == 1
    if reader == "NaturalImage2DIO":
        return " Move a picture's channels to the front, and give it a z of size 1."
    added = "[None]" if rank == 3 and has_one else ""
    advice = (
        f" nibabel has the axes in reverse, so pass image.T{added} and the zooms reversed, and "
        "take labels.T. An array of SimpleITK or tifffile is (z, y, x) already, and needs only "
        "its channels in front."
    )
    if reader.endswith("WithReorient"):
        advice += (
            " This model also needs the scan turned to RAS first, as by "
            "nibabel.as_closest_canonical, and its labels then lie on that turned scan."
        )
    return advice


def as_returned(outputs: Arrays) -> Any:
    """Return an image's labels as (z, y, x), or a tuple of those and its probabilities."""
    labels, *shares = map(np.ascontiguousarray, outputs.values())
    return (labels[0], *shares) if shares else labels[0]


def checked_spacing(spacing: ArrayLike) -> tuple[float, ...]:
    """Return a user's spacing as three positive numbers."""
    steps = as_array("spacing", spacing)
    if steps.shape != (3,) or not all(map(is_spacing, steps.tolist())):
        raise ValidationError(f"spacing is {spacing!r}; expected 3 positive numbers: z, y and x.")
    return tuple(map(float, steps))
