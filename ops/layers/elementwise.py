"""Elementwise functions of floats, integers and booleans: `where`, and a Tensor's operators."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import as_array
from ..core.checks import broadcast_shape, require
from ..core.device import Device
from ..core.op import Checker, Op, checker
from ..core.splitting import Shape
from ..core.tensor import Tensor
from ..core.tensor_info import LARGEST_FLOAT32, Infos, TensorInfo
from ..host.call import call
from ..host.progress import Progress
from ..host.remembering import run_on_tensor
from ..host.sources import Data
from ..kernels import expression, formulas
from ..kernels.elementwise import ElementwiseOp
from ..kernels.expression import Expression, kind_of
from .checks import check_computed
from .movement import SliceInfo, check_slice

Formula = Callable[..., Expression]
OPERANDS = "src", "other"

ARITHMETIC: dict[str, Formula] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "negative": operator.neg,
    "abs": abs,
}
COMPARISONS: dict[str, Formula] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": Expression.equal,
    "!=": lambda x, other: ~x.equal(other),
}
LOGIC: dict[str, Formula] = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


class Computed(NamedTuple):
    """An elementwise result: its Expression, its type, and any further shape to broadcast to."""

    value: Expression
    dtype: np.dtype[Any]
    shape: Shape = ()


def check_elementwise(infos: Infos, result: Computed) -> Op:
    """Check the inputs' types and that they broadcast, and return the Op that computes `result`."""
    for name, info in infos.items():
        check_computed(name, info)
    shapes = [info.shape for info in infos.values()]
    refusal = f"the shapes {' and '.join(map(str, shapes))} do not broadcast."
    shape = broadcast_shape((*shapes, result.shape), refusal)
    return ElementwiseOp(infos, TensorInfo(shape, result.dtype), result.value)


@checker("Cast")
def check_cast(infos: Infos, dtype: Any) -> Op:
    """Check that shaders can convert src to `dtype`, and return the Op that does so."""
    src = infos["src"]
    if src.dtype != np.float64:  # Shaders can read a float64, though only as a float32.
        check_computed("src", src)
    check_computed("the result", dst := TensorInfo(src.shape, dtype))
    value = formulas.converted(Expression.input("src", src.dtype), dst.dtype)
    return ElementwiseOp(infos, dst, value)


def promoted(dtypes: list[np.dtype[Any]], numbers: list[float]) -> np.dtype[Any]:
    """Return the common type of tensors and Python numbers, by PyTorch's rules.

    A float wins over an integer, and a Python number contributes only its kind, not a width.
    """
    if floats := [dtype for dtype in dtypes if dtype.kind == "f"]:
        return np.result_type(*floats)
    if any(isinstance(number, float) for number in numbers):
        return np.dtype(np.float32)
    dtype = np.result_type(bool, *dtypes)
    has_integers = any(not isinstance(number, bool) for number in numbers)
    return np.dtype(np.int64) if dtype.kind == "b" and has_integers else dtype


def _operands(
    given: Mapping[str, TensorInfo | float], dtype: np.dtype[Any], kind: str
) -> list[Expression]:
    """Convert each tensor or number to an Expression of `kind`.

    A number must fit `dtype`, which may be narrower than the 32 bits that are computed.
    """
    operands = []
    for name, each in given.items():
        if isinstance(each, TensorInfo):
            operands.append(Expression.input(name, each.dtype).as_kind(kind))
            continue
        if kind == "i":
            bounds = np.iinfo(dtype if dtype.itemsize < 4 and dtype.kind != "b" else np.int32)
            fits = bounds.min <= each <= bounds.max
        else:
            fits = not LARGEST_FLOAT32 < abs(each) < np.inf
        if not fits:
            raise ValidationError(f"{each} does not fit {dtype}, or the 32 bits that are computed.")
        operands.append(Expression.constant(each, kind))
    return operands


def _common_type(given: Mapping[str, TensorInfo | float]) -> np.dtype[Any]:
    for name, each in given.items():
        if isinstance(each, TensorInfo):
            check_computed(name, each)
    infos = [each.dtype for each in given.values() if isinstance(each, TensorInfo)]
    return promoted(infos, [each for each in given.values() if not isinstance(each, TensorInfo)])


def operate(symbol: str, *operands: Tensor | float) -> Tensor:
    """Apply one of Python's operators to Tensors and plain numbers."""
    tensors, numbers = {}, []
    for name, each in zip(OPERANDS, operands, strict=False):
        if isinstance(each, Tensor):
            tensors[name] = each
        numbers.append(None if name in tensors else each)
    result: Tensor = call(_checker_of(symbol), tensors, numbers, None, False, None)
    return result


