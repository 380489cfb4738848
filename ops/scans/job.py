"""Runs a network over the windows of a scan, and blends its results on the device."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from wgpu_backend.errors import OutOfMemoryError, ValidationError

from ..core.splitting import Box, Shape, ceil_div, shape_of
from ..core.tensor import tensors_among
from ..graph.executable import Steps
from ..graph.plans import out_of_memory_advice
from ..host.progress import Progress
from ..host.results import ResultQueue
from ..host.sources import Source, loaded
from .feed import Feed
from .network import Network, format_shape
from .outputs import Output, Request, TileLimits
from .sums import Sums
from .windows import SPATIAL_AXES, Extent, Scale, Windows, three_axes

# The default bytes for the sums, if the device has room for them.
DISCRETE_BUDGET, SHARED_BUDGET = 2**32, 2**30
# The sums' share of the room beside the network. The rest is for the scan and the results.
SHARE_FOR_SUMS = 3 / 4
LEAST_BATCH = 8
# Past the budget, the scan is split into parts, down to 1 / PARTS_PER_WINDOW of a window's width.
PARTS_PER_WINDOW = 2

Boxes = Mapping[str, Box]  # a box of each output, by name
# Lays windows over a scan, given its size, the window, and the extents of the outputs.
Placing = Callable[[Shape, Shape, Sequence[Extent]], Windows]


class Job:
    """The plan for running a network over a scan, which needs only the scan's shape.

    Shapes and boxes are (samples, depth, height, width), as in `windows.py`.

    Args:
        network: The network to run on each window.
        shapes: The shape of each input that is cut into windows, as (N, C, ...).
        requests: What to produce for each output that is wanted.
        place: The function that lays the windows over the scan.
    """

    def __init__(
        self,
        network: Network,
        shapes: Mapping[str, Shape],
        requests: Mapping[str, Request],
        place: Placing,
    ) -> None:
        self.network, self.device = network, network.device
        samples, size = max(shape[0] for shape in shapes.values()), next(iter(shapes.values()))[2:]
        together = 1 if network.takes_one_sample else max(samples, 1)

        def extent_of(name: str) -> Extent:
            per_sample = Scale(Fraction(network.outputs[name].info.shape[0], together))
            spatial = network.extent(name, size)
            return Extent((per_sample.of(samples), *spatial.size), (per_sample, *spatial.scales))

        extents = {name: extent_of(name) for name in requests}
        window = (together, *three_axes(network.window))
        self.windows = place((samples, *three_axes(size)), window, [*extents.values()])
        self.inputs = {
            name: self.windows.over((shape[0], *three_axes(size)), network.samples_of(name))
            for name, shape in shapes.items()
        }
        self.outputs = {
            name: Output(network, name, self.windows.scaled(extents[name]), request)
            for name, request in requests.items()
        }
        for name, output in self.outputs.items():
            if min(output.windows.size[1:]) < 1:
                raise ValidationError(
                    f"the scan is {format_shape(size)}, which leaves nothing of the "
                    f"output {name!r}."
                )
        starts, (_, *order) = self.windows.starts, self.windows.order
        across = math.prod(len(starts[axis]) for axis in order[1:]) * len(self.windows.flips)
        total = across * len(starts[0]) * len(starts[order[0]])
        # The batch size depends neither on a long scan's length, nor on which part is computed.
        self.batch = network.batch_for(min(max(across, LEAST_BATCH), total))

    def ranges(self, boxes: Boxes) -> list[range]:
        """Return the range of window numbers, along each axis, that the outputs' boxes need."""
        each = [self.outputs[name].windows_for(box) for name, box in boxes.items()]
        axes = zip(*each, strict=True)
        return [range(min(r.start for r in axis), max(r.stop for r in axis)) for axis in axes]

    def run(
        self,
        inputs: Mapping[str, Source],
        outs: Mapping[str, Any],
        budget: int | None,
        progress: Progress,
        boxes: Boxes | None = None,
    ) -> None:
        """Run the network over the windows, and write the blended results to `outs`.

        If the device runs out of memory, the run starts again with the scan in smaller parts.

        Args:
            inputs: The network's inputs, by name.
            outs: The array or Tensor to fill for each output.
            budget: The bytes that the sums may take, or None for the device's default.
            progress: True for a bar on stderr, or a function of (done, total), which may raise.
            boxes: The box of each output to compute, by default all of it. `outs` then hold only
                these boxes, and the scans only what the boxes' windows read.
        """
        boxes = boxes or {name: self.outputs[name].box for name in outs}
        if any(0 in shape_of(box) for box in boxes.values()):
            return
        with self.device._manager.lock, out_of_memory_advice(self.network.remedy):
            self.network.executable(self.batch).in_place()
            spare = self.device._manager.pool.spare_bytes()
        most = DISCRETE_BUDGET if self.device.adapter.kind == "discrete" else SHARED_BUDGET
        budget = budget or int(min(most, SHARE_FOR_SUMS * spare))
        while True:
            parts = self._parts(boxes, outs, budget)
            try:
                with out_of_memory_advice(self.network.remedy):
                    _Run(self, inputs, outs, boxes, budget).compute(parts, progress)
                return
            except OutOfMemoryError:
                if parts.are_smallest:
                    raise
            budget = parts.nbytes // 2  # The device has less to spare.

    def _parts(self, boxes: Boxes, outs: Mapping[str, Any], budget: int) -> "_Parts":
        """Split the boxes into the fewest parts whose sums fit the budget, or else the smallest."""
        size = shape_of(self.windows.bounding_box(self.ranges(boxes)))
        window, counts = self.windows.window, [1] * len(size)

        def nbytes(part: Boxes) -> int:
            ranges, limits = self.ranges(part), TileLimits(self.batch, budget)
            return sum(self.outputs[n].peak_bytes(ranges, part[n], outs[n], limits) for n in part)

        def width(axis: int) -> float:
            """Return a part's width along an axis, in windows.

            The swept axis counts as 1 at most: cutting it helps only once the others are narrow.
            """
            windows = size[axis] / counts[axis] / window[axis]
            return min(windows, 1) if axis == self.windows.order[1] else windows

        while True:
            wide = [axis for axis in SPATIAL_AXES if PARTS_PER_WINDOW * width(axis) > 1]
            axes = [axis for axis in wide if counts[axis] < size[axis]]
            parts, most = [*_cut(boxes, counts)], 0
            for part in parts:
                if (most := max(most, nbytes(part))) > budget:
                    break
            if most <= budget or not axes:
                return _Parts(parts, most, are_smallest=not axes)
            axis = max(axes, key=width)
            counts[axis] = min(counts[axis] + ceil_div(counts[axis], 4), size[axis])


