"""Lets a network's last layer write its result as the caller gets it: in float32, channels first.

A segmentation network ends in a pointwise convolution with a score for each voxel and class. To
convert that tensor and transpose it would take longer than to compute it.
"""

import functools
from dataclasses import replace

import numpy as np

from ...conv.op import ConvOp
from ...core.device import Device
from ...core.op import Op
from ...core.tensor_info import TensorInfo
from ...kernels.elementwise import ElementwiseOp
from ...kernels.expression import SRC
from ...layers.movement import StridedSliceOp
from ..graph import Graph, Node
from .rewriting import Context, merge_nodes


def write_results_in_place(graph: Graph, context: Context) -> Graph:
    """Merge a cast to float32, and a move of the channels, into the convolution before them."""
    assert context.device is not None
    return merge_nodes(graph, functools.partial(_join, context.device))


def _join(device: Device, first: Node, second: Node, name: str) -> Node | None:
    """Return the convolution `first` with its only reader `second` merged into it, or None."""
    conv, op = first.op, second.op
    if not (isinstance(conv, ConvOp) and conv.is_pointwise and conv.is_channels_last):
        return None
    # Operands of several axes are addressed like dst, and moments are gathered from whole quads.
    has_operands = any(len(info.shape) > 1 for info in conv.operands.values())
    is_dense = not (conv.dst_is_planar or conv.is_transposed)
    if has_operands or first.others or not is_dense or second.inputs[name].info != conv.dst:
        return None
    dst = TensorInfo(conv.dst.shape, np.float32)
    # A piece of a planar tensor spans all its channels, so one binding must hold them.
    can_bind = dst.nbytes <= device._target.limits.binding_bytes
    if conv.dst.dtype.kind != "f" or op.dst.dtype != dst.dtype or not can_bind:
        return None
    if _only_casts(op, name) and op.dst == dst:
        both = conv.changed(dst=dst)
    elif _moves_channels_first(op):
        # dst keeps its shape with the channels last, which only the readers' Refs correct.
        both = conv.changed(dst_is_planar=True)
    else:
        return None
    # A larger result may change the choice of kernel, to one that cannot apply the prologue.
    return replace(first, op=both) if both.prologue == SRC or both.can_run_on(device) else None


def _only_casts(op: Op, name: str) -> bool:
    """Return whether an Op copies its only input `name`, at most changing its type."""
    if not isinstance(op, ElementwiseOp):
        return False
    return len(op.expression.terms) == 1 and [*op.expression.inputs] == [*op.inputs] == [name]


def _moves_channels_first(op: Op) -> bool:
    """Return whether an Op copies a whole tensor, moving its last axis to the second place."""
    if not isinstance(op, StridedSliceOp):
        return False
    shape = op.inputs["src"].shape
    axes = 0, len(shape) - 1, *range(1, len(shape) - 1)
    return (op.axes, op.ranges) == (axes, tuple(range(shape[axis]) for axis in axes))
