"""Turns an ONNX graph into ours, for given shapes of its inputs. Needs no device."""

from collections.abc import Mapping, Sequence

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import one_line, speaking_for
from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo
from ..graph.builder import GraphBuilder, Value
from ..graph.graph import Graph, Ref
from ..graph.labels import check_scores, labels_of
from ..layers.checks import FLOATS
from .folding import fold
from .reader import OnnxGraph, OnnxNode
from .rules import RULES, Options
from .support import OPSETS, survey

Known = Value | Array


class Tracer:
    def __init__(
        self, graph: OnnxGraph, precision: str = "float32", fast_math: bool = False
    ) -> None:
        if graph.opset not in OPSETS:
            raise ValidationError(
                f"the model has opset {graph.opset}; expected {OPSETS[0]} to {OPSETS[-1]}."
            )
        self.graph, self.survey = graph, survey(graph)
        self.precision, self.fast_math = precision, fast_math

    def check(self) -> None:
        """Raise one error for all that is not supported. Fixed shapes let this see more."""
        shapes = {
            spec.name: tuple(size for size in spec.shape if isinstance(size, int))
            for spec in self.graph.inputs
            if spec.shape is not None
            and all(isinstance(size, int) for size in spec.shape)
            and spec.name not in self.survey.host_inputs
        }
        refusals = dict(self.survey.refusals)
        self._visit_all(GraphBuilder(self.precision, self.fast_math), shapes, {}, refusals)
        if refusals:
            lines = [
                f"\n  {node}: {refusals[node]}" for node in self.graph.nodes if node in refusals
            ]
            count = "1 node is" if len(lines) == 1 else f"{len(lines)} nodes are"
            raise ValidationError(f"{count} not supported:{''.join(lines)}")

    def trace(
        self, shapes: Mapping[str, Shape], host_inputs: Mapping[str, Array], argmax: bool = False
    ) -> Graph:
        """With `argmax`, the outputs that hold scores become their labels."""
        build, inputs, known = self.lower(shapes, host_inputs)
        outputs: dict[str, Ref | Array] = {}
        for spec in self.graph.outputs:
            value, build.label = known[spec.name], f"the output {spec.name!r}"
            if argmax and self.graph.holds_scores(spec):
                check_scores(spec.name, value.shape)
                scores = value if isinstance(value, Value) else build.constant(value)
                value = build.reshape(
                    labels_of(build, scores, 1), value.shape[:1] + value.shape[2:]
                )
            elif isinstance(value, Value) and spec.dtype.name in FLOATS:
                value = build.cast(value, spec.dtype.name)
            outputs[spec.name] = build.output(value) if isinstance(value, Value) else value
        return Graph(inputs, build.nodes, outputs)

    def lower(
        self, shapes: Mapping[str, Shape], host_inputs: Mapping[str, Array]
    ) -> tuple[GraphBuilder, dict[str, Ref], dict[str, Known]]:
        """Return the nodes, the inputs, and every value by its name."""
        build = GraphBuilder(self.precision, self.fast_math)
        refusals: dict[OnnxNode, str] = {}
        inputs, known = self._visit_all(build, shapes, host_inputs, refusals)
        for node, reason in refusals.items():
            given = ", ".join(f"{name!r} of shape {shape}" for name, shape in shapes.items())
            raise ValidationError(f"with {given}, {node} fails: {reason}")
        return build, inputs, known

    def _visit_all(
        self,
        build: GraphBuilder,
        shapes: Mapping[str, Shape],
        host_inputs: Mapping[str, Array],
        refusals: dict[OnnxNode, str],
    ) -> tuple[dict[str, Ref], dict[str, Known]]:
        """Skip the nodes that lack an input, and add those that fail to `refusals`."""
        known: dict[str, Known] = {**self.graph.constants, **host_inputs}
        inputs = {}
        for spec in self.graph.inputs:
            if spec.name in shapes:
                build.label = f"the input {spec.name!r}"
                with speaking_for(build.label):
                    inputs[spec.name] = Ref.new(TensorInfo(shapes[spec.name], spec.dtype))
                value = Value.plain(inputs[spec.name])
                is_float = spec.dtype.name in FLOATS
                known[spec.name] = build.cast(value, self.precision) if is_float else value
        for node in self.graph.nodes:
            if node in refusals or not all(name in known for name in node.inputs if name):
                continue
            arguments = [known[name] if name else None for name in node.inputs]
            try:
                if node in self.survey.folded:
                    results: Sequence[Known] = fold(node, [*map(_on_host, arguments)])
                else:
                    if RULES[node.kind].needs_true_types:
                        self._check_types(node, arguments)
                    results = _lower(build, node, arguments)
            except (ValueError, IndexError, ZeroDivisionError) as error:  # from a bad parameter
                refusals[node] = one_line(error)
            else:
                known.update(zip(node.outputs, results, strict=False))
        return inputs, known

    def _check_types(self, node: OnnxNode, arguments: Sequence[Known | None]) -> None:
        for name, each in zip(node.inputs, arguments, strict=True):
            spec = self.graph.inferred.get(name)
            if (
                spec
                and isinstance(each, Value)
                and each.dtype.kind != "f"
                and each.dtype != spec.dtype
            ):
                raise ValidationError(
                    f"its input {name!r} comes from an ArgMax or a Cast between integers, which "
                    "can only be reshaped, sliced or cast to a float."
                )


def _on_host(value: Known | None) -> Array | None:
    """A folded node reads only the shape of a value on the device."""
    return np.broadcast_to(False, value.shape) if isinstance(value, Value) else value


def _lower(
    build: GraphBuilder, node: OnnxNode, arguments: Sequence[Known | None]
) -> Sequence[Known]:
    rule, build.label = RULES[node.kind], str(node)
    options = Options(
        node.attributes,
        kind=node.kind,
        version=node.schema.since_version,
        outputs=len(node.outputs),
    )
    data = []
    for position, each in enumerate(arguments):
        if position not in rule.parameters:
            data.append(build.constant(each) if isinstance(each, np.ndarray) else each)
        elif each is not None:
            options[rule.parameters[position]] = each
    result = rule.lower(build, options, *data)
    return [result] if isinstance(result, Value) else result
