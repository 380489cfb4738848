"""Rules for attention and its rotary embedding."""

import math
from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ...graph.functions import concatenate, positions
from ...graph.indexing import take
from ...graph.products import matmul
from ...graph.value import Value, elementwise
from ...kernels.expression import Expression, where
from ...kernels.statistics import NormalizeOp
from ...layers.reductions import MASKED_SOFTMAX, SoftmaxInfo, check_softmax
from .table import Options, lowers


@lowers("Attention", has_many_outputs=True)
def _attention(
    options: Options,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
) -> list[Value]:
    """Write attention as two products and a softmax, which a later pass fuses."""
    has_heads = query.rank == 4
    if not has_heads:
        query = _split_heads(query, options.get("q_num_heads"))
        key, value = (_split_heads(x, options.get("kv_num_heads")) for x in (key, value))
    if past_key and past_value:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    (batch, heads, queries, depth), groups = query.shape, key.shape[1]

    def grouped_matmul(left: Value, right: Value) -> Value:
        left = left.reshape(batch, groups, heads // groups, *left.shape[2:])
        result = matmul(left, right.reshape(batch, groups, 1, *right.shape[2:]))
        return result.reshape(batch, heads, *result.shape[3:])

    scale, cap = options.get("scale", depth**-0.5), options["softcap"]
    scaled = grouped_matmul(query, key.moveaxis(-1, -2)) * scale
    capped = elementwise(lambda x: (x / cap).tanh() * cap, scaled) if cap > 0 else scaled
    scores = _masked(capped, mask) if mask else capped
    own = positions(scores, 2)
    if key_counts:
        key_counts = elementwise(lambda n: n, key_counts.reshape(batch, 1, 1, 1))
        own = elementwise(lambda x, n: x + n - queries, own, key_counts)
        scores = _within(scores, key_counts, -math.inf, -1)
    elif past_key:
        own = own.new_constant(np.arange(queries, dtype=np.int32)[:, None] + past_key.shape[2])
    sizes = [options.get(f"{side}_window_size", -1) for side in ("left", "right")]
    before, after = (size if size >= 0 else math.inf for size in sizes)
    scores = _within(scores, own, -before, 0 if options["is_causal"] else after)
    softmax = check_softmax({"src": scores.ref.info}, SoftmaxInfo(scores.stored_axis(-1)))
    assert isinstance(softmax, NormalizeOp)
    if mask or key_counts or before < math.inf:  # A row may have no key.
        softmax = replace(softmax, expression=MASKED_SOFTMAX)
    weights = scores.apply_op(softmax)
    result = grouped_matmul(weights, value)
    if not has_heads:
        result = result.moveaxis(1, 2).reshape(batch, queries, heads * value.shape[-1])
    return [result, key, value, (scaled, capped, scores, weights)[options["qk_matmul_output_mode"]]]


@lowers("RotaryEmbedding")
def _rotary_embedding(
    options: Options, src: Value, cos: Value, sin: Value, at: Value | None = None
) -> Value:
    x = src if src.rank == 4 else _split_heads(src, options.get("num_heads"))
    rotated, is_paired = options["rotary_embedding_dim"] or x.shape[-1], options["interleaved"]
    cos, sin = (take(each, at, 0) if at else each for each in (cos, sin))
    # The real and the imaginary parts get an axis of their own, along which they change places.
    axis, shape = (-1, (rotated // 2, 2)) if is_paired else (-2, (2, rotated // 2))
    alone = (rotated // 2, 1) if is_paired else (1, rotated // 2)
    cos, sin = (each.reshape(each.shape[0], 1, each.shape[1], *alone) for each in (cos, sin))
    parts = x[..., :rotated].reshape(*x.shape[:-1], *shape)
    others = parts.sliced({axis: slice(None, None, -1)})
    signs = x.new_constant(np.array([-1, 1] if is_paired else [[-1], [1]], np.float32))
    result = elementwise(lambda a, b, c, s, n: a * c + b * (s * n), parts, others, cos, sin, signs)
    result = result.reshape(*x.shape[:-1], rotated)
    if rotated < x.shape[-1]:
        result = concatenate([result, x[..., rotated:]], -1)
    return result if src.rank == 4 else result.moveaxis(1, 2).reshape(*src.shape)


def _split_heads(value: Value, heads: int | None) -> Value:
    """Turn (batch, tokens, heads × depth) into (batch, heads, tokens, depth)."""
    if not heads or value.rank != 3:
        raise ValidationError(f"the shape {value.shape} needs four axes, or a number of heads.")
    return value.reshape(*value.shape[:2], heads, value.shape[2] // heads).moveaxis(2, 1)


def _masked(scores: Value, mask: Value) -> Value:
    """Apply a boolean or additive mask. Keys past the end of the mask are hidden."""
    is_bool = mask.dtype == bool
    if (missing := scores.shape[-1] - mask.shape[-1]) > 0 and mask.shape[-1] > 1:
        rest = np.full((*mask.shape[:-1], missing), False if is_bool else -np.inf)
        mask = concatenate([mask, mask.new_constant(rest)], -1)
    if is_bool:
        return elementwise(lambda x, keep: _hidden(x, ~keep), scores, mask)
    return scores + mask


def _hidden(score: Expression, is_masked: Expression) -> Expression:
    """Return -∞ where a score is masked. ONNX adds its masks, so a NaN stays."""
    return where(is_masked & ~score.isnan(), -math.inf, score)


def _within(scores: Value, own: Value, first: float, last: float) -> Value:
    """Mask the keys that lie before `own + first`, or after `own + last`."""

    def formula(x: Expression, key: Expression, at: Expression) -> Expression:
        x = x if math.isinf(first) else _hidden(x, key < at + first)
        return x if math.isinf(last) else _hidden(x, key > at + last)

    if math.isinf(first) and math.isinf(last):
        return scores
    return elementwise(formula, scores, positions(scores, -1), own)
