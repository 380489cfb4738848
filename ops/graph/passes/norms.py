"""Fuses normalisations into the convolutions beside them, where their kernels allow it.

The convolution before a norm gathers its statistics. The one after applies the norm and its
activation as it reads src, or any other arithmetic by channel, such as a squeeze-and-excitation.

Winograd's method and the kernels on matrix units can gather statistics. They merge their sums
in a fixed order, so each run gives the same bits. Winograd's method and pointwise layers with few
output channels can apply a norm, if they are its only reader. Both fusions need channels in fours.
"""

import math
from dataclasses import replace

from ...conv.op import ConvOp
from ...conv.problem import PROLOGUE_OPERAND
from ...core.device import Device
from ...core.splitting import Shape, dense_strides
from ...core.tensor_info import TensorInfo
from ...kernels.elementwise import ElementwiseOp, broadcast_strides
from ...kernels.expression import Expression
from ...kernels.statistics import MomentsOp
from ...layers.normalization import GroupNormOp
from ..graph import Graph, Node, Ref, Slot, infos_of
from .rewriting import Context

# A prologue is computed for each value that is loaded, and Winograd's method loads most twice.
MAX_PROLOGUE_TERMS = 40


def fuse_norms_into_convolutions(graph: Graph, context: Context) -> Graph:
    """Move each norm's statistics into the convolution before it, and the rest into the next."""
    device = context.device
    assert device is not None
    readers, made = graph.readers(), dict[Slot, Node]()
    for node in graph.nodes:
        src = node.inputs.get("src")
        first = made.get(src.slot) if src else None
        nodes = _fuse_statistics(first, node, device) if first else None
        is_only_reader = first and readers[first.dst.slot] == 1
        if first and is_only_reader and not nodes:
            nodes = _fuse_prologue(first, node, device)
            if nodes:
                del made[first.dst.slot]
        made |= {each.dst.slot: each for each in nodes or [node]}
    return replace(graph, nodes=[*made.values()])


def _fuse_statistics(first: Node, second: Node, device: Device) -> list[Node] | None:
    """Move a norm's statistics into the convolution before it.

    Return that convolution and the rest of the norm, or None if they cannot be fused.
    """
    if not (isinstance(first.op, ConvOp) and first.dst == second.inputs["src"]) or first.others:
        return None
    moments, rest = _split_norm(second)
    if moments is None:
        return None
    op = first.op.changed(gathered_groups=moments.dst.info.shape[-1])
    others = {"mean": moments.dst, **moments.others}
    return [replace(first, op=op, others=others), rest] if op.can_run_on(device) else None


def _fuse_prologue(first: Node, second: Node, device: Device) -> list[Node] | None:
    """Move the elementwise part of `first` into the prologue of the convolution `second`.

    Return the node for the statistics, if `first` is a norm, and then the convolution. Return None
    if they cannot be fused.
    """
    moments, rest = _split_norm(first)
    conv = _as_prologue(rest, second)
    if not (conv and isinstance(conv.op, ConvOp) and conv.op.can_run_on(device)):
        return None
    return [moments, conv] if moments else [conv]


def _split_norm(node: Node) -> tuple[Node | None, Node]:
    """Split a norm into a node for its statistics and an elementwise node that applies them.

    Any other node is returned as (None, node).
    """
    op = node.op
    if not (isinstance(op, GroupNormOp) and op.is_channels_last and op.dst.nbytes):
        return None, node
    src, rest = node.inputs["src"], op.by_statistics()
    info = TensorInfo((op.dst.shape[0], op.dst.shape[-1] // op.group_size), "float32")
    refs = {**node.inputs, "mean": Ref.new(info), "variance": Ref.new(info)}
    moments = MomentsOp({"src": src.info}, info, name=op.name)
    inputs = {name: refs[name].viewed(each.shape) for name, each in rest.inputs.items()}
    first = Node(moments, {"src": src}, refs["mean"], node.label, {"variance": refs["variance"]})
    return first, Node(rest, inputs, node.dst.viewed(rest.dst.shape), node.label)


def _as_prologue(first: Node, second: Node) -> Node | None:
    """Return the convolution `second` with the elementwise `first` as its prologue, or None."""
    op, conv = first.op, second.op
    if not (isinstance(op, ElementwiseOp) and isinstance(conv, ConvOp)) or op.inner_axes:
        return None
    is_alike = all(info.dtype.kind == "f" for info in op.inputs.values())
    is_short = len(op.expression.terms) <= MAX_PROLOGUE_TERMS
    if op.is_checked or not (is_alike and is_short and op.dst.nbytes):
        return None
    inputs, values = {n: ref for n, ref in second.inputs.items() if n != "src"}, {}
    for name, ref in first.inputs.items():
        if ref.info == op.dst and "src" not in inputs:
            own, shape = "src", conv.src.shape
        elif table := _as_table(ref.info.shape, op.dst.shape, conv.src.shape):
            own, shape = f"{PROLOGUE_OPERAND} {len(inputs)}", table
        else:
            return None
        inputs[own], values[name] = ref.viewed(shape), Expression.input(own)
    if "src" not in inputs or inputs["src"].info != conv.src:
        return None
    inputs = {"src": inputs["src"], **inputs}
    both = conv.changed(inputs=infos_of(inputs), prologue=op.expression.substitute(values))
    return replace(second, op=both, inputs=inputs)


def _as_table(shape: Shape, whole: Shape, src: Shape) -> Shape | None:
    """Return an operand's shape as (images, channel groups), or None if it varies otherwise.

    The operand is broadcast to `whole`, which is src in another shape, such as a norm's (images,
    pixels, groups, channels per group). So axes are identified by stride: an image axis has at
    least the stride of an image, and a channel axis less than that of a pixel.
    """
    (images, *_, channels), image = src, math.prod(src[1:])
    axes = zip(whole, dense_strides(whole), broadcast_strides(shape, whole), strict=True)
    varying = [(size, stride) for size, stride, step in axes if step]
    own_images = math.prod(size for size, stride in varying if stride >= image)
    within = [(size, stride) for size, stride in varying if stride < image]
    groups = math.prod(size for size, _ in within)
    repeat = within[-1][1] if within else channels
    is_by_channel = groups * repeat == channels and all(n * d <= channels for n, d in within)
    has_whole_images = all(stride % image == 0 for _, stride in varying if stride >= image)
    is_by_image = own_images in (1, images) and has_whole_images
    return (own_images, groups) if is_by_channel and is_by_image else None