@functools.cache
def _checker_of(symbol: str) -> Checker:
    """Return the Checker of a Python operator on Tensors, such as "+".

    Its options have the value of each operand that is a number, and None for each Tensor.
    """

    def check(infos: Infos, numbers: Sequence[float | None]) -> Op:
        named = zip(OPERANDS, numbers, strict=False)
        given = {name: infos[name] if number is None else number for name, number in named}
        return check_elementwise(infos, _result_of(symbol, given))

    return Checker(f"Tensor {symbol}", check)


def _result_of(symbol: str, given: Mapping[str, TensorInfo | float]) -> Computed:
    """Return the Expression and the type that Python's operator `symbol` gives these operands."""
    dtype = _common_type(given)
    if symbol in COMPARISONS:
        if dtype == np.float16:  # Round numbers too, so 0.1 equals float16(0.1) as in NumPy.
            with np.errstate(over="ignore"):
                given = {
                    n: x if isinstance(x, TensorInfo) else float(np.float16(x))
                    for n, x in given.items()
                }
        compared = np.dtype(np.float32 if dtype.kind == "f" else np.int32)
        value = COMPARISONS[symbol](*_operands(given, compared, kind_of(compared)))
        return Computed(value, np.dtype(bool))
    if symbol in ARITHMETIC:
        dtype = np.dtype(np.float32) if symbol == "/" and dtype.kind != "f" else dtype
        if dtype.kind == "b":
            raise ValidationError("booleans have no arithmetic. Use &, | and ~, or .astype().")
        operands = _operands(given, dtype, kind_of(dtype))
        return Computed(formulas.in_type(ARITHMETIC[symbol], dtype, *operands), dtype)
    if dtype.kind == "f":
        raise ValidationError("floats have no bits to work on; expected booleans or integers.")
    first, *others = _operands(given, dtype, kind_of(dtype))
    if symbol == "~":
        return Computed(formulas.wrapped(~first, dtype), dtype)
    return Computed(LOGIC[symbol](first, *others), dtype)


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    """Return a copy of a Tensor converted to `dtype`. A cast to the same type keeps every bit."""
    return run_on_tensor(_check_astype, tensor, dtype)


@checker("Tensor.astype")
def _check_astype(infos: Infos, dtype: Any) -> Op:
    src, wanted = infos["src"].dtype, TensorInfo((), dtype).dtype
    if src == np.float64 and wanted.kind != "f":
        raise ValidationError(
            f"a float64 can be read only as a float32, which may give another {wanted}. "
            "Convert it with NumPy, or call .astype('float32') first."
        )
    return check_slice(infos, SliceInfo(())) if wanted == src else check_cast(infos, dtype)


@checker("Where")
def check_where(infos: Infos, numbers: Mapping[str, float]) -> Op:
    """Check the operands of `where`, and return its Op. `numbers` holds the Python scalars."""
    require(infos, "condition", *(name for name in ("src", "other") if name not in numbers))
    if infos["condition"].dtype != bool:
        raise ValidationError(
            f"condition is {infos['condition'].dtype}; expected bool, as a comparison gives."
        )
    given = {n: numbers[n] if n in numbers else infos[n] for n in ("src", "other")}
    dtype = _common_type(given)
    choices = _operands(given, dtype, kind_of(dtype))
    value = expression.where(Expression.input("condition", bool), *choices)
    return check_elementwise(infos, Computed(value, dtype))


def where(
    condition: Data,
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Select elements from `src` where `condition` is true, and from `other` elsewhere.

    All three broadcast as in NumPy. The types of `src` and `other` combine as in PyTorch.

    Args:
        condition: An array or Tensor of booleans.
        src: The values where the condition is true: floats, integers or booleans, as an array, a
            Tensor or a number.
        other: The values where the condition is false, in the same forms.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of the broadcast shape. This is `out` if given, a Tensor if the first array
        operand is one, and otherwise a NumPy array.

    Raises:
        ValidationError: The condition is not an array of booleans, a type is unsupported, the
            shapes do not broadcast, or a number does not fit the result's type or 32 bits.

    Example:
        >>> ops.where(np.array([True, False]), np.float32([1, 2]), 0).tolist()
        [1.0, 0.0]
    """
    if isinstance(condition, bool):
        raise ValidationError(
            f"Where: condition is Python's {condition}; expected an array or a Tensor."
        )
    given = {"condition": condition, "src": src, "other": other}
    numbers: dict[str, Any] = {
        name: float(each) if isinstance(each, float) else each
        for name, each in given.items()
        if isinstance(each, int | float) and name != "condition"
    }
    arrays = {name: each for name, each in given.items() if name not in numbers}
    return call(check_where, arrays, numbers, out, progress, device, list_type=infer_list_type)


def infer_list_type(name: str, data: object, types: Mapping[str, np.dtype[Any]]) -> Any:
    """Choose the type of a Python list: float32 for floats, or None to leave it to NumPy."""
    return np.float32 if as_array(name, data).dtype.kind == "f" else None
