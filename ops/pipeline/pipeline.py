"""`Pipeline`, the public interface to the whole job."""

from __future__ import annotations

import importlib
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NoReturn

from wgpu_backend.cache import Cache
from wgpu_backend.errors import ValidationError

from ..core.device import (
    Device,
    DeviceSettings,
    check_device,
    default_device,
    opening_default_device,
    shared_device,
)
from ..core.verdicts.choice import expect_model
from ..files.descriptions import logger
from ..host.progress import Progress, cancellable, check_progress
from ..transforms.sample import Sample
from .blueprint import Blueprint, Predictor
from .case import Case
from .result import Result

# Dask unpickles a pipeline for each task. The copies share one Pipeline, so that it compiles once.
PIPELINES_PER_WORKER = 2
_copies: Cache[str, Pipeline] = Cache(PIPELINES_PER_WORKER)
_lock = threading.Lock()


class Pipeline:
    """A model with every step from a scan to its labels, as the commands run it.

    Create one with `load`, and call it on each scan. It can be pickled with its weights, so it can
    be sent to other processes or to a Dask cluster. Each of those runs it on a device of its own.

    Example:
        >>> pipeline = ops.Pipeline.load("Dataset005_Prostate", folds=[0], mirror=False)
        >>> voxels = np.random.default_rng(0).random((24, 24, 4, 2), np.float32)
        >>> result = pipeline(ops.Image(voxels, np.diag([0.625, 0.625, 3.6, 1])))
        >>> result.image.array.shape
        (24, 24, 4)
    """

    _blueprint: Blueprint
    _device: Device | DeviceSettings | None
    _token: str
    _predictors: Cache[Device, Predictor]

    def __init__(self, *args: NoReturn, **kwargs: NoReturn) -> None:
        raise TypeError("Make a Pipeline with Pipeline.load(model).")

    @classmethod
    def load(cls, model: Any, *, device: Device | None = None, **options: Any) -> Pipeline:
        """Load a model, with the options of `wgpu-ops segment` or `run`. This opens no GPU.

        An nnU-Net's plans say how scans are prepared for it. It takes these options:

        | Keyword | Meaning |
        |---|---|
        | `folds`, `checkpoint`, `precision`, `trust_trainer` | As in `NnUNet.load`. |
        | `mirror`, `step` | As in `NnUNet.predict`. `mirror=False` is `--no-mirror`. |
        | `probabilities` | True adds the output "probabilities" to "labels". |
        | `ensemble` | The folders of other models, whose probabilities are averaged with its own. |
        | `postprocess`, `postprocess_file` | True applies its postprocessing.pkl; or name one. |
        | `orient` | How the training set was oriented, such as "LPS", or "stored". |
        | `spacing` | Replaces the scan's own, in millimetres along its axes. |

        "totalsegmentator:TASK" is a task of TotalSegmentator, whose weights are fetched if they are
        missing. It takes the same `precision`, and these flags of `wgpu-ops totalsegmentator`:

        | Keyword | Meaning |
        |---|---|
        | `fast`, `fastest`, `model_size` | Choose a coarser or a "small" model. |
        | `roi_subset` | The names of the only classes to find. |
        | `robust_crop`, `body_seg` | Crop by the model for 3 mm; crop to the body first. |
        | `resampling_order`, `higher_order_resampling` | 0, 1 or 3; True resamples the scores. |
        | `remove_small_blobs` | Drops components of at most so many mm³. True is 200. |
        | `force_split`, `v1_order` | Run the scan in thirds; number labels as version 1 did. |

        An ONNX file does not say how to prepare scans, so these options do, in this order:

        | Keyword | Meaning |
        |---|---|
        | `channel` | The file's channel for the model, by name or number, or a list of them. |
        | `layout` | "channels-first" or "channels-last", if the model leaves that open. |
        | `scan_spacing` | The scan's own, in millimetres along its axes, if it has none or two. |
        | `orient` | Where the network's axes point, such as "RAS". |
        | `nan` | A number that replaces NaN. |
        | `scale` | "none", "minmax", "zscore", or a range such as (-1000, 400) or "1%:99.8%". |
        | `mean`, `std` | Subtracted and divided by: one number, or one for each channel. |
        | `spacing` | The network's: one number of millimetres, or three in the order of `orient`. |
        | `resize` | A size, or True for the model's fixed one. |
        | `pad_to` | Adds zeros up to a multiple of this on each axis. |
        | `window`, `overlap`, `mirror` | As in `Model.run`. `mirror=True` takes all axes. |
        | `precision`, `fast_math`, `max_folded_gib` | As in `Model.load`. |
        | `outputs` | The names of the outputs to compute. By default all. |
        | `keep_channel` | The one channel of scores to keep: its number, or name in a package. |
        | `argmax` | True gives the label of the highest channel. |
        | `sigmoid` | True turns logits into probabilities. |
        | `threshold` | Gives 1 where one channel is above it. True is 0.5, for probabilities. |
        | `instances` | True numbers the connected objects. A number is the least size in voxels. |
        | `names` | The name of each label, such as `{1: "liver"}`. |

        A bioimage.io package states how to prepare images. Of those options it takes `channel`,
        `scan_spacing`, `nan`, and all from `window` on but `overlap`.

        An nnU-Net's result keeps any spacing in the scan's file, so as to lie over it, although
        `spacing` decides the volumes. Only plain arrays may do without `scale`. A range is clipped
        to, and mapped to 0…1.

        All kinds take `axes`, such as "ZCYX", for files that do not name their own, and `series`
        and `max_gib`, as in `read_image`.

        Args:
            model: An nnU-Net's folder, "totalsegmentator:TASK", an ONNX file, a `Model`, or a
                bioimage.io package as a folder, a YAML file or a zip.
            device: The device to run on. By default a Model's own, or else `default_device()`. A
                copy in another process opens one with the same settings.
            **options: The keywords above.

        Returns:
            The pipeline, which compiles on its first run.

        Raises:
            ValidationError: If an option is unknown or invalid, or the model is unreadable or
                unsupported.
            Error: If the model needs a package that is not installed, or cannot be fetched.
        """
        device = check_device(device)
        # The loaders are built from this package, so they are imported only now.
        blueprint = importlib.import_module("..loaders", __package__).load(model, options)
        return cls._of(blueprint, device or getattr(model, "device", None))

    @classmethod
    def _of(cls, blueprint: Blueprint, device: Device | None) -> Pipeline:
        return _pipeline(blueprint, device, uuid.uuid4().hex)

    @cancellable
    def __call__(self, scan: Any, *, progress: Progress = False) -> Result:
        """Read a scan, prepare it, run the network, and bring the outputs back to the scan's grid.

        Args:
            scan: A path, an `Image`, a nibabel or SimpleITK image, or a plain array. Or a list of
                those, one for each channel. Or, for a model of several inputs, a dict of any of
                these by the input's name.
            progress: True for a bar on stderr, or a function of (done, total), which may raise.

        Returns:
            The result.

        Raises:
            ValidationError: If the scan cannot be read or does not suit the model, or labels would
                come from NaN.
            OutOfMemoryError: If the device has too little memory for the scan or for one window.
        """
        progress = check_progress(progress)
        with nullcontext() if self._device else opening_default_device(self._blueprint.precision):
            samples = self._blueprint.read(self._sources_in(scan))
        samples = {name: replace(x, scan=x.scan.in_memory()) for name, x in samples.items()}
        case = self._case(samples)
        return Result(case.run(progress), self._blueprint.outputs[0], case.device)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._device._settings if isinstance(self._device, Device) else self._device
        return _copy, (self._blueprint, settings, self._token)

    def __repr__(self) -> str:
        return f"<Pipeline {self._blueprint.description}>"

    def _sources_in(self, scan: Any) -> dict[str, Sequence[Any]]:
        """Return the channels that a user gave for each input."""
        names = [*self._blueprint.inputs]
        given = scan if isinstance(scan, Mapping) else dict.fromkeys(names[:1], scan)
        if unknown := [name for name in given if name not in names]:
            raise ValidationError(f"there is no input {unknown[0]!r}; the model has {names}.")
        if len(names) > 1 and given is not scan:
            raise ValidationError(f"the model's inputs are {names}, so give a dict of them.")
        return {name: x if isinstance(x, list | tuple) else [x] for name, x in given.items()}

    def _case(self, samples: Mapping[str, Sample]) -> Case:
        """Prepare samples for the network, putting that on the device if it is not there yet."""
        blueprint, given = self._blueprint, self._device or default_device()
        device = given if isinstance(given, Device) else shared_device(given)
        with _lock:
            predictor = self._predictors.get(device, lambda: blueprint.predictor(device))
        for level, text in (note for sample in samples.values() for note in sample.notes):
            logger.log(level, "%s", text)
        prepared = {name: blueprint.inputs[name].prepare(x, device) for name, x in samples.items()}
        steps = blueprint.finishing, blueprint.names, blueprint.instances
        return Case(prepared, predictor, device, *steps)


def _pipeline(blueprint: Blueprint, device: Device | DeviceSettings | None, token: str) -> Pipeline:
    expect_model(blueprint.precision)
    pipeline = object.__new__(Pipeline)
    pipeline._blueprint, pipeline._device, pipeline._token = blueprint, device, token
    pipeline._predictors = Cache(1)  # A device that is lost is replaced by another.
    return pipeline


def _copy(blueprint: Blueprint, settings: DeviceSettings | None, token: str) -> Pipeline:
    """Return this process's copy of a pickled pipeline."""
    with _lock:
        return _copies.get(token, lambda: _pipeline(blueprint, settings, token))
