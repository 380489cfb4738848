"""Sampling an image or a volume at the positions that a second tensor holds."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import WORK_PER_BYTE

from ..core.checks import flag, one_of, require
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import Memory, PlanBuilder, Shader
from ..core.splitting import Box, dense_strides, runs, span
from ..core.tensor_info import Infos, TensorInfo
from ..host.call import call, in_float32
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.strided import View, pieces_of, strided_piece
from .checks import FLOATS, channel_axis, check_floats
from .resampling import check_lengths

MODES = dict.fromkeys(("bilinear", "trilinear", "linear"), "linear")
MODES |= {"bicubic": "cubic", "cubic": "cubic", "nearest": "nearest"}
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
MAX_PLANES = 4


class GridSampleInfo(NamedTuple):
    """The options of `grid_sample`, as the caller gave them."""

    mode: str
    padding_mode: str
    align_corners: bool | None
    layout: str | None = None


@dataclass(frozen=True)
class GridSampleOp(Op):
    """An Op that interpolates src at the positions in the input `grid`."""

    mode: str
    padding: str
    aligns_corners: bool
    channel_axis: int

    def plan(self, builder: PlanBuilder) -> None:
        """Add a dispatch for each piece of dst and each part of src that fits a binding."""
        limits, src, grid = builder.limits, self.inputs["src"], self.inputs["grid"]
        samples, *positions, axes = grid.shape
        channels = src.shape[self.channel_axis]
        width = 4 if self.channel_axis > 1 and channels % 4 == 0 else 1

        def in_loads(info: TensorInfo) -> tuple[list[int], list[int]]:
            """Return the sizes and strides of (samples, spatial axes, channels), in loads."""
            shape = [n // width if a == self.channel_axis else n for a, n in enumerate(info.shape)]
            strides = [*dense_strides(shape)]
            for each in shape, strides:
                each.append(each.pop(self.channel_axis))
            return shape, strides

        (_, *sizes, loads), (per_sample, *strides, per_load) = in_loads(src)
        _, dst_strides = in_loads(self.dst)
        source = Memory.of("src", src, limits, width)
        result = Memory.of("dst", self.dst, limits, width)
        is_planar = self.channel_axis == 1
        turns = _channels_per_thread(loads, source, result) if is_planar else 1
        shape = samples, math.prod(positions), loads // turns
        places = View(Memory.of("grid", grid, limits), (shape[1] * axes, axes, 0), 0, axes - 1)
        turn_strides, per_load = (per_load, dst_strides[-1]), turns * per_load
        *_, per_position, per_channel = dst_strides
        by_thread = dst_strides[0], per_position, turns * per_channel
        views = {"places": places, "dst": View(result, by_thread, 0, (turns - 1) * per_channel)}
        work = 4 * width * turns * WORK_PER_BYTE * (self.work_per_output + 1)
        most = limits.most_threads(work)
        if not source.fits_one_binding:
            most = min(most, limits.binding_bytes // (4 * width))
        for corner, size in pieces_of(shape, views, most):
            ranges, params = strided_piece(views, corner, size)
            params |= {"src_stride_0": per_sample, "src_stride_1": 0, "src_stride_2": per_load}
            params["turn_strides"] = turn_strides
            params |= {f"spatial_{a}": (n, strides[a]) for a, n in enumerate(sizes)}
            count, first = math.prod(size), corner[0] * per_sample + corner[2] * per_load
            reachable = span((size[0], *sizes, size[2]), (per_sample, *strides, per_load))
            reachable += (turns - 1) * turn_strides[0]
            if reachable > source.bindable_length:
                ranges["carried"] = builder.scratch("carried", count, 4 * width).everything
            for start, length in runs(reachable, source.bindable_length):
                bound, base = source.bind(first + start, length)
                shader = Shader.of(
                    "grid_sample.wgsl",
                    dtypes=(src.dtype.name, grid.dtype.name),
                    mode=self.mode,
                    padding=self.padding,
                    aligns_corners=self.aligns_corners,
                    axes=axes,
                    width=width,
                    is_planar=is_planar,
                    turns=turns,
                    resumes=start > 0,
                    suspends=start + length < reachable,
                    threads=limits.usual_threads,
                )
                part = {"src_base": base, "part_start": start, "part_length": length}
                builder.dispatch(shader, ranges | {"src": bound}, params | part, count, work)

    @property
    def work_per_output(self) -> int:
        """The number of elements of src that one interpolation reads."""
        return int(TAPS[self.mode] ** self.inputs["grid"].shape[-1])

    def sources(self, box: Box) -> dict[str, Box]:
        """Return what a box of dst reads: its part of grid, and its samples and channels of src.

        The spatial axes of src are read whole, since a position may lie anywhere in them.
        """
        own = 0, self.channel_axis
        src = tuple(part if axis in own else slice(None) for axis, part in enumerate(box))
        grid = (*(part for axis, part in enumerate(box) if axis != self.channel_axis), slice(None))
        return {"src": src, "grid": grid}


def _channels_per_thread(channels: int, *memories: Memory) -> int:
    """Return how many planes one thread samples, with the taps that it has worked out once."""
    if not all(memory.fits_one_binding for memory in memories):
        return 1
    return next(count for count in range(MAX_PLANES, 0, -1) if channels % count == 0)


@checker("GridSample")
def check_grid_sample(infos: Infos, info: GridSampleInfo) -> Op:
    """Check the operands and options of `grid_sample`, and return its Op."""
    require(infos, "grid")
    src, grid = check_floats(infos), infos["grid"]
    axis, axes = channel_axis(info.layout, src, (3, 4, 5)), len(src.shape) - 2
    if grid.dtype.name not in FLOATS:
        raise ValidationError(f"grid is {grid.dtype}; expected float32 or float16.")
    if len(grid.shape) != axes + 2 or (grid.shape[0], grid.shape[-1]) != (src.shape[0], axes):
        raise ValidationError(
            f"grid has shape {grid.shape}; expected ({src.shape[0]}, {', '.join('DHW'[-axes:])}, "
            f"{axes}) for src {src.shape}. If its channels are first, set layout."
        )
    for size in (n for a, n in enumerate(src.shape) if a not in (0, axis)):
        check_lengths(size, 1)
    shape = [*grid.shape[:-1]]
    shape.insert(axis, src.shape[axis])
    return GridSampleOp(
        infos,
        TensorInfo(shape, src.dtype),
        MODES[one_of("mode", info.mode, MODES)],
        one_of("padding_mode", info.padding_mode, ("zeros", "border", "reflection")),
        info.align_corners is not None and flag("align_corners", info.align_corners),
        axis,
    )


def grid_sample(
    src: Data,
    grid: Data,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
    *,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Sample images or volumes at the positions in `grid`, as PyTorch's `grid_sample` does.

    Args:
        src: The images, (N, H, W, C), or volumes, (N, D, H, W, C), in float32 or float16.
        grid: The positions, (N, H, W, 2) or (N, D, H, W, 3) with the result's spatial size, in
            float32 or float16. The coordinates run from −1 to 1 across src, and x comes first.
        mode: "bilinear", which is trilinear in a volume, "nearest" or "bicubic".
        padding_mode: What lies outside src: "zeros", "border" or "reflection".
        align_corners: Whether −1 and 1 are the centres of the outermost elements, rather than their
            outer edges.
        layout: The axes of src and the result: "NHWC" or "NDHWC", which is the default, or "NCHW"
            or "NCDHW".
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The samples, with grid's spatial size and src's channels and type. This is `out` if given, a
        Tensor if the first array operand is one, and otherwise a NumPy array.

    Raises:
        ValidationError: The shape of `grid` does not suit `src`, or a type or an option is invalid.

    Example:
        >>> image = np.float32([[1, 2], [3, 4]]).reshape(1, 2, 2, 1)
        >>> top_right = np.float32([1, -1]).reshape(1, 1, 1, 2)
        >>> ops.grid_sample(image, top_right, "nearest", align_corners=True).tolist()
        [[[[2.0]]]]
    """
    info = GridSampleInfo(mode, padding_mode, align_corners, layout)
    operands = {"src": src, "grid": grid}
    return call(check_grid_sample, operands, info, out, progress, device, list_type=in_float32)
