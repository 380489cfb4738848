"""Finds the nodes that are folded on the host and those that are unsupported, for any shapes."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..core.checks import one_line
from .folding import NEVER_FOLDED, TRUSTED
from .nodes import STANDARD_DOMAINS, OnnxGraph, OnnxNode
from .rules.table import RULES, Rule

# Older opsets broadcast differently, and newer ones may have attributes that would be ignored.
OPSETS = range(7, 30)
# How many leading inputs each operator needs the values of. For the rest, a shape or type will do.
VALUES_READ = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
RANDOM = ("Random", "Bernoulli", "Multinomial")
LOOPS = ("Loop", "Scan", "LSTM", "GRU", "RNN")
SHAPED_BY_DATA = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "Range", "ConstantOfShape")
FOR_ONE_CPU = ("com.microsoft.nchwc", "com.ms.internal.nhwc")
# The types of the attributes that rules read from nodes without a schema.
ATTRIBUTE_TYPES = {
    **dict.fromkeys(("alpha", "beta", "epsilon"), "FLOAT"),
    **dict.fromkeys(("activation_alpha", "activation_beta", "activation_gamma"), "FLOAT"),
    **dict.fromkeys(("activation_min", "activation_max"), "FLOAT"),
    **dict.fromkeys(("axis", "group", "opset", "ceil_mode", "count_include_pad"), "INT"),
    **dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), "INT"),
    **dict.fromkeys(("kernel_shape", "strides", "dilations", "pads"), "INTS"),
    "activation_params": "FLOATS",
}


@dataclass(frozen=True)
class Survey:
    """How each node of a graph will be handled, whatever the shapes of the inputs.

    Attributes:
        host_inputs: The inputs that nodes take as parameters. A plan is specific to their values.
        folded: The nodes that are evaluated on the host.
        refusals: The reason why each unsupported node is refused. A node in a branch of an If is
            refused only if that branch is taken.
    """

    host_inputs: frozenset[str]
    folded: frozenset[OnnxNode]
    refusals: dict[OnnxNode, str]


def survey(graph: OnnxGraph) -> Survey:
    """Decide for each node whether it is folded, runs on the device, or is refused."""
    lists = {spec.name for spec in graph.inputs if spec.shape is None or len(spec.shape) <= 1}
    host_inputs = frozenset(lists & _sources_of(graph, _parameters_of))
    needed = _sources_of(
        graph, lambda x: _parameters_of(x) if x.kind in (*RULES, "If") else _values_read(x)
    )
    on_host = {"", *graph.constants, *host_inputs}
    used = {name for node in graph.nodes for name in node.inputs if name}
    used.update(spec.name for spec in graph.outputs)
    folded, refusals = set(), {}
    for node in graph.nodes:
        is_needed = node.kind not in RULES or needed.intersection(node.outputs)
        is_trusted = node.kind in TRUSTED or is_needed
        if node.kind == "If":
            is_known = node.inputs[0] in on_host
            reason = None if is_known else _cut_before(node, "its condition depends on the data")
            on_host.update(node.outputs if on_host.issuperset(node.inputs) else ())
        elif on_host.issuperset(_values_read(node)) and is_trusted and _can_fold(node):
            reason = why_invalid(node, graph)
            on_host.update(node.outputs)
            folded.add(node)
        elif node.kind not in RULES:
            reason = _why_absent(node)
        else:
            reason = why_invalid(node, graph) or _why_unsupported(node, graph, on_host, used)
        if reason:
            refusals[node] = reason
    return Survey(host_inputs, frozenset(folded), refusals)


def listed(refusals: Mapping[OnnxNode, str]) -> str:
    """Format refusals as a message: one line for each operator and reason, with its first node."""
    alike = defaultdict(list)
    for node, reason in refusals.items():
        alike[node.kind, reason.partition(" Cut the model")[0]].append(node)
    lines = [
        f"\n  {first}{f' and {len(others):,} more' if others else ''}: {refusals[first]}"
        for first, *others in alike.values()
    ]
    count = "1 node is" if len(refusals) == 1 else f"{len(refusals):,} nodes are"
    return f"{count} not supported:{''.join(lines)}"


def why_mistyped(rule: Rule, dtype: np.dtype[Any]) -> str | None:
    """Return why a rule refuses an input of this type, or None if it accepts it."""
    if rule.types and dtype.name not in rule.types:
        expected = " or ".join(each for each in rule.types if each != "float64")
        return f"its input is {dtype}; expected {expected}."
    return None


def _values_read(node: OnnxNode) -> Sequence[str]:
    return node.inputs[: VALUES_READ.get(node.kind)]


def _parameters_of(node: OnnxNode) -> Sequence[str]:
    """Return the names of a node's inputs whose values must be known on the host to plan it."""
    if node.kind == "If":
        return node.inputs[:1]
    positions = RULES[node.kind].parameters if node.kind in RULES else {}
    return [name for at, name in enumerate(node.inputs) if at in positions]


