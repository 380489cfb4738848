"""Converts an ONNX graph to a Graph of Ops, for given input shapes. Needs no device."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import error_prefix, one_line
from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo
from ..core.vocabulary import setting
from ..graph.builder import GraphBuilder
from ..graph.graph import Graph, Ref
from ..graph.labels import check_scores, labels_of
from ..graph.value import Value, elementwise
from ..layers.checks import FLOATS
from .folding import fold
from .nodes import OnnxGraph, OnnxNode
from .options import LoadOptions
from .qdq import in_8_bits
from .rules.table import RULES, Options
from .support import OPSETS, listed, survey, why_mistyped

Known = Value | Array
# Besides the user's limit, folded constants may take this multiple of the weights' bytes, which is
# enough to dequantize int8 to float32.
FOLDED_PER_WEIGHT = 4


class Lowered(NamedTuple):
    """An ONNX graph lowered to Ops: the builder that holds them, and the inputs and outputs."""

    build: GraphBuilder
    inputs: dict[str, Ref]
    outputs: dict[str, Known]


class Tracer:
    """A converter of one ONNX graph to Graphs of Ops, one for each set of input shapes.

    Attributes:
        graph: The graph as it was given.
        rewritten: The graph that is lowered, in which quantised layers stay in 8 bits.
    """

    def __init__(self, graph: OnnxGraph, options: LoadOptions) -> None:
        if graph.opset not in OPSETS:
            raise ValidationError(
                f"the model has opset {graph.opset}; expected {OPSETS[0]} to {OPSETS[-1]}."
            )
        self.graph, self.options = graph, options
        self.rewritten = in_8_bits(graph, options.max_folded_gib * 2**30)
        self.survey = survey(self.rewritten)

    def check(self) -> None:
        """Raise one ValidationError that lists every unsupported node.

        Inputs with fixed shapes are traced too, which finds the errors that depend on shapes.
        """
        shapes = {
            spec.name: tuple(size for size in spec.shape if isinstance(size, int))
            for spec in self.graph.inputs
            if spec.shape is not None
            and all(isinstance(size, int) for size in spec.shape)
            and spec.name not in self.survey.host_inputs
        }
        found = _Visit(self, shapes, {}).refusals
        found |= {node: reason for node, reason in self.survey.refusals.items() if not node.guards}
        if found:
            raise ValidationError(listed({x: found[x] for x in self.rewritten.nodes if x in found}))

    def trace(
        self, shapes: Mapping[str, Shape], host_inputs: Mapping[str, Array], argmax: bool = False
    ) -> Graph:
        """Return the Graph for these inputs. With `argmax`, outputs of scores become labels."""
        build, inputs, known = self.lower(shapes, host_inputs)
        outputs: dict[str, Ref | Array] = {}
        for spec in self.graph.outputs:
            value, build.label = known[spec.name], f"the output {spec.name!r}"
            if argmax and self.graph.holds_scores(spec):
                check_scores(spec.name, value.shape)
                scores = value if isinstance(value, Value) else Value.constant(build, value)
                value = labels_of(scores, 1).squeeze([1])
            elif isinstance(value, Value) and spec.dtype.name in FLOATS:
                value = value.astype(spec.dtype.name)
            if isinstance(value, Value):
                outputs[spec.name] = value.contiguous().ref if value.data is None else value.data
            else:
                outputs[spec.name] = value
        return Graph(inputs, build.nodes, outputs)

    def lower(self, shapes: Mapping[str, Shape], host_inputs: Mapping[str, Array]) -> Lowered:
        """Lower every node to Ops, or raise ValidationError for the first node that fails."""
        visit = _Visit(self, shapes, host_inputs)
        given = ", ".join(f"{name!r} of shape {shape}" for name, shape in shapes.items())
        for node, reason in visit.refusals.items():
            raise ValidationError(f"with {given}, {node} fails: {reason}")
        all_shapes = {**shapes, **{name: array.shape for name, array in host_inputs.items()}}
        if self.graph.suits and not self.graph.suits(all_shapes):
            raise ValidationError(
                f"with {given}, the module's code may do otherwise than it did for the example. "
                "Give from_torch an example of this size."
            )
        return Lowered(visit.build, visit.inputs, visit.known)


class _Visit:
    """One pass over the nodes. It skips those that lack an input, and notes those that fail.

    Attributes:
        known: The values that are still to be read. In the end, those are the outputs.
    """

    def __init__(
        self, tracer: Tracer, shapes: Mapping[str, Shape], host_inputs: Mapping[str, Array]
    ) -> None:
        graph, options, self._survey = tracer.rewritten, tracer.options, tracer.survey
        self.build = GraphBuilder(options.device_precision, options.fast_math)
        self._thresholds = graph.last_thresholds
        self._may_narrow = options.precision is not None
        self.known: dict[str, Known] = {**graph.constants, **host_inputs}
        self.inputs: dict[str, Ref] = {}
        self.refusals: dict[OnnxNode, str] = {}
        # The types that the model declares. On the device, integers and floats may be narrower.
        self._types = {name: array.dtype for name, array in self.known.items()}
        weights = sum(array.nbytes for array in graph.constants.values())
        self._room = options.max_folded_gib * 2**30 + FOLDED_PER_WEIGHT * weights
        self._folded: dict[str, int] = {}  # bytes of each folded value that no Op has read
        for spec in graph.inputs:
            if spec.name in shapes:
                self._add_input(spec.name, shapes[spec.name], spec.dtype)
        readers = Counter(name for node in graph.nodes for name in node.inputs)
        readers.update(spec.name for spec in graph.outputs)
        for node in graph.nodes:
            if all(name in self.known and self._is_true(name) == x for name, x in node.guards):
                self._visit(node)
            readers.subtract(node.inputs)
            for name in (*node.inputs, *node.outputs):
                if not readers[name] and self.known.pop(name, None) is not None:
                    self._room += self._folded.pop(name, 0)

    def _add_input(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.build.label = f"the input {name!r}"
        with error_prefix(self.build.label):
            self.inputs[name] = Ref.new(TensorInfo(shape, dtype))
        value, self._types[name] = Value.of(self.build, self.inputs[name]), dtype
        is_float = dtype.name in FLOATS
        self.known[name] = value.astype(self.build.precision) if is_float else value

    def _is_true(self, condition: str) -> bool | None:
        known = self.known[condition]
        return None if isinstance(known, Value) or known.size != 1 else bool(known.item())

    def _visit(self, node: OnnxNode) -> None:
        if reason := self._survey.refusals.get(node):
            self.refusals[node] = reason
        elif node.kind == "If":
            self._take_branch(node)
        elif all(name in self.known for name in node.inputs if name):
            try:
                results = self._fold(node) if node in self._survey.folded else self._lower(node)
            # These come from a bad parameter, or from arithmetic on booleans.
            except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
                self.refusals[node] = one_line(error)
            else:
                self.known.update(zip(node.outputs, results, strict=False))

    def _take_branch(self, node: OnnxNode) -> None:
        (condition, *results), count = node.inputs, len(node.outputs)
        if condition not in self.known:
            return
        if (is_true := self._is_true(condition)) is None:
            self.refusals[node] = "its condition is no single value."
        taken = results[:count] if is_true else results[count:]
        for name, source in zip(node.outputs, taken, strict=False):
            if source in self.known:
                self.known[name], self._types[name] = self.known[source], self._types[source]
                self._folded[name] = self._folded.pop(source, 0)

    def _fold(self, node: OnnxNode) -> Sequence[Known]:
        """Evaluate a node on the host, and charge its results to the limit on folded bytes.

        A folded node reads only the shape or type of a device value, so zeros stand in for it.
        """
        arguments = [
            np.broadcast_to(self._types[name].type(0), x.shape) if isinstance(x, Value) else x
            for name, x in ((name, self.known.get(name)) for name in node.inputs)
        ]
        results = fold(node, arguments, self._room)
        for name, result in zip(node.outputs, results, strict=False):
            self._types[name], self._folded[name] = result.dtype, result.nbytes
            self._room -= result.nbytes
        return results

    def _lower(self, node: OnnxNode) -> Sequence[Known]:
        """Add a node's Ops to the graph by its operator's rule, and return its results."""
        rule, build = RULES[node.kind], self.build
        build.label, types = str(node), [self._types.get(name) for name in node.inputs]
        if types[0] is not None and (reason := why_mistyped(rule, types[0])):
            raise ValidationError(reason)
        declared = _declared_types(node, types)
        options = Options(
            node.attributes,
            kind=node.kind,
            version=node.version,
            outputs=node.outputs,
            types=types,
            type=declared[0],
        )
        if not self._may_narrow and self._narrows_float64(node, declared[0]):
            raise ValidationError(
                "it works in float64, which the GPU lacks. If the 7 digits of float32 are enough, "
                f"ask for that with {setting('precision', 'float32')}."
            )
        data = []
        for position, name in enumerate(node.inputs):
            each = self.known.get(name) if name else None
            if position not in rule.parameters:
                data.append(Value.constant(build, each) if isinstance(each, np.ndarray) else each)
                self._folded.pop(name, 0)  # The graph keeps it.
            elif each is not None:
                options[rule.parameters[position]] = each
        if rule.types:  # A float64 can be moved as it is, but computed only in float32.
            data = [x.astype(np.float32) if x and x.dtype == np.float64 else x for x in data]
        if node in self._thresholds and data[0]:
            data[0] = elementwise(lambda x: x.apply("checked_score"), data[0])
        result = rule.lower(options, *data)
        results = [result] if isinstance(result, Value) else result
        for name, value, dtype in zip(node.outputs, results, declared, strict=False):
            if dtype is None:  # A float is as wide as the floats that it comes from.
                floats = (each for each in types if each and each.kind == value.dtype.kind == "f")
                dtype = next(floats, value.dtype)
            self._types[name] = dtype
        return results

    def _narrows_float64(self, node: OnnxNode, result: np.dtype[Any] | None) -> bool:
        """Return whether the device would keep fewer digits of a float64 than the node does."""
        rule, source = RULES[node.kind], self._types.get(node.inputs[0])
        if node.kind in ("Cast", "CastLike") and source is not None and result is not None:
            if source == np.float64:
                return result.name not in FLOATS and self._exceeds_float32(node.inputs[0])
            return result == np.float64 and not np.can_cast(source, np.float32)
        operands = (name for at, name in enumerate(node.inputs) if at not in rule.parameters)
        wide = [name for name in operands if name and self._types[name] == np.float64]
        if not rule.types:  # The node only moves its inputs, but a constant is narrowed on upload.
            return not all(isinstance(self.known[name], Value) for name in wide)
        return result == np.float64 or any(map(self._exceeds_float32, wide))

    def _exceeds_float32(self, name: str) -> bool:
        """Return whether a float64 may hold numbers that float32 cannot.

        A float that the model has widened is still float32 on the device, and so is exact.
        """
        if isinstance(known := self.known[name], Value):
            return bool(known.dtype == np.float64)
        with np.errstate(over="ignore"):
            return not np.array_equal(known.astype(np.float32), known, equal_nan=True)


def _declared_types(node: OnnxNode, inputs: Sequence[np.dtype[Any] | None]) -> list[Any]:
    """Return the type of each of a node's outputs, or None where its schema does not tell."""
    if (schema := node.schema) is None:
        return [None] * len(node.outputs)
    if node.kind == "Cast":
        return [onnx.helper.tensor_dtype_to_np_dtype(node.attributes["to"])]
    known = {"tensor(int64)": np.dtype(np.int64), "tensor(bool)": np.dtype(bool)}
    for constraint in schema.type_constraints:
        if len(allowed := constraint.allowed_type_strs) == 1 and allowed[0] in known:
            known[constraint.type_param_str] = known[allowed[0]]
    pairs = zip(schema.inputs, inputs, strict=False)
    known |= {formal.type_str: dtype for formal, dtype in pairs if dtype is not None}
    formals = [*schema.outputs, *[schema.outputs[-1]] * len(node.outputs)]
    return [known.get(formal.type_str) for formal in formals[: len(node.outputs)]]
