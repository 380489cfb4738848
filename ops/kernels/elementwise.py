"""Plans a function of single elements of tensors that are broadcast against each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ..core.arrays import Array
from ..core.builder import PlanBuilder
from ..core.plan import Dispatch, Param, Shader, float_bits
from ..core.splitting import (
    Box,
    Memory,
    Shape,
    blocks,
    broadcast_box,
    ceil_div,
    dense_strides,
    fold_grid,
    largest_block,
    merged_axes,
)
from ..core.tensor_info import Infos, TensorInfo
from .activation import NO_ACTIVATION, CheckedActivation
from .epilogue import Fusable
from .strided_copy import View

MAX_THREADS = 256


@dataclass(frozen=True)
class ElementwiseOp(Fusable):
    """With a `channel_axis`, the inputs other than src are lists that run along it."""

    function: str = "identity"
    channel_axis: int | None = None
    epsilon: float = 0

    def plan(self, builder: PlanBuilder) -> None:
        ones = (1,) * (
            0 if self.channel_axis is None else len(self.dst.shape) - 1 - self.channel_axis
        )
        inputs = {
            n: i if n == "src" else TensorInfo(i.shape + ones, i.dtype)
            for n, i in self.inputs.items()
        }
        builder.add(
            *_dispatches(
                self.function, inputs, self.dst, builder.limits, self.epilogue, self.epsilon
            )
        )

    def sources(self, box: Box) -> dict[str, Box]:
        others = box if self.channel_axis is None else box[: self.channel_axis + 1]
        return {
            name: broadcast_box(box if name == "src" else others, info.shape)
            for name, info in self.inputs.items()
        }

    def weight_factors(self, scale: Array) -> tuple[str, Array] | None:
        return ("weight", scale) if self.function == "normalize" else None


def _dispatches(
    function: str,
    inputs: Infos,
    dst: TensorInfo,
    limits: Limits,
    activation: CheckedActivation = NO_ACTIVATION,
    epsilon: float = 0,
) -> list[Dispatch]:
    """dst is not empty. The inputs go by their names in elementwise.wgsl."""
    infos = {**inputs, "dst": dst}
    shape, all_strides = merged_axes(
        dst.shape, [broadcast_strides(info.shape, dst.shape) for info in infos.values()]
    )
    # Buffers are whole vectors, so a lone axis may be rounded up.
    width = 4 if len(shape) == 1 or shape[-1] % 4 == 0 else 1
    shape = (*shape[:-1], ceil_div(shape[-1], width))
    views, widths = {}, {}
    for (name, info), strides in zip(infos.items(), all_strides, strict=True):
        own = widths[name] = width if strides[-1] or name == "dst" else 1
        length = ceil_div(math.prod(info.shape), own)
        memory = Memory(name, length, own * info.dtype.itemsize, limits)
        views[name] = View(memory, (*(stride // own for stride in strides[:-1]), strides[-1]))

    threads = min(MAX_THREADS, limits.threads)
    shader = Shader.of(
        "elementwise.wgsl",
        function=function,
        activation=activation.name,
        inputs=tuple((name, info.dtype.name, widths[name]) for name, info in inputs.items()),
        dst_dtype=dst.dtype.name,
        width=width,
        rank=len(shape),
        has_f16=False,
        threads=threads,
    )
    work_per_thread = WORK_PER_BYTE * sum(view.memory.itemsize for view in views.values())
    most_threads = min(
        threads * limits.workgroups, limits.max_work_per_submission // work_per_thread
    )

    def fits(size: Shape) -> bool:
        return math.prod(size) <= most_threads and all(view.fits(size) for view in views.values())

    steps = []
    for corner, size in blocks(shape, largest_block(shape, fits)):
        count, ranges = math.prod(size), {}
        params: dict[str, Param] = {
            "factors": float_bits(activation.a, activation.b),
            "epsilon": float_bits(epsilon),
            "count": count,
            **_numbered("size", size),
        }
        for name, view in views.items():
            ranges[name], params[f"{name}_base"] = view.bind(corner, size)
            params |= _numbered(f"{name}_stride", view.strides)
        grid = fold_grid(ceil_div(count, threads), limits)
        steps.append(Dispatch(shader, ranges, params, grid, count * work_per_thread))
    return steps


def broadcast_strides(shape: Shape, whole: Shape) -> Shape:
    own = (stride * (size > 1) for size, stride in zip(shape, dense_strides(shape), strict=True))
    return (0,) * (len(whole) - len(shape)) + tuple(own)


def _numbered(name: str, numbers: Sequence[int]) -> dict[str, Param]:
    return {f"{name}_{axis}": number for axis, number in enumerate(numbers)}
