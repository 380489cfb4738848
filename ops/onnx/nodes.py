"""An ONNX graph, as a flat list of nodes."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import onnx

from ..core.arrays import Arrays
from ..core.splitting import Shape
from .specs import Metadata, Spec

STANDARD_DOMAINS = ("", "ai.onnx")
# The domain of ONNX Runtime's own operators.
CONTRIB = "com.microsoft"
# ONNX Runtime's optimiser writes these into models of any opset, older than the one that has them.
ADDED_EARLY = {"LayerNormalization": 17}
MOVES = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice")
THRESHOLDS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round")
SCORING = ("Conv", "ConvTranspose", "Sigmoid", "Softmax")
# The name of an If's condition, and the value that it has in one of its branches.
Guard = tuple[str, bool]


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """A node of an ONNX graph, with its operator's schema.

    An If is flattened: the nodes of its branches come before it, with `guards`. The If's inputs are
    then its condition, the results of its first branch, and the results of its second.

    Attributes:
        proto: The NodeProto.
        schema: The operator's schema, or None if the standard has no such operator.
        guards: The conditions under which the node runs, one for each enclosing If.
        extras: Attributes that the proto lacks, such as the bounds of a Clip merged into a layer.
    """

    proto: Any
    schema: Any
    guards: tuple[Guard, ...] = ()
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, proto: Any, opset: int, guards: tuple[Guard, ...] = ()) -> Self:
        """Wrap a NodeProto, looking up its schema in the given opset."""
        opset = max(opset, ADDED_EARLY.get(proto.op_type, 0))
        is_known = proto.domain in STANDARD_DOMAINS and onnx.defs.has(proto.op_type, opset)
        return cls(proto, onnx.defs.get_schema(proto.op_type, opset) if is_known else None, guards)

    @cached_property
    def kind(self) -> str:
        """The operator's name, prefixed by its domain unless that is the standard one."""
        prefix = "" if self.proto.domain in STANDARD_DOMAINS else f"{self.proto.domain}."
        return f"{prefix}{self.proto.op_type}"

    @property
    def version(self) -> int:
        """The opset in which the operator last changed, or 1 if it is not the standard's."""
        return int(self.schema.since_version) if self.schema else 1

    @cached_property
    def inputs(self) -> Sequence[str]:
        """The names of the node's inputs. An omitted optional input is ""."""
        return list(self.proto.input)

    @cached_property
    def outputs(self) -> Sequence[str]:
        """The names of the node's outputs."""
        return list(self.proto.output)

    @property
    def attributes(self) -> dict[str, Any]:
        """The node's attributes by name, with the standard's defaults filled in."""
        declared = self.schema.attributes.values() if self.schema else ()
        defaults = [each.default_value for each in declared]
        named = (each for each in (*defaults, *self.proto.attribute) if each.name)
        values = {each.name: onnx.helper.get_attribute_value(each) for each in named}
        return {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value
            for name, value in (values | dict(self.extras)).items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the node without its schema, which cannot be pickled and is looked up again."""
        opset = self.schema.since_version if self.schema else 0
        return self.of, (self.proto, opset, self.guards), {"extras": self.extras}

    def __str__(self) -> str:
        return f"{self.kind} {self.proto.name or ', '.join(self.outputs)!r}"


@dataclass(frozen=True)
class OnnxGraph:
    """A model's graph, with its nodes in topological order.

    Attributes:
        defaults: The inputs that have an initializer, and are constants unless a run gives them.
        inferred: The shapes and types of the graph's values, as far as inference can tell.
        files: The model's file, and any files of external weights.
        suits: Whether the graph is right for inputs of given shapes, if it is not for all.
    """

    opset: int
    nodes: Sequence[OnnxNode]
    constants: Arrays
    inputs: tuple[Spec, ...]
    defaults: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    inferred: Mapping[str, Spec]
    metadata: Metadata
    files: Sequence[Path]
    suits: Callable[[Mapping[str, Shape]], bool] | None = None

    @cached_property
    def producers(self) -> dict[str, OnnxNode]:
        """The node that produces each value, by the value's name."""
        return {name: node for node in self.nodes for name in node.outputs if name}

    def with_outputs(self, outputs: Iterable[Spec]) -> Self:
        """Return the graph with these outputs, and only the nodes that they need."""
        outputs, nodes = tuple(outputs), []
        needed = {spec.name for spec in outputs}
        for node in reversed(self.nodes):
            # A loop reads values without listing them, but is refused anyway.
            if needed.intersection(node.outputs):
                needed.update(filter(None, node.inputs))
                nodes.append(node)
        return dataclasses.replace(self, nodes=nodes[::-1], outputs=outputs)

    def with_inputs(self, defaults: tuple[Spec, ...]) -> Self:
        """Return the graph with some of its `defaults` as plain inputs."""
        names = {spec.name for spec in defaults}
        constants = {name: array for name, array in self.constants.items() if name not in names}
        return dataclasses.replace(self, inputs=self.inputs + defaults, constants=constants)

    def with_constants(self, arrays: Arrays) -> Self:
        """Return the graph with some of its inputs as constants."""
        inputs = tuple(spec for spec in self.inputs if spec.name not in arrays)
        return dataclasses.replace(self, inputs=inputs, constants={**self.constants, **arrays})

    def holds_scores(self, output: Spec) -> bool:
        """Return whether an output holds scores: floats that do not come from an ArgMax."""
        return output.dtype.kind == "f" and not self.argmax_of(output)

    def argmax_of(self, output: Spec) -> tuple[OnnxNode, bool] | None:
        """Return the ArgMax that produces `output`, and whether later nodes move its values.

        Return None if the output does not come from an ArgMax.
        """
        node, is_moved = self.origin_of(output)
        return (node, is_moved) if node is not None and node.kind == "ArgMax" else None

    def threshold_of(self, output: Spec) -> OnnxNode | None:
        """Return the comparison or rounding that produces `output`, if one does."""
        node, _ = self.origin_of(output)
        return node if node and node.kind in THRESHOLDS else None

    @cached_property
    def last_thresholds(self) -> set[OnnxNode]:
        """The nodes that turn a layer's scores into a mask which is an output."""
        nodes = filter(None, map(self.threshold_of, self.outputs))
        sources = {node: self.producers.get(node.inputs[0]) for node in nodes}
        return {node for node, source in sources.items() if source and source.kind in SCORING}

    def gives_probabilities(self, output: Spec) -> bool:
        """Return whether an output comes from a Sigmoid or Softmax, ignoring any resizing."""
        node, _ = self.origin_of(output, (*MOVES, "Resize", "Upsample"))
        return node is not None and node.kind in ("Sigmoid", "Softmax")

    def origin_of(self, output: Spec, moves: Sequence[str] = MOVES) -> tuple[OnnxNode | None, bool]:
        """Return the last node that computes `output`, and whether later ones move its values."""
        node, is_moved = self.producers.get(output.name), False
        while node is not None and node.kind in ("Cast", "Identity", *moves):
            is_moved |= node.kind in moves
            node = self.producers.get(node.inputs[0])
        return node, is_moved
