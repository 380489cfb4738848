"""Builds a graph, and keeps track of how each value lies in memory.

Networks are channels first and our kernels channels last. A value therefore has an order of axes in
memory, which is changed by a copy only when an operator needs another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.op import Checker, Op
from ..core.splitting import Shape, dense_strides
from ..core.tensor_info import TensorInfo
from ..kernels.access import Access
from ..kernels.elementwise import broadcast_strides
from ..layers.elementwise import check_cast
from ..layers.movement import PermuteInfo, check_permute
from .graph import Node, Ref, infos_of

Amounts = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Value:
    """Axis i of `ref` is the value's axis `order[i]`.

    A reshaped or zero-padded value remembers its origin. A node that can work on that does, and the
    copy in between is dropped if nothing else reads it.
    """

    ref: Ref
    order: Shape
    reshaped_from: "Value | None" = None
    padded_from: "tuple[Value, Amounts] | None" = None

    @classmethod
    def plain(cls, ref: Ref) -> "Value":
        return cls(ref, tuple(range(len(ref.info.shape))))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> Shape:
        return tuple(self.ref.info.shape[self.order.index(axis)] for axis in range(self.rank))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.ref.info.dtype

    @property
    def constant(self) -> Array | None:
        data = self.ref.data
        return None if data is None else data.transpose(np.argsort(self.order))

    @property
    def strides(self) -> Shape:
        """In elements, for each of its axes. One of size 1 has none, so that it broadcasts."""
        stored = broadcast_strides(self.ref.info.shape, self.ref.info.shape)
        return tuple(stored[self.order.index(axis)] for axis in range(self.rank))

    def axis(self, given: int) -> int:
        """A negative axis counts from the end."""
        if not -self.rank <= given < self.rank:
            raise ValidationError(f"there is no axis {given} in the shape {self.shape}.")
        return given % self.rank

    def stored_axis(self, given: int) -> int:
        return self.order.index(self.axis(given))

    def transposed(self, axes: Sequence[int]) -> "Value":
        return Value(self.ref, tuple(axes.index(axis) for axis in self.order))


@dataclass
class GraphBuilder:
    """`precision` is the type of every float on the device."""

    precision: str
    fast_math: bool
    nodes: list[Node] = field(default_factory=list)
    label: str = ""
    _permuted: dict[tuple[Ref, Shape], Ref] = field(default_factory=dict)

    def call(self, checker: Checker, options: object, **inputs: Ref | None) -> Ref:
        """Check an operator, add its node, and return its result."""
        given = {name: ref for name, ref in inputs.items() if ref is not None}
        return self.add(checker(infos_of(given), options), **given)

    def add(self, op: Op, **inputs: Ref) -> Ref:
        """Add the node of an Op that needs no checking, and return its result."""
        op.check_size(None)
        self.nodes.append(Node(op, inputs, Ref.new(op.dst), self.label))
        return self.nodes[-1].dst

    def apply(self, checker: Checker, options: object, src: Value) -> Value:
        """Call an operator that keeps the order of the axes."""
        return Value(self.call(checker, options, src=src.ref), src.order)

    def constant(self, data: Array) -> Value:
        """Floats take the model's precision, and integers 32 bits if they fit."""
        dtype = self.precision if data.dtype.kind == "f" else data.dtype
        if dtype == np.int64 and -(2**31) <= data.min(initial=0) <= data.max(initial=0) < 2**31:
            dtype = np.dtype(np.int32)
        return Value.plain(Ref.new(TensorInfo(data.shape, dtype), data))

    def unrounded(self, ref: Ref) -> Ref:
        """Keep a constant in float32, such as a variance, which may leave the range of float16."""
        return ref if ref.data is None else Ref.new(TensorInfo(ref.info.shape, "float32"), ref.data)

    def cast(self, value: Value, dtype: Any) -> Value:
        """Return the value in another type on the device. A constant is converted as it goes up."""
        if value.dtype == dtype:
            return value
        is_alike = value.dtype.kind == np.dtype(dtype).kind == "f" or np.can_cast(
            value.dtype, dtype
        )
        if (data := value.ref.data) is not None and is_alike:
            return Value(Ref.new(TensorInfo(data.shape, dtype), data), value.order)
        return self.apply(check_cast, dtype, value)

    def computed(self, value: Value) -> Value:
        """Return a value that a run writes, even if it is constant."""
        return value if value.constant is None else self.apply(check_cast, self.precision, value)

    def in_order(self, value: Value, order: Sequence[int]) -> Ref:
        shape = [value.shape[axis] for axis in order]
        dims = tuple(value.order.index(axis) for axis in order)
        moved = [dim for dim, size in zip(dims, shape, strict=True) if size != 1]
        if moved == sorted(moved):
            return value.ref.viewed(shape)
        if (data := value.ref.data) is not None:
            return Ref.new(TensorInfo(shape, value.dtype), data.transpose(dims))
        if (value.ref, dims) not in self._permuted:
            self._permuted[value.ref, dims] = self.call(
                check_permute, PermuteInfo(dims), src=value.ref
            )
        return self._permuted[value.ref, dims]

    def plain(self, value: Value) -> Ref:
        return self.in_order(value, range(value.rank))

    def output(self, value: Value) -> Ref | Array:
        return self.plain(value) if value.constant is None else value.constant

    def channels_last(self, value: Value) -> Value:
        order = (0, *range(2, value.rank), 1)
        return Value(self.in_order(value, order), order)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        origin, shape = value.reshaped_from or value, tuple(shape)
        if math.prod(shape) != math.prod(value.shape):
            raise ValidationError(f"the shape {value.shape} cannot become {shape}.")
        if shape == origin.shape:
            return origin
        strides = _strides_for(shape, origin)
        if strides is None:
            return replace(Value.plain(self.plain(origin).viewed(shape)), reshaped_from=origin)
        # Axes of size 1 have no stride. They go first, unless all others are in their plain order.
        order = tuple(sorted(range(len(shape)), key=lambda axis: -(strides[axis] or math.inf)))
        long_axes = [axis for axis in order if strides[axis]]
        order = tuple(sorted(order)) if long_axes == sorted(long_axes) else order
        ref = origin.ref.viewed([shape[axis] for axis in order])
        return Value(ref, order, reshaped_from=origin)


def _strides_for(shape: Shape, value: Value) -> Shape | None:
    """Return those of the value in another shape, if that needs no copy."""
    if 0 in shape:
        return None
    plain = Access.of(shape, dense_strides(shape)).through(value.shape, value.strides)
    if plain is None or any(len(axis) > 1 for axis in plain.axes):
        return None
    return tuple(mode.stride for (mode,) in plain.axes)
