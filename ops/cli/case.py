"""Runs an ONNX model on the loaded inputs of one case, and writes the results."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import error_prefix
from ..core.splitting import Shape, whole_box
from ..core.tensor_info import TensorInfo
from ..files.image import Image
from ..files.scaling import Scaling
from ..layers.arithmetic import activate
from ..onnx.model import Model
from ..onnx.options import RunOptions
from ..onnx.specs import InputSignature, check_inputs
from ..scans.outputs import Grid, linear_grid
from ..scans.windows import Scale
from . import outputs
from .grids import NetworkGrid
from .inputs import Input, common_image
from .replacing import Replacer
from .reports import described, label_counts, say
from .settings import Settings


@dataclass
class OutputPlan:
    """How one output of the network is brought back to the input's grid.

    Attributes:
        info: The shape and type in which the network gives the output.
        size: The final size of its spatial axes, or None if it is not treated as an image.
        scales: How each spatial axis relates to the input's, if that is known.
        grid: The grid to which the device resamples the output, if it does.
    """

    info: TensorInfo
    size: Shape | None
    scales: Sequence[Scale] | None = None
    grid: Grid | None = None


class Case:
    """One run of an ONNX model, with its inputs brought to the network's grid."""

    def __init__(self, model: Model, inputs: Mapping[str, Input], settings: Settings) -> None:
        self._model, self._runner, self._settings = model, model._runner, settings
        specs = {spec.name: spec for spec in model.inputs}
        grids = {n: NetworkGrid(x, specs[n], settings) for n, x in inputs.items() if x.image}
        if settings.changes_grid and not grids:
            raise ValidationError(
                "no input is an image for this model, so none has a grid to change."
            )
        _check_labelling(model, inputs, settings)
        like = common_image([grid.image for grid in grids.values()]) if grids else None
        self._grid = next((grid for grid in grids.values() if grid.image is like), None)
        self._like = (
            self._grid.source if self._grid else max(inputs.values(), key=lambda x: x.array.ndim)
        )
        arrays = {
            n: grids[n].to_network(model.device) if n in grids else x.array
            for n, x in inputs.items()
        }
        with error_prefix("Model"):
            self._sources = check_inputs(arrays, model.inputs, model.device)

    def run(self, targets: Mapping[str, Path], preview: Path | None, replacer: Replacer) -> None:
        """Check the targets, run the model, write its results and any preview, and report them."""
        options = self._options()
        with error_prefix("Model"):
            feeds = self._runner.feeds(self._sources, options)
            infos = self._runner.infos(feeds, options)
        plans = {name: self._plan(name, info, feeds) for name, info in infos.items()}
        blanks = {n: self._placed(self._blank(n, plan), plan) for n, plan in plans.items()}
        for name, blank in blanks.items():
            outputs.check_writable(targets[name], blank, self._like)
            highest = self._highest_label(name, plans[name])
            replacer.check(targets[name], partial(_array_of, blank), self._like, highest)
        shown = next((n for n, plan in plans.items() if self._grid and plan.size), None)
        if preview and shown is None:
            raise ValidationError("--preview needs an image, and a result that is one.")
        if preview and shown:
            replacer.check(
                preview, lambda: outputs.preview_of(blanks[shown], self._like).array, self._like
            )
        grids = {name: plan.grid for name, plan in plans.items() if plan.grid}
        argmax = any(map(self._gets_argmax, plans))
        with error_prefix("Model"):
            arrays = self._runner.run(
                self._sources, replace(options, argmax=argmax, grids=grids), {}
            )
        results = {name: self._finished(name, arrays[name], plan) for name, plan in plans.items()}
        files = {
            targets[n]: outputs.for_file(targets[n], x, self._like, self._scaling_of(n))
            for n, x in results.items()
        }
        writers: dict[Path, Callable[[Path], None]] = {
            path: outputs.writer(path, result, self._like) for path, result in files.items()
        }
        if preview and shown:
            writers[preview] = outputs.writer(
                preview, outputs.preview_of(results[shown], self._like), self._like
            )
        replacer.write(writers)
        for (path, written), result in zip(files.items(), results.values(), strict=True):
            say(described("wrote", path, outputs.as_stored(path, written, self._like)))
            if not isinstance(result, Image) and result.ndim > 2 and self._settings.changes_grid:
                say("It is no image of the scan, so it has stayed on the network's grid.")
            if (
                isinstance(result, Image)
                and result.array.dtype.kind != "f"
                and result.channels == 1
            ):
                for line in label_counts(result):
                    say(line)

    def _options(self) -> RunOptions:
        settings, window, mirror = self._settings, self._settings.window, self._settings.mirror
        rank = max(len(each.shape) for each in self._sources.values()) - 2
        return RunOptions(
            window=window[0] if window and len(window) == 1 else window,
            overlap=settings.overlap,
            mirror=None if mirror is None else mirror or range(max(rank, 1)),
            progress=sys.stderr.isatty(),
            in_turns=self._grid is not None and not self._like.is_batch,
        )

    def _gets_argmax(self, name: str) -> bool:
        spec = next(spec for spec in self._model.outputs if spec.name == name)
        return self._settings.argmax and self._runner.graph.holds_scores(spec)

    def _highest_label(self, name: str, plan: OutputPlan) -> int | None:
        """Return the highest label that `--argmax` or `--threshold` can give an output, or None."""
        if self._gets_argmax(name):
            return plan.info.shape[1] - 1
        return 1 if self._settings.threshold is not None and plan.info.dtype.kind == "f" else None

    def _plan(self, name: str, info: TensorInfo, feeds: InputSignature) -> OutputPlan:
        grid, shape = self._grid, info.shape
        if self._gets_argmax(name):
            _check_scores(shape, max(feeds.shapes.values(), key=len))
        rank = len(grid.own) if grid else 0
        if not grid or shape[:1] != (grid.samples,) or len(shape) - rank not in (1, 2):
            return OutputPlan(info, None)
        size = shape[-rank:]
        scales = [Scale()] * rank if size == grid.padded else self._runner.scales(feeds, name)
        if scales is None:
            is_as_read = grid.is_unchanged and not self._settings.orient
            return OutputPlan(info, size if is_as_read and grid.samples == 1 else None)
        kept = (
            size if grid.padded == grid.resampled else tuple(map(Scale.of, scales, grid.resampled))
        )
        if min(kept) < 1 or (
            grid.resampled != grid.own and any(each.margin > 0 for each in scales)
        ):
            raise ValidationError(
                f"the network drops a margin of the scan, so {name!r} cannot fill the scan's grid."
            )
        if grid.resampled == grid.own:
            return OutputPlan(info, kept, scales)
        spanned = [float(n * each.factor) for n, each in zip(grid.resampled, scales, strict=True)]
        return OutputPlan(info, grid.own, scales, linear_grid(kept, grid.own, spanned))

    def _blank(self, name: str, plan: OutputPlan) -> Array:
        """Return zeros that stand in for the result in checks. They take no memory."""
        shape, dtype = plan.info.shape, plan.info.dtype
        if plan.size:
            shape = shape[: -len(plan.size)] + plan.size
        if self._settings.threshold is not None and dtype.kind == "f":
            if shape[1:2] != (1,) and not (plan.size and len(shape) == len(plan.size) + 1):
                raise ValidationError(
                    f"--threshold needs one channel, but the output {name!r} has shape "
                    f"{plan.info.shape}. --argmax takes several."
                )
            dtype = np.dtype(np.uint8)
        if self._gets_argmax(name):
            shape, dtype = (shape[0], 1, *shape[2:]), np.dtype(np.uint8)
        return np.broadcast_to(dtype.type(0), shape)

    def _finished(self, name: str, array: Array, plan: OutputPlan) -> Image | Array:
        """Crop an output, apply `--sigmoid` and `--threshold`, and place it on the scan."""
        if self._gets_argmax(name):
            array = array[:, np.newaxis]
        if plan.size:
            array = array[whole_box(array.shape[: -len(plan.size)] + plan.size)]
        settings, holds_scores = self._settings, array.dtype.kind == "f"
        if holds_scores and settings.sigmoid:
            if (
                settings.expects_probabilities
                and array.size
                and 0 <= array.min() <= array.max() <= 1
            ):
                raise ValidationError("the scores lie in 0 to 1 already. Leave out --sigmoid.")
            logits = array.astype(np.float32, copy=False)
            array = activate(logits, "sigmoid", device=self._model.device)
        if holds_scores and settings.threshold is not None:
            array = outputs.thresholded(array, settings.threshold, settings.expects_probabilities)
        return self._placed(outputs.narrowed(array), plan)

    def _placed(self, array: Array, plan: OutputPlan) -> Image | Array:
        """Return an output as an Image on the input's axes, or unchanged if it is no image."""
        if not (self._grid and plan.size):
            return array
        has_channels = array.ndim == len(plan.size) + 2
        image = self._grid.to_image(array if has_channels else array[:, np.newaxis], plan.scales)
        return replace(image, has_channel_axis=has_channels)

    def _scaling_of(self, name: str) -> Scaling | None:
        """Return the input's scaling, to be undone in an output, or None for probabilities."""
        spec = next(spec for spec in self._model.outputs if spec.name == name)
        is_probability = self._settings.sigmoid or self._runner.graph.gives_probabilities(spec)
        return None if is_probability else self._settings.scaling


