"""Scaled dot-product attention."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import broadcast_shape, flag, require, unexpected
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import PlanBuilder
from ..core.splitting import Box, Shape, broadcast_box, dense_strides
from ..core.tensor_info import LARGEST_FLOAT32, Infos, TensorInfo, is_real
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.access import Access, Mode, axis_of
from ..kernels.attention import SCORE, AttentionOp
from ..kernels.elementwise import ElementwiseOp, broadcast_strides
from ..kernels.expression import Expression, where
from .checks import FLOATS
from .elementwise import infer_list_type

WHOLE = slice(None)


class AttentionInfo(NamedTuple):
    """The options of `attention`, as the caller gave them."""

    is_causal: bool
    scale: float | None
    enable_gqa: bool


@dataclass(frozen=True)
class DotProductAttentionOp(Op):
    """Scaled dot-product attention of query, key, value and an optional mask, in PyTorch's axes.

    Attributes:
        scale: The factor on each query · key.
        first_query: The position of the first query among the keys, or None if it is not causal.
        has_groups: Whether key and value may have fewer heads than query, each serving several.
    """

    scale: float
    first_query: int | None
    has_groups: bool

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the attention kernel, with the scale and the masks as the formula of its score."""
        *rows, _ = self.dst.shape
        keys, inputs, buffers = self.inputs["key"].shape[-2], dict(self.inputs), {}
        if not keys:
            builder.run(ElementwiseOp({}, self.dst, Expression.constant(0)))
            return
        score = SCORE * self.scale
        if "mask" in inputs:
            mask = Expression.input("mask", inputs["mask"].dtype)
            score = score + mask if mask.kind == "f" else where(mask, score, -np.inf)
        if self.first_query is not None:
            queries = np.arange(self.first_query, self.first_query + rows[-1])
            positions = {"own": queries[:, np.newaxis], "others": np.arange(keys)}
            for name, each in positions.items():
                inputs[name] = TensorInfo(each.shape, np.int32)
                buffers[name] = builder.constant(each.astype(np.int32).tobytes()).name
            own, others = (Expression.input(name, np.int32) for name in positions)
            score = where(own < others, -np.inf, score)
        tensors = {**inputs, "dst": self.dst}
        accesses = tuple((n, self._access(n, info.shape, keys)) for n, info in tensors.items())
        op = AttentionOp(inputs, self.dst, accesses, score, if_empty=0, if_undefined=np.nan)
        builder.run(op, **buffers)

    def _access(self, name: str, shape: Shape, keys: int) -> Access:
        """Return the Access to a tensor along the kernel's axes: rows, keys, and its last axis."""
        *rows, _ = self.dst.shape
        if name in ("query", "dst"):
            *strides, last = broadcast_strides(shape, (*rows, shape[-1]))
            return Access.of((*rows, keys, shape[-1]), (*strides, 0, last))
        if name not in ("key", "value"):
            return Access.of((*rows, keys, 1), (*broadcast_strides(shape, (*rows, keys)), 0))
        *batch, along_keys, last = broadcast_strides(shape, (*rows[:-1], *shape[-2:]))
        axes = [*Access.of((*rows, keys, shape[-1]), (*batch, 0, along_keys, last)).axes]
        if self.has_groups:
            groups = Mode(shape[-3], dense_strides(shape)[-3]), Mode(rows[-2] // shape[-3], 0)
            axes[-4] = axis_of(groups)
        return Access(tuple(axes))

    @property
    def whole_axes(self) -> Shape:
        """The columns, and the heads too if they are grouped."""
        rank = len(self.dst.shape)
        return (rank - 3, rank - 1) if self.has_groups else (rank - 1,)

    @property
    def work_per_output(self) -> int:
        """Two multiply-adds for each key: one for its score and one for its value."""
        return 2 * self.inputs["key"].shape[-2]

    def sources(self, box: Box) -> dict[str, Box]:
        """Return what a box of dst reads: its rows of query and mask, and all keys and values."""
        *batch, queries, _ = box
        rows = {"query": queries, "mask": queries}
        return {
            name: broadcast_box((*batch, rows.get(name, WHOLE), WHOLE), info.shape)
            for name, info in self.inputs.items()
        }

    def part(self, box: Box) -> Self:
        """Return the Op for a box of dst, with the causal mask shifted to its first query."""
        first = None if self.first_query is None else self.first_query + box[-2].start
        return replace(super().part(box), first_query=first)


@checker("Attention")
def check_attention(infos: Infos, info: AttentionInfo) -> Op:
    """Check the operands and options of `attention`, and return its Op."""
    require(infos, "query", "key", "value")
    query, key, value = infos["query"], infos["key"], infos["value"]
    has_groups, least_rank = flag("enable_gqa", info.enable_gqa), 3 if info.enable_gqa else 2
    shapes = f"query {query.shape}, key {key.shape} and value {value.shape}"
    if query.dtype.name not in FLOATS or not query.dtype == key.dtype == value.dtype:
        raise ValidationError(
            f"query, key and value are {query.dtype}, {key.dtype} and {value.dtype}; expected all "
            "float32 or all float16. Cast them with .astype('float32')."
        )
    if min(len(each.shape) for each in (query, key, value)) < least_rank or not (
        0 < query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2]
    ):
        raise ValidationError(
            f"the shapes are {shapes}; expected (..., queries, depth), (..., keys, depth) and "
            "(..., keys, columns)."
        )
    batches = [each.shape[:-2] for each in (query, key, value)]
    if has_groups:
        if not 0 < key.shape[-3] == value.shape[-3] or query.shape[-3] % key.shape[-3]:
            raise ValidationError(f"the shapes are {shapes}, whose heads make no equal groups.")
        batches = [(*batch[:-1], query.shape[-3]) for batch in batches]
    refusal = f"the leading axes of {shapes} do not broadcast."
    batch = broadcast_shape(batches, f"{refusal} If keys have fewer heads, set enable_gqa.")
    rows = (*batch, query.shape[-2])
    if mask := infos.get("mask"):
        _check_mask(mask, (*rows, key.shape[-2]))
    scale = query.shape[-1] ** -0.5 if info.scale is None else info.scale
    if not is_real(scale, -LARGEST_FLOAT32, LARGEST_FLOAT32):
        raise unexpected("scale", scale, "a finite number, or None")
    first_query = 0 if flag("is_causal", info.is_causal) else None
    dst = TensorInfo((*rows, value.shape[-1]), query.dtype)
    return DotProductAttentionOp(infos, dst, float(scale), first_query, has_groups)


