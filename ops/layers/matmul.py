"""Matrix products, as convolutions with one tap."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wgpu_backend.errors import ValidationError

from ..activation import Activation, CheckedActivation, check_activation
from ..base import Infos, Operand
from ..conv.check import check_convolution
from ..conv.choose import choose_tile
from ..conv.geometry import MAX_COORDINATE
from ..conv.info import ConvInfo
from ..conv.plan import plan_convolution
from ..device import Device
from ..planning.elementwise import broadcast_strides
from ..planning.splitting import Box, Shape, dense_strides
from ..planning.steps import Dispatch, Plan, Step, Target
from ..planning.strided_copy import Placement, plan_move
from ..status import Status
from ..tensor import Tensor
from ..tensor_info import TensorInfo
from .base import Data, Layer, LayerProblem, broadcast_box, check_floats, check_info, operands_of
from .calling import call

WHOLE = slice(None)


@dataclass(frozen=True)
class Product(LayerProblem):
    """The axes along which `other` has several matrices become the convolution's groups."""

    is_transposed: bool  # other is (columns, terms)
    activation: CheckedActivation

    def _as_matrices(self) -> tuple[Shape, Shape, Shape]:
        """The shapes of src, other and dst, with the same number of axes and no vectors."""
        src, other = self.inputs["src"].shape, self.inputs["other"].shape
        other = (*other, 1) if len(other) == 1 else other[::-1] if self.is_transposed else other
        rank = max(len(src), len(other))
        src, other = ((1,) * (rank - len(shape)) + shape for shape in (src, other))
        return src, other, (*np.broadcast_shapes(src[:-2], other[:-2]), src[-2], other[-1])

    def plan(self, target: Target) -> Plan:
        src, other, dst = self._as_matrices()
        last = len(dst) - 1
        grouped = [axis for axis in range(last - 1) if other[axis] > 1]
        order = [axis for axis in range(last) if axis not in grouped] + grouped + [last]
        groups, (terms, columns) = math.prod(other[:-2]), other[-2:]
        rows = math.prod(dst[:-1]) // groups
        plan = self._plan_convolution(rows, groups, terms, columns, target)
        if groups == 1:
            return _renamed(plan, {"weights": "other"})

        def both_orders(
            name: str, shape: Shape, whole: Shape
        ) -> tuple[Shape, Placement, Placement]:
            strides, sizes = broadcast_strides(shape, whole), tuple(whole[axis] for axis in order)
            given, turned = TensorInfo(shape, self.dst.dtype), TensorInfo(sizes, self.dst.dtype)
            return (
                sizes,
                Placement(name, given, tuple(strides[axis] for axis in order)),
                Placement(f"{name}, rows first", turned, dense_strides(sizes)),
            )

        src_sizes, src_given, src_turned = both_orders("src", src, (*dst[:-1], terms))
        dst_sizes, dst_given, dst_turned = both_orders("dst", dst, dst)
        plan = _renamed(plan, {"weights": "other", "src": src_turned.name, "dst": dst_turned.name})
        steps = [
            *plan_move(src_sizes, src_given, src_turned, target.limits),
            *plan.steps,
            *plan_move(dst_sizes, dst_turned, dst_given, target.limits),
        ]
        scratch = {turned.name: turned.info.nbytes for turned in (src_turned, dst_turned)}
        return dataclasses.replace(plan, steps=steps, scratch={**plan.scratch, **scratch})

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
        strides = (1, 0, terms) if self.is_transposed else (columns, terms * columns, 1)
        problem = dataclasses.replace(
            problem, weight_strides=(0, 0, 0, *strides), activation=self.activation
        )
        return plan_convolution(problem, target, choose_tile)

    def sources(self, box: Box) -> dict[str, Box]:
        src, other = self.inputs["src"].shape, self.inputs["other"].shape
        batch = list(box)
        columns = [batch.pop()] if len(other) > 1 else []
        rows = [batch.pop()] if len(src) > 1 else []
        matrix = (*columns, WHOLE) if self.is_transposed else (WHOLE, *columns)
        boxes = {
            "src": (*broadcast_box(tuple(batch), src[:-2]), *rows, WHOLE),
            "other": (*broadcast_box(tuple(batch), other[:-2]), *matrix),
            "bias": tuple(columns),
        }
        return {name: boxes[name] for name in self.inputs}


def _renamed(plan: Plan, names: dict[str, str]) -> Plan:
    def rename(step: Step) -> Step:
        if not isinstance(step, Dispatch):
            return step
        ranges = {key: r._replace(name=names.get(r.name, r.name)) for key, r in step.ranges.items()}
        return dataclasses.replace(step, ranges=ranges)

    return dataclasses.replace(
        plan,
        steps=[*map(rename, plan.steps)],
        packing=[*map(rename, plan.packing)],
        packed_from=[names[name] for name in plan.packed_from],
    )


@dataclass(frozen=True, kw_only=True)
class MatMulInfo:
    """The options of `MatMul` and `Linear`: an activation, applied after the bias."""

    activation: str | Activation | None = None


class Multiplier(Layer):
    _IS_TRANSPOSED: ClassVar[bool]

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
        info = check_info(MatMulInfo() if options is None else options, MatMulInfo)
        dtype = check_floats(infos, "other", *["bias"] * ("bias" in infos)).dtype
        src, given = infos["src"].shape, infos["other"].shape
        if cls._IS_TRANSPOSED and len(given) != 2:
            raise ValidationError(f"the weight has shape {given}; expected (outputs, inputs).")
        other = given[::-1] if cls._IS_TRANSPOSED else given
        mismatch = f"src of shape {src} cannot be multiplied by {given}"
        if not src or not other or src[-1] != other[-2:][0]:
            axis = "last" if cls._IS_TRANSPOSED or len(other) < 2 else "last but one"
            raise ValidationError(f"{mismatch}: its last axis must match the other's {axis}.")
        try:
            batch = np.broadcast_shapes(src[:-2], other[:-2])
        except ValueError:
            raise ValidationError(f"{mismatch}: their leading axes do not broadcast.") from None
        if math.prod(batch + src[-2:-1]) > MAX_COORDINATE:
            raise ValidationError(f"{mismatch}: that is over {MAX_COORDINATE:,} rows.")
        if "bias" in infos and (len(other) != 2 or infos["bias"].shape != other[1:]):
            raise ValidationError(
                f"bias has shape {infos['bias'].shape}; expected one value for each column of "
                "the result, and the second operand to be one matrix."
            )
        dst = TensorInfo(batch + src[-2:-1] + other[1:][-1:], dtype)
        activation = check_activation(info.activation)
        return Product(operands_of(infos), dst, cls._IS_TRANSPOSED, activation)


class MatMul(Multiplier):
    """`src @ other + bias`, by the rules of `numpy.matmul`: ACL's `CLMatMul`."""

    _IS_TRANSPOSED = False


class Linear(Multiplier):
    """`src @ other.T + bias`, for `other` of (outputs, inputs): `CLFullyConnectedLayer`."""

    _IS_TRANSPOSED = True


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
    operands = {"src": src, "other": weight, "bias": bias}
    return call(Linear, operands, MatMulInfo(activation=activation), out, device)