def _array_of(result: Image | Array) -> Array:
    return result.array if isinstance(result, Image) else result


def _check_labelling(model: Model, inputs: Mapping[str, Input], settings: Settings) -> None:
    """Refuse options that do not suit the model's outputs, and labels from NaN in the inputs."""
    graph, has_threshold = model._runner.graph, settings.threshold is not None
    scores = [spec for spec in model.outputs if graph.holds_scores(spec)]
    if not scores and (has_threshold or settings.sigmoid):
        option = "--threshold" if has_threshold else "--sigmoid"
        raise ValidationError(f"{option} needs scores, but the model gives labels.")
    if settings.sigmoid and any(map(graph.gives_probabilities, scores)):
        raise ValidationError(
            "the model ends in a Sigmoid or Softmax already. Leave out --sigmoid."
        )
    if nans := sum(each.nans for each in inputs.values()):
        gives_labels = any(spec not in scores or graph.threshold_of(spec) for spec in model.outputs)
        if settings.argmax or has_threshold or gives_labels:
            raise ValidationError(
                f"the input has {nans:,} NaN, which give no labels. Replace them with --nan VALUE."
            )
        say(f"It has {nans:,} NaN, which will spread. --nan VALUE replaces them.")


def _check_scores(shape: Shape, src_shape: Shape) -> None:
    """Refuse `--argmax` for an output that lacks several channels on axis 1."""
    is_channels_last = (
        shape[1:-1] in (src_shape[2:], src_shape[1:-1]) and shape[2:] != src_shape[2:]
    )
    if shape[1:2] in ((), (1,)) or (len(shape) > 2 and is_channels_last):
        raise ValidationError(
            f"--argmax needs several channels on axis 1, but the output has shape {shape}. "
            "Write the scores instead, or use --threshold for one channel."
        )
