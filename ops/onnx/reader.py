"""Reads an ONNX file into a graph."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from wgpu_backend.errors import ValidationError

from ..core.arrays import Arrays
from ..core.checks import one_line
from .specs import Spec

STANDARD_DOMAINS = ("", "ai.onnx")
MOVES = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice")
# A larger constant is no shape, axis or scale.
MAX_PARAMETER_SIZE = 1024
EXPORTS = {
    **dict.fromkeys(
        (".pth", ".pt", ".ckpt", ".bin", ".safetensors", ".ts"),
        "load it in PyTorch, and call torch.onnx.export(network, (example,), 'net.onnx')",
    ),
    **dict.fromkeys((".h5", ".hdf5", ".keras", ".pb", ".tflite"), "tf2onnx does that"),
}


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """`schema` is None for an operator that the standard does not have."""

    proto: Any
    schema: Any

    @property
    def kind(self) -> str:
        is_standard = self.proto.domain in STANDARD_DOMAINS
        return str(
            self.proto.op_type if is_standard else f"{self.proto.domain}.{self.proto.op_type}"
        )

    @property
    def inputs(self) -> Sequence[str]:
        """An optional one that is left out is ""."""
        return list(self.proto.input)

    @property
    def outputs(self) -> Sequence[str]:
        return list(self.proto.output)

    @property
    def attributes(self) -> dict[str, Any]:
        """With the standard's defaults."""
        defaults = [each.default_value for each in self.schema.attributes.values()]
        values = {
            each.name: onnx.helper.get_attribute_value(each)
            for each in (*defaults, *self.proto.attribute)
            if each.name
        }
        return {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value
            for name, value in values.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """A schema cannot be pickled, but can be looked up again."""
        return _node_of, (self.proto, self.schema.since_version)

    def __str__(self) -> str:
        return f"{self.kind} {self.proto.name or ', '.join(self.outputs)!r}"


@dataclass(frozen=True)
class OnnxGraph:
    """Nodes come after those that they read. `inferred` is what is known of values between them."""

    opset: int
    nodes: Sequence[OnnxNode]
    constants: Arrays
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    inferred: Mapping[str, Spec]

    @cached_property
    def producers(self) -> dict[str, OnnxNode]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    def giving(self, outputs: Iterable[Spec]) -> Self:
        """The graph with these outputs, and only the nodes that they need."""
        outputs, nodes = tuple(outputs), []
        needed = {spec.name for spec in outputs}
        for node in reversed(self.nodes):
            # A subgraph reads values without listing them, but its node is refused anyway.
            if needed.intersection(node.outputs):
                needed.update(filter(None, node.inputs))
                nodes.append(node)
        return dataclasses.replace(self, nodes=nodes[::-1], outputs=outputs)

    def holds_scores(self, output: Spec) -> bool:
        return output.dtype.kind == "f" and not self.argmax_of(output)

    def argmax_of(self, output: Spec) -> tuple[OnnxNode, bool] | None:
        """Return the ArgMax that produces `output`, and whether more than Casts lie between."""
        node, is_moved = self.producers.get(output.name), False
        while node is not None and node.kind in ("Cast", "Identity", *MOVES):
            is_moved |= node.kind in MOVES
            node = self.producers.get(node.inputs[0])
        return (node, is_moved) if node is not None and node.kind == "ArgMax" else None


def read_graph(path: Path) -> OnnxGraph:
    model = _read_model(path)
    opset = next(
        (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS), 0
    )
    if not opset or not model.graph.output:
        raise _not_onnx(path)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
        constants = {
            each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer
        }
    except (OSError, ValueError, TypeError, onnx.checker.ValidationError) as error:
        raise ValidationError(
            f"the weights of {path} cannot be read. A file of external weights, such as "
            f"{path.name}.data, must lie whole beside it. {one_line(error)}"
        ) from None
    for each in model.graph.initializer:
        if constants[each.name].size > MAX_PARAMETER_SIZE:
            each.ClearField("raw_data")  # Inference would copy the weights several times.
    try:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (ValueError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValidationError(f"{path} is not a valid ONNX model: {one_line(error)}") from None

    # Old exporters list the weights among the inputs.
    inputs = tuple(_spec_of(each) for each in model.graph.input if each.name not in constants)
    outputs = tuple(map(_spec_of, graph.output))
    typed = [_spec_of(each) for each in graph.value_info if each.type.tensor_type.elem_type]
    inferred = {spec.name: spec for spec in (*typed, *inputs, *outputs)}
    nodes = [_node_of(proto, opset) for proto in graph.node]
    result = OnnxGraph(opset, nodes, constants, inputs, outputs, inferred)
    _check_order(result, path)
    return result.giving(outputs)


def _read_model(path: Path) -> Any:
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ValidationError(f"{path} cannot be read: {error.strerror}.") from None
    except DecodeError:
        raise _not_onnx(path) from None


def _not_onnx(path: Path) -> ValidationError:
    if advice := EXPORTS.get(path.suffix.lower()):
        return ValidationError(f"{path} is not an ONNX model. Export it to one: {advice}.")
    return ValidationError(f"{path} is not an ONNX model, or is cut short.")


def _node_of(proto: Any, opset: int) -> OnnxNode:
    is_known = proto.domain in STANDARD_DOMAINS and onnx.defs.has(proto.op_type, opset)
    return OnnxNode(proto, onnx.defs.get_schema(proto.op_type, opset) if is_known else None)


def _spec_of(value: Any) -> Spec:
    tensor = value.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValidationError(f"{value.name!r} is not a tensor; only tensors are supported.")
    # Some exporters write -1 for a size that is free.
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Spec(value.name, shape if tensor.HasField("shape") else None, dtype)


def _check_order(graph: OnnxGraph, path: Path) -> None:
    known = {"", *graph.constants, *(spec.name for spec in graph.inputs)}
    steps = [(str(node), node.inputs, node.outputs) for node in graph.nodes]
    for reader, inputs, outputs in [*steps, ("an output", [s.name for s in graph.outputs], ())]:
        if unknown := set(inputs) - known:
            raise ValidationError(
                f"{path} is not a valid ONNX model: {reader} needs {min(unknown)!r}, which nothing "
                "before it makes."
            )
        known.update(outputs)