def _check_mask(mask: TensorInfo, scores: Shape) -> None:
    if mask.dtype.name not in (*FLOATS, "bool"):
        raise ValidationError(f"attn_mask is {mask.dtype}; expected bool, float32 or float16.")
    pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
    if len(mask.shape) > len(scores) or any(size not in (1, n) for size, n in pairs):
        raise ValidationError(
            f"attn_mask has shape {mask.shape}, which does not broadcast to the scores' {scores}."
        )


def attention(
    query: Data,
    key: Data,
    value: Data,
    attn_mask: Data | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return `softmax(query @ keyᵀ * scale + attn_mask) @ value`, without storing the scores.

    This is PyTorch's `scaled_dot_product_attention`, without dropout. A query whose keys are all
    masked gets zeros. The leading axes of query, key and value broadcast.

    Args:
        query: The queries, (..., queries, depth), in float32 or float16.
        key: The keys, (..., keys, depth), of query's type.
        value: The values, (..., keys, columns), of query's type.
        attn_mask: A mask that broadcasts to (..., queries, keys). Floats are added to the scores,
            and False masks a key.
        is_causal: Whether query i sees only the keys up to and including i.
        scale: The factor on the scores. The default is 1 / √depth.
        enable_gqa: Whether key and value may have fewer heads than query, on the third axis from
            the end (grouped-query attention).
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, (..., queries, columns), of query's type. This is `out` if given, a Tensor if
        the first array operand is one, and otherwise a NumPy array.

    Raises:
        ValidationError: The types or shapes do not match, or an option is invalid.

    Example:
        >>> query = np.ones((2, 5, 8), np.float32)
        >>> key, value = np.ones((2, 7, 8), np.float32), np.ones((2, 7, 4), np.float32)
        >>> ops.attention(query, key, value).shape
        (2, 5, 4)
    """
    operands = {"query": query, "key": key, "value": value, "mask": attn_mask}
    info = AttentionInfo(is_causal, scale, enable_gqa)
    return call(check_attention, operands, info, out, progress, device, list_type=infer_list_type)
