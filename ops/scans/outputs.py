"""The outputs of a job: what is blended for each, its final grid, and the memory of its sums."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.plan import Fault
from ..core.splitting import Box, Shape, ceil_div, whole_box
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..graph.labels import score_fault, stored_label_type, unsigned
from ..host.sources import chunk_of, slab_bytes, upload, within_buffer
from ..kernels.windows import Sampling
from ..layers.resampling import check_lengths
from .network import Network
from .tiles import Tiles, choose_tile, grain_of
from .windows import Windows, three_axes

SUM_BYTES = 4
SLABS_PER_TILE = 2
# Small tiles close early, and so make the most of a tight budget.
TILES_PER_BUDGET = 16
LEAST_TILE_VOXELS = 2**9


# For each spatial axis, where the result's elements lie among the scores. Any further scores are
# padding, and are dropped. No Sampling has more than two taps.
Grid = tuple[Sampling, ...]


def linear_grid(kept: Shape, size: Shape, spanned: Sequence[float]) -> Grid:
    """Return the grid that linearly resamples the first `kept` scores along each axis to `size`.

    The result spans the length of `spanned` scores. That differs from `kept` where the network's
    stride does not divide the input's size.
    """
    grid = []
    for scores, resized, length in zip(kept, size, spanned, strict=True):
        check_lengths(scores, resized)
        grid.append(Sampling.at((np.arange(resized) + 0.5) * (length / resized) - 0.5, scores))
    return tuple(grid)


class Request(NamedTuple):
    """The form in which an output is wanted: scores, probabilities or labels, and on which grid.

    Attributes:
        dtype: The type of the scores, or None to get labels.
        grid: The grid of the result, if the scores are cropped or resampled.
        regions: The label of each channel, if the channels are regions, which may overlap.
        as_probabilities: Whether scores pass through a softmax or, for regions, a sigmoid.
    """

    dtype: np.dtype[Any] | None = None
    grid: Grid | None = None
    regions: Shape = ()
    as_probabilities: bool = False


class TileLimits(NamedTuple):
    """The constraints on the tiles of a job's sums: windows per batch, and a budget in bytes."""

    batch: int
    budget: int


class Output:
    """One output of a job: its windows, its result's shape and type, and the tiling of its sums.

    Boxes are in the coordinates of the blended scores, before any resampling.
    """

    def __init__(self, network: Network, name: str, windows: Windows, request: Request) -> None:
        self.windows, self.dtype, self.device = windows, request.dtype, network.device
        self.request = request
        self._features, self.rank = network.features[name], len(network.window)
        self.channels = self._features.ref.info.shape[-1]  # the channels that are blended
        self.classes = network.outputs[name].info.shape[-1]
        self.label_type = stored_label_type(1 + max(request.regions or [self.classes - 1]))
        self.score_fault = score_fault(network.precision) if self.dtype is None else Fault.NONE
        grid = request.grid or ()
        kept = three_axes(tuple(each.src_size for each in grid) or windows.size[1:])
        self._size = three_axes(tuple(each.dst_size for each in grid) or kept)
        self.box = whole_box((windows.size[0], *kept))
        is_resampled = kept != self._size or any(each.taps > 1 for each in grid)
        self.samplings = (*[Sampling()] * (3 - len(grid)), *grid) if is_resampled else ()

    @property
    def info(self) -> TensorInfo:
        """The shape and type of the whole result. Labels have no channel axis."""
        samples, size = self.windows.size[0], self._size[-self.rank :]
        if self.dtype is None:
            return TensorInfo((samples, *size), unsigned(self.label_type))
        return TensorInfo((samples, self.classes, *size), self.dtype)

    @functools.cached_property
    def head(self) -> dict[str, Tensor]:
        """The weights and bias to apply after blending, on the device. There may be none."""
        return {name: upload(data, self.device) for name, data in self._features.head.items()}

    def with_halo(self, axis: int, part: slice) -> slice:
        """Extend a slice of an axis by the one further element that resampling may read."""
        halo = self.samplings[axis - 1].taps - 1 if axis and self.samplings else 0
        return slice(part.start, min(part.stop + halo, self.box[axis].stop))

    def windows_for(self, box: Box) -> list[range]:
        """Return the range of window numbers, along each axis, that a box and its halo need."""
        return self.windows.overlapping(tuple(map(self.with_halo, range(len(box)), box)))

    def tiles(self, ranges: Sequence[range], box: Box, out: Any, limits: TileLimits) -> Tiles:
        """Divide a box into tiles for its sums, to suit the budget and the chunks of `out`."""
        largest = within_buffer(SLABS_PER_TILE * slab_bytes(self.device), self.device)
        tile_bytes = limits.budget // TILES_PER_BUDGET
        affordable = max(tile_bytes // self._bytes_per_voxel, LEAST_TILE_VOXELS)
        result_channels = 1 if self.dtype is None else self.classes

        def fits(tile: Shape) -> bool:
            voxels = math.prod(self.with_halo(a, slice(0, n)).stop for a, n in enumerate(tile))
            widest = max(voxels * self.classes, self.result_voxels(tile) * result_channels)
            return voxels <= affordable and widest * SUM_BYTES <= largest

        chunk = None if self.samplings else chunk_of(out)
        grain = grain_of(chunk, has_channels=len(out.shape) == self.rank + 2)
        tile = choose_tile(self.windows, box, limits.batch, grain, fits)
        return Tiles(self.windows, ranges, box, tile, self.with_halo)

    def result_voxels(self, tile: Shape) -> int:
        """Return the most result voxels that a tile of this size gives after resampling."""
        if not self.samplings:
            return math.prod(tile)
        pairs = zip(self.samplings, tile[1:], strict=True)
        sizes = (min(ceil_div((n + 1) * s.dst_size, s.src_size), s.dst_size) for s, n in pairs)
        return tile[0] * math.prod(sizes)

    def peak_bytes(self, ranges: Sequence[range], box: Box, out: Any, limits: TileLimits) -> int:
        """Return the most bytes that the sums of a box take at once."""
        tiles = self.tiles(ranges, box, out, limits)
        return tiles.most_open(limits.batch) * tiles.capacity * self._bytes_per_voxel

    @property
    def _bytes_per_voxel(self) -> int:
        return (self.channels + 1) * SUM_BYTES
