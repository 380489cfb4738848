"""Rules for the operators that ONNX Runtime's optimiser and quantiser write, beyond the standard.

ONNX has no schemas for them, so each rule gives the defaults of its attributes.
"""

from itertools import zip_longest

import numpy as np

from wgpu_backend.errors import ValidationError

from ...graph import levels
from ...graph.functions import concatenate
from ...graph.levels import UNBOUNDED, Levels, Quantized
from ...graph.products import matmul
from ...graph.value import Value, elementwise
from ...kernels.expression import where
from ...layers.quantization import QUANTIZED_TYPES
from ..nodes import CONTRIB
from .quantization import integer_product, levels_of, operand, quantize_by_range
from .table import Options, lowered_as, lowers
from .windows import SPATIAL

# The activations that a layer may have fused, with the attributes that its numbers stand for.
FUSED = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
UNARY = {1: "x_scale", 2: "x_zero", 3: "y_scale", 4: "y_zero"}
BINARY = {1: "a_scale", 2: "a_zero", 4: "b_scale", 5: "b_zero", 6: "y_scale", 7: "y_zero"}
CHANNELS_FIRST = {"channels_last": (0,)}


@lowers(
    f"{CONTRIB}.FusedConv", ranks=SPATIAL["ranks"], only={"activation": (*FUSED,)} | SPATIAL["only"]
)
def _fused_conv(
    options: Options,
    src: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
) -> Value:
    result = lowered_as("Conv", src, weights, bias, **options)
    result = result + addend if addend else result
    if "activation" not in options:
        return result
    numbers = zip(FUSED[options["activation"]], options.get("activation_params", ()), strict=False)
    return lowered_as(options["activation"], result, **dict(numbers))


@lowers(f"{CONTRIB}.FusedGemm", only={"activation": (*FUSED,)})
def _fused_gemm(options: Options, src: Value, other: Value, addend: Value | None = None) -> Value:
    names = (name for name in FUSED[options["activation"]] if f"activation_{name}" in options)
    numbers = {name: options[f"activation_{name}"] for name in names}
    product = lowered_as("Gemm", src, other, addend, **options)
    return lowered_as(options["activation"], product, **numbers)


@lowers(f"{CONTRIB}.FusedMatMul", f"{CONTRIB}.TransposeMatMul")
def _fused_matmul(options: Options, src: Value, other: Value) -> Value:
    def transposed(value: Value, letter: str) -> Value:
        value = value.moveaxis(0, -2) if options.get(f"transBatch{letter}") else value
        return value.moveaxis(-1, -2) if options.get(f"trans{letter}") and value.rank > 1 else value

    product = matmul(transposed(src, "A"), transposed(other, "B"))
    return product if (factor := options.get("alpha", 1)) == 1 else product * factor


@lowers(f"{CONTRIB}.Gelu", f"{CONTRIB}.BiasGelu", f"{CONTRIB}.FastGelu")
def _gelu(options: Options, src: Value, bias: Value | None = None) -> Value:
    form = "tanh" if options["kind"].endswith("FastGelu") else "none"
    return lowered_as("Gelu", src + bias if bias else src, approximate=form)


@lowers(f"{CONTRIB}.QuickGelu")
def _quick_gelu(options: Options, src: Value) -> Value:
    return elementwise(
        lambda x: x.apply("swish", options.get("alpha", 1.702)), src, name="Activate"
    )


@lowers("SimplifiedLayerNormalization")
def _rms_norm(options: Options, src: Value, weight: Value) -> Value:
    given = {"axis": options.get("axis", -1), "epsilon": options.get("epsilon", 1e-5)}
    return lowered_as("RMSNormalization", src, weight, **given)


@lowers(f"{CONTRIB}.SkipLayerNormalization", has_many_outputs=True)
def _skip_norm(
    options: Options,
    src: Value,
    skip: Value,
    weight: Value,
    shift: Value | None = None,
    bias: Value | None = None,
) -> list[Value]:
    """Return the layer norm of `src + skip + bias`, and as the fourth output that sum itself."""
    if any(options["outputs"][1:3]):
        raise ValidationError("its mean and deviation cannot be used.")
    total, epsilon = src + skip + bias if bias else src + skip, options.get("epsilon", 1e-12)
    return [lowered_as("LayerNormalization", total, weight, shift, epsilon=epsilon), *[total] * 3]


@lowers(
    f"{CONTRIB}.QGemm",
    parameters={1: "x_scale", 2: "x_zero", 4: "w_scale", 5: "w_zero", 7: "y_scale", 8: "y_zero"},
    types=QUANTIZED_TYPES,
)
def _quantized_gemm(options: Options, src: Value, other: Value, bias: Value | None = None) -> Value:
    """Multiply 8-bit matrices, and add an int32 bias. Without y_scale, the result is floats."""
    if ("y_scale" in options) != ("y_zero" in options):
        raise ValidationError("its result needs both a scale and a zero point, or neither.")
    x = operand(options, "x", src.moveaxis(-1, -2) if options.get("transA") else src)
    w = operand(options, "w", other.moveaxis(-1, -2) if options.get("transB") else other, -1)
    result = levels_of(options, "y", src.dtype) if "y_scale" in options else None
    factor = np.float32(options.get("alpha", 1))
    bounds = options.get("bounds", UNBOUNDED)
    has_list = bias is None or bias.shape == w.value.shape[-1:]
    if result and factor > 0 and w.levels.has_one_zero and has_list:
        x = x._replace(levels=x.levels._replace(scale=factor * x.levels.scale))
        return levels.multiply(x, w, bias, result, bounds)
    known = (src.new_constant(each.levels.zero) for each in (x, w))
    sums = integer_product(options, x.value, w.value, *known)
    scales = src.new_constant(factor * x.levels.scale * w.levels.scale)
    real = _scaled(sums + bias if bias else sums, scales)
    return result.nearest(elementwise(lambda x: x.clip(*bounds), real)) if result else real


