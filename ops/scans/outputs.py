"""An output of a job: what is blended for it, on which grid it ends, and what its sums take."""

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
from ..layers.interpolation import check_lengths
from .network import Network
from .tiles import Tiles, choose_tile, grain_of
from .windows import Windows, three_axes

SUM_BYTES = 4
SLABS_PER_TILE = 2
# Small tiles close early, and so make the most of a tight budget.
TILES_PER_BUDGET = 16
LEAST_TILE_VOXELS = 2**9


# For each spatial axis, where the result's elements lie among the scores. Any further scores are
# padding, and are dropped. None has more than two taps.
Grid = tuple[Sampling, ...]


def linear_grid(kept: Shape, size: Shape, spanned: Sequence[float]) -> Grid:
    """Return the grid that resamples the first `kept` scores along each axis to `size`.

    The result is as long as `spanned` scores, which is not `kept` where a stride has left a rest.
    """
    grid = []
    for scores, resized, length in zip(kept, size, spanned, strict=True):
        check_lengths(scores, resized)
        grid.append(Sampling.at((np.arange(resized) + 0.5) * (length / resized) - 0.5, scores))
    return tuple(grid)


class Request(NamedTuple):
    """What an output's scores are to become.

    Attributes:
        dtype: That of the scores, or None for their labels.
        grid: If they are cropped or resampled.
        regions: If the channels are regions, which may overlap, the label of each.
        as_probabilities: Whether scores pass through a softmax or, for regions, a sigmoid.
    """

    dtype: np.dtype[Any] | None = None
    grid: Grid | None = None
    regions: Shape = ()
    as_probabilities: bool = False


class Room(NamedTuple):
    """What the tiles of a job's sums must suit, beside their own array."""

    batch: int
    budget: int


class Output:
    """Boxes are of the blended scores."""

    def __init__(
        self,
        network: Network,
        name: str,
        windows: Windows,
        request: Request,
    ) -> None:
        self.windows, self.dtype, self.device = windows, request.dtype, network.device
        self.request = request
        self._features, self.rank = network.features[name], len(network.window)
        self.channels = self._features.ref.info.shape[-1]  # of the sums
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
        """Of the whole result. Labels have no axis for channels."""
        samples, size = self.windows.size[0], self._size[-self.rank :]
        if self.dtype is None:
            return TensorInfo((samples, *size), unsigned(self.label_type))
        return TensorInfo((samples, self.classes, *size), self.dtype)

    @functools.cached_property
    def head(self) -> dict[str, Tensor]:
        return {name: upload(data, self.device) for name, data in self._features.head.items()}

    def with_halo(self, axis: int, part: slice) -> slice:
        """Resampling reads one element past a part."""
        halo = self.samplings[axis - 1].taps - 1 if axis and self.samplings else 0
        return slice(part.start, min(part.stop + halo, self.box[axis].stop))

    def windows_for(self, box: Box) -> list[range]:
        return self.windows.overlapping(tuple(map(self.with_halo, range(len(box)), box)))

    def tiles(self, ranges: Sequence[range], box: Box, out: Any, room: Room) -> Tiles:
        largest = within_buffer(SLABS_PER_TILE * slab_bytes(self.device), self.device)
        affordable = max(
            room.budget // TILES_PER_BUDGET // self._bytes_per_voxel, LEAST_TILE_VOXELS
        )
        result_channels = 1 if self.dtype is None else self.classes

        def fits(tile: Shape) -> bool:
            voxels = math.prod(self.with_halo(a, slice(0, n)).stop for a, n in enumerate(tile))
            widest = max(voxels * self.classes, self.result_voxels(tile) * result_channels)
            return voxels <= affordable and widest * SUM_BYTES <= largest

        chunk = None if self.samplings else chunk_of(out)
        grain = grain_of(chunk, has_channels=len(out.shape) == self.rank + 2)
        tile = choose_tile(self.windows, box, room.batch, grain, fits)
        return Tiles(self.windows, ranges, box, tile, self.with_halo)

    def result_voxels(self, tile: Shape) -> int:
        """Return the most that a tile of this size gives."""
        if not self.samplings:
            return math.prod(tile)
        pairs = zip(self.samplings, tile[1:], strict=True)
        return tile[0] * math.prod(
            min(ceil_div((n + 1) * s.dst_size, s.src_size), s.dst_size) for s, n in pairs
        )

    def peak_bytes(self, ranges: Sequence[range], box: Box, out: Any, room: Room) -> int:
        tiles = self.tiles(ranges, box, out, room)
        return tiles.most_open(room.batch) * tiles.capacity * self._bytes_per_voxel

    @property
    def _bytes_per_voxel(self) -> int:
        return (self.channels + 1) * SUM_BYTES
