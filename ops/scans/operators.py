"""The Ops that cut a batch of windows from a scan's tiles, and blend the results into tiles."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ..core.op import Op
from ..core.plan import Clear, Memory, Params, PlanBuilder, Range, Ranges, Shader, float_bits
from ..core.splitting import Shape, blocks, dense_strides
from ..kernels.strided import PLAIN_TYPES, View, block_that_fits

# The size of the Params in scans/windows.wgsl: its fixed fields, and each window's entry.
FIXED_BYTES, BYTES_PER_MEMBER = 128, 32
WEIGHT_BYTES = 4


class WindowInTile(NamedTuple):
    """A window that overlaps a tile: its batch slot, its corner in the tile, and flipped axes."""

    slot: int
    corner: Shape
    flipped: Shape


class TilePiece(NamedTuple):
    """The box of a tile that one dispatch covers, and the windows that may overlap it.

    The box's axes are (samples, depth, height, width, loads), where a load is one or more channels.
    """

    corner: Shape
    size: Shape
    members: Sequence[WindowInTile]


@dataclass(frozen=True)
class TileTransferOp(Op):
    """The base of the Ops that move data between a tile and a batch of windows.

    Both tensors have five axes, and dst is changed in place.

    Attributes:
        window: The window's size, as (samples, depth, height, width).
        members: The windows that overlap the tile.
        clears: Whether dst is first filled with zeros.
        tile: The name of the operand that is the tile.
        batch: The name of the operand that is the batch.
        channel_axis: The axis of the channels in both.
    """

    window: Shape
    members: tuple[WindowInTile, ...]
    clears: bool

    tile: ClassVar[str]
    batch: ClassVar[str]
    channel_axis: ClassVar[int]
    written: ClassVar[Sequence[str]] = ("dst",)

    @property
    def width(self) -> int:
        """The number of channels that the shader loads at once."""
        return 1

    def plan(self, builder: PlanBuilder) -> None:
        """Plan any clearing of dst, and a dispatch for each group of windows and tile piece."""
        limits = builder.limits
        for name in self.written if self.clears else ():
            builder.add(*map(Clear, self._view(name, limits).memory.in_short_ranges()))
        # All members share a dispatch, unless some tensor is too large to be bound for all of them.
        slots = self.tensors[self.batch].shape[0] // self.window[0]
        room = (limits.max_uniform_buffer_binding_size - FIXED_BYTES) // BYTES_PER_MEMBER
        is_shared = self._is_bound_whole(limits)
        capacity = min(slots, room, limits.max_loop_iterations // 2) if is_shared else 1
        for first in range(0, len(self.members), capacity):
            for piece in self._pieces(self.members[first : first + capacity], limits):
                self._dispatch(piece, capacity, builder)

    def _is_bound_whole(self, limits: Limits) -> bool:
        return self._view(self.batch, limits).memory.fits_one_binding

    def _view(self, name: str, limits: Limits) -> View:
        """Return a strided view of a tensor with its channels last, wherever they lie in memory."""
        info = self.tensors[name]
        shape, axis = list(info.shape), self.channel_axis
        width = math.gcd(self.width, shape[axis])
        shape[axis] //= width
        strides = list(dense_strides(shape))
        strides.append(strides.pop(axis))
        memory = Memory(name, math.prod(shape), width * info.dtype.itemsize, limits)
        return View(memory, tuple(strides))

    def _pieces(self, members: Sequence[WindowInTile], limits: Limits) -> Iterator[TilePiece]:
        """Split the part of the tile that the windows cover into pieces that fit a dispatch."""
        extent = list(self.tensors[self.tile].shape)
        loads = extent.pop(self.channel_axis) // self.width
        corners = list(zip(*(member.corner for member in members), strict=True))
        low = [max(min(each), 0) for each in corners]
        high = [min(max(each) + self.window[a], extent[a]) for a, each in enumerate(corners)]
        shape = (*(b - a for a, b in zip(low, high, strict=True)), loads)
        views = [self._view(name, limits) for name in self.tensors]

        too_large = [view for view in views if not view.memory.fits_one_binding]
        most = limits.most_threads(self._work(len(members)))

        def fits(size: Shape) -> bool:
            return math.prod(size) <= most and sum(size[1:4]) * WEIGHT_BYTES <= limits.binding_bytes

        for corner, size in blocks(shape, block_that_fits(shape, too_large, fits)):
            yield TilePiece(tuple(map(sum, zip(corner, (*low, 0), strict=True))), size, members)

    def _work(self, members: int) -> int:
        """Return the work of one thread."""
        return members + 3 * 4 * self.width * WORK_PER_BYTE

    def _dispatch(self, piece: TilePiece, capacity: int, builder: PlanBuilder) -> None:
        limits, (corner, size, members) = builder.limits, piece
        tile, batch = self._view(self.tile, limits), self._view(self.batch, limits)
        tile_range, tile_base = tile.bind(corner, size)
        batch_range = self._bound_part(batch, piece)
        table: list[int] = []
        for slot, own, flipped in members:
            base = slot * self.window[0] * batch.strides[0] + corner[-1] * batch.strides[-1]
            table += [at - first for at, first in zip(own, corner, strict=False)]
            table += [base - batch_range.offset // batch.memory.itemsize]
            table += [axis in flipped for axis in (1, 2, 3)]
        params: Params = {
            "size": size[:-1],
            "window": self.window,
            "tile_strides": tile.strides[:-1],
            "batch_strides": batch.strides[:-1],
            "channel_strides": (tile.strides[-1], batch.strides[-1]),
            "channels": size[-1],
            "tile_base": tile_base,
            "window_count": len(members),
            "windows": (*table, *[0] * (8 * capacity - len(table))),
        }
        ranges = {"tile": tile_range, "batch": batch_range}
        self._add_own(piece, ranges, params, builder)
        shader = self._shader(capacity=capacity, threads=limits.usual_threads)
        builder.dispatch(shader, ranges, params, math.prod(size), self._work(len(members)))

    def _bound_part(self, batch: View, piece: TilePiece) -> Range:
        """Return the range of the batch to bind: all of it, or what the piece's one window uses."""
        if batch.memory.fits_one_binding:
            return batch.memory.everything
        ((slot, own, flipped),) = piece.members
        first = [at - start for at, start in zip(piece.corner, (*own, 0), strict=True)]
        for axis in flipped:
            first[axis] = self.window[axis] - first[axis] - piece.size[axis]
        first[0] += slot * self.window[0]
        return batch.bind(tuple(first), piece.size)[0]

    def _add_own(
        self, piece: TilePiece, ranges: Ranges, params: Params, builder: PlanBuilder
    ) -> None:
        """Add the bindings and params that are specific to the subclass's shader."""

    @abstractmethod
    def _shader(self, **constants: int) -> Shader: ...


