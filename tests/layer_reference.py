"""The operators between convolutions in float64, from their definitions. Needs only NumPy."""

import itertools
import math

import numpy as np

from tests.reference import activate


def channels_last(function):
    def in_layout(src, *arguments, layout=None, **options):
        if layout is None or layout[-1] == "C":
            return function(src, *arguments, **options)
        return np.moveaxis(function(np.moveaxis(src, 1, -1), *arguments, **options), -1, 1)

    return in_layout


@channels_last
def pool(src, kernel_size, stride=None, padding=0, *, is_max, **options):
    """A box is pooled one axis after another."""
    rank = src.ndim - 2
    kernel = src.shape[1:-1] if kernel_size == "global" else np.broadcast_to(kernel_size, rank)
    strides = kernel if stride is None else np.broadcast_to(stride, rank)
    pads = padding if isinstance(padding, list) else [(padding, padding)] * rank
    dilation = options.get("dilation", 1)
    for axis, (taps, step, (before, after)) in enumerate(
        zip(kernel, strides, pads, strict=True), 1
    ):
        size, slices = src.shape[axis], []
        room = (before + size + after - (taps - 1) * dilation - 1) / step
        outputs = 1 + (math.ceil(room) if options.get("ceil_mode") else math.floor(room))
        for start in itertools.islice(range(-before, size, step), outputs):
            window = range(start, min(start + taps * dilation, size + after), dilation)
            inside = src.take([at for at in window if 0 <= at < size], axis)
            count = len(window) if options.get("count_include_pad", True) else inside.shape[axis]
            slices.append(inside.max(axis) if is_max else inside.sum(axis) / count)
        src = np.stack(slices, axis)
    return src


def max_pool(*arguments, **options):
    return pool(*arguments, is_max=True, **options)


def avg_pool(*arguments, **options):
    return pool(*arguments, is_max=False, **options)


@channels_last
def interpolate(src, size=None, scale_factor=None, mode="nearest", align_corners=False):
    for axis, old in enumerate(src.shape[1:-1]):
        factor = np.broadcast_to(scale_factor or np.divide(size, old), src.ndim - 2)[axis]
        new = np.broadcast_to(size, src.ndim - 2)[axis] if size else int(old * factor)
        at = {
            "nearest": np.floor(np.arange(new) / factor),
            "nearest-exact": np.floor((np.arange(new) + 0.5) / factor),
        }.get(mode, (np.arange(new) + 0.5) / factor - 0.5)
        at = np.linspace(0, old - 1, new) if align_corners else at
        src = np.apply_along_axis(
            lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis + 1, src
        )
    return src


@channels_last
def batch_norm(src, mean, variance, weight=1, bias=0, eps=1e-5, activation="identity"):
    return activate((src - mean) / np.sqrt(variance + eps) * weight + bias, activation)


@channels_last
def group_norm(src, num_groups, weight=1, bias=0, **options):
    groups = src.reshape(len(src), -1, num_groups, src.shape[-1] // num_groups)
    mean, variance = (
        np.broadcast_to(moment(groups, (1, 3), keepdims=True), groups.shape).reshape(src.shape)
        for moment in (np.mean, np.var)
    )
    return batch_norm(src, mean, variance, weight, bias, **options)


@channels_last
def instance_norm(src, **options):
    return group_norm(src, src.shape[-1], **options)


def layer_norm(src, normalized_shape, weight=1, bias=0, eps=1e-5):
    axes = tuple(range(-np.size(normalized_shape), 0))
    mean, variance = src.mean(axes, keepdims=True), src.var(axes, keepdims=True)
    return batch_norm(src, mean, variance, weight, bias, eps)


@channels_last
def prelu(src, weight):
    return np.where(src < 0, src * weight, src)


def softmax(src, dim=-1):
    powers = np.exp(src - src.max(dim, keepdims=True))
    return powers / powers.sum(dim, keepdims=True)


def attention(query, key, value, attn_mask=0.0, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    is_boolean = np.asarray(attn_mask).dtype == bool
    scores = np.where(attn_mask, scores, -np.inf) if is_boolean else scores + attn_mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return softmax(scores) @ value


def gather(src, dim, index):
    kept = tuple(slice(None if a == dim % src.ndim else n) for a, n in enumerate(index.shape))
    return np.take_along_axis(src[kept], index, dim)


def grid_sample(src, grid, mode="bilinear", padding="zeros", align_corners=False, layout=None):
    """A matrix of weights for each position and axis, contracted with the whole sample."""
    src = np.moveaxis(src, 1, -1) if layout else src

    def padded(at, size):
        margin = 0 if align_corners else 0.5
        if padding == "reflection":
            span = size - 1 + 2 * margin
            at = span - abs((at + margin) % (2 * span) - span) - margin
        return at if padding == "zeros" else np.clip(at, 0, size - 1)

    def weights(coordinate, size):
        share, elements = (coordinate + 1) / 2, np.arange(size)
        at = share * (size - 1) if align_corners else share * size - 0.5
        if mode == "nearest":
            return np.float64(elements == np.round(padded(at, size)))
        if mode == "bilinear":
            return np.maximum(1 - abs(elements - padded(at, size)), 0)
        taps = np.floor(at) + np.arange(-1, 3)
        t = abs(taps - at)
        cubic = np.where(t <= 1, 1.25 * t**3 - 2.25 * t**2 + 1, -0.75 * (t - 1) * (t - 2) ** 2)
        return cubic @ (padded(taps, size)[:, None] == elements)

    dst = np.empty((*grid.shape[:-1], src.shape[-1]))
    for index in np.ndindex(grid.shape[:-1]):
        rest = src[index[0]]
        for coordinate in grid[index][::-1]:
            rest = np.tensordot(weights(coordinate, len(rest)), rest, 1)
        dst[index] = rest
    return np.moveaxis(dst, -1, 1) if layout else dst


BY_NAME = {
    "amax": lambda src, dim=None, keepdim=False: src.max(dim, keepdims=keepdim),
    "amin": lambda src, dim=None, keepdim=False: src.min(dim, keepdims=keepdim),
    "attention": attention,
    "gather": gather,
    "grid_sample": grid_sample,
    "sum": lambda src, dim=None, keepdim=False: src.sum(
        dim, None if src.dtype.kind == "f" else "i8", keepdims=keepdim
    ),
    "where": np.where,
    "activate": activate,
    "add": np.add,
    "argmax": lambda src, dim, keepdim=False, dtype="i8": src.argmax(dim, keepdims=keepdim).astype(
        dtype
    ),
    "avg_pool2d": avg_pool,
    "avg_pool3d": avg_pool,
    "batch_norm": batch_norm,
    "cat": np.concatenate,
    "div": np.divide,
    "group_norm": group_norm,
    "instance_norm": instance_norm,
    "interpolate": interpolate,
    "layer_norm": layer_norm,
    "linear": lambda src, weight, bias=0, activation="identity": activate(
        src @ weight.T + bias, activation
    ),
    "matmul": np.matmul,
    "max_pool2d": max_pool,
    "max_pool3d": max_pool,
    "maximum": np.maximum,
    "mean": lambda src, dim=None, keepdim=False: src.mean(dim, keepdims=keepdim),
    "minimum": np.minimum,
    "mul": np.multiply,
    "permute": np.transpose,
    "prelu": prelu,
    "softmax": softmax,
    "strided_slice": lambda src, slices: src[slices],
    "sub": np.subtract,
}