class _Parts(NamedTuple):
    """The parts of a scan that are computed one after another."""

    boxes: list[Boxes]
    nbytes: int  # the most that the sums of one part take
    are_smallest: bool  # whether they cannot be split further


def _cut(boxes: Boxes, counts: Sequence[int]) -> Iterator[Boxes]:
    """Split each box evenly into `counts` parts along each axis, and yield the nonempty parts."""

    def share(part: slice, number: int, count: int) -> slice:
        size = part.stop - part.start
        return slice(*(part.start + size * n // count for n in (number, number + 1)))

    for index in itertools.product(*map(range, counts)):
        cut = {name: tuple(map(share, box, index, counts)) for name, box in boxes.items()}
        if part := {name: box for name, box in cut.items() if 0 not in shape_of(box)}:
            yield part


class _Run:
    """One attempt at a job. The host reads, enqueues and collects while the device works."""

    def __init__(
        self,
        job: Job,
        inputs: Mapping[str, Source],
        outs: Mapping[str, Any],
        boxes: Boxes,
        budget: int,
    ) -> None:
        self._job, self._inputs, self._outs, self._boxes = job, inputs, outs, boxes
        self._tile_limits = TileLimits(job.batch, budget)
        self._whole = {n: loaded(n, data) for n, data in inputs.items() if n not in job.inputs}
        self._deliveries = ResultQueue(job.device)
        for tensor in tensors_among(inputs).values():
            self._deliveries.depend_on(tensor._storage.reports)

    def compute(self, parts: _Parts, progress: Progress) -> None:
        """Compute all parts. Report the finished windows, or steps within them."""
        job = self._job
        counts = [job.windows.count(job.ranges(part)) for part in parts.boxes]
        batches = sum(ceil_div(count, job.batch) for count in counts)
        with job.device._manager.lock:
            executable = job.network.executable(job.batch)
        with executable.reporting(progress, batches, sum(counts), "window") as (steps, advance):
            self._deliveries.heartbeat = steps.at_once if steps else advance
            for part in parts.boxes:
                for count in self._batches(part, steps):
                    self._deliveries.end_turn(advance, count)
            self._deliveries.finish()

    def _batches(self, part: Boxes, steps: Steps | None) -> Iterator[int]:
        """Enqueue one batch after another, and yield how many windows each has."""
        job, ranges, held = self._job, self._job.ranges(part), self._job.ranges(self._boxes)
        feeds, sums = {}, {}
        for name, own in job.inputs.items():
            source, box = self._inputs[name], own.bounding_box(held)
            feeds[name] = Feed(name, source, own, ranges, box, job.batch, job.device)
        for name, box in part.items():
            output, out = job.outputs[name], self._outs[name]
            tiles = output.tiles(ranges, box, out, self._tile_limits)
            sums[name] = Sums(output, tiles, out, self._boxes[name])
        windows = job.windows.in_order(ranges)
        while batch := [*itertools.islice(windows, job.batch)]:
            # Without the lock, since reading a Dask array may use the device from other threads.
            for feed in feeds.values():
                feed.load(batch)
            with job.device._manager.lock:
                executable = job.network.executable(job.batch)
                patches, features = executable.in_place()
                for name, feed in feeds.items():
                    feed.cut(patches[name], len(batch))
                self._deliveries.depend_on(executable.enqueue(self._whole, steps))
                for name, each in sums.items():
                    each.add(batch, features[name])
            for each in sums.values():
                each.deliver(self._deliveries)
            yield len(batch)