@dataclass(frozen=True)
class CutOp(TileTransferOp):
    """An Op that copies a tile, src, into the windows of a batch, dst. Both are channels first."""

    tile, batch, channel_axis = "src", "dst", 1

    def _shader(self, **constants: int) -> Shader:
        return Shader.of("scans/cut.wgsl", dtype=PLAIN_TYPES[self.dst.dtype.itemsize], **constants)


@dataclass(frozen=True)
class BlendOp(TileTransferOp):
    """An Op that adds a batch's weighted windows, src, to a tile's sums, dst.

    It also adds the weights to its input `totals`. All tensors are channels last.

    Attributes:
        gaussian_weights: The float32 weights along each spatial axis.
        least_weight: The lower bound on a voxel's weight.
    """

    gaussian_weights: tuple[bytes, ...]
    least_weight: float

    tile, batch, channel_axis = "dst", "src", 4
    written = ("dst", "totals")

    @property
    def width(self) -> int:
        """The number of channels in a load: 4 if that divides the channels, and else 1."""
        return 4 if self.dst.shape[-1] % 4 == 0 else 1

    def _is_bound_whole(self, limits: Limits) -> bool:
        weight_bytes = sum(map(len, self.gaussian_weights))
        return super()._is_bound_whole(limits) and weight_bytes <= limits.binding_bytes

    def _add_own(
        self, piece: TilePiece, ranges: Ranges, params: Params, builder: PlanBuilder
    ) -> None:
        totals = self._view("totals", builder.limits)
        corner, size = (*piece.corner[:-1], 0), (*piece.size[:-1], 1)
        ranges["totals"], params["totals_base"] = totals.bind(corner, size)
        table, bases = b"", []
        for axis, gaussian in enumerate(self.gaussian_weights, 1):
            corners = [member.corner[axis] for member in piece.members]
            first = max(piece.corner[axis] - max(corners), 0)
            end = piece.corner[axis] + piece.size[axis] - min(corners)
            bases.append(len(table) // WEIGHT_BYTES - first)
            table += gaussian[first * WEIGHT_BYTES : end * WEIGHT_BYTES]
        ranges["gaussian_weights"] = builder.constant(table)
        params |= {
            "totals_strides": totals.strides[:-1],
            "keeps_totals": piece.corner[-1] == 0,
            "gaussian_bases": tuple(bases),
            "least_weight": float_bits(self.least_weight),
        }

    def _shader(self, **constants: int) -> Shader:
        dtype = self.inputs["src"].dtype.name
        return Shader.of("scans/blend.wgsl", dtype=dtype, width=self.width, **constants)
