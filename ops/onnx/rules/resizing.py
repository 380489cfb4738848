"""Rules for resizing and warping."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array
from ...graph.indexing import take
from ...graph.value import Value, elementwise
from ...kernels.formulas import converted
from ...kernels.windows import Filter, Sampling
from ...layers.quantization import QUANTIZED_TYPES
from ...layers.resampling import check_lengths, check_model_resize
from ...layers.warping import MODES, GridSampleInfo, check_grid_sample
from ...layers.windowed import WindowOp
from .table import COMPUTED, Options, lowers

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
TRANSFORMATIONS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric"),
)
# A float32 scale stands for the fraction that rounds to it, if its denominator is no larger.
MAX_DENOMINATOR = 2**12
# An interpolation of 8-bit integers in float32 may fall short of a whole number by this much.
FLOAT_NOISE = 2**-13


@lowers("Upsample", parameters={1: "scales"}, only={"mode": ("nearest", "linear")}, since=7)
def _upsample(options: Options, src: Value) -> Value:
    options |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize(options, src)


@lowers(
    "Resize",
    parameters={1: "roi", 2: "scales", 3: "sizes"},
    only={
        "mode": ("nearest", "linear", "cubic"),
        "nearest_mode": ROUNDINGS,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        "coordinate_transformation_mode": TRANSFORMATIONS,
    },
    types=COMPUTED,
    since=11,
)
def _resize(options: Options, src: Value) -> Value:
    is_linear = options["mode"] == "linear" and not options.get("antialias")
    if is_linear and src.dtype.name in QUANTIZED_TYPES:
        # ONNX Runtime's quantiser writes this, and ONNX Runtime rounds the result towards zero.
        real = _resize(options, src.astype(np.float32))
        return elementwise(
            lambda x: converted(x + x.sign() * FLOAT_NOISE, src.dtype), real, dtype=src.dtype
        )
    sizes = src.ref.info.shape
    targets = {a: x for a, x in _targets(options, src).items() if x != (sizes[a], Fraction(1))}
    places = {axis: _positions(options, sizes[axis], *target) for axis, target in targets.items()}
    if src.dtype.kind != "f":
        if options["mode"] != "nearest":
            others = ", or linear without antialias" if src.dtype.name in QUANTIZED_TYPES else ""
            raise ValidationError(
                f"its input is {options['type']}, so its mode must be nearest{others}."
            )
        for axis, own in places.items():
            indices = src.new_constant(own.clip(0, sizes[axis] - 1).astype(np.int32))
            src = take(src, indices, src.order[axis])
        return src
    if options["mode"] == "cubic" or (options["mode"] == "linear" and options.get("antialias")):
        # Shrinking first keeps what is between the passes small.
        for axis in sorted(places, key=lambda axis: targets[axis][1]):
            window = _filter(options, places[axis], sizes[axis], float(targets[axis][1]))
            op = WindowOp.of({"src": src.ref.info}, "filter", axis, [window])
            src = src.apply_op(op.named("Resample"))
        return src
    changed = {axis: Sampling.at(own, sizes[axis]) for axis, own in places.items()}
    while changed:  # One call takes up to three neighbouring axes.
        axes = range(min(changed), max(axis for axis in changed if axis < min(changed) + 3) + 1)
        samplings = [changed.pop(a, Sampling.identity(sizes[a])) for a in axes]
        src = src.apply(check_model_resize, (axes.start, samplings))
    return src


def _targets(options: Options, src: Value) -> dict[int, tuple[int, Fraction]]:
    """Return the new size and the scale of each stored axis."""
    axes = [*map(src.stored_axis, options.integers("axes", range(src.rank)))]
    sizes = [src.ref.info.shape[axis] for axis in axes]
    if resized := options.integers("sizes"):
        scales = [Fraction(new, max(old, 1)) for new, old in zip(resized, sizes, strict=True)]
        policy = options.get("keep_aspect_ratio_policy", "stretch")
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            resized = [math.floor(scales[0] * size + Fraction(1, 2)) for size in sizes]
    else:
        given = np.asarray(options.get("scales", ()), np.float32)
        if not np.all((given > 0) & np.isfinite(given)):
            raise ValidationError(f"its scales are {given.tolist()}; expected positive numbers.")
        # In float32, as ONNX's own inference of shapes has it.
        resized = [*map(int, given * np.array(sizes, np.float32))]
        scales = [*map(_fraction_for, given)]
    return dict(zip(axes, zip(resized, scales, strict=True), strict=True))


def _fraction_for(scale: np.float32) -> Fraction:
    simple = Fraction(float(scale)).limit_denominator(MAX_DENOMINATOR)
    return simple if np.float32(simple) == scale else Fraction(float(scale))


def _positions(options: Options, size: int, resized: int, scale: Fraction) -> Array:
    """Return the position in the input of each sample of a resized axis.

    Each is one quotient of exact integers, so that a tie between two neighbours is exact.
    """
    check_lengths(size, resized)
    mode, step, half = options["coordinate_transformation_mode"], 1 / scale, Fraction(1, 2)
    if mode == "align_corners":
        step, first = Fraction(size - 1, max(resized - 1, 1)), Fraction(0)
    elif mode == "asymmetric" or (mode == "pytorch_half_pixel" and resized == 1):
        first = Fraction(0)
    else:
        first = step / 2 - (0 if mode == "tf_half_pixel_for_nn" else half)
    if mode == "half_pixel_symmetric":
        first += (size - resized * step) / 2
    denominator = math.lcm(step.denominator, first.denominator)
    numerators = np.arange(resized) * float(step * denominator) + float(first * denominator)
    places = numerators / denominator
    return ROUNDINGS[options["nearest_mode"]](places) if options["mode"] == "nearest" else places


def _filter(options: Options, places: Array, size: int, scale: float) -> Filter:
    """Return the linear or cubic filter. With antialiasing, it widens as the axis shrinks."""
    width = max(1 / scale, 1) if options.get("antialias") else 1
    radius = math.ceil(width * (2 if options["mode"] == "cubic" else 1))
    taps = np.floor(places).astype(int)[:, None] + np.arange(1 - radius, radius + 1)
    t, a = np.abs(taps - places[:, None]) / width, options["cubic_coeff_a"]
    if options["mode"] == "cubic":
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        weights = np.select([t <= 1, t < 2], [near, far])
    else:
        weights = np.maximum(1 - t, 0)
    if options["exclude_outside"]:
        weights *= (taps >= 0) & (taps < size)
    return Filter.from_weights(taps, weights / weights.sum(1, keepdims=True), size)


@lowers("GridSample", only={"mode": MODES}, ranks=(3, 4, 5))
def _grid_sample(options: Options, src: Value, grid: Value) -> Value:
    info = GridSampleInfo(options["mode"], options["padding_mode"], bool(options["align_corners"]))
    src, grid = src.channels_last(), grid.contiguous()
    grid = grid if grid.data is None else grid.astype(np.float32)  # float16 would miss its pixels
    return src.apply(check_grid_sample, info, grid=grid.ref)


@lowers("AffineGrid", parameters={1: "size"})
def _affine_grid(options: Options, theta: Value) -> Value:
    """Compute the grid in float32 at any precision, since float16 would miss by much of a pixel."""
    batch, _, *sizes = options.integers("size")
    rank = len(sizes)
    if theta.shape != (batch, rank, rank + 1):
        raise ValidationError(f"theta has shape {theta.shape}; expected {batch, rank, rank + 1}.")
    theta = theta.astype(np.float32)
    shape = (batch, *[1] * rank, rank)
    *factors, shift = (theta[..., n : n + 1].reshape(*shape) for n in range(rank + 1))
    terms = []
    for axis, (size, factor) in enumerate(zip(sizes, reversed(factors), strict=True)):
        end = 1 if options["align_corners"] else 1 - 1 / max(size, 1)
        line = np.linspace(-end, end, size, dtype=np.float32).reshape(-1, *[1] * (rank - axis))
        coordinates = theta.new_constant(line).astype(np.float32)
        terms.append(elementwise(operator.mul, coordinates, factor, dtype=np.float32))
    return sum(terms, shift)
