"""A tensor of a graph that is being built, with NumPy's operators and methods.

Networks are channels first and our kernels channels last. A Value therefore has an order of axes in
memory, which a copy changes only when an operator needs another.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.op import Checker, Op
from ..core.splitting import Shape, dense_strides
from ..core.tensor_info import TensorInfo
from ..core.vocabulary import setting
from ..kernels.access import Access
from ..kernels.elementwise import broadcast_strides
from ..kernels.expression import Expression, kind_of
from ..kernels.reduction import reduced_shape
from ..kernels.statistics import ReduceOp
from ..layers.elementwise import Computed, Formula, check_cast, check_elementwise
from ..layers.movement import SliceInfo, check_slice
from .builder import GraphBuilder
from .graph import Ref

LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
# What errors and profiles call each reduction.
REDUCTION_NAMES = {
    "mean": "Mean",
    "logsumexp": "LogSumExp",
    "max": "Largest",
    "min": "Smallest",
    "product": "Product",
    "sum": "Sum",
}


def _arithmetic(formula: Formula) -> Callable[["Value", "Value | float"], "Value"]:
    """Return the method for an arithmetic operator, which takes a Value or a number."""

    def method(self: "Value", other: "Value | float") -> "Value":
        if isinstance(other, Value):
            return elementwise(formula, self, other)
        return elementwise(lambda x: formula(x, other), self)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph. Its operators and methods add nodes to `build`.

    A reshaped or zero-padded Value remembers its origin. A node that can work on the origin does,
    and the copy in between is dropped if nothing else reads it.

    Attributes:
        build: The builder of its graph.
        ref: The tensor as it lies in memory.
        order: Which of the Value's axes each axis of `ref` is.
        reshaped_from: The Value that this one is a reshape of.
        padded_from: The Value that this one pads with zeros, and the amounts on each axis.
    """

    build: GraphBuilder
    ref: Ref
    order: Shape
    reshaped_from: "Value | None" = None
    padded_from: "tuple[Value, Sequence[tuple[int, int]]] | None" = None

    @classmethod
    def of(cls, build: GraphBuilder, ref: Ref) -> "Value":
        """Return the Value whose axes are those of `ref`, in the same order."""
        return cls(build, ref, tuple(range(len(ref.info.shape))))

    @classmethod
    def constant(cls, build: GraphBuilder, data: Array | float) -> "Value":
        """Return a constant. Floats take the model's precision, and integers int32 if they fit."""
        data = np.asarray(data)
        dtype = build.precision if data.dtype.kind == "f" else data.dtype
        if dtype == np.int64 and -(2**31) <= data.min(initial=0) <= data.max(initial=0) < 2**31:
            dtype = np.dtype(np.int32)
        return cls.of(build, Ref.new(TensorInfo(data.shape, dtype), data))

    def new_constant(self, data: Array | float) -> "Value":
        """Return a constant of the same graph."""
        return self.constant(self.build, data)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.order)

    @cached_property
    def shape(self) -> Shape:
        """The size of each axis, whatever their order in memory."""
        return tuple(self.ref.info.shape[self.order.index(axis)] for axis in range(self.rank))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements on the device."""
        return self.ref.info.dtype

    @property
    def data(self) -> Array | None:
        """The elements of a constant, or None if they depend on the graph's inputs."""
        data = self.ref.data
        return None if data is None else data.transpose(np.argsort(self.order))

    @property
    def strides(self) -> Shape:
        """The stride of each axis, in elements. An axis of size 1 has 0, so that it broadcasts."""
        stored = broadcast_strides(self.ref.info.shape, self.ref.info.shape)
        return tuple(stored[self.order.index(axis)] for axis in range(self.rank))

    def axis(self, given: int) -> int:
        """Check an axis, and return it counted from the start."""
        if not -self.rank <= given < self.rank:
            raise ValidationError(f"there is no axis {given} in the shape {self.shape}.")
        return given % self.rank

    def stored_axis(self, given: int) -> int:
        """Return the axis of `ref` that holds an axis of the Value."""
        return self.order.index(self.axis(given))

    # Calling operators

    def apply(self, checker: Checker, options: object, **others: Ref | None) -> "Value":
        """Check and add an operator that reads this as `src` and keeps the order of its axes."""
        dst = self.build.call(checker, options, src=self.ref, **others)
        return Value(self.build, dst, self.order)

    def apply_op(self, op: Op, **others: Ref) -> "Value":
        """Add a checked Op that reads this as `src` and keeps the order of its axes."""
        return Value(self.build, self.build.add(op, src=self.ref, **others), self.order)

    # Layout in memory

    def stored_as(self, order: Iterable[int]) -> "Value":
        """Return the same Value with its axes in this order in memory, copied if need be."""
        order = tuple(order)
        shape = [self.shape[axis] for axis in order]
        dims = tuple(map(self.order.index, order))
        moved = [dim for dim, size in zip(dims, shape, strict=True) if size != 1]
        if moved == sorted(moved):
            ref = self.ref.viewed(shape)
        elif (data := self.ref.data) is not None:
            ref = Ref.new(TensorInfo(shape, self.dtype), data.transpose(dims))
        else:
            ref = self.build.permuted(self.ref, dims)
        return Value(self.build, ref, order)

    def contiguous(self) -> "Value":
        """Return the same Value in row-major order."""
        return self.stored_as(range(self.rank))

    def channels_last(self) -> "Value":
        """Return the same Value with axis 1 last in memory."""
        return self.stored_as((0, *range(2, self.rank), 1))

    # NumPy's methods

    def astype(self, dtype: Any) -> "Value":
        """Return the Value in another type. A constant is converted when it is uploaded."""
        if self.dtype == dtype:
            return self
        is_alike = self.dtype.kind == np.dtype(dtype).kind == "f" or np.can_cast(self.dtype, dtype)
        if (data := self.ref.data) is not None and is_alike:
            return Value(self.build, Ref.new(TensorInfo(data.shape, dtype), data), self.order)
        return self.apply(check_cast, dtype)

    def transpose(self, axes: Sequence[int]) -> "Value":
        """Reorder the axes, without moving any element."""
        return Value(self.build, self.ref, tuple(axes.index(axis) for axis in self.order))

    def moveaxis(self, source: int, destination: int) -> "Value":
        """Move one axis to another position, as `numpy.moveaxis` does."""
        axes = [axis for axis in range(self.rank) if axis != self.axis(source)]
        axes.insert(self.axis(destination), self.axis(source))
        return self.transpose(axes)

    def reshape(self, *shape: int) -> "Value":
        """Give the elements another shape, by a copy only if their order in memory demands it."""
        origin = self.reshaped_from or self
        if math.prod(shape) != math.prod(self.shape):
            raise ValidationError(f"the shape {self.shape} cannot become {shape}.")
        if shape == origin.shape:
            return origin
        strides = origin._strides_in(shape)
        if strides is None:
            flat = origin.contiguous().ref.viewed(shape)
            return replace(Value.of(self.build, flat), reshaped_from=origin)
        # Axes of size 1 have no stride. They go first, unless all others are in their plain order.
        order = tuple(sorted(range(len(shape)), key=lambda axis: -(strides[axis] or math.inf)))
        long_axes = [axis for axis in order if strides[axis]]
        order = tuple(sorted(order)) if long_axes == sorted(long_axes) else order
        ref = origin.ref.viewed([shape[axis] for axis in order])
        return Value(self.build, ref, order, reshaped_from=origin)

    def squeeze(self, axes: Iterable[int]) -> "Value":
        """Remove some axes of size 1."""
        dropped = {*map(self.axis, axes)}
        return self.reshape(*(n for axis, n in enumerate(self.shape) if axis not in dropped))

    def sliced(self, parts: Mapping[int, slice]) -> "Value":
        """Return a part of the Value, given a slice for each axis that is to be cut."""
        by_axis = {self.axis(axis): part for axis, part in parts.items()}
        slices = [by_axis.get(axis, slice(None)) for axis in self.order]
        sizes = zip(self.ref.info.shape, slices, strict=True)
        if all(range(size)[part] == range(size) for size, part in sizes):
            return self
        return self.apply(check_slice, SliceInfo(slices))

    def reduce(
        self, function: str, axes: Iterable[int], before: Formula | None = None, dtype: Any = None
    ) -> "Value":
        """Reduce some axes to size 1 by a function of `REDUCTION_NAMES`, after any `before`."""
        stored, src = tuple(sorted({*map(self.stored_axis, axes)})), self.ref.info
        dst = TensorInfo(reduced_shape(src.shape, stored, keepdim=True), dtype or self.dtype)
        term = None if before is None else before(Expression.input("src", self.dtype))
        op = ReduceOp({"src": src}, dst, function, stored, term, name=REDUCTION_NAMES[function])
        return self.apply_op(op)

    def sum(self, axes: Sequence[int]) -> "Value":
        """Sum over some axes, and remove them."""
        return self.reduce("sum", axes).squeeze(axes) if axes else self

    __add__ = __radd__ = _arithmetic(operator.add)
    __sub__ = _arithmetic(operator.sub)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __truediv__ = _arithmetic(operator.truediv)
    __array_ufunc__ = None  # A NumPy number on the left leaves the operator to this class.

    def __getitem__(self, index: tuple[EllipsisType, slice]) -> "Value":
        """Slice the last axis, as `value[..., start:stop:step]`."""
        leading, part = index
        assert leading is ..., "use `sliced` for other axes"
        return self.sliced({-1: part})

    def _strides_in(self, shape: Shape) -> Shape | None:
        """Return the strides of the same memory in another shape, or None if that needs a copy."""
        if 0 in shape:
            return None
        plain = Access.of(shape, dense_strides(shape)).composed_with(self.shape, self.strides)
        if plain is None or any(len(axis) > 1 for axis in plain.axes):
            return None
        return tuple(mode.stride for (mode,) in plain.axes)


