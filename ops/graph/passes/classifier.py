"""Lets a network's last layer write its result as the caller gets it: in float32, channels first.

A segmentation network ends in a pointwise convolution with a score for each voxel and class. To
convert that tensor and transpose it would take longer than to compute it.
"""

import functools
from dataclasses import replace

import numpy as np

from ...conv.op import ConvOp
from ...core.tensor_info import TensorInfo
from ...kernels.elementwise import ElementwiseOp
from ...layers.movement import StridedSliceOp
from ..graph import Graph, Node
from .rewriting import Context, merge_nodes


def write_results_in_place(graph: Graph, context: Context) -> Graph:
    """Merge a cast to float32, and a move of the channels, into the convolution before them."""
    return merge_nodes(graph, functools.partial(_join, context.limits.binding_bytes))


def _join(most_bytes: int, first: Node, second: Node, name: str) -> Node | None:
    conv, op = first.op, second.op
    if not (isinstance(conv, ConvOp) and conv.is_pointwise and conv.is_channels_last):
        return None
    # Operands of several axes are addressed like dst, and moments are gathered from whole quads.
    has_operands = any(len(info.shape) > 1 for info in conv.operands.values())
    is_banded = op.bands or dict(conv.bands).get("dst")
    is_dense = not (conv.dst_is_planar or conv.is_transposed or is_banded)
    if has_operands or first.others or not is_dense or second.inputs[name].info != conv.dst:
        return None
    # A piece of a planar tensor spans all its channels.
    dst = TensorInfo(conv.dst.shape, np.float32)
    if conv.dst.dtype.kind != "f" or op.dst.dtype != dst.dtype or dst.nbytes > most_bytes:
        return None
    if isinstance(op, ElementwiseOp) and len(op.expression.terms) == 1 and op.dst == dst:
        is_cast = [*op.expression.inputs] == [name] and len(op.inputs) == 1
        return first.reading(first.inputs, dst=dst) if is_cast else None
    axes = 0, len(dst.shape) - 1, *range(1, len(dst.shape) - 1)
    whole = tuple(range(dst.shape[axis]) for axis in axes)
    if isinstance(op, StridedSliceOp) and (op.axes, op.ranges) == (axes, whole):
        # dst keeps its shape with the channels last, which only the readers' Refs correct.
        return replace(first, op=replace(conv, dst_is_planar=True))
    return None
