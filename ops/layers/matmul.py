"""Matrix products, which run as a reduction, as a 1 × 1 convolution or as a batch."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.check import check_convolution
from ..conv.geometry import MAX_COORDINATE
from ..conv.info import ConvInfo
from ..conv.op import ConvOp
from ..core.arrays import Array
from ..core.checks import broadcast_shape, check_info
from ..core.device import Device
from ..core.op import Op, checker
from ..core.operator import Operand, Operator
from ..core.plan import PlanBuilder
from ..core.splitting import Box, Shape, broadcast_box
from ..core.tensor_info import Infos, TensorInfo
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.access import Access
from ..kernels.activation import Activation, check_activation
from ..kernels.elementwise import RESULT, ElementwiseOp, Fusable, broadcast_strides
from ..kernels.expression import SRC, Expression
from ..kernels.product import MAX_TERMS_PER_PASS, ProductOp
from ..kernels.reduction import Plane, plan_reduction
from .checks import check_floats

WHOLE = slice(None)
# A smaller matrix times a vector takes less time than the reduction's extra dispatches.
LEAST_REDUCED = 2**16
# About the sums that one workgroup of a convolution takes.
ONE_TILE = 64 * 64


@dataclass(frozen=True)
class MatMulOp(Fusable):
    """The product of src and a second operand: `weight`, which is (columns, terms), or `other`."""

    other_bindings = ConvOp.other_bindings

    @property
    def second(self) -> str:
        """The name of the second operand: "weight" or "other"."""
        return "weight" if "weight" in self.inputs else "other"

    def _as_matrices(self) -> tuple[Shape, Shape, Shape]:
        """Return the shapes of src, the second operand and dst as equal-rank stacks of matrices."""
        src, other = self.inputs["src"].shape, self.inputs[self.second].shape
        if self.second == "weight":
            other = other[::-1]
        elif len(other) == 1:
            other = (*other, 1)
        rank = max(len(src), len(other))
        src, other = ((1,) * (rank - len(shape)) + shape for shape in (src, other))
        return src, other, (*np.broadcast_shapes(src[:-2], other[:-2]), src[-2], other[-1])

    def plan(self, builder: PlanBuilder) -> None:
        """Plan a convolution if all rows share one second matrix, and else a batched product.

        The convolution packs that matrix as it does its weights. It would leave most of a GPU idle
        on a product with a vector, or on a few long sums.
        """
        src, other, dst = self._as_matrices()
        rows, terms, columns = math.prod(dst[:-1]), src[-1], dst[-1]
        if math.prod(other[:-2]) > 1:
            builder.run(self._as_batch(self.dst, self.epilogue))
            return
        is_by_vector = 1 in (rows, columns) and terms > 1
        is_by_vector &= rows * terms * columns >= LEAST_REDUCED
        if not (is_by_vector or (rows * columns <= ONE_TILE and terms > MAX_TERMS_PER_PASS)):
            builder.run(self._as_convolution(rows, terms, columns), weights=self.second)
            return
        sums = TensorInfo(self.dst.shape, np.float32)
        scratch = builder.scratch("sums", sums.nbytes).name
        if is_by_vector:
            self._plan_by_vector(builder, rows, terms, columns, Plane(scratch, "float32"))
        else:
            builder.run(self._as_batch(sums, RESULT), other=self.second, dst=scratch)
        total = RESULT + Expression.input("bias") if "bias" in self.inputs else RESULT
        finished = self.epilogue.substitute({"result": total})
        builder.run(
            ElementwiseOp({**self.inputs, "result": sums}, self.dst, finished), result=scratch
        )

    def _plan_by_vector(
        self, builder: PlanBuilder, rows: int, terms: int, columns: int, sums: Plane
    ) -> None:
        """Plan the product of a matrix and a vector as a reduction, which reads the matrix once."""
        matrix, vector = ("src", self.second) if columns == 1 else (self.second, "src")
        axis, dtype = 0 if matrix == "other" else 1, self.inputs["src"].dtype
        info = TensorInfo((rows * columns, terms) if axis else (terms, columns), dtype)
        term, factor = SRC * Expression.input("factor"), Plane(vector, dtype.name)
        plan_reduction(builder, "sum", info, [axis], sums, buffer=matrix, term=term, factor=factor)

    def _as_batch(self, result: TensorInfo, epilogue: Expression) -> ProductOp:
        """Return the batched product, which reads both operands in place."""
        src, other, dst = self._as_matrices()
        *left, row, term = broadcast_strides(src, (*dst[:-1], src[-1]))
        *right, other_term, column = broadcast_strides(other, (*dst[:-2], *other[-2:]))
        if self.second == "weight":
            other_term, column = 1, src[-1]
        of_src = Access.of((*dst, src[-1]), (*left, row, 0, term))
        of_other = Access.of((*dst, src[-1]), (*right, 0, column, other_term))
        operands = {"src": self.inputs["src"], "other": self.inputs[self.second]}
        return ProductOp(operands, result, (of_src, of_other), epilogue)

    def _as_convolution(self, rows: int, terms: int, columns: int) -> ConvOp:
        """Return the 1 × 1 convolution that multiplies (rows, terms) by (terms, columns)."""
        shapes = {"src": (1, 1, rows, terms), "weights": (1, 1, terms, columns)}
        infos = {name: TensorInfo(shape, self.dst.dtype) for name, shape in shapes.items()}
        if "bias" in self.inputs:
            infos["bias"] = self.inputs["bias"]
        conv = check_convolution("HW", infos, ConvInfo())
        strides = (1, 0, terms) if self.second == "weight" else (columns, terms * columns, 1)
        for name, info in self.operands.items():
            infos[name] = info if len(info.shape) == 1 else conv.dst
        weight_strides = (0, 0, 0, *strides)
        return replace(conv, inputs=infos, weight_strides=weight_strides, epilogue=self.epilogue)

    @property
    def work_per_output(self) -> int:
        """The number of products in each sum."""
        return self.inputs["src"].shape[-1]

    @property
    def is_channels_last(self) -> bool:
        """Whether the second operand is one matrix, whose columns are then dst's channels."""
        return len(self.inputs[self.second].shape) == 2

    def weight_factors(self, scale: Array) -> tuple[str, Array]:
        """Return the second operand's name, and `scale` shaped to run along its columns."""
        return self.second, scale[:, np.newaxis] if self.second == "weight" else scale

    def sources(self, box: Box) -> dict[str, Box]:
        """Return what a box of dst reads: its rows of src, and its columns of the other inputs."""
        src, other = self.inputs["src"].shape, self.inputs[self.second].shape
        batch = list(box)
        columns = [batch.pop()] if len(other) > 1 else []
        rows = [batch.pop()] if len(src) > 1 else []
        matrix = (*columns, WHOLE) if self.second == "weight" else (WHOLE, *columns)
        boxes = {
            "src": (*broadcast_box(tuple(batch), src[:-2]), *rows, WHOLE),
            self.second: (*broadcast_box(tuple(batch), other[:-2]), *matrix),
            "bias": tuple(columns),
            **self.operand_sources(box),
        }
        return {name: boxes[name] for name in self.inputs}


