"""Finds where a model has its channels, and wraps it to take and give (N, C, ...) regardless."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .nodes import OnnxGraph, OnnxNode
from .specs import Spec

# For each axis of (N, C, ...): the axis at which the model has it, or None if the model lacks it.
Order = Sequence[int | None]
FIRST, LAST = "channels-first", "channels-last"
# An image has at most so many channels, unless something else shows that it has more.
FEW = 4
TAKE_CHANNELS_FIRST = (
    *("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool"),
    *("GlobalAveragePool", "GlobalMaxPool", "BatchNormalization", "InstanceNormalization"),
)
MIX_AXES = "Transpose", "Reshape", "Flatten", "MatMul", "Gemm", "Einsum"


def channels_last(rank: int) -> Order:
    """Return the Order of a tensor whose channels come last."""
    return 0, rank - 1, *range(1, rank - 1)


def layout_of(graph: OnnxGraph, spec: Spec) -> str | None:
    """Return `FIRST` or `LAST` for an input, or None if neither its readers nor its shape tell."""
    if len(shape := spec.shape or ()) not in (4, 5):
        return FIRST
    reached, is_mixed = {spec.name}, False
    for node in graph.nodes:
        if reached.isdisjoint(node.inputs) or node.kind in ("Shape", "Size"):
            continue
        order = tuple(node.attributes.get("perm", ())) if node.kind == "Transpose" else ()
        if order == channels_last(len(shape)):
            return LAST
        if node.kind in TAKE_CHANNELS_FIRST or order == (0, *range(2, len(shape)), 1):
            return FIRST
        if node.kind in MIX_AXES:
            is_mixed = True
        else:
            reached.update(node.outputs)
    is_free = not any(isinstance(size, int) for size in shape[1:])
    # With no fixed size, a model that treats all axes alike takes either layout.
    return FIRST if is_free and not is_mixed else layout_by_shape(shape)


def layout_by_shape(shape: Sequence[object]) -> str | None:
    """Return `FIRST` or `LAST` by which end of a shape looks like channels, or None if both may."""
    first, *middle, last = (n if isinstance(n, int) else np.inf for n in shape[1:])
    if min(middle) <= FEW:  # The image is tiny, and so shows nothing.
        return FIRST
    if first == last or max(first, last) <= FEW:
        return FIRST if first == last and FEW < first < np.inf else None
    return LAST if last < first and (last <= FEW or first == middle[0]) else FIRST


def with_channels_first(graph: OnnxGraph, inputs: Sequence[Spec]) -> tuple[OnnxGraph, set[str]]:
    """Wrap a model whose `inputs` have their channels last, and so the outputs that look alike.

    Returns:
        The graph, and the names of the outputs whose channels the model itself has last.
    """
    ranks = {len(spec.shape or ()) for spec in inputs}
    orders = {spec.name: channels_last(len(spec.shape or ())) for spec in inputs}
    moved = set()
    for spec in graph.outputs if inputs else ():
        node, is_moved = graph.argmax_of(spec) or (None, False)
        rank = len(spec.shape) if spec.shape is not None else max(ranks)
        if node and not is_moved and node.attributes["axis"] in (-1, max(ranks) - 1):
            graph = _with_argmax_on_axis_1(graph, node, max(ranks))
            moved |= {spec.name} if node.attributes["keepdims"] else set()
        elif rank in ranks and not _has_channels_first(graph, spec):
            orders[spec.name] = channels_last(rank)
            moved.add(spec.name)
    return with_orders(graph, orders), moved


def _has_channels_first(graph: OnnxGraph, output: Spec) -> bool:
    """Return whether an output last had its channels first, in a layer or after a Transpose."""
    node = graph.producers.get(output.name)
    while node and node.inputs and node.kind not in (*TAKE_CHANNELS_FIRST, *MIX_AXES):
        node = graph.producers.get(node.inputs[0])
    if node is None:
        return False
    order = tuple(node.attributes.get("perm", ())) if node.kind == "Transpose" else (0,)
    return node.kind in TAKE_CHANNELS_FIRST or (
        len(order) > 3 and order == channels_last(len(order))
    )


def _with_argmax_on_axis_1(graph: OnnxGraph, node: OnnxNode, rank: int) -> OnnxGraph:
    scores, attributes = f"{node.inputs[0]}, channels first", node.attributes | {"axis": 1}
    new = [
        _node(graph, "Transpose", node.inputs, scores, perm=channels_last(rank)),
        _node(graph, "ArgMax", [scores], node.outputs[0], **attributes),
    ]
    nodes = [each for old in graph.nodes for each in (new if old is node else [old])]
    outputs = (
        dataclasses.replace(x, shape=None) if (graph.argmax_of(x) or [None])[0] is node else x
        for x in graph.outputs
    )
    return dataclasses.replace(graph, nodes=nodes, outputs=tuple(outputs))


def with_orders(graph: OnnxGraph, orders: Mapping[str, Order]) -> OnnxGraph:
    """Return a graph whose inputs and outputs that `orders` names are (N, C, ...)."""
    orders = {name: x for name, x in orders.items() if [*x] != [*range(len(x))]}
    inner = {name: f"{name}, as the model has it" for name in orders}
    constants, before, after = dict(graph.constants), [], []

    def with_axes(kind: str, source: str, result: str, order: Order) -> OnnxNode:
        if not (axes := [axis for axis, own in enumerate(order) if own is None]):
            return _node(graph, "Identity", [source], result)
        if graph.opset < 13:
            return _node(graph, kind, [source], result, axes=axes)
        constants[f"{result}, axes"] = np.array(axes, np.int64)
        return _node(graph, kind, [source, f"{result}, axes"], result)

    for name, order in orders.items():
        middle, own = f"{name}, in between", [axis for axis in order if axis is not None]
        if any(spec.name == name for spec in graph.inputs):
            before.append(with_axes("Squeeze", name, middle, order))
            back = np.argsort(own).tolist()
            before.append(_node(graph, "Transpose", [middle], inner[name], perm=back))
        else:
            after.append(_node(graph, "Transpose", [inner[name]], middle, perm=own))
            after.append(with_axes("Unsqueeze", middle, name, order))

    def outer(spec: Spec) -> Spec:
        if spec.name not in orders or spec.shape is None:
            return spec
        shape = tuple(1 if axis is None else spec.shape[axis] for axis in orders[spec.name])
        return dataclasses.replace(spec, shape=shape)

    inferred = {inner.get(name, name): spec for name, spec in graph.inferred.items()}
    inferred |= {spec.name: outer(spec) for spec in (*graph.inputs, *graph.outputs)}
    return dataclasses.replace(
        graph,
        nodes=[*before, *(_renamed(node, inner) for node in graph.nodes), *after],
        constants=constants,
        inputs=tuple(map(outer, graph.inputs)),
        outputs=tuple(map(outer, graph.outputs)),
        inferred=inferred,
    )


def _node(
    graph: OnnxGraph, kind: str, inputs: Sequence[str], output: str, **given: Any
) -> OnnxNode:
    return OnnxNode.of(onnx.helper.make_node(kind, inputs, [output], **given), graph.opset)


def _renamed(node: OnnxNode, names: Mapping[str, str]) -> OnnxNode:
    if names.keys().isdisjoint([*node.inputs, *node.outputs]):
        return node
    (proto := onnx.NodeProto()).CopyFrom(node.proto)
    proto.input[:] = [names.get(name, name) for name in node.inputs]
    proto.output[:] = [names.get(name, name) for name in node.outputs]
    return dataclasses.replace(node, proto=proto)
