"""Rules for normalisation and softmax."""

from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.op import Checker
from ...core.splitting import Shape
from ...core.tensor_info import TensorInfo
from ...graph.graph import Ref, infos_of
from ...graph.value import Value, elementwise
from ...kernels.expression import SRC, Expression, where
from ...kernels.statistics import NormalizeOp
from ...kernels.windows import Window
from ...layers import normalization
from ...layers.layer_norm import check_norm_over_axes
from ...layers.normalization import NormInfo
from ...layers.reductions import LOG_SOFTMAX, SOFTMAX
from ...layers.windowed import WindowOp
from .table import Options, lowers

NORM_RANKS = (2, 3, 4, 5)
MEAN, VARIANCE = Expression.input("mean"), Expression.input("variance")


def _normalize(checker: Checker, info: NormInfo, src: Value, **lists: Value) -> Value:
    # A variance or a gain may leave the range of float16.
    inputs = {name: value.astype(np.float32).ref for name, value in lists.items()}
    return src.channels_last().apply(checker, info, **inputs)


@lowers("BatchNormalization", only={"training_mode": (0,), "spatial": (1,)}, ranks=NORM_RANKS)
def _batch_norm(options: Options, src: Value, *lists: Value) -> Value:
    named = dict(zip(("weight", "bias", "mean", "variance"), lists, strict=True))
    return _normalize(
        normalization.check_batch_norm, NormInfo(eps=options["epsilon"]), src, **named
    )


@lowers("GroupNormalization", ranks=NORM_RANKS, since=21)
def _group_norm(options: Options, src: Value, weight: Value, bias: Value) -> Value:
    info = NormInfo(num_groups=options["num_groups"], eps=options["epsilon"])
    return _normalize(normalization.check_group_norm, info, src, weight=weight, bias=bias)


@lowers("InstanceNormalization", ranks=NORM_RANKS)
def _instance_norm(options: Options, src: Value, weight: Value, bias: Value) -> Value:
    """Lower an instance norm, or the group norm that PyTorch writes as one between reshapes."""
    origin, groups = src.reshaped_from, src.shape[1]
    if (
        origin is None
        or origin.rank not in NORM_RANKS
        or origin.shape[0] != src.shape[0]
        or origin.shape[1] % max(groups, 1)
        or weight.data is None
        or bias.data is None
    ):
        info = NormInfo(eps=options["epsilon"])
        return _normalize(normalization.check_instance_norm, info, src, weight=weight, bias=bias)
    channels = origin.shape[1] // groups
    weight, bias = (src.new_constant(each.repeat(channels)) for each in (weight.data, bias.data))
    options["num_groups"] = groups
    return _group_norm(options, origin, weight, bias).reshape(*src.shape)


def _affine_inputs(src: Value, *affine: Value | None) -> dict[str, Ref]:
    """Return any weight and bias in float32, laid out as src is."""
    inputs = {}
    for name, value in zip(("weight", "bias"), filter(None, affine), strict=False):
        shape = (1,) * (src.rank - value.rank) + value.shape
        if value.rank > src.rank or any(n not in (1, src.shape[a]) for a, n in enumerate(shape)):
            raise ValidationError(f"its {name} {value.shape} does not broadcast to {src.shape}.")
        inputs[name] = value.astype(np.float32).reshape(*shape).stored_as(src.order).ref
    return inputs


def _axes_from(first: int, src: Value) -> Shape:
    """Return the stored axes that hold `first` and all later axes."""
    return tuple(sorted(map(src.stored_axis, range(src.axis(first), src.rank))))


def _by_statistics(
    name: str, function: str, src: Value, axes: Shape, formula: Expression, **others: Ref
) -> Value:
    """Reduce some axes by `function`, and apply a formula of src and of those statistics."""
    infos = infos_of({"src": src.ref, **others})
    op = NormalizeOp(infos, src.ref.info, function, axes, formula, name=name)
    return src.apply_op(op, **others)


@lowers("LayerNormalization")
def _layer_norm(options: Options, src: Value, *affine: Value | None) -> Value:
    given = _axes_from(options["axis"], src), options["epsilon"]
    return src.apply(check_norm_over_axes, given, **_affine_inputs(src, *affine))


@lowers("RMSNormalization")
def _rms_norm(options: Options, src: Value, weight: Value) -> Value:
    scale = (VARIANCE + MEAN * MEAN + options["epsilon"]).rsqrt()
    formula, axes = SRC * scale * Expression.input("weight"), _axes_from(options["axis"], src)
    return _by_statistics("RMSNorm", "moments", src, axes, formula, **_affine_inputs(src, weight))


@lowers("MeanVarianceNormalization")
def _standardize(options: Options, src: Value) -> Value:
    axes = tuple(sorted(map(src.stored_axis, options.integers("axes"))))
    formula = (SRC - MEAN) / (VARIANCE.sqrt() + options.get("epsilon", 1e-9))
    return _by_statistics("LayerNorm", "moments", src, axes, formula)


@lowers("LpNormalization", only={"p": (1, 2)})
def _lp_norm(options: Options, src: Value) -> Value:
    """Divide by the norm along an axis. A row of zeros stays zeros."""
    is_square = options["p"] == 2
    term = (lambda x: x * x) if is_square else abs
    totals = src.reduce("sum", [options["axis"]], term, np.float32)

    def formula(x: Expression, total: Expression) -> Expression:
        return where(total.equal(0), 0, x / (total.sqrt() if is_square else total))

    return elementwise(formula, src, totals, dtype=src.dtype)


@lowers("LRN")
def _local_response_norm(options: Options, src: Value) -> Value:
    size, channels = options["size"], src.shape[1]
    window = Window(channels, channels, size, padding=(size - 1) // 2)
    op = WindowOp.of({"src": src.ref.info}, "sum", src.stored_axis(1), [window])
    floats = TensorInfo(op.dst.shape, np.float32)
    totals = src.apply_op(replace(op, dst=floats, term=SRC * SRC, name="LRN"))
    factor, bias, power = options["alpha"] / size, options["bias"], -options["beta"]
    return elementwise(
        lambda x, total: x * (factor * total + bias) ** power, src, totals, dtype=src.dtype
    )


@lowers("Softmax", "LogSoftmax")
def _softmax(options: Options, src: Value) -> Value:
    first, kind = options["axis"], options["kind"]
    # Before opset 13, it spans all axes from that one on.
    axes = (src.stored_axis(first),) if options["version"] >= 13 else _axes_from(first, src)
    return _by_statistics(kind, "softmax", src, axes, SOFTMAX if kind == "Softmax" else LOG_SOFTMAX)
