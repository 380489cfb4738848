"""Rules for operators that reshape, join, cut or pad."""

import itertools
import math
from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.splitting import ceil_div
from ...graph.functions import concatenate, in_common_type
from ...graph.value import Value
from ...padding.check import PadInfo, check_pad
from .table import Options, lowers


@lowers("Identity", types=None)
def _identity(_: Options, src: Value) -> Value:
    return src


@lowers("Dropout", parameters={1: "ratio", 2: "training_mode"}, since=7)
def _dropout(options: Options, src: Value) -> Value:
    if options.number("training_mode"):
        raise ValidationError("it is in training mode. Export the model after eval().")
    return src


@lowers("Reshape", parameters={1: "shape"}, types=None)
def _reshape(options: Options, src: Value) -> Value:
    sizes = [
        src.shape[axis] if size == 0 and not options.get("allowzero") else size
        for axis, size in enumerate(options.integers("shape"))
    ]
    return src.reshape(*np.broadcast_to(False, src.shape).reshape(sizes).shape)


@lowers("Flatten", types=None)
def _flatten(options: Options, src: Value) -> Value:
    axis = options["axis"]
    return src.reshape(math.prod(src.shape[:axis]), math.prod(src.shape[axis:]))


@lowers("Squeeze", "Unsqueeze", parameters={1: "axes"}, types=None)
def _squeeze(options: Options, src: Value) -> Value:
    like, axes = np.broadcast_to(False, src.shape), tuple(options.integers("axes"))
    is_squeeze = options["kind"] == "Squeeze"
    changed = like.squeeze(axes or None) if is_squeeze else np.expand_dims(like, axes)
    return src.reshape(*changed.shape)


@lowers("Transpose", types=None)
def _transpose(options: Options, src: Value) -> Value:
    return src.transpose(options.integers("perm", range(src.rank)[::-1]))


@lowers("Concat", types=None)
def _concat(options: Options, *values: Value) -> Value:
    return concatenate(values, options["axis"])


@lowers("DepthToSpace", "SpaceToDepth", only={"mode": ("DCR", "CRD")}, types=None, ranks=(4,))
def _shuffle(options: Options, src: Value) -> Value:
    """Move elements between channels and blocks of pixels, in one copy that keeps the layout."""
    (batch, channels, height, width), block = src.shape, options["blocksize"]
    is_by_channel = options.get("mode") == "CRD"
    if options["kind"] == "DepthToSpace":
        depth = channels // block**2
        inner = (depth, block, block) if is_by_channel else (block, block, depth)
        parts = src.reshape(batch, *inner, height, width)
        moved = parts.transpose((0, 1, 4, 2, 5, 3) if is_by_channel else (0, 3, 4, 1, 5, 2))
        shape, channels_last = (depth, height * block, width * block), (0, 2, 3, 4, 5, 1)
    else:
        parts = src.reshape(batch, channels, height // block, block, width // block, block)
        moved = parts.transpose((0, 1, 3, 5, 2, 4) if is_by_channel else (0, 3, 5, 1, 2, 4))
        shape = channels * block**2, height // block, width // block
        channels_last = 0, 4, 5, 1, 2, 3
    stored = moved.stored_as(channels_last) if src.order[-1] == 1 else moved.contiguous()
    return stored.reshape(batch, *shape)


@lowers("Slice", parameters={1: "starts", 2: "ends", 3: "axes", 4: "steps"}, types=None)
def _strided_slice(options: Options, src: Value) -> Value:
    starts, ends = options.integers("starts"), options.integers("ends")
    axes = map(src.axis, options.integers("axes", range(len(starts))))
    steps = options.integers("steps", [1] * len(starts))
    # Going backwards from before the beginning, ONNX takes the first element and Python none.
    parts = {
        axis: slice(max(start, -src.shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return src.sliced(parts)


@lowers("Split", parameters={1: "split"}, types=None, has_many_outputs=True)
def _split(options: Options, src: Value) -> list[Value]:
    axis, count = src.axis(options["axis"]), len(options["outputs"])
    sizes = options.integers("split", [ceil_div(src.shape[axis], count)] * count)
    if "split" in options and (len(sizes), sum(sizes)) != (count, src.shape[axis]):
        raise ValidationError(f"the parts {sizes} do not make up axis {axis} of {src.shape}.")
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [src.sliced({axis: slice(*pair)}) for pair in ends]


@lowers(
    "Pad",
    parameters={1: "pads", 2: "value", 3: "axes"},
    only={"mode": ("constant", "reflect", "edge", "wrap")},
    types=None,
)
def _pad(options: Options, src: Value) -> Value:
    axes = [*map(src.axis, options.integers("axes", range(src.rank)))]
    pads, mode, value = options.integers("pads"), options["mode"], options.number("value")
    pairs = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    if mode != "constant":  # ONNX crops first, and so repeats other elements than we would.
        crops = {
            axis: slice(max(-before, 0), max(src.shape[axis] + min(after, 0), 0))
            for axis, (before, after) in pairs.items()
        }
        src = src.sliced(crops)
        pairs = {axis: (max(before, 0), max(after, 0)) for axis, (before, after) in pairs.items()}
    amounts = [pairs.get(axis, (0, 0)) for axis in range(src.rank)]
    if not any(map(any, amounts)):
        return src
    if src.dtype.kind in "iu":  # It may be stored narrower than the value needs.
        src, _ = in_common_type(src, src.new_constant(np.array(value, options["type"])))
    if src.dtype.kind == "f":
        with np.errstate(over="ignore"):  # The lowest float32 stands for minus infinity.
            value = src.dtype.type(value)
    padded = src.apply(check_pad, PadInfo([amounts[axis] for axis in src.order], mode, value))
    adds_zeros = (mode, value) == ("constant", 0) and min(pads) >= 0
    return replace(padded, padded_from=(src, amounts) if adds_zeros else None)
