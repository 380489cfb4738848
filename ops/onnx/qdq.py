"""Keeps a network in 8 bits where it has floats between DequantizeLinear and QuantizeLinear nodes.

Each QuantizeLinear is merged with the nodes before it:

- A Conv, Gemm, MatMul or average pooling becomes its form on integers, with any Relu or Clip.
- A node that only moves or picks elements gives the same result after quantising as before. So the
  QuantizeLinear goes ahead of it, where it may cancel a DequantizeLinear.

Elementwise nodes need nothing here, since they are fused with the conversions around them later.
Any other node, and one whose scales are not constant, computes in floats.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.tensor_info import SMALLEST_SCALE
from ..graph.levels import UNBOUNDED, Bounds, Levels
from ..layers.quantization import QUANTIZED_TYPES
from .folding import RESHAPES, fold
from .nodes import CONTRIB, OnnxGraph, OnnxNode
from .support import why_invalid

# Operators whose result has only elements of their first input.
PICKING = (*RESHAPES, "Identity", "Transpose", "Slice", "DepthToSpace", "SpaceToDepth", "MaxPool")
AVERAGES = ("AveragePool", "GlobalAveragePool")
# The operators with which exporters write scales, zero points and biases.
EVALUATED = ("Cast", "ConstantOfShape", "DequantizeLinear", "Identity", "QuantizeLinear")
# A QuantizeLinear goes ahead of at most this many nodes.
MAX_MOVES = 16
# A sum of this many products, and a bias under 2**30, cannot overflow int32.
MAX_TERMS = 2**30 // 255**2
# The most that rounding a float bias may move a layer's result, in steps of that result.
MAX_BIAS_ERROR = 1 / 16


class Operand(NamedTuple):
    """A tensor of 8-bit integers: its name, those of its scale and zero point, and their values."""

    name: str
    scale: str
    zero: str
    levels: Levels

    @property
    def names(self) -> tuple[str, str, str]:
        """The three inputs that a quantised operator takes for it."""
        return self.name, self.scale, self.zero


def in_8_bits(graph: OnnxGraph, room: float) -> OnnxGraph:
    """Return the graph with each QuantizeLinear merged with the nodes before it, where it can be.

    `room` is the most bytes that one evaluated constant may take.
    """
    if not any(node.kind == "QuantizeLinear" for node in graph.nodes):
        return graph
    rewriter, nodes = _Rewriter(graph, room), []
    for node in graph.nodes:
        nodes += rewriter.in_place_of(node) or [node]
    return replace(graph, nodes=nodes, constants=rewriter.constants).with_outputs(graph.outputs)


class _Rewriter:
    """Builds the nodes that replace a graph's QuantizeLinears, and the constants they need."""

    def __init__(self, graph: OnnxGraph, room: float) -> None:
        self._graph, self._room, self.constants = graph, room, dict(graph.constants)
        self._names = {*graph.constants, *graph.producers, *(spec.name for spec in graph.inputs)}
        # An invalid node stays in the graph, to be refused later.
        self._mergeable = {
            node
            for node in graph.nodes
            if node.schema and not node.guards and not why_invalid(node, graph)
        }

    def in_place_of(self, node: OnnxNode) -> list[OnnxNode]:
        """Return the nodes that compute a QuantizeLinear's result in 8 bits, if there are any."""
        result = self._operand(node, "QuantizeLinear")
        if result is None or not result.levels.is_uniform:
            return []
        return self._nodes_for(node.inputs[0], result._replace(name=node.outputs[0]), MAX_MOVES)

    def _nodes_for(self, floats: str, result: Operand, moves: int) -> list[OnnxNode]:
        """Return the nodes that give `result`, the quantised form of `floats`, or none."""
        node = self._producer(floats)
        if node is None:
            return []
        if src := self._operand(node, "DequantizeLinear"):
            if src.levels.equals(result.levels):
                return [self._node("Identity", [src.name], result.name)]
            # Its own DequantizeLinear, so that the two are fused whatever else reads those floats.
            real = self._node("DequantizeLinear", node.inputs, self._new_name(floats), like=node)
            names = result._replace(name=real.outputs[0]).names
            return [real, self._node("QuantizeLinear", names, result.name)]
        is_nearest = node.kind == "Resize" and _picks_nearest(node)
        if node.kind in (*PICKING, "Concat") or is_nearest:
            return self._moved(node, result, moves) if moves else []
        if node.kind in AVERAGES:
            if (src := self._dequantized(node.inputs[0])) is None or not src.levels.is_uniform:
                return []
            inputs = *src.names, result.scale, result.zero
            return [self._node(f"{CONTRIB}.QLinear{node.kind}", inputs, result.name, like=node)]
        bounds = self._bounds_of(node)
        layer = self._producer(node.inputs[0]) if bounds else node
        if layer and layer.kind in ("Conv", "Gemm", "MatMul"):
            return self._layer(layer, result, bounds or UNBOUNDED)
        return []

    def _moved(self, node: OnnxNode, result: Operand, moves: int) -> list[OnnxNode]:
        """Return the nodes that quantise a picking node's inputs, then that node on integers."""
        count = len(node.inputs) if node.kind == "Concat" else 1
        nodes, inputs = [], [*node.inputs]
        for place, floats in enumerate(node.inputs[:count]):
            inputs[place] = self._new_name(floats)
            # A concatenation's inputs get fewer moves, or nested ones could multiply the work.
            own = self._nodes_for(floats, result._replace(name=inputs[place]), (moves - 1) // count)
            if not own:
                return []
            nodes += own
        return [*nodes, self._node(node.kind, inputs, result.name, like=node)]

    def _layer(self, node: OnnxNode, result: Operand, bounds: Bounds) -> list[OnnxNode]:
        """Return a convolution or a product on integers, if the kernels can take its operands."""
        src, weights = map(self._dequantized, node.inputs[:2])
        if not (src and weights and src.levels.is_uniform):
            return []
        options, is_conv = node.attributes, node.kind == "Conv"
        shape: Any = getattr(self._graph.inferred.get(node.inputs[1]), "shape", None) or ()
        is_known = len(shape) > 1 and all(isinstance(size, int) for size in shape)
        if not (is_known and (is_conv or len(shape) == 2)):
            return []
        # The axis of the output channels, from either end.
        columns = (0,) if is_conv else (0, -2) if options.get("transB") else (1, -1)
        has_scales = weights.levels.scale.size == 1 or weights.levels.axis in columns
        is_plain = options.get("alpha", 1) == options.get("beta", 1) == 1
        is_short = math.prod(shape) <= MAX_TERMS * shape[columns[0]]
        if not (has_scales and weights.levels.has_one_zero and is_plain and is_short):
            return []
        bias, scales = "", src.levels.scale.ravel() * weights.levels.scale.ravel()
        if any(node.inputs[2:]) and not (bias := self._in_sums(node.inputs[2], scales, result)):
            return []
        operands, last = (*src.names, *weights.names), (result.scale, result.zero)
        inputs = (*operands, *last, bias) if is_conv else (*operands, bias, *last)
        kind = "QLinearConv" if is_conv else f"{CONTRIB}.QGemm"
        merged = self._node(kind, inputs, result.name, like=node)
        return [replace(merged, extras={"bounds": bounds})]

    def _in_sums(self, bias: str, scales: Array, result: Operand) -> str:
        """Round a bias to int32 steps of `scales`, and return the name of that new constant.

        Return "" if the bias is not constant, is too large, or would lose too much for `result`.
        """
        real = self._value(bias)
        if real is None or real.ndim != 1 or scales.size not in (1, real.size):
            return ""
        with np.errstate(all="ignore"):
            steps = np.rint(real.astype(np.float64) / scales)
            error = np.abs(steps * scales - real) / result.levels.scale.item()
        if not np.all((np.abs(steps) < 2**30) & (error <= MAX_BIAS_ERROR)):
            return ""
        self.constants[name := self._new_name(bias)] = steps.astype(np.int32)
        return name

    def _bounds_of(self, node: OnnxNode) -> Bounds | None:
        """Return the range that a Relu, or a Clip by constants, lets through."""
        if node.kind != "Clip":
            return (0, np.inf) if node.kind == "Relu" else None
        names = [*node.inputs[1:], "", ""]
        low, high = (
            self._value(name) if name else np.array(node.attributes.get(attribute, default))
            for name, attribute, default in zip(names, ("min", "max"), UNBOUNDED, strict=False)
        )
        if low is None or high is None or not (low.size == high.size == 1 and low <= high):
            return None
        return low.item(), high.item()

    def _dequantized(self, floats: str) -> Operand | None:
        node = self._producer(floats)
        return self._operand(node, "DequantizeLinear") if node else None

    def _operand(self, node: OnnxNode, kind: str) -> Operand | None:
        """Return the first input and the levels of a node of this kind, if they are constant."""
        if node.kind != kind or node not in self._mergeable:
            return None
        name, scale, zero, *_ = *node.inputs, ""
        if not zero:  # It is then 0, in the type of the integers.
            integers = node.outputs[0] if kind == "QuantizeLinear" else name
            known = self.constants.get(integers, self._graph.inferred.get(integers))
            if known is None:
                return None
            self.constants[zero := self._new_name(scale)] = np.zeros((), known.dtype)
        scales, zeros, options = self._value(scale), self._value(zero), node.attributes
        if scales is None or zeros is None or options.get("block_size"):
            return None
        # A channel of weights that are all 0 may have the scale 0, which the kernels refuse.
        are_usual = scales.dtype == np.float32 and np.all(scales >= SMALLEST_SCALE)
        if not are_usual or zeros.dtype.name not in QUANTIZED_TYPES:
            return None
        return Operand(name, scale, zero, Levels(scales, zeros, options.get("axis", 1)))

    def _producer(self, name: str) -> OnnxNode | None:
        """Return the valid, standard node that always runs and has only this result, if any."""
        node = self._graph.producers.get(name)
        return node if node and node in self._mergeable and node.outputs == [name] else None

    def _value(self, name: str, depth: int = 4) -> Array | None:
        """Return a constant's value or None, evaluating up to `depth` nodes of `EVALUATED`."""
        node = self._producer(name)
        if node is None or node.kind not in EVALUATED or not depth:
            return self.constants.get(name)
        arguments = [self._value(each, depth - 1) if each else None for each in node.inputs]
        if any(value is None and each for each, value in zip(node.inputs, arguments, strict=True)):
            return None
        try:
            return fold(node, arguments, self._room)[0]
        except ValidationError:  # The node is then left as it is, and reports this itself.
            return None

    def _new_name(self, like: str) -> str:
        while like in self._names:
            like += "'"
        self._names.add(like)
        return like

    def _node(
        self, kind: str, inputs: Sequence[str], output: str, like: OnnxNode | None = None
    ) -> OnnxNode:
        """Return a new node, with the name and the attributes of `like` if that is given."""
        domain, _, kind = kind.rpartition(".")
        name = like and (like.proto.name or like.outputs[0])
        proto: Any = onnx.helper.make_node(kind, inputs, [output], name, domain=domain)
        proto.attribute.extend(like.proto.attribute if like else ())
        return OnnxNode.of(proto, self._graph.opset)


def _picks_nearest(resize: OnnxNode) -> bool:
    options = resize.attributes
    is_inside = options.get("coordinate_transformation_mode") != "tf_crop_and_resize"
    return options["mode"] == "nearest" and is_inside
