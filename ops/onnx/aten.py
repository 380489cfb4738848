"""Rewrites the ATen operators whose export to ONNX would be wrong, or unsupported by `Model`."""

import itertools
import math
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

aten = torch.ops.aten
# The arguments that change an operator's result, and that the exporter ignores.
IGNORED = "divisor_override", "label_smoothing", "scales", "scales_d", "scales_h", "scales_w"
# PyTorch's own decomposition of each is used.
DECOMPOSED = (
    # These would become sequences.
    *(aten.split.Tensor, aten.split.sizes, aten.chunk.default, aten.unbind.int),
    # These may return views, and a write through one would be lost.
    *(aten.type_as.default, aten.broadcast_tensors.default),
    aten.conv3d.default,  # Without a bias, it would get one of the wrong shape.
)
# The position of the indices among the arguments. A negative one is an error, and in ONNX is not.
INDICES = {
    aten.embedding.default: 1,
    **dict.fromkeys((aten.gather.default, aten.index_select.default), 2),
    **dict.fromkeys((aten.scatter.src, aten.scatter.value, aten.scatter_add.default), 2),
    **dict.fromkeys((aten.scatter_reduce.two, aten.index_add.default, aten.index_copy.default), 2),
}
OUT_OF_RANGE = 2**31 - 1
_is_in_rewrite = ContextVar("is_in_rewrite", default=False)


def mended(program: Any) -> Any:
    """Return an ExportedProgram that is ready for the exporter, and works nowhere in place."""
    defaults = torch.export.default_decompositions()
    einsum = defaults[aten.einsum.default]

    def diagonal(equation: str, operands: Sequence[Any], **options: Any) -> Any:
        return einsum(equation, operands, **options) if len(operands) == 1 else NotImplemented

    table = {each: defaults[each] for each in DECOMPOSED if each in defaults}
    table[aten.einsum.default] = diagonal  # It is a view too.
    table[aten.split_with_sizes.default] = _as_slices
    table[aten.squeeze.dim] = _squeeze
    table[aten.scaled_dot_product_attention.default] = _attention
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    table[aten.one_hot.default] = _one_hot
    table |= {each: partial(_refusing_negatives, each, at) for each, at in INDICES.items()}
    return program.run_decompositions(table)


def is_mistranslated(node: Any) -> bool:
    """Return whether the exporter would silently give a graph's node another meaning."""
    given = arguments_of(node)
    updates_statistics = given.get("training") and given.get("running_mean") is not None
    factors = given.get("scale_factors") or ()
    sizes = given["input"].meta["val"].shape[2:] if factors else ()
    is_resized_otherwise = any(map(_needs_float64, sizes, factors))
    return bool(updates_statistics or is_resized_otherwise or any(map(given.get, IGNORED)))


def arguments_of(node: Any) -> dict[str, Any]:
    """Return all arguments of an ATen operator's node by name. Any other node has none."""
    formals = node.target._schema.arguments if hasattr(node.target, "_schema") else ()
    defaults = {each.name: each.default_value for each in formals}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _needs_float64(size: Any, factor: Any) -> bool:
    """Return whether rounding a scale factor to float32, as ONNX does, may change the new size."""
    if not isinstance(factor, float) or (narrow := float(np.float32(factor))) == factor:
        return False
    if not isinstance(size, int):
        return True
    return {int(size * narrow), int(np.float32(size * narrow))} != {int(size * factor)}


def _as_slices(tensor: Any, sizes: Sequence[int], dim: int = 0) -> list[Any]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [aten.slice(tensor, dim, start, end) for start, end in ends]


def _squeeze(tensor: Any, dim: int) -> Any:
    """Leave a longer axis as it is, where ONNX would fail."""
    return NotImplemented if tensor.ndim and tensor.shape[dim] == 1 else aten.alias(tensor)


def _unchanged(operator: Any, *arguments: Any, **options: Any) -> Any:
    """Call an operator from within its own rewrite, which must not apply again."""
    token = _is_in_rewrite.set(True)
    try:
        return operator(*arguments, **options)
    finally:
        _is_in_rewrite.reset(token)


def _refusing_negatives(operator: Any, at: int, *arguments: Any, **options: Any) -> Any:
    """Put negative indices out of range, so that the device reports them."""
    if _is_in_rewrite.get():
        return NotImplemented
    indices = arguments[at].masked_fill(arguments[at] < 0, OUT_OF_RANGE)
    return _unchanged(operator, *arguments[:at], indices, *arguments[at + 1 :], **options)


def _one_hot(labels: Any, num_classes: int = -1) -> Any:
    """Look the labels up among the classes first, so that the device reports any other."""
    if num_classes < 0:
        return NotImplemented
    classes = torch.arange(num_classes, device=labels.device)
    return (functional.embedding(labels, classes[:, None]) == classes).long()


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, *others: Any, **options: Any
) -> Any:
    """Give zeros for a query whose keys are all masked, as PyTorch does."""
    if attn_mask is None or _is_in_rewrite.get():
        return NotImplemented
    operands = query, key, value, attn_mask, *others
    result = _unchanged(aten.scaled_dot_product_attention, *operands, **options)
    if attn_mask.dtype == torch.bool:
        return result.masked_fill(~attn_mask.any(-1, keepdim=True), 0)
    return result.masked_fill(attn_mask.amax(-1, keepdim=True) == -math.inf, 0)


def _encoder_layer(x: Any, width: int, heads: int, *given: Any) -> Any:
    """Write out the fused form that `nn.TransformerEncoderLayer` takes after `eval()`."""
    qkv, projection, (is_gelu, is_norm_first, eps) = given[:2], given[2:4], given[4:7]
    first_norm, second_norm, widen, narrow = (given[at : at + 2] for at in range(7, 15, 2))
    mask, mask_type, *_ = *given[15:], None, None
    if mask is not None:  # Type 1 is of padding, for each sample.
        mask = ~(mask[:, None, None] if mask_type == 1 else mask).bool()

    def attend(x: Any) -> Any:
        parts = functional.linear(x, *qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], mask)
        return functional.linear(mixed.transpose(1, 2).flatten(2), *projection)

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if is_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widen)), *narrow)

    for step, (weight, bias) in (attend, first_norm), (feed_forward, second_norm):
        if is_norm_first:
            x = x + step(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + step(x), [width], weight, bias, eps)
    return x