@dataclass(frozen=True, kw_only=True)
class MatMulInfo:
    """The options of `MatMul` and `Linear`.

    Attributes:
        activation: Applied after the bias: a name such as "relu" or "gelu", or an `Activation`.
    """

    activation: str | Activation | None = None


def _check_product(infos: Infos, options: object, other: Shape, mismatch: str) -> MatMulOp:
    """Check the shapes and the bias of a matrix product, and return its Op.

    `other` is the shape of the second operand, as `numpy.matmul` would take it. `mismatch` names,
    for the error message, the axis that src's last must match.
    """
    info, src = check_info(options, MatMulInfo), infos["src"].shape
    is_vector = len(other) == 1
    if not src or not other or src[-1] != other[0 if is_vector else -2]:
        raise ValidationError(f"the last axis of src {src} must match {mismatch}.")
    refusal = f"the leading axes of {src} and {other} do not broadcast."
    batch = broadcast_shape((src[:-2], other[:-2]), refusal)
    rows, columns = batch + src[-2:-1], () if is_vector else other[-1:]
    if math.prod(rows) > MAX_COORDINATE:
        raise ValidationError(f"the result has the rows {rows}; the most is {MAX_COORDINATE:,}.")
    if "bias" in infos:
        check_floats(infos, "bias")
        if len(other) != 2 or infos["bias"].shape != columns:
            raise ValidationError(
                f"bias has shape {infos['bias'].shape}; expected one value for each column of "
                "the result, and the second operand to be one matrix."
            )
    dst = TensorInfo(rows + columns, infos["src"].dtype)
    return MatMulOp(infos, dst, epilogue=check_activation(info.activation).of(RESULT))


