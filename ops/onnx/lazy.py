"""Maps a Model over the chunks of Dask arrays. Each worker compiles it once, for its own device."""

import functools
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np

from wgpu_backend.cache import Cache
from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, Arrays, as_array
from ..core.checks import error_prefix
from ..core.device import DeviceSettings, shared_device
from ..core.splitting import Shape, ceil_div, round_up, runs, shape_of, whole_box, with_axis
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..host.lazy import chunked_by
from ..host.sources import Source, as_declared, is_dask, loaded, new_result
from ..scans.job import Job
from ..scans.windows import spatial_axes, three_axes
from .nodes import OnnxGraph
from .options import LoadOptions, RunOptions
from .runner import Runner
from .specs import InputSignature
from .tracing import Tracer

# The windows across a chunk's borders run for its neighbours too, so a chunk spans several.
WINDOWS_PER_CHUNK = 3
MODELS_PER_WORKER = 2

_runners: Cache[tuple[str, object], Runner] = Cache(MODELS_PER_WORKER)
_runners_lock = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """A picklable description of a Model, from which each Dask worker rebuilds it."""

    token: str
    graph: OnnxGraph
    options: LoadOptions
    settings: DeviceSettings

    def runner(self) -> Runner:
        """Return this process's Runner for the model, creating it on first use."""
        device = shared_device(self.settings)
        key = self.token, device
        with _runners_lock:
            return _runners.get(key, lambda: Runner(Tracer(self.graph, self.options), device))


def lazily(runner: Runner, inputs: Mapping[str, Source], options: RunOptions) -> dict[str, Any]:
    """Return the model's outputs as Dask arrays, without computing them."""
    if any(isinstance(data, Tensor) for data in inputs.values()):
        raise ValidationError("a Tensor cannot travel to Dask's workers. Give lazy=True arrays.")
    tracer, token = runner.tracer, f"model-{uuid.uuid4().hex}"
    recipe = Recipe(token, tracer.graph, tracer.options, runner.device._settings)
    # One key, so that the weights travel once to each worker.
    shared = dask.delayed(recipe, name=token, traverse=False)
    feeds = runner.feeds(inputs, options)
    arrays: Any = {n: x if is_dask(x) else dask.array.asarray(x) for n, x in inputs.items()}
    infos = runner.infos(feeds, options)
    if not options.has_windows or any(0 in info.shape for info in infos.values()):
        whole = dask.delayed(functools.partial(_compute_whole, options), pure=False)(shared, arrays)
        return {n: dask.array.from_delayed(whole[n], x.shape, x.dtype) for n, x in infos.items()}
    job = runner.slider.job(feeds, options)
    others = {n: np.array(loaded(n, inputs[n])) for n in feeds.shapes if n not in job.inputs}
    results = {}
    for name, info in infos.items():
        cuts = _cuts(job, name, arrays[next(iter(job.inputs))].chunksize)
        scans = [_regrouped(arrays[scan], job, scan, name, cuts) for scan in job.inputs]
        rank, has_channels = job.outputs[name].rank, len(info.shape) == scans[0].ndim
        samples, *spatial = (shape_of(tuple(along)) for along in cuts)
        chunks = (samples, (info.shape[1] if has_channels else 1,), *spatial[-rank:])
        task = Task(feeds, others, options, name, info.dtype, cuts, chunks[1])
        meta = np.empty((0,) * len(chunks), info.dtype)
        result = dask.array.map_blocks(
            task, shared, *scans, chunks=chunks, meta=meta, name=f"{name}-{token}"
        )
        results[name] = result if has_channels else result[:, 0]
    return results


def _compute_whole(options: RunOptions, recipe: Recipe, inputs: Arrays) -> dict[str, Any]:
    with error_prefix("Model"):
        return recipe.runner().run(inputs, options, {})


def _cuts(job: Job, output: str, chunk: Shape) -> list[list[slice]]:
    """Return the slices of an output's chunks along each axis of `Windows`.

    Their sizes are multiples of the input's `chunk`, scaled to the output.
    """
    own, whole = job.outputs[output].windows, job.windows
    chunk = (chunk[0], *three_axes(chunk[2:]))
    cuts = []
    for axis, size in enumerate(own.size):
        grain = ceil_div(chunk[axis] * size, whole.size[axis])
        width = round_up(own.window[axis] * (WINDOWS_PER_CHUNK if axis else 1), grain)
        cuts.append([slice(start, start + count) for start, count in runs(size, width)])
    return cuts


def _regrouped(
    array: Any, job: Job, name: str, output: str, cuts: Sequence[Sequence[slice]]
) -> Any:
    """Rechunk an input so that each chunk holds all that one output chunk's windows read."""
    whole, array = whole_box(job.outputs[output].windows.size), array.rechunk({1: -1})
    for axis, own in (0, 0), *zip(spatial_axes(array.ndim - 2), range(2, array.ndim), strict=True):
        ranges = (job.ranges({output: with_axis(whole, axis, part)}) for part in cuts[axis])
        parts = [(job.inputs[name].bounding_box(each)[axis],) for each in ranges]
        array = chunked_by(parts, array, own)
    return array


@dataclass(frozen=True)
class Task:
    """A Dask task that computes one chunk of an output, always with a channel axis."""

    feeds: InputSignature
    others: Arrays
    options: RunOptions
    output: str
    dtype: np.dtype[Any]
    cuts: Sequence[Sequence[slice]]
    channels: Shape

    def __call__(self, recipe: Recipe, *chunks: Any, block_id: Shape = ()) -> Array:
        """Compute the output chunk at `block_id` from the matching chunk of each scan."""
        sample, _, *place = block_id
        index = (sample, *(0,) * (3 - len(place)), *place)
        box = tuple(along[number] for along, number in zip(self.cuts, index, strict=True))
        samples, *size = shape_of(box)
        out = new_result(TensorInfo((samples, *self.channels, *size[-len(place) :]), self.dtype))
        with error_prefix("Model"):
            job, scans = recipe.runner().slider.job(self.feeds, self.options), {}
            specs = {spec.name: spec for spec in recipe.graph.inputs}
            for name, chunk in zip(job.inputs, chunks, strict=True):
                array = as_array(name, chunk)
                scans[name] = as_declared(name, array, TensorInfo(array.shape, specs[name].dtype))
            outs, boxes = {self.output: out}, {self.output: box}
            job.run({**scans, **self.others}, outs, self.options.budget, False, boxes)
        return out