@lowers(f"{CONTRIB}.MatMulIntegerToFloat", types=QUANTIZED_TYPES)
def _product_in_floats(
    options: Options,
    src: Value,
    other: Value,
    scale: Value,
    other_scale: Value,
    zero: Value | None = None,
    other_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = integer_product(options, src, other, zero, other_zero)
    real = _scaled(sums, scale.astype(np.float32) * other_scale.astype(np.float32))
    return real + bias if bias else real


@lowers(f"{CONTRIB}.DynamicQuantizeMatMul")
def _dynamic_product(
    options: Options,
    src: Value,
    other: Value,
    other_scale: Value,
    other_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    integers, scale, zero = quantize_by_range(options, src)
    return _product_in_floats(options, integers, other, scale, other_scale, zero, other_zero, bias)


def _scaled(sums: Value, scales: Value) -> Value:
    """Return int32 sums times their scales, which are too small for float16."""
    wide = scales.astype(np.float32)
    return elementwise(lambda x, by: x.as_kind("f") * by, sums, wide, dtype=sums.build.precision)


@lowers(f"{CONTRIB}.QLinearAdd", f"{CONTRIB}.QLinearMul", parameters=BINARY, types=QUANTIZED_TYPES)
def _quantized_arithmetic(options: Options, src: Value, other: Value) -> Value:
    reals = operand(options, "a", src).real(), operand(options, "b", other).real()
    return levels_of(options, "y", src.dtype).nearest(lowered_as(_standard(options), *reals))


@lowers(
    *(f"{CONTRIB}.QLinear{kind}" for kind in ("Sigmoid", "LeakyRelu", "Softmax")),
    parameters=UNARY,
    types=QUANTIZED_TYPES,
)
def _quantized_function(options: Options, src: Value) -> Value:
    given = options | {"version": options.get("opset", 13)}
    real = lowered_as(_standard(options), operand(options, "x", src).real(), **given)
    return levels_of(options, "y", src.dtype).nearest(real)


@lowers(
    f"{CONTRIB}.QLinearAveragePool",
    f"{CONTRIB}.QLinearGlobalAveragePool",
    parameters=UNARY,
    types=QUANTIZED_TYPES,
    ranks=SPATIAL["ranks"],
    only=CHANNELS_FIRST | SPATIAL["only"],
)
def _quantized_average(options: Options, src: Value) -> Value:
    x, given = operand(options, "x", src), dict(options)
    if options["kind"].endswith("GlobalAveragePool"):
        given["kernel_shape"] = src.shape[2:]
    if not x.levels.is_uniform:
        raise ValidationError("its input must have one scale and one zero point.")
    if options.get("count_include_pad") and x.levels.zero.any():  # The kernel pads with 0.
        real = lowered_as("AveragePool", x.real(), **given)
    else:
        zero, scale = x.levels.zero.item(), x.levels.scale.item()
        real = (lowered_as("AveragePool", src, **given) - zero) * scale
    return levels_of(options, "y", src.dtype).nearest(real)


@lowers(f"{CONTRIB}.QLinearConcat", parameters={0: "y_scale", 1: "y_zero"}, types=None)
def _quantized_concat(options: Options, first: Value, *others: Value) -> Value:
    """Concatenate tensors. Each is followed among the inputs by its scale and its zero point."""
    parts, result = _triples([first, *others]), levels_of(options, "y", first.dtype)
    return concatenate([part.at(result) for part in parts], options["axis"])


@lowers(f"{CONTRIB}.QLinearWhere", parameters={7: "y_scale", 8: "y_zero"}, types=("bool",))
def _quantized_where(options: Options, condition: Value, first: Value, *others: Value) -> Value:
    parts, result = _triples([first, *others]), levels_of(options, "y", first.dtype)
    chosen, other = (part.at(result) for part in parts)
    return elementwise(where, condition, chosen, other, dtype=chosen.dtype)


def _triples(values: list[Value]) -> list[Quantized]:
    """Group a list of inputs into threes: a tensor, its constant scale and its zero point."""
    parts = []
    for value, scale, zero in zip_longest(values[::3], values[1::3], values[2::3]):
        if not (value and scale and zero) or scale.data is None or zero.data is None:
            raise ValidationError("each of its inputs needs a constant scale and zero point.")
        parts.append(Quantized(value, Levels(scale.data, zero.data)))
    return parts


def _standard(options: Options) -> str:
    """Return the operator on floats that a quantised one stands for."""
    return str(options["kind"].removeprefix(f"{CONTRIB}.QLinear"))