def elementwise(
    formula: Formula, *values: Value, dtype: Any = None, shape: Shape = (), name: str = "Arithmetic"
) -> Value:
    """Apply a formula to one element of each Value. They are broadcast together, and to `shape`.

    Without a `dtype`, a float result is as wide as the widest operand, and an integer has 32 bits.
    """
    try:
        shape = np.broadcast_shapes(shape, *(value.shape for value in values))
    except ValueError:
        raise shape_error(values, "do not broadcast") from None
    aligned = [value.reshape(*[1] * (len(shape) - value.rank), *value.shape) for value in values]
    order, floats, inputs, operands = common_order(aligned), float_type(*values), {}, []
    for number, value in enumerate(aligned):
        if (data := value.data) is not None and data.size == 1:
            operands.append(_scalar(data.reshape(()), value.dtype))
            continue
        stored = value.stored_as(order)
        is_half = data is not None and value.dtype == np.float16
        if is_half and (floats == np.float32 or _exceeds_float16(data)):  # as masks do
            stored = stored.astype(np.float32)
        inputs[f"x{number}"] = stored.ref
        operands.append(Expression.input(f"x{number}", value.dtype))
    result, build = formula(*operands), values[0].build
    dtype = dtype or {"f": floats, "i": np.int32, "?": bool}[result.kind]
    wanted = Computed(result, np.dtype(dtype), tuple(shape[axis] for axis in order))
    read = {name: ref for name, ref in inputs.items() if name in result.inputs}
    return Value(build, build.call(Checker(name, check_elementwise), wanted, **read), order)


