"""Expressions over broadcast tensors: as a kernel of their own, or as the epilogue of another."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.arrays import Array
from ..core.op import Op
from ..core.plan import DENSE, FAULTS, PlanBuilder, Shader
from ..core.splitting import Box, Shape, broadcast_box, ceil_div, dense_strides, merged_axes, split
from ..core.tensor_info import Infos, TensorInfo
from .expression import Expression, kind_of
from .strided import View, strided_piece

RESULT = Expression.input("result")


@dataclass(frozen=True)
class ElementwiseOp(Op):
    """An Op that computes an Expression for each element of dst.

    The inputs broadcast as in NumPy. An integer result must fit dst's type.

    Attributes:
        expression: The formula, which reads the inputs by name.
        inner_axes: How many axes of size 1 to append to each input other than src before it is
            broadcast. A vector then runs along the axis before the last `inner_axes` axes.
        label: The name of the Op's steps in a profile.
    """

    expression: Expression
    inner_axes: int = 0
    label: str = "elementwise"

    def plan(self, builder: PlanBuilder) -> None:
        """Add the dispatches, binding only the inputs that the expression reads."""
        assert self.expression.kind == kind_of(self.dst.dtype)
        inputs = {
            name: TensorInfo(self._broadcast_shape(name), self.inputs[name].dtype)
            for name in self.expression.inputs
        }
        _plan_pieces(self, inputs, builder)

    def takes_band(self, name: str, width: int) -> bool:
        """Accept a band whose width is the number of elements in the tensor's last few axes."""
        return width in dense_strides((1, *self.tensors[name].shape))

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the box of each input that broadcasts to a box of dst."""
        return {
            name: broadcast_box(box, self._broadcast_shape(name))[: len(info.shape)]
            for name, info in self.inputs.items()
        }

    @property
    def is_checked(self) -> bool:
        """Whether the kernel can record a fault, such as an int64 overflow, in an extra binding."""
        has_wide_inputs = any(info.dtype.name == "int64" for info in self.inputs.values())
        return self.expression.is_checked or has_wide_inputs

    def _broadcast_shape(self, name: str) -> Shape:
        return self.inputs[name].shape + (() if name == "src" else (1,) * self.inner_axes)


def _plan_pieces(op: ElementwiseOp, inputs: Infos, builder: PlanBuilder) -> None:
    """Add a dispatch for each piece of dst that fits the device's limits."""
    dst, limits = op.dst, builder.limits
    infos = {**inputs, "dst": dst}
    all_strides = [
        builder.memory(name, info).band.strides(broadcast_strides(info.shape, dst.shape))
        for name, info in infos.items()
    ]
    shape, all_strides = merged_axes(dst.shape, all_strides)
    # Buffers hold whole vectors, so a shape of one axis may be rounded up to a multiple of four.
    is_wide = op.is_checked or any(info.dtype.itemsize > 4 for info in infos.values())
    has_vectors = dst.dtype.name not in ("int16", "uint16") and not is_wide
    width = 4 if has_vectors and (len(shape) == 1 or shape[-1] % 4 == 0) else 1
    if has_vectors and width == 1 and _plan_across_rows(op, infos, shape, all_strides, builder):
        return
    shape = (*shape[:-1], ceil_div(shape[-1], width))
    views, widths = {}, {}
    for (name, info), strides in zip(infos.items(), all_strides, strict=True):
        own = widths[name] = width if strides[-1] or name == "dst" else 1
        memory = builder.memory(name, info, own)
        views[name] = View(memory, (*(stride // own for stride in strides[:-1]), strides[-1]))
    work_per_thread = WORK_PER_BYTE * sum(view.memory.itemsize for view in views.values())
    most_threads = limits.most_threads(work_per_thread)

    def fits(size: Shape) -> bool:
        return math.prod(size) <= most_threads and all(view.fits(size) for view in views.values())

    shader, constants = _shader(op, widths, len(shape), builder)
    bound = dict(zip(_bindings(views), views.values(), strict=True))
    for corner, size in split(shape, fits):
        ranges, params = strided_piece(bound, corner, size)
        params.update(constants=constants, last_row=0)
        if op.is_checked:
            ranges["faults"] = FAULTS
        builder.dispatch(shader, ranges, params, math.prod(size), work_per_thread)


def _plan_across_rows(
    op: ElementwiseOp, infos: Infos, shape: Shape, strides: Sequence[Shape], builder: PlanBuilder
) -> bool:
    """Add one dispatch whose threads take four elements, of rows of any length, if that can be.

    Returns:
        Whether it could: dst must be dense, and the dispatch must fit the limits.
    """
    dense, count = dense_strides(shape), ceil_div(math.prod(shape), 4)
    widths = {name: 4 if own == dense else 1 for name, own in zip(infos, strides, strict=True)}
    memories = [builder.memory(name, info) for name, info in infos.items()]
    work_per_thread = 4 * WORK_PER_BYTE * sum(memory.itemsize for memory in memories)
    fits = count <= builder.limits.most_threads(work_per_thread)
    is_plain = all(memory.band == DENSE and memory.fits_one_binding for memory in memories)
    if not (fits and is_plain):
        return False
    views = dict(zip(_bindings(infos), map(View, memories, strides), strict=True))
    ranges, params = strided_piece(views, (0,) * len(shape), shape)
    shader, params["constants"] = _shader(op, widths, len(shape), builder, crosses_rows=True)
    params["last_row"] = math.prod(shape[:-1]) - 1
    builder.dispatch(shader, ranges, params, count, work_per_thread)
    return True


def _bindings(tensors: Collection[str]) -> tuple[str, ...]:
    """Return the shader's names for the inputs and for dst, which comes last."""
    return (*(f"input_{number}" for number in range(len(tensors) - 1)), "dst")


def _shader(
    op: ElementwiseOp,
    widths: Mapping[str, int],
    rank: int,
    builder: PlanBuilder,
    crosses_rows: bool = False,
) -> tuple[Shader, Shape]:
    """Return the shader and its expression's constants. `widths` has each tensor's load width."""
    *inputs, _ = widths
    compiled, constants = op.expression.for_shader(inputs)
    shader = Shader.of(
        "elementwise.wgsl",
        label=op.label,
        expression=compiled,
        is_checked=op.is_checked,
        names=_bindings(widths)[:-1],
        inputs=tuple((op.inputs[name].dtype.name, widths[name]) for name in inputs),
        dst_dtype=op.dst.dtype.name,
        width=widths["dst"],
        rank=rank,
        crosses_rows=crosses_rows,
        threads=builder.limits.usual_threads,
    )
    return shader, constants


def broadcast_strides(shape: Shape, whole: Shape) -> Shape:
    """Return the strides that broadcast a dense tensor of `shape` to the shape `whole`."""
    own = (n if size > 1 else 0 for size, n in zip(shape, dense_strides(shape), strict=True))
    return (0,) * (len(whole) - len(shape)) + tuple(own)


@dataclass(frozen=True)
class Fusable(Op):
    """An Op that applies an Expression, its epilogue, to each result before storing it in dst.

    The epilogue reads the Op's result as `RESULT`, and may read further inputs, its `operands`.
    Each operand has dst's shape, or is a vector along dst's last axis.
    """

    epilogue: Expression = field(default=RESULT, kw_only=True)

    # The storage buffers that the dispatch with the epilogue may bind, beside the inputs.
    other_bindings: ClassVar[int]

    @property
    @abstractmethod
    def is_channels_last(self) -> bool:
        """Whether dst's channels are its last axis. Only then may the epilogue have operands."""

    @abstractmethod
    def weight_factors(self, scale: Array) -> tuple[str, Array]:
        """Say how to fold a `scale` for each channel of dst into the weights.

        Returns:
            The name of the input to multiply, and the factors to multiply it by. The input "bias"
            must be scaled too.
        """

    @property
    def operands(self) -> Infos:
        """The inputs that the epilogue reads beside `RESULT`."""
        return {name: self.inputs[name] for name in self.epilogue.inputs if name != "result"}

    def operand_sources(self, box: Box) -> dict[str, Box]:
        """Return the box of each of the epilogue's operands that a box of dst reads."""
        return {name: broadcast_box(box, info.shape) for name, info in self.operands.items()}
