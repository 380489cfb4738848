"""The options of `pad`, and their validation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgpu_backend.errors import ValidationError

from ..core.arrays import as_array, converted
from ..core.checks import check_info, one_of, require, unexpected
from ..core.op import Op, checker
from ..core.tensor_info import Infos, TensorInfo, is_integer, quantized_value, scale_axis, scales_of
from .op import PadOp

Amounts = ArrayLike | Mapping[int, int | Sequence[int]]


MODES = ("constant", "reflect", "symmetric", "edge", "wrap")


@dataclass(frozen=True)
class PadInfo:
    """The options of a pad. They are checked by `validate` and `configure`, not here.

    A pair such as (1, 2) means before and after here, whereas a convolution reads it as height and
    width. Amounts may exceed the axis. A float type rounds `value`, and an integer type refuses one
    that it cannot hold, such as 256 or 0.5 for uint8. Quantising it rounds halves away from zero.
    `dst` may not share memory with `src`.

    Attributes:
        padding: The amounts to add, as in `numpy.pad`: a number, one (before, after) pair, a pair
            for each axis, or a dict from axes to numbers or pairs. A negative amount crops, after
            the positive amounts have been added.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap", with NumPy's meanings.
        value: The fill value of mode "constant", as a real number: 0 pads a quantised tensor with
            its zero point.
    """

    padding: Amounts
    mode: str = "constant"
    value: float = 0


@checker("Pad")
def check_pad(infos: Infos, options: object) -> Op:
    """Check src and a PadInfo, and return a PadOp."""
    info = check_info(options, PadInfo)
    require(infos, "src")
    src = infos["src"]
    mode = one_of("mode", info.mode, MODES)
    amounts = _check_amounts(info.padding, len(src.shape))
    shape = [size + sum(pair) for size, pair in zip(src.shape, amounts, strict=True)]
    for axis, (size, pair) in enumerate(zip(src.shape, amounts, strict=True)):
        if shape[axis] < 0:
            raise ValidationError(f"padding {pair} crops more than the {size} of axis {axis}.")
        if size == 0 and max(pair) > 0 and mode != "constant":
            raise ValidationError(f"axis {axis} is empty, so only mode 'constant' can extend it.")
    if (scaled := scale_axis(src)) is not None and amounts[scaled] != (0, 0):
        raise ValidationError(
            f"src has its scales along axis {scaled}, which cannot be padded or cropped."
        )
    dst = TensorInfo(shape, src.dtype, src.quantization)
    fill = _check_value(info.value, src) if mode == "constant" else bytes(src.dtype.itemsize)
    return PadOp(infos, dst, amounts, mode, fill)


def _check_amounts(padding: Any, rank: int) -> tuple[tuple[int, int], ...]:
    try:
        if isinstance(padding, Mapping):
            pairs = np.zeros((rank, 2), object)
            for axis, amount in padding.items():
                pairs[range(rank)[axis]] = amount
        else:
            pairs = np.broadcast_to(np.array(padding, object), (rank, 2))
        if all(map(is_integer, pairs.flat)):
            return tuple((int(before), int(after)) for before, after in pairs)
    except (ValueError, TypeError, IndexError):
        pass
    raise ValidationError(
        f"padding is {padding!r}; expected an integer, one (before, after) pair, "
        f"or a pair for each of the {rank} axes."
    )


def _check_value(value: object, src: TensorInfo) -> bytes:
    """Check the fill value, and return it as the bytes of one element of src."""
    is_for_floats = src.dtype.kind in "fc" and type(value) is int
    number = as_array("value", value, np.float64 if is_for_floats else None)
    if number.ndim != 0:
        raise unexpected("value", value, "one number")
    if src.quantization is None:
        return converted("value", number, src.dtype).tobytes()
    if scale_axis(src) is not None and number != 0:
        raise ValidationError("src has a scale for each channel, so value can only be 0.")
    real = float(converted("value", number, np.dtype(np.float64)))
    if src.dtype.itemsize <= 2:
        stored = quantized_value(real, src.quantization)
    else:  # float32 cannot tell the steps of a wider type apart.
        steps = real / float(scales_of(src.quantization)[0])
        stored = np.trunc(steps + math.copysign(0.5, steps)) + src.quantization.zero_point
    return converted(f"value {value}, quantised,", np.asarray(stored), src.dtype).tobytes()
