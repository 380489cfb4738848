"""What the rules share: computing with Values, slicing them, and matching their types."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.op import Checker
from ..core.splitting import Shape
from ..graph.builder import GraphBuilder, Value
from ..kernels.expression import Expression, kind_of
from ..layers.elementwise import Computed, check_elementwise
from ..layers.movement import CatInfo, SliceInfo, check_cat, check_slice, numbered

TRY_ANOTHER_SIZE = "pad it, or give window= or --window."
LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


def computed(
    build: GraphBuilder,
    formula: Callable[..., Expression],
    *values: Value,
    dtype: Any = None,
    shape: Shape = (),
    name: str = "Arithmetic",
) -> Value:
    """Apply a formula to one element of each value, which are broadcast together and to `shape`.

    By default a float is as wide as the widest that goes in, and an integer has 32 bits.
    """
    try:
        shape = np.broadcast_shapes(shape, *(value.shape for value in values))
    except ValueError:
        raise misfit(values, "do not broadcast") from None
    aligned = [build.reshape(v, (1,) * (len(shape) - v.rank) + v.shape) for v in values]
    order, inputs, operands = common_order(aligned), {}, []
    for number, value in enumerate(aligned):
        if (data := value.constant) is not None and data.size == 1:
            operands.append(_number(data.reshape(()), value))
            continue
        ref = build.in_order(value, order)
        # Masks hold the lowest float32.
        is_wide = (
            data is not None
            and value.dtype == np.float16
            and (float_type(build, *values) == np.float32 or _exceeds_float16(data))
        )
        inputs[f"x{number}"] = build.unrounded(ref) if is_wide else ref
        operands.append(Expression.input(f"x{number}", value.dtype))
    result = formula(*operands)
    dtype = dtype or {"f": float_type(build, *values), "i": np.int32, "?": bool}[result.kind]
    wanted = Computed(result, np.dtype(dtype), tuple(shape[axis] for axis in order))
    read = {name: ref for name, ref in inputs.items() if name in result.inputs}
    return Value(build.call(Checker(name, check_elementwise), wanted, **read), order)


def _number(data: Any, value: Value) -> Expression:
    """A lone constant, such as a small factor, keeps the range of float32."""
    if value.dtype == np.int64:
        raise ValidationError(f"the constant {data} does not fit the 32 bits that are computed.")
    with np.errstate(over="ignore"):
        number = data.astype(np.float32) if data.dtype.kind == "f" else data
    return Expression.constant(number.item(), kind_of(value.dtype))


def _exceeds_float16(data: Any) -> bool:
    return bool(np.abs(data[np.isfinite(data)]).max(initial=0) > LARGEST_FLOAT16)


def number(build: GraphBuilder, value: float) -> Value:
    return build.constant(np.array(value))


def positions(build: GraphBuilder, shape: Shape, axis: int) -> Value:
    """Return each element's position along an axis, to be broadcast to `shape`."""
    along = [n if a == axis % len(shape) else 1 for a, n in enumerate(shape)]
    return build.constant(np.arange(shape[axis], dtype=np.int32).reshape(along))


def float_type(build: GraphBuilder, *values: Value | None) -> np.dtype[Any]:
    """A float32 that is no constant comes from the model's own Cast, and is kept."""
    own = [v.dtype for v in values if v and v.dtype.kind == "f" and v.constant is None]
    return np.result_type(build.precision, *own)


def alike(build: GraphBuilder, *values: Value) -> list[Value]:
    """Return values of one declared type in one stored type."""
    is_float = values[0].dtype.kind == "f"
    dtype = float_type(build, *values) if is_float else np.result_type(*(v.dtype for v in values))
    return [build.cast(value, dtype) for value in values]


def stored_type(declared: np.dtype[Any]) -> np.dtype[Any] | None:
    """Return that in which to compute integers or booleans. None leaves floats to `float_type`."""
    return (
        None if declared.kind == "f" else np.dtype(np.int32) if declared == np.int64 else declared
    )


def misfit(values: Sequence[Value], fault: str) -> ValidationError:
    """In the graph's axes. An operator's own error would give them as they lie in memory."""
    return ValidationError(
        f"the shapes {' and '.join(str(value.shape) for value in values)} {fault}. A network that "
        f"halves its input needs sizes that divide evenly: {TRY_ANOTHER_SIZE}"
    )


def common_order(values: Sequence[Value]) -> Shape:
    """Return the order in memory of the largest operand, preferring one that is transposed."""

    def weight(value: Value) -> tuple[bool, int, bool]:
        axes = [axis for axis in value.order if value.shape[axis] > 1]
        return value.ref.slot.data is None, math.prod(value.shape), axes != sorted(axes)

    return max(values, key=lambda value: (weight(value), value.order)).order


def sliced(build: GraphBuilder, src: Value, parts: Mapping[int, slice]) -> Value:
    """`parts` are by axis."""
    by_axis = {src.axis(axis): part for axis, part in parts.items()}
    slices = [by_axis.get(axis, slice(None)) for axis in src.order]
    if all(range(n)[part] == range(n) for n, part in zip(src.ref.info.shape, slices, strict=True)):
        return src
    return build.apply(check_slice, SliceInfo(slices), src)


def joined(build: GraphBuilder, values: Sequence[Value], given_axis: int) -> Value:
    axis = values[0].axis(given_axis)
    if len({(*value.shape[:axis], *value.shape[axis + 1 :]) for value in values}) > 1:
        raise misfit(values, f"may differ only on axis {axis}")
    values = alike(build, *values)
    order = common_order(values)
    refs = numbered([build.in_order(value, order) for value in values])
    return Value(build.call(check_cat, CatInfo(order.index(axis)), **refs), order)


def moved(value: Value, source: int, destination: int) -> Value:
    """As `numpy.moveaxis`."""
    axes = [axis for axis in range(value.rank) if axis != value.axis(source)]
    axes.insert(value.axis(destination), value.axis(source))
    return value.transposed(axes)