def float_type(*values: Value) -> np.dtype[Any]:
    """Return the type for floats computed from these: float32 if the model cast one to that."""
    computed = [each.dtype for each in values if each.dtype.kind == "f" and each.data is None]
    return np.result_type(values[0].build.precision, *computed)


def common_order(values: Sequence[Value]) -> Shape:
    """Return the order in memory of the largest operand, preferring one that is transposed."""

    def weight(value: Value) -> tuple[bool, int, bool]:
        axes = [axis for axis in value.order if value.shape[axis] > 1]
        return value.ref.slot.data is None, math.prod(value.shape), axes != sorted(axes)

    return max(values, key=lambda value: (weight(value), value.order)).order


def try_another_size() -> str:
    """Return the advice for an input whose size a network cannot halve evenly."""
    return f"pad it, or give {setting('window')}."


def shape_error(values: Sequence[Value], fault: str) -> ValidationError:
    """Return an error that gives the shapes as the network has them, not as they lie in memory."""
    return ValidationError(
        f"the shapes {' and '.join(str(value.shape) for value in values)} {fault}. A network that "
        f"halves its input needs sizes that divide evenly: {try_another_size()}"
    )


def _scalar(data: Any, dtype: np.dtype[Any]) -> Expression:
    """Return a constant of one element as a number, which keeps the range of float32."""
    if dtype == np.int64:
        raise ValidationError(f"the constant {data} does not fit the 32 bits that are computed.")
    with np.errstate(over="ignore"):
        number = data.astype(np.float32) if data.dtype.kind == "f" else data
    return Expression.constant(number.item(), kind_of(dtype))


def _exceeds_float16(data: Any) -> bool:
    return bool(np.abs(data[np.isfinite(data)]).max(initial=0) > LARGEST_FLOAT16)
