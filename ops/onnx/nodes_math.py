"""Arithmetic, activations, normalisation, reductions and matrix products."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.op import Checker
from ..core.tensor_info import LARGEST_FLOAT32
from ..graph.builder import GraphBuilder, Value
from ..graph.graph import Ref
from ..graph.labels import labels_of
from ..kernels.activation import Activation
from ..layers.arithmetic import FLOAT32_SCALAR, ArithmeticInfo, check_activate, check_arithmetic
from ..layers.layer_norm import check_norm_over_axes
from ..layers.matmul import MatMulInfo, check_linear, check_matmul
from ..layers.normalization import NormInfo, check_batch_norm, check_group_norm, check_instance_norm
from ..layers.reductions import (
    MeanInfo,
    SoftmaxInfo,
    check_amax,
    check_mean,
    check_softmax,
)
from .rules import Options, lowers

TRY_ANOTHER_SIZE = "pad it, or give window= or --window."

FUNCTIONS = {
    "Add": "add",
    "Sum": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Max": "maximum",
    "Min": "minimum",
}
ACTIVATIONS: dict[str, Callable[[Options], Activation]] = {
    "Abs": lambda _: Activation("abs"),
    "Elu": lambda options: Activation("elu", options["alpha"]),
    "Gelu": lambda _: Activation("gelu"),
    "HardSwish": lambda _: Activation("hard_swish"),
    "LeakyRelu": lambda options: Activation("leaky_relu", options["alpha"]),
    "Neg": lambda _: Activation("linear", -1),
    "Relu": lambda _: Activation("relu"),
    "Sigmoid": lambda _: Activation("logistic"),
    "Softplus": lambda _: Activation("soft_relu"),
    "Sqrt": lambda _: Activation("sqrt"),
    "Swish": lambda options: Activation("swish", options["alpha"]),
    "Tanh": lambda _: Activation("tanh"),
}
NORM_RANKS = (2, 3, 4, 5)


def combine(build: GraphBuilder, function: str, left: Value, right: Value) -> Value:
    try:
        rank = len(np.broadcast_shapes(left.shape, right.shape))
    except ValueError:
        raise misfit([left, right], "do not broadcast") from None
    left, right = (build.reshape(v, (1,) * (rank - v.rank) + v.shape) for v in (left, right))
    order = common_order([left, right])
    src, other = (
        # A lone constant, such as a small factor, keeps the range of float32.
        Ref.new(FLOAT32_SCALAR, each.constant)
        if each.constant is not None and each.constant.size == 1
        else build.in_order(each, order)
        for each in (left, right)
    )
    return Value(
        build.call(check_arithmetic, ArithmeticInfo(function), src=src, other=other), order
    )


def misfit(values: Sequence[Value], fault: str) -> ValidationError:
    """In the graph's axes. An operator's own error would give them as they lie in memory."""
    return ValidationError(
        f"the shapes {' and '.join(str(value.shape) for value in values)} {fault}. A network that "
        f"halves its input needs sizes that divide evenly: {TRY_ANOTHER_SIZE}"
    )


def common_order(values: list[Value]) -> tuple[int, ...]:
    """Return the order in memory of the largest operand, preferring one that is transposed."""

    def weight(value: Value) -> tuple[bool, bool, int]:
        axes = [axis for axis in value.order if value.shape[axis] > 1]
        return value.ref.slot.data is None, axes != sorted(axes), math.prod(value.shape)

    return max(values, key=lambda value: (weight(value), value.order)).order


@lowers(*FUNCTIONS, since=6)
def arithmetic(build: GraphBuilder, options: Options, *values: Value) -> Value:
    return functools.reduce(functools.partial(combine, build, FUNCTIONS[options["kind"]]), values)


@lowers(*ACTIVATIONS, only={"approximate": ("none",)})
def activation(build: GraphBuilder, options: Options, src: Value) -> Value:
    return build.apply(check_activate, ACTIVATIONS[options["kind"]](options), src)


@lowers("Clip", parameters={1: "min", 2: "max"})
def clip(build: GraphBuilder, options: Options, src: Value) -> Value:
    bounds = options.number("min", -math.inf), options.number("max", math.inf)
    lower, upper = np.clip(bounds, -LARGEST_FLOAT32, LARGEST_FLOAT32)
    return build.apply(check_activate, Activation("lu_bounded_relu", upper, min(lower, upper)), src)


@lowers("HardSigmoid")
def hard_sigmoid(build: GraphBuilder, options: Options, src: Value) -> Value:
    affine = build.apply(
        check_activate, Activation("linear", options["alpha"], options["beta"]), src
    )
    return build.apply(check_activate, Activation("bounded_relu", 1), affine)


@lowers("PRelu")
def prelu(build: GraphBuilder, _: Options, src: Value, slope: Value) -> Value:
    if slope.constant is not None and slope.constant.size == 1:
        return build.apply(check_activate, Activation("leaky_relu", slope.constant.item()), src)
    return combine(build, "prelu", src, slope)


def _normalize(
    build: GraphBuilder,
    checker: Checker,
    info: NormInfo,
    src: Value,
    **lists: Value,
) -> Value:
    inputs = {name: build.unrounded(value.ref) for name, value in lists.items()}
    src = build.channels_last(src)
    return Value(build.call(checker, info, src=src.ref, **inputs), src.order)


@lowers("BatchNormalization", only={"training_mode": (0,), "spatial": (1,)}, ranks=NORM_RANKS)
def batch_norm(build: GraphBuilder, options: Options, src: Value, *lists: Value) -> Value:
    named = dict(zip(("weight", "bias", "mean", "variance"), lists, strict=True))
    return _normalize(build, check_batch_norm, NormInfo(eps=options["epsilon"]), src, **named)


@lowers("GroupNormalization", ranks=NORM_RANKS, since=21)
def group_norm(
    build: GraphBuilder, options: Options, src: Value, weight: Value, bias: Value
) -> Value:
    info = NormInfo(num_groups=options["num_groups"], eps=options["epsilon"])
    return _normalize(build, check_group_norm, info, src, weight=weight, bias=bias)


@lowers("InstanceNormalization", ranks=NORM_RANKS)
def instance_norm(
    build: GraphBuilder, options: Options, src: Value, weight: Value, bias: Value
) -> Value:
    """PyTorch writes a group norm as this, between reshapes to (N, groups, -1) and back."""
    origin, groups = src.reshaped_from, src.shape[1]
    if (
        origin is None
        or origin.rank not in NORM_RANKS
        or origin.shape[0] != src.shape[0]
        or origin.shape[1] % max(groups, 1)
        or weight.constant is None
        or bias.constant is None
    ):
        info = NormInfo(eps=options["epsilon"])
        return _normalize(build, check_instance_norm, info, src, weight=weight, bias=bias)
    weight, bias = (
        build.constant(each.repeat(origin.shape[1] // groups))
        for each in (weight.constant, bias.constant)
    )
    options["num_groups"] = groups
    return build.reshape(group_norm(build, options, origin, weight, bias), src.shape)


@lowers("LayerNormalization")
def layer_norm(build: GraphBuilder, options: Options, src: Value, *affine: Value | None) -> Value:
    inputs = {"src": src.ref}
    for name, value in zip(("weight", "bias"), filter(None, affine), strict=False):
        shape = (1,) * (src.rank - value.rank) + value.shape
        if value.rank > src.rank or any(n not in (1, src.shape[a]) for a, n in enumerate(shape)):
            raise ValidationError(f"its {name} {value.shape} does not broadcast to {src.shape}.")
        inputs[name] = build.unrounded(build.in_order(build.reshape(value, shape), src.order))
    axes = tuple(sorted(map(src.stored_axis, range(src.axis(options["axis"]), src.rank))))
    return Value(build.call(check_norm_over_axes, (axes, options["epsilon"]), **inputs), src.order)


@lowers("Softmax")
def softmax(build: GraphBuilder, options: Options, src: Value) -> Value:
    axis = src.axis(options["axis"])
    if options["version"] >= 13:
        return build.apply(check_softmax, SoftmaxInfo(src.stored_axis(axis)), src)
    # It used to span all axes from that one on.
    rows = build.reshape(src, (math.prod(src.shape[:axis]), math.prod(src.shape[axis:])))
    return build.reshape(
        build.apply(check_softmax, SoftmaxInfo(rows.stored_axis(1)), rows), src.shape
    )


def _without(build: GraphBuilder, value: Value, axes: list[int], options: Options) -> Value:
    dropped = [] if options.get("keepdims", 1) else [*map(value.axis, axes)]
    return build.reshape(value, [n for axis, n in enumerate(value.shape) if axis not in dropped])


@lowers("ReduceMean", "ReduceMax", parameters={1: "axes"})
@lowers("GlobalAveragePool", "GlobalMaxPool")
def reduce(build: GraphBuilder, options: Options, src: Value) -> Value:
    axes = options.integers("axes")
    if not axes and options.get("noop_with_empty_axes"):
        return src
    axes = axes or [*range(2 if options["kind"].startswith("Global") else 0, src.rank)]
    info = MeanInfo([*map(src.stored_axis, axes)], keepdim=True)
    reduced = build.apply(check_amax if "Max" in options["kind"] else check_mean, info, src)
    return _without(build, reduced, axes, options)


@lowers("ArgMax", only={"select_last_index": (0,)})
def argmax(build: GraphBuilder, options: Options, src: Value) -> Value:
    """The positions stay narrow until they are on the host."""
    return _without(build, labels_of(build, src, options["axis"]), [options["axis"]], options)


@lowers("MatMul")
def matmul(build: GraphBuilder, options: Options, src: Value, other: Value) -> Value:
    checker, second = (check_linear, "weight") if options.get("transB") else (check_matmul, "other")
    operands = {"src": build.plain(src), second: build.plain(other)}
    return Value.plain(build.call(checker, MatMulInfo(), **operands))


@lowers("Gemm")
def gemm(
    build: GraphBuilder, options: Options, src: Value, other: Value, addend: Value | None = None
) -> Value:
    """Constant factors and addends are folded into the weights and the bias later."""

    def scaled(value: Value, factor: float) -> Value:
        if factor == 1:
            return value
        if value.constant is not None:
            return build.constant(value.constant.astype(np.float32) * factor)
        return combine(build, "mul", value, build.constant(np.array(factor, np.float32)))

    if options["transA"] and src.rank > 1:
        src = src.transposed((*range(src.rank - 2), src.rank - 1, src.rank - 2))
    product = scaled(matmul(build, options, src, other), options["alpha"])
    if addend is None or options["beta"] == 0:
        return product
    return combine(build, "add", product, scaled(addend, options["beta"]))