@checker("MatMul")
def check_matmul(infos: Infos, options: object) -> Op:
    """Check the operands of `src @ other + bias`, and return the Op."""
    check_floats(infos, "other")
    other = infos["other"].shape
    return _check_product(infos, options, other, f"the rows of other {other}")


class MatMul(Operator, checker=check_matmul):
    """An operator that computes `src @ other + bias`, by the rules of `numpy.matmul`.

    It corresponds to ACL's `CLMatMul`.
    """

    def configure(
        self,
        src: Operand,
        other: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: MatMulInfo | None = None,
    ) -> None:
        """Check the arguments, compile the operator and bind the Tensors for `run`.

        An input given as a `TensorInfo` is left unbound, and `run` then takes its Tensor.

        Args:
            src: The left operand, (..., rows, terms) or a vector, in float32 or float16.
            other: The right operand, (..., terms, columns) or a vector, of src's type.
            bias: One value for each column, of src's type. It needs `other` to be one matrix.
            dst: The Tensor for the result, or its `TensorInfo`, or None to have it inferred.
            info: The options, or None for no activation.

        Raises:
            ValidationError: The arguments are invalid. The message is the one that `validate`
                gives.
        """
        self._configure(locals())


@checker("Linear")
def check_linear(infos: Infos, options: object) -> Op:
    """Check the operands of `src @ weight.T + bias`, and return the Op."""
    check_floats(infos, "weight")
    weight = infos["weight"].shape
    if len(weight) != 2:
        raise ValidationError(f"weight has shape {weight}; expected (outputs, inputs).")
    return _check_product(infos, options, weight[::-1], f"the last of weight {weight}")


class Linear(Operator, checker=check_linear):
    """A fully connected layer, which computes `src @ weight.T + bias`.

    It corresponds to ACL's `CLFullyConnectedLayer`.
    """

    def configure(
        self,
        src: Operand,
        weight: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: MatMulInfo | None = None,
    ) -> None:
        """Check the arguments, compile the operator and bind the Tensors for `run`.

        An input given as a `TensorInfo` is left unbound, and `run` then takes its Tensor.

        Args:
            src: The input, (..., inputs), in float32 or float16.
            weight: The matrix, (outputs, inputs), of src's type.
            bias: One value for each output, of src's type.
            dst: The Tensor for the result, or its `TensorInfo`, or None to have it inferred.
            info: The options, or None for no activation.

        Raises:
            ValidationError: The arguments are invalid. The message is the one that `validate`
                gives.
        """
        self._configure(locals())


def matmul(
    src: Data,
    other: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the matrix product `src @ other`, by the rules of `numpy.matmul`.

    Args:
        src: The left operand, (..., rows, terms) or a vector, in float32 or float16.
        other: The right operand, (..., terms, columns) or a vector, of src's type.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The product, of src's type. This is `out` if given, a Tensor if the first array operand is
        one, and otherwise a NumPy array.

    Raises:
        ValidationError: The types are not both float32 or both float16, the numbers of terms
            differ, or the leading axes do not broadcast.

    Example:
        >>> ops.matmul(np.float32([[1, 2], [3, 4]]), np.float32([[1], [10]])).tolist()
        [[21.0], [43.0]]
    """
    return call(check_matmul, {"src": src, "other": other}, None, out, progress, device)


def linear(
    src: Data,
    weight: Data,
    bias: Data | None = None,
    *,
    activation: str | Activation | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Apply a fully connected layer: `src @ weight.T + bias`.

    Args:
        src: The input, (..., inputs), in float32 or float16.
        weight: The matrix, (outputs, inputs), of src's type.
        bias: One value for each output, of src's type.
        activation: Applied after the bias: a name such as "relu" or "gelu", or an `Activation`.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, (..., outputs), of src's type. This is `out` if given, a Tensor if the first
        array operand is one, and otherwise a NumPy array.

    Raises:
        ValidationError: The types or shapes do not match, or the activation is invalid.

    Example:
        >>> ops.linear(np.float32([[1, 2]]), [[1, 1], [1, -1]], bias=[10, 20]).tolist()
        [[13.0, 19.0]]
    """
    operands = {"src": src, "weight": weight, "bias": bias}
    return call(check_linear, operands, MatMulInfo(activation=activation), out, progress, device)
