"""Matrix products, as convolutions with one tap."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.check import check_convolution
from ..conv.geometry import MAX_COORDINATE
from ..conv.info import ConvInfo
from ..conv.planning.convolution import plan_convolution
from ..conv.tuning.choose import choose_kernel
from ..core.checks import check_info
from ..core.device import Device
from ..core.operator import Infos, Operand
from ..core.plan import Dispatch, Plan, Step, Target
from ..core.splitting import Box, Shape, dense_strides
from ..core.status import Status
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..kernels.activation import Activation, CheckedActivation, check_activation
from ..kernels.strided_copy import Placement, plan_move
from .base import Data, Layer, LayerProblem, broadcast_box, check_floats, operands_of
from .calling import call

WHOLE = slice(None)


@dataclass(frozen=True)
class Product(LayerProblem):
    """The second operand is `weight`, which is (columns, terms), or else `other`."""

    activation: CheckedActivation

    @property
    def second(self) -> str:
        return self.operands[1][0]

    def _as_matrices(self) -> tuple[Shape, Shape, Shape]:
        """The shapes of src, the second operand and dst, with as many axes and no vectors."""
        src, other = self.inputs["src"].shape, self.inputs[self.second].shape
        if self.second == "weight":
            other = other[::-1]
        elif len(other) == 1:
            other = (*other, 1)
        rank = max(len(src), len(other))
        src, other = ((1,) * (rank - len(shape)) + shape for shape in (src, other))
        return src, other, (*np.broadcast_shapes(src[:-2], other[:-2]), src[-2], other[-1])

    def plan(self, target: Target) -> Plan:
        """A batch axis joins the rows, the groups or the columns, as src, both or other have it."""
        src, other, dst = self._as_matrices()
        *batch, row, column = range(len(dst))
        rows = [axis for axis in batch if other[axis] == 1] + [row]
        groups = [axis for axis in batch if other[axis] > 1 and src[axis] > 1]
        columns = [axis for axis in batch if other[axis] > 1 and src[axis] == 1] + [column]
        sizes = [math.prod(dst[axis] for axis in axes) for axes in (rows, groups, columns)]
        plan = self._plan_convolution(sizes[0], sizes[1], src[-1], sizes[2], target)
        if len(groups + columns) == 1:
            return _renamed(plan, {"weights": self.second}, self.second)

        def turned(name: str, shape: Shape, axes: list[int]) -> tuple[Shape, Placement, Placement]:
            size = tuple(shape[axis] for axis in axes)
            strides = tuple(dense_strides(shape)[axis] for axis in axes)
            info = TensorInfo(size, self.dst.dtype)
            copy = Placement(f"{name}, turned", info, dense_strides(size))
            return size, Placement(name, info, strides), copy

        left = turned("src", src, [*rows, *groups, column])
        right = turned("other", other, [*groups, row, *columns])
        size, result, copy = turned("dst", dst, rows + groups + columns)
        names = {"src": left[2].name, "weights": right[2].name, "dst": copy.name}
        plan, limits = _renamed(plan, names, "other"), target.limits
        return dataclasses.replace(
            plan,
            steps=[*plan_move(*left, limits), *plan.steps, *plan_move(size, copy, result, limits)],
            packing=[*plan_move(*right, limits), *plan.packing],
            scratch={**plan.scratch, **{each.name: each.info.nbytes for each in (left[2], copy)}},
            packed={**plan.packed, right[2].name: right[2].info.nbytes},
        )

    def _plan_convolution(
        self, rows: int, groups: int, terms: int, columns: int, target: Target
    ) -> Plan:
        infos = {
            "src": TensorInfo((1, 1, rows, groups * terms), self.dst.dtype),
            "weights": TensorInfo((1, 1, terms, groups * columns), self.dst.dtype),
        }
        if "bias" in self.inputs:
            infos["bias"] = self.inputs["bias"]
        problem = check_convolution("HW", infos, ConvInfo(groups=groups))
        strides = (1, 0, terms) if self.second == "weight" else (columns, terms * columns, 1)
        problem = dataclasses.replace(
            problem, weight_strides=(0, 0, 0, *strides), activation=self.activation
        )
        return plan_convolution(problem, target, choose_kernel)

    def sources(self, box: Box) -> dict[str, Box]:
        src, other = self.inputs["src"].shape, self.inputs[self.second].shape
        batch = list(box)
        columns = [batch.pop()] if len(other) > 1 else []
        rows = [batch.pop()] if len(src) > 1 else []
        matrix = (*columns, WHOLE) if self.second == "weight" else (WHOLE, *columns)
        boxes = {
            "src": (*broadcast_box(tuple(batch), src[:-2]), *rows, WHOLE),
            self.second: (*broadcast_box(tuple(batch), other[:-2]), *matrix),
            "bias": tuple(columns),
        }
        return {name: boxes[name] for name in self.inputs}


def _renamed(plan: Plan, names: dict[str, str], packed_from: str) -> Plan:
    def rename(step: Step) -> Step:
        if not isinstance(step, Dispatch):
            return step
        ranges = {key: r._replace(name=names.get(r.name, r.name)) for key, r in step.ranges.items()}
        return dataclasses.replace(step, ranges=ranges)

    return dataclasses.replace(
        plan,
        steps=[*map(rename, plan.steps)],
        packing=[*map(rename, plan.packing)],
        packed_from=[packed_from],
    )


@dataclass(frozen=True, kw_only=True)
class MatMulInfo:
    """The options of `MatMul` and `Linear`: an activation, applied after the bias."""

    activation: str | Activation | None = None


def _check_product(infos: Infos, options: object, other: Shape, mismatch: str) -> Product:
    """`other` is the shape of the second operand, as `numpy.matmul` would take it."""
    info, src = check_info(options, MatMulInfo), infos["src"].shape
    is_vector = len(other) == 1
    if not src or not other or src[-1] != other[0 if is_vector else -2]:
        raise ValidationError(f"the last axis of src {src} must match {mismatch}.")
    try:
        batch = np.broadcast_shapes(src[:-2], other[:-2])
    except ValueError:
        raise ValidationError(f"the leading axes of {src} and {other} do not broadcast.") from None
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
    return Product(operands_of(infos), dst, check_activation(info.activation))


class MatMul(Layer):
    """`src @ other + bias`, by the rules of `numpy.matmul`: ACL's `CLMatMul`."""

    @classmethod
    def validate(
        cls,
        src: Operand,
        other: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: MatMulInfo | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate({"src": src, "other": other, "bias": bias, "dst": dst}, info, device)

    def configure(
        self,
        src: Operand,
        other: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: MatMulInfo | None = None,
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({"src": src, "other": other, "bias": bias, "dst": dst}, info)

    def run(
        self,
        *,
        src: Tensor | None = None,
        other: Tensor | None = None,
        bias: Tensor | None = None,
        dst: Tensor | None = None,
    ) -> Tensor:
        """Enqueue the work and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "other": other, "bias": bias, "dst": dst})

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        check_floats(infos, "other")
        other = infos["other"].shape
        return _check_product(infos, options, other, f"the rows of other {other}")


class Linear(Layer):
    """`src @ weight.T + bias`, for a weight of (outputs, inputs): `CLFullyConnectedLayer`."""

    @classmethod
    def validate(
        cls,
        src: Operand,
        weight: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: MatMulInfo | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate({"src": src, "weight": weight, "bias": bias, "dst": dst}, info, device)

    def configure(
        self,
        src: Operand,
        weight: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: MatMulInfo | None = None,
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({"src": src, "weight": weight, "bias": bias, "dst": dst}, info)

    def run(
        self,
        *,
        src: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        dst: Tensor | None = None,
    ) -> Tensor:
        """Enqueue the work and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "weight": weight, "bias": bias, "dst": dst})

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        check_floats(infos, "weight")
        weight = infos["weight"].shape
        if len(weight) != 2:
            raise ValidationError(f"weight has shape {weight}; expected (outputs, inputs).")
        return _check_product(infos, options, weight[::-1], f"the last of weight {weight}")


def matmul(src: Data, other: Data, *, out: Any = None, device: Device | None = None) -> Any:
    """Return `src @ other`, by the rules of `numpy.matmul`."""
    return call(MatMul, {"src": src, "other": other}, None, out, device)


def linear(
    src: Data,
    weight: Data,
    bias: Data | None = None,
    *,
    activation: str | Activation | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Return `src @ weight.T + bias`, for a weight of (outputs, inputs)."""
    operands = {"src": src, "weight": weight, "bias": bias}
    return call(Linear, operands, MatMulInfo(activation=activation), out, device)
