"""Normalisation and softmax."""

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.op import Checker
from ..core.splitting import Shape
from ..graph.builder import GraphBuilder, Value
from ..graph.graph import Ref, infos_of
from ..kernels import formulas
from ..kernels.expression import SRC, Expression
from ..kernels.normalize import NormalizeOp
from ..kernels.windows import Window
from ..layers.layer_norm import check_norm_over_axes
from ..layers.normalization import NormInfo, check_batch_norm, check_group_norm, check_instance_norm
from ..layers.reductions import LOG_SOFTMAX, SOFTMAX
from ..layers.windowed import WindowOp
from .nodes_reductions import reduced
from .rules import Options, lowers
from .values import computed

NORM_RANKS = (2, 3, 4, 5)
MEAN, VARIANCE = Expression.input("mean"), Expression.input("variance")


def _in_float32(build: GraphBuilder, value: Value) -> Value:
    """A variance or a gain may leave the range of float16."""
    return build.cast(value, np.float32)


def _normalize(
    build: GraphBuilder,
    checker: Checker,
    info: NormInfo,
    src: Value,
    **lists: Value,
) -> Value:
    inputs = {name: _in_float32(build, value).ref for name, value in lists.items()}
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


def _lists_for(build: GraphBuilder, src: Value, *affine: Value | None) -> dict[str, Ref]:
    """Return any weight and bias, laid out as src is."""
    inputs = {}
    for name, value in zip(("weight", "bias"), filter(None, affine), strict=False):
        shape = (1,) * (src.rank - value.rank) + value.shape
        if value.rank > src.rank or any(n not in (1, src.shape[a]) for a, n in enumerate(shape)):
            raise ValidationError(f"its {name} {value.shape} does not broadcast to {src.shape}.")
        inputs[name] = build.in_order(build.reshape(_in_float32(build, value), shape), src.order)
    return inputs


def _axes_from(first: int, src: Value) -> Shape:
    return tuple(sorted(map(src.stored_axis, range(src.axis(first), src.rank))))


def _by_statistics(
    build: GraphBuilder,
    name: str,
    function: str,
    src: Value,
    axes: Shape,
    value: Expression,
    **others: Ref,
) -> Value:
    inputs = {"src": src.ref, **others}
    op = NormalizeOp(infos_of(inputs), src.ref.info, function, axes, value, name=name)
    return Value(build.add(op, **inputs), src.order)


@lowers("LayerNormalization")
def layer_norm(build: GraphBuilder, options: Options, src: Value, *affine: Value | None) -> Value:
    given = _axes_from(options["axis"], src), options["epsilon"]
    inputs = {"src": src.ref, **_lists_for(build, src, *affine)}
    return Value(build.call(check_norm_over_axes, given, **inputs), src.order)


@lowers("RMSNormalization")
def rms_norm(build: GraphBuilder, options: Options, src: Value, weight: Value) -> Value:
    scale = (VARIANCE + MEAN * MEAN + options["epsilon"]).apply("rsqrt")
    value, axes = SRC * scale * Expression.input("weight"), _axes_from(options["axis"], src)
    return _by_statistics(
        build, "RMSNorm", "moments", src, axes, value, **_lists_for(build, src, weight)
    )


@lowers("MeanVarianceNormalization")
def standardize(build: GraphBuilder, options: Options, src: Value) -> Value:
    axes = tuple(sorted(map(src.stored_axis, options.integers("axes"))))
    value = (SRC - MEAN) / (VARIANCE.apply("sqrt") + options.get("epsilon", 1e-9))
    return _by_statistics(build, "LayerNorm", "moments", src, axes, value)


@lowers("LpNormalization", only={"p": (1, 2)})
def lp_norm(build: GraphBuilder, options: Options, src: Value) -> Value:
    """What is all zeros stays so."""
    is_square = options["p"] == 2
    term = (lambda x: x * x) if is_square else formulas.absolute
    total = reduced(build, "sum", src, [options["axis"]], term, np.float32)

    def formula(x: Expression, total: Expression) -> Expression:
        return formulas.where(
            total.apply("equal", 0), 0, x / (total.apply("sqrt") if is_square else total)
        )

    return computed(build, formula, src, total, dtype=src.dtype)


@lowers("LRN")
def local_response_norm(build: GraphBuilder, options: Options, src: Value) -> Value:
    size, channels = options["size"], src.shape[1]
    squares = computed(build, lambda x: x * x, src, dtype=np.float32)
    window = Window(channels, channels, size, padding=(size - 1) // 2)
    op = WindowOp.of({"src": squares.ref.info}, "sum", squares.stored_axis(1), [window])
    totals = Value(build.add(op.named("LRN"), src=squares.ref), squares.order)

    def formula(x: Expression, total: Expression) -> Expression:
        scale: Expression = total * (options["alpha"] / size) + options["bias"]
        return x * scale.apply("pow", -options["beta"])

    return computed(build, formula, src, totals, dtype=src.dtype)


@lowers("Softmax", "LogSoftmax")
def softmax(build: GraphBuilder, options: Options, src: Value) -> Value:
    """Before opset 13, it spans all axes from that one on."""
    first, kind = options["axis"], options["kind"]
    axes = (src.stored_axis(first),) if options["version"] >= 13 else _axes_from(first, src)
    value = SOFTMAX if kind == "Softmax" else LOG_SOFTMAX
    return _by_statistics(build, kind, "softmax", src, axes, value)
