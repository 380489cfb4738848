"""Validation of 8-bit convolutions, and the constants that turn their sums into 8-bit values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wgpu_backend.errors import ValidationError

from ..core.tensor_info import Infos, Quantization, TensorInfo, quantized_value, scales_of
from ..kernels.activation import CheckedActivation

CLAMPING = ("identity", "relu", "bounded_relu", "lu_bounded_relu")
MAX_EXPONENT = 30


@dataclass(frozen=True)
class Requantization:
    """The constants that turn a convolution's int32 sums into quantised 8-bit values.

    Attributes:
        src_zero: The zero point of src.
        weights_zero: The zero point of the weights.
        dst_zero: The zero point of dst.
        dst_scale: The scale of dst.
        dst_bounds: The lowest and highest stored value, narrowed by an activation that clamps.
        factors: A float32 for each output channel, which turns its sums into steps of dst or, for
            an activation that does more than clamp, into real numbers.
        is_fixed_point: Whether the factors are applied in fixed point as in ACL, which rounds
            twice. Otherwise they are applied in float32 and rounded to even, as in ONNX.
        always_shrinks: Whether every multiplier is under 0.5, as is usual, so that no left shift is
            needed.
    """

    src_zero: int
    weights_zero: int
    dst_zero: int
    dst_scale: float
    dst_bounds: tuple[int, int]
    factors: bytes
    is_fixed_point: bool
    always_shrinks: bool

    @property
    def scales(self) -> NDArray[np.int32]:
        """Four int32 for each output channel, as conv/parts/requantize.wgsl reads them."""
        factors = np.frombuffer(self.factors, np.float32)
        if self.is_fixed_point:
            return _in_fixed_point(factors)
        return np.stack([factors] * 4, axis=-1).view(np.int32)


def check_requantization(
    infos: Infos, dst: TensorInfo, columns: int, activation: CheckedActivation
) -> Requantization:
    """Check the scales of an 8-bit convolution, and return its Requantization.

    `columns` is the number of output channels in all groups together.
    """
    src = _quantization_of("src", infos["src"], 1)
    weights = _quantization_of("weights", infos["weights"], columns)
    result = _quantization_of("dst", dst, 1)
    (dst_scale,) = scales_of(result)
    with np.errstate(over="ignore", under="ignore"):
        sum_scales = np.broadcast_to(scales_of(src) * scales_of(weights), columns)
        multipliers = sum_scales / dst_scale
    if np.any(multipliers >= 2.0**MAX_EXPONENT):
        raise ValidationError(
            f"src's scale times the weights' is {multipliers.max():.3g} times dst's; expected "
            f"less than 2**{MAX_EXPONENT}. Check the scales."
        )
    _check_bias(infos.get("bias"), sum_scales)

    lowest, highest = np.iinfo(dst.dtype).min, np.iinfo(dst.dtype).max
    bounds = (-np.inf, np.inf)
    if (clamps := activation.name in CLAMPING) and activation.name != "identity":
        factors = dict(zip("ab", activation.factors, strict=False))
        bounds = factors.get("b", 0), factors.get("a", np.inf)
    low, high = (int(np.clip(quantized_value(bound, result), lowest, highest)) for bound in bounds)
    return Requantization(
        src.zero_point,
        weights.zero_point,
        result.zero_point,
        float(dst_scale),
        (low, high),
        (multipliers if clamps else sum_scales).tobytes(),
        is_fixed_point=clamps,
        always_shrinks=bool(np.all((multipliers > 0) & (multipliers < 0.5))),
    )


def _in_fixed_point(multipliers: NDArray[np.float32]) -> NDArray[np.int32]:
    """Split each multiplier into a high and a low significand, and a left and a right shift."""
    fractions, exponents = np.frexp(multipliers)
    # A shift of more than 31 bits leaves nothing of any sum.
    significands = np.where(exponents < -31, 0, fractions * 2**24).astype(np.int32)
    high = (significands + 2**11) >> 12
    parts = high, significands - (high << 12), np.maximum(exponents, 0), np.clip(-exponents, 0, 31)
    return np.stack(parts, axis=-1).astype(np.int32)


def _quantization_of(name: str, info: TensorInfo, most_scales: int) -> Quantization:
    if info.quantization is None:
        remedy = "Make it with quantize(), or give Tensor.from_numpy its Quantization."
        if name == "dst":
            remedy = "Set dst_quantization, or give a quantised dst."
        raise ValidationError(f"{name} is {info.dtype} but has no quantisation scale. {remedy}")
    count = len(scales_of(info.quantization))
    if count not in (1, most_scales):
        or_each = f", or one for each of the {most_scales} output channels"
        expected = f"one{or_each}" if name == "weights" else "one"
        raise ValidationError(f"{name} has {count} scales; expected {expected}.")
    return info.quantization


def _check_bias(bias: TensorInfo | None, sum_scales: NDArray[np.float32]) -> None:
    if bias is None or bias.quantization is None:
        return
    scales = scales_of(bias.quantization)
    is_implied = len(scales) in (1, len(sum_scales)) and np.allclose(scales, sum_scales, 1e-4, 0)
    if not is_implied or bias.quantization.zero_point != 0:
        raise ValidationError(
            "bias is added to the sums as it is, so its scale must be src's times the weights', "
            "and its zero point 0."
        )
