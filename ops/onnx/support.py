"""Which nodes are folded on the host, and which are not supported, whatever the shapes."""

from dataclasses import dataclass

import onnx

from ..core.checks import one_line
from . import nodes_math, nodes_shapes, nodes_windows  # noqa: F401 (they fill RULES)
from .reader import OnnxGraph, OnnxNode
from .rules import RULES, Rule

# Older opsets broadcast differently, and newer ones may have attributes that would be ignored.
OPSETS = range(7, 30)
READS_ONLY_SHAPE = ("Shape", "Size")


@dataclass(frozen=True)
class Survey:
    """A plan is made for the values of the `host_inputs`, which nodes take as parameters."""

    host_inputs: frozenset[str]
    folded: frozenset[OnnxNode]
    refusals: dict[OnnxNode, str]


def survey(graph: OnnxGraph) -> Survey:
    host_inputs = _host_inputs(graph)
    on_host = {"", *graph.constants, *host_inputs}
    used = {name for node in graph.nodes for name in node.inputs if name}
    used.update(spec.name for spec in graph.outputs)
    folded, refusals = set(), {}
    for node in graph.nodes:
        reason = _why_invalid(node, graph)
        if node.kind in READS_ONLY_SHAPE or (on_host.issuperset(node.inputs) and _is_pure(node)):
            on_host.update(node.outputs)
            folded.add(node)
        elif node.kind not in RULES:
            reason = "there is no such operator here."
        else:
            reason = reason or _why_unsupported(node, RULES[node.kind], graph, on_host, used)
        if reason:
            refusals[node] = reason
    return Survey(host_inputs, frozenset(folded), refusals)


def _host_inputs(graph: OnnxGraph) -> frozenset[str]:
    """The scalars and lists among the graph's inputs that a parameter is computed from."""
    needed: set[str] = set()
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs) and node.kind not in READS_ONLY_SHAPE:
            needed.update(filter(None, node.inputs))
        positions = RULES[node.kind].parameters if node.kind in RULES else {}
        needed.update(name for at, name in enumerate(node.inputs) if name and at in positions)
    lists = (spec.name for spec in graph.inputs if spec.shape is None or len(spec.shape) <= 1)
    return frozenset(needed.intersection(lists))


def _is_pure(node: OnnxNode) -> bool:
    is_random = node.kind.startswith("Random") or node.kind in (
        "Bernoulli",
        "Multinomial",
        "Dropout",
    )
    has_subgraph = any(each.HasField("g") for each in node.proto.attribute)
    return node.schema is not None and not is_random and not has_subgraph


def _why_invalid(node: OnnxNode, graph: OnnxGraph) -> str | None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": graph.opset}
    try:
        onnx.checker.check_node(node.proto, context)
    except onnx.checker.ValidationError as error:
        return one_line(error)
    return None


def _why_unsupported(
    node: OnnxNode, rule: Rule, graph: OnnxGraph, on_host: set[str], used: set[str]
) -> str | None:
    if node.schema.since_version < rule.since:
        return f"it needs opset {rule.since} or later."
    for name, value in node.attributes.items():
        if name in rule.only and value not in rule.only[name]:
            return f"{name} is {value!r}; expected {' or '.join(map(repr, rule.only[name]))}."
    for position, name in enumerate(node.inputs):
        if position in rule.parameters and name not in on_host:
            return f"its input {name!r} depends on the data, but is needed to plan."
    if not rule.has_many_outputs and used.intersection(node.outputs[1:]):
        return "only its first output can be used."
    if first := graph.inferred.get(node.inputs[0]):
        if rule.types and first.dtype.name not in rule.types:
            return f"its input is {first.dtype}; expected {' or '.join(rule.types)}."
        if rule.ranks and first.shape is not None and len(first.shape) not in rule.ranks:
            return f"its input has {len(first.shape)} axes; expected one of {rule.ranks}."
    return None
