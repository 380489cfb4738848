"""Matrix products of Values, and Einstein sums."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from wgpu_backend.errors import ValidationError

from ..core.tensor_info import TensorInfo
from ..kernels.access import Access
from ..kernels.product import ProductOp
from ..layers.matmul import MatMulInfo, check_linear, check_matmul
from .functions import in_common_type
from .value import Value, shape_error


class _Operand(NamedTuple):
    """A Value with a label for each of its axes, as in an Einstein sum."""

    value: Value
    labels: Sequence[str]

    @property
    def long_labels(self) -> set[str]:
        """The labels of the axes that are not broadcast."""
        return {label for label, n in zip(self.labels, self.value.shape, strict=True) if n != 1}

    def summed_to(self, needed: set[str]) -> "_Operand":
        """Sum over the axes whose labels are not needed."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Operand(self.value.sum(axes), [each for each in self.labels if each in needed])


def matmul(src: Value, other: Value) -> Value:
    """Return the matrix product, by the rules of `numpy.matmul`."""
    if not (src.rank and other.rank and src.shape[-1] == other.shape[-min(other.rank, 2)]):
        raise ValidationError(f"the shapes {src.shape} and {other.shape} make no matrix product.")
    if other.rank == 2 or (other.data is not None and math.prod(other.shape[:-2]) == 1):
        return _times_one_matrix(src, other)
    batch = [f"batch {number}" for number in range(max(src.rank, other.rank, 2) - 2)]
    left, right = [*batch, "row", "term"][-src.rank :], [*batch, "term", "column"][-other.rank :]
    left, right = (own if len(own) > 1 else ["term"] for own in (left, right))
    labels = [each for each in (*batch, "row", "column") if each in left or each in right]
    # Attention's values lie with their heads side by side, and the next layer wants its result so.
    stored = [right[axis].replace("term", "row") for axis in other.order]
    is_alike = sorted(stored) == sorted(labels) and stored[-1] == "column"
    result = _contract(_Operand(src, left), _Operand(other, right), stored if is_alike else labels)
    return result.transpose([*map(stored.index, labels)]) if is_alike else result


def einsum(equation: str, *values: Value) -> Value:
    """Return the Einstein sum, as `numpy.einsum` does. The operands are multiplied in order."""
    *all_labels, wanted = _parse(equation, [value.rank for value in values])
    operands = [_diagonal(*each) for each in zip(values, all_labels, strict=True)]
    result = operands[0]
    for number, operand in enumerate(operands[1:], 2):
        later = {*wanted, *(label for each in operands[number:] for label in each.labels)}
        needed = later | (result.long_labels & operand.long_labels)
        left, right = result.summed_to(needed), operand.summed_to(needed)
        both = (*left.labels, *right.labels)
        labels = [x for x in dict.fromkeys((*wanted, *both)) if x in later and x in both]
        result = _Operand(_contract(left, right, labels), labels)
    value, own = result.summed_to({*wanted})
    return value.transpose([*map(own.index, wanted)])


def _times_one_matrix(src: Value, matrix: Value) -> Value:
    """Multiply on the convolution's kernels. The rows keep their order in memory."""
    if matrix.rank == 1:
        return matmul(src, matrix.reshape(*matrix.shape, 1)).squeeze([-1])
    src = src.reshape(*[1] * (matrix.rank - src.rank - (src.rank == 1)), *src.shape)
    matrix = matrix.reshape(*matrix.shape[-2:])
    if matrix.data is not None:  # Weights end what a Cast to float32 has begun.
        src = src.astype(src.build.precision)
    src, matrix = in_common_type(src, matrix)
    rows = src.stored_as((*(axis for axis in src.order if axis != src.rank - 1), src.rank - 1))
    if matrix.order == (0, 1):
        return rows.apply(check_matmul, MatMulInfo(), other=matrix.ref)
    return rows.apply(check_linear, MatMulInfo(), weight=matrix.ref)


def _contract(left: _Operand, right: _Operand, labels: Sequence[str]) -> Value:
    """Multiply two operands, and sum over the labels that both have and the result lacks."""
    sizes: dict[str, int] = {}
    for value, own in left, right:
        for label, size in zip(own, value.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise shape_error([left.value, right.value], "do not broadcast")
            sizes[label] = size if size != 1 else sizes.get(label, 1)
    terms = [label for label in left.labels if label not in labels]
    shape, operands = [sizes[label] for label in labels], []
    values = in_common_type(left.value, right.value)
    for value, own in zip(values, (left.labels, right.labels), strict=True):
        kept = [label for label in own if label in labels]
        value = value.transpose([*map(own.index, (*kept, *terms))])
        # Terms that do not lie evenly are copied here.
        value = value.reshape(*value.shape[: len(kept)], math.prod(value.shape[len(kept) :]))
        strides = dict(zip(kept, value.strides, strict=False))
        along = [*(strides.get(label, 0) for label in labels), value.strides[-1]]
        access = Access.of((*shape, math.prod(sizes[term] for term in terms)), along)
        operands.append((value.ref, access))
    (src, of_src), (other, of_other) = operands
    infos, dst = {"src": src.info, "other": other.info}, TensorInfo(shape, src.info.dtype)
    op, build = ProductOp(infos, dst, (of_src, of_other), name="MatMul"), left.value.build
    return Value.of(build, build.add(op, src=src, other=other))


def _parse(equation: str, ranks: Sequence[int]) -> list[list[str]]:
    """Return the labels of each operand, and then the result's. An ellipsis gets numbers."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    parts = [part.partition("...") for part in given.split(",")]
    letters = [len(before + after) for before, _, after in parts]
    spare = [rank - count for rank, count in zip(ranks, letters, strict=True)]
    if any(n < 0 or (n and not dots) for n, (_, dots, _) in zip(spare, parts, strict=True)):
        raise ValidationError(f"the equation {equation!r} does not suit operands of {ranks} axes.")
    if not arrow:
        counts = Counter(letter for letter in given if letter in string.ascii_letters)
        result = "..." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    parts, spare = [*parts, result.partition("...")], [*spare, max(spare) * ("..." in result)]
    pairs = zip(parts, spare, strict=True)
    return [[*before, *map(str, range(-count, 0)), *after] for (before, _, after), count in pairs]


def _diagonal(value: Value, labels: list[str]) -> _Operand:
    """Take the diagonal of each pair of axes that share a label."""
    while twice := [label for label in labels if labels.count(label) > 1]:
        first, second = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        others = [axis for axis in range(value.rank) if axis not in (first, second)]
        value, size = value.transpose([*others, first, second]), value.shape[first]
        value = value.reshape(*value.shape[:-2], size * size)[..., :: size + 1]
        labels = [*(labels[axis] for axis in others), twice[0]]
    return _Operand(value, labels)
