"""Merges calls into the one before them, where nothing else reads what lies between."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..conv.info import ConvTransposeInfo
from ..conv.operators import Convolution
from ..core.arrays import Array
from ..core.tensor_info import TensorInfo
from ..layers.arithmetic import Activate, Arithmetic
from ..layers.matmul import Linear, MatMul
from ..layers.normalization import BatchNorm, Standardizer
from .graph import Call, Ref, Slot, Trace


def fused(trace: Trace) -> Trace:
    calls = _needed(trace.calls, trace.output_slots)
    readers = Counter(ref.slot for call in calls for ref in call.inputs.values())
    readers.update(trace.output_slots)
    made: dict[Slot, Call] = {}
    for call in calls:
        merged = call
        for name, ref in call.inputs.items():
            first = made.get(ref.slot) if readers[ref.slot] == 1 else None
            if first and (both := _merged(first, call, name)):
                del made[ref.slot]
                merged = replace(both, dst=Ref(call.dst.slot, first.dst.info))
                break
        made[call.dst.slot] = merged
    return replace(trace, calls=list(made.values()))


def _needed(calls: Sequence[Call], outputs: Sequence[Slot]) -> list[Call]:
    slots, needed = set(outputs), []
    for call in reversed(calls):
        if call.dst.slot in slots:
            slots.update(ref.slot for ref in call.inputs.values())
            needed.append(call)
    return needed[::-1]


def _merged(first: Call, second: Call, name: str) -> Call | None:
    """`name` is the input of the second that the first makes."""
    # An activation is the last thing that an operator does, so nothing can be merged behind one.
    has_open_end = hasattr(first.options, "activation") and first.options.activation is None
    if not has_open_end or first.dst.info.dtype.kind != "f":
        return None
    if second.operator is Activate:
        return replace(first, options=replace(first.options, activation=second.options))
    if (
        "residual" in first.inputs
        or not first.dst.info == second.inputs[name].info == second.dst.info
    ):
        return None
    if line := _line_of(second, name):
        return _followed_by_line(first, *line)
    if issubclass(first.operator, Convolution) and _function_of(second) == "add":
        other = second.inputs["other" if name == "src" else "src"]
        if other.info == first.dst.info:
            return replace(first, inputs={**first.inputs, "residual": other})
    return None


def _function_of(call: Call) -> str | None:
    return call.options.function if call.operator is Arithmetic else None


def _constants(call: Call, *, but: str) -> dict[str, Array] | None:
    """All other inputs in float64, if they are constant."""
    others = {name: ref.data for name, ref in call.inputs.items() if name != but}
    known = {name: data.astype(np.float64) for name, data in others.items() if data is not None}
    return known if len(known) == len(others) else None


def _line_of(call: Call, name: str) -> tuple[Array, Array] | None:
    """The slope and offset for each channel, if that is all that the call does to one input."""
    function = _function_of(call)
    is_batch_norm = call.operator is BatchNorm and name == "src"
    if not (function or is_batch_norm) or not (given := _constants(call, but=name)):
        return None
    with np.errstate(all="ignore"):
        if is_batch_norm:
            slope = given["weight"] / np.sqrt(given["variance"] + call.options.eps)
            return slope, given["bias"] - given["mean"] * slope
        (other,) = given.values()
        if not call.dst.info.shape or any(size != 1 for size in other.shape[:-1]):
            return None
        other = np.broadcast_to(other.ravel(), call.dst.info.shape[-1])
        ones, zeros = np.ones_like(other), np.zeros_like(other)
        lines = {"add": (ones, other), "mul": (other, zeros)}
        if name == "src":
            lines |= {"sub": (ones, -other), "div": (1 / other, zeros)}
        return lines.get(function or "")


def _followed_by_line(call: Call, slope: Array, offset: Array) -> Call | None:
    """Fold a line into the weights and the bias."""
    given = _constants(call, but="src")
    if not given or call.dst.info.nbytes == 0:
        return None
    if issubclass(call.operator, Standardizer | BatchNorm):
        name, factors = "weight", slope
    elif call.operator is Linear:
        name, factors = "weight", slope[:, None]
    elif call.operator is MatMul and given["other"].ndim == 2:
        name, factors = "other", slope
    elif issubclass(call.operator, Convolution):
        name, factors = "weights", _by_filter(slope, given["weights"], call.options)
    else:
        return None
    dtype, inputs = call.inputs[name].info.dtype, dict(call.inputs)
    with np.errstate(all="ignore"):
        folded = {name: given[name] * factors, "bias": given.get("bias", 0) * slope + offset}
        stored = {key: data.astype(dtype) for key, data in folded.items()}
    # Weights that are scaled far may leave the range of their type, though the results would not.
    least = np.finfo(dtype).tiny
    if not all(np.isfinite(data).all() for data in stored.values()) or (
        np.abs(folded[name]).max(initial=0) < least <= np.abs(given[name]).max(initial=0)
    ):
        return None
    for key, data in folded.items():
        inputs[key] = Ref.new(TensorInfo(data.shape, dtype), data.astype(np.float32))
    return replace(call, inputs=inputs)


def _by_filter(slope: Array, weights: Array, options: object) -> Array:
    """Spread one factor for each output channel over OIHW weights, or IOHW if transposed."""
    taps = (1,) * (weights.ndim - 2)
    if not isinstance(options, ConvTransposeInfo):
        return slope.reshape(-1, 1, *taps)
    return slope.reshape(options.groups, -1, *taps).repeat(len(weights) // options.groups, axis=0)
