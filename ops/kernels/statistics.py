"""The Ops that reduce whole axes: to a result, to a norm's moments, or to normalise by them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.op import Op
from ..core.plan import Fault, PlanBuilder
from ..core.splitting import Box, Shape, broadcast_box
from ..core.tensor_info import Infos, TensorInfo
from .elementwise import ElementwiseOp
from .expression import Expression, kind_of
from .formulas import checked, converted, reversed_order
from .reduction import FIELDS, Plane, plan_reduction, reduced_shape
from .rows import in_one_pass

# The minimum is computed as the maximum of values whose order is reversed.
OPPOSITES = {"min": "max", "argmin": "argmax"}


@dataclass(frozen=True)
class ReduceOp(Op):
    """An Op that reduces whole axes of src, or of an Expression of its inputs.

    Attributes:
        function: "mean", "sum", "product", "max", "min", "argmax", "argmin" or "logsumexp".
        axes: The axes to reduce.
        term: An Expression to reduce instead of src. Its inputs all have src's shape.
        score_fault: What "argmax" and "argmin" record where they find the position of a NaN.
    """

    function: str
    axes: Shape
    term: Expression | None = None
    score_fault: Fault = Fault.NONE

    @property
    def _is_direct(self) -> bool:
        """Whether the kernel can read src and write dst as they are."""
        src = self.inputs["src"].dtype
        is_read = src.kind == "f" or (self.function == "mean" and src.name.endswith("int8"))
        return is_read and self.term is None and self.function not in OPPOSITES

    @property
    def _is_fused(self) -> bool:
        """Whether the kernel loads or computes the values itself, and so needs no scratch."""
        term, src = self.term, self.inputs["src"]
        is_plain = term is None or ([*term.inputs] == ["src"] and not term.is_checked)
        return is_plain and src.dtype.itemsize <= 4

    @property
    def tensors(self) -> Infos:
        """Everything that must fit a buffer, including any scratch for the values to reduce."""
        values = TensorInfo(self.inputs["src"].shape, np.float32)
        return {**super().tensors, **({} if self._is_fused else {"values": values})}

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the reduction, and a pass that converts its result unless the kernel can."""
        src, dtype = self.inputs["src"], self.dst.dtype
        if not src.nbytes:
            builder.run(ElementwiseOp({}, self.dst, _empty_reduction(self.function, dtype)))
            return
        if self.function == "logsumexp":
            assert self.term is None
            states = plan_reduction(builder, "softmax", src, self.axes)
            fields = dict.fromkeys(states, TensorInfo(self.dst.shape, np.float32))
            largest, others = map(Expression.input, FIELDS["softmax"])
            builder.run(ElementwiseOp(fields, self.dst, largest + others.log1p()), **states)
            return
        if self._is_direct:
            dst = Plane("dst", dtype.name)
            plan_reduction(builder, self.function, src, self.axes, dst, self.score_fault)
            return
        value = Expression.input("src", src.dtype) if self.term is None else self.term
        value = value.as_kind("i") if value.kind == "?" else value
        function = OPPOSITES.get(self.function, self.function)
        value = value if function == self.function else reversed_order(value)
        if function == "argmax" or (function == self.function and value.kind == dtype.kind == "f"):
            self._plan_values(builder, function, value, self.dst, "dst")
            return
        # The same reduction in floats shows whether a sum or a product has overflowed 32 bits.
        values = {"exact": value}
        if dtype == np.int64 and function != "max":
            values["rough"] = value.as_kind("f")
        results, buffers = {}, {}
        for name, each in values.items():
            results[name] = TensorInfo(self.dst.shape, np.float32 if each.kind == "f" else np.int32)
            buffers[name] = builder.scratch(name, results[name].nbytes).name
            self._plan_values(builder, function, each, results[name], buffers[name])
        result, *rough = (Expression.input(name, info.dtype) for name, info in results.items())
        result = checked(result, *rough) if rough else result
        result = result if function == self.function else reversed_order(result)
        builder.run(ElementwiseOp(results, self.dst, converted(result, dtype)), **buffers)

    def _plan_values(
        self, builder: PlanBuilder, function: str, value: Expression, dst: TensorInfo, buffer: str
    ) -> None:
        """Plan the reduction of `value` into `buffer`. An unfused value goes to scratch first."""
        src, plane = self.inputs["src"], Plane(buffer, dst.dtype.name)
        if self._is_fused:
            plan_reduction(builder, function, src, self.axes, plane, self.score_fault, term=value)
            return
        values = TensorInfo(src.shape, np.float32 if value.kind == "f" else np.int32)
        scratch = builder.scratch("values", values.nbytes).name
        builder.run(ElementwiseOp(self.inputs, values, value), dst=scratch)
        plan_reduction(
            builder, function, values, self.axes, plane, self.score_fault, buffer=scratch
        )

    def outputs_for(self, block: Shape) -> Shape:
        """Return the size of a block of src after the reduction."""
        return reduced_shape(block, self.axes, keepdim=len(block) == len(self.dst.shape))

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the box of each input that a box of dst reads, with the reduced axes whole."""
        parts = list(box)
        if len(box) < len(self.inputs["src"].shape):
            for axis in sorted(self.axes):
                parts.insert(axis, slice(0, 1))
        source = tuple(slice(None) if a in self.axes else p for a, p in enumerate(parts))
        return dict.fromkeys(self.inputs, source)


def _empty_reduction(function: str, dtype: np.dtype[Any]) -> Expression:
    """Return the constant that reducing no elements gives, such as 0 for a sum."""
    lowest, highest = {"f": (-np.inf, np.inf), "b": (0, 1)}.get(dtype.kind) or (
        max(np.iinfo(dtype).min, -(2**31)),
        min(np.iinfo(dtype).max, 2**31 - 1),
    )
    mean = np.nan if dtype.kind == "f" else 0
    numbers = {"sum": 0, "product": 1, "mean": mean, "min": highest, "max": lowest}
    numbers["logsumexp"] = lowest
    return Expression.constant(numbers[function], kind_of(dtype))


@dataclass(frozen=True)
class NormalizeOp(Op):
    """An Op that reduces src to statistics, and then transforms each element with them.

    Attributes:
        function: The reduction, a key of `FIELDS` such as "moments" or "softmax".
        axes: The axes of src to reduce.
        expression: The formula for dst. It reads the inputs and the reduction's `FIELDS` by name.
    """

    function: str
    axes: Shape
    expression: Expression

    @property
    def whole_axes(self) -> Shape:
        """The reduced axes, which a part must span to get the right statistics."""
        return self.axes

    def plan(self, builder: PlanBuilder) -> None:
        """Plan one pass if it can, or else the reduction into scratch and an elementwise pass."""
        shape = reduced_shape(self.dst.shape, self.axes, keepdim=True)
        fields = {name: TensorInfo(shape, dtype) for name, dtype in FIELDS[self.function].items()}
        apply = ElementwiseOp({**self.inputs, **fields}, self.dst, self.expression)
        if dispatch := in_one_pass(apply, self.function, self.axes, builder):
            builder.add(dispatch)
            return
        states = plan_reduction(builder, self.function, self.inputs["src"], self.axes)
        builder.run(apply, **states)

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the box of each input that broadcasts to a box of dst."""
        return {name: broadcast_box(box, info.shape) for name, info in self.inputs.items()}


@dataclass(frozen=True)
class MomentsOp(Op):
    """An Op that computes the mean and variance of each group of channels of each sample.

    src has its channels last. The mean goes to dst, and the variance to a second result.
    """

    @property
    def results(self) -> Infos:
        """The two results: the mean, which is dst, and the variance."""
        return {"dst": self.dst, "variance": self.dst}

    def plan(self, builder: PlanBuilder) -> None:
        """Plan one reduction that fills both results."""
        plan_moments(builder, self.inputs["src"], self.dst, mean="dst")


def plan_moments(
    builder: PlanBuilder,
    src: TensorInfo,
    result: TensorInfo,
    mean: str = "mean",
    states: Mapping[str, Plane] | None = None,
) -> None:
    """Plan the mean and variance of each group of channels of each sample.

    They go to the buffers `mean` and "variance", which `result` describes. With `states`, the
    reduction merges those partial moments instead of reading src.
    """
    (samples, *size, channels), groups = src.shape, result.shape[-1]
    grouped = TensorInfo((samples, math.prod(size), groups, channels // groups), src.dtype)
    into = {"mean": mean, "variance": "variance"}
    plan_reduction(builder, "moments", grouped, (1, 3), states=states, into=into)