def _sources_of(graph: OnnxGraph, wanted: Callable[[OnnxNode], Iterable[str]]) -> set[str]:
    """Return the names of each node's `wanted` inputs, and of all that they are computed from."""
    needed: set[str] = set()
    for node in reversed(graph.nodes):
        needed.update(_values_read(node) if needed.intersection(node.outputs) else wanted(node))
        needed.discard("")
    return needed


def _can_fold(node: OnnxNode) -> bool:
    has_subgraph = any(each.HasField("g") for each in node.proto.attribute)
    is_pure = not node.kind.startswith(RANDOM) and not has_subgraph
    return node.schema is not None and is_pure and node.kind not in NEVER_FOLDED


def _why_absent(node: OnnxNode) -> str:
    if node.kind in LOOPS:
        return _cut_before(node, "loops do not run here")
    if "Sequence" in node.kind and node.kind != "ReverseSequence":
        return _cut_before(node, "sequences do not run here")
    if node.kind in SHAPED_BY_DATA:
        return _cut_before(node, "the shape of its result depends on the data")
    if node.proto.domain in FOR_ONE_CPU or node.proto.op_type.startswith("Nhwc"):
        return (
            "ONNX Runtime made it for one CPU. Use the original model, or optimise that with "
            "ORT_ENABLE_EXTENDED."
        )
    return "there is no such operator here."


def _cut_before(node: OnnxNode, reason: str) -> str:
    """Return a refusal's reason, followed by advice on cutting the model before the node."""
    first = next(filter(None, node.inputs), node.outputs[0])
    return (
        f"{reason}. Cut the model before it, as onnx.utils.extract_model does with {first!r} among "
        "the outputs, and do the rest on the host."
    )


def why_invalid(node: OnnxNode, graph: OnnxGraph) -> str | None:
    """Return why a node's inputs or attributes do not suit its operator, or None if they do."""
    if node.schema is None:
        return _why_unlike_its_rule(node)
    context = onnx.checker.C.CheckerContext()
    opset = max(graph.opset, node.version)
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node.proto, context)
    except onnx.checker.ValidationError as error:
        return one_line(error)
    return None


def _why_unlike_its_rule(node: OnnxNode) -> str | None:
    """Check a node without a schema: its attributes' types, and its inputs against its rule."""
    rule = RULES[node.kind]
    if node.proto.domain in STANDARD_DOMAINS and onnx.defs.has(node.kind):
        return "the model's opset does not have it."
    for each in node.proto.attribute:
        found = onnx.AttributeProto.AttributeType.Name(each.type)
        if (expected := ATTRIBUTE_TYPES.get(each.name, found)) != found:
            return f"its {each.name} has the type {found}; expected {expected}."
    data = [name for at, name in enumerate(node.inputs) if at not in rule.parameters]
    _, *formals = inspect.signature(rule.lower).parameters.values()
    needed = [x for x in formals if x.default is x.empty and x.kind is not x.VAR_POSITIONAL]
    takes_all = len(data) <= len(formals) or formals[-1].kind is formals[-1].VAR_POSITIONAL
    if not (takes_all and len(data) >= len(needed) and all(data[: len(needed)])):
        return "it has too few or too many inputs."
    return None


def _why_unsupported(
    node: OnnxNode, graph: OnnxGraph, on_host: set[str], used: set[str]
) -> str | None:
    rule = RULES[node.kind]
    if node.version < rule.since:
        return f"it needs opset {rule.since} or later."
    for name, value in node.attributes.items():
        if name in rule.only and value not in rule.only[name]:
            return f"{name} is {value!r}; expected {' or '.join(map(repr, rule.only[name]))}."
    for position, name in rule.parameters.items():
        if not on_host.issuperset(node.inputs[position : position + 1]):
            return _cut_before(node, f"its {name} depends on the data, but is needed to plan")
    if not rule.has_many_outputs and used.intersection(node.outputs[1:]):
        return "only its first output can be used."
    if first := graph.inferred.get(node.inputs[0]):
        if rule.ranks and first.shape is not None and len(first.shape) not in rule.ranks:
            return f"its input has {len(first.shape)} axes; expected one of {rule.ranks}."
        return why_mistyped(rule, first.dtype)
    return None
