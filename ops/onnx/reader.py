"""Reads an ONNX model into a graph."""

import graphlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, Arrays
from ..core.checks import one_line
from ..core.vocabulary import option
from .folding import MAX_PARAMETER_SIZE
from .nodes import STANDARD_DOMAINS, Guard, OnnxGraph, OnnxNode
from .options import DEFAULT_MAX_FOLDED_GIB
from .specs import Metadata, Spec

EXPORTS = {
    **dict.fromkeys(
        (".pth", ".pt", ".ckpt", ".bin", ".safetensors", ".ts"),
        "load it in PyTorch, and call torch.onnx.export(network, (example,), 'net.onnx')",
    ),
    **dict.fromkeys((".h5", ".hdf5", ".keras", ".pb", ".tflite"), "tf2onnx does that"),
}
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def read_graph(given: object, max_folded_gib: float = DEFAULT_MAX_FOLDED_GIB) -> OnnxGraph:
    """Read a graph from an ONNX file, its bytes, or a ModelProto, which is left unchanged."""
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    model, subject = _model_of(path or given), path or "it"
    opset = next((x.version for x in model.opset_import if x.domain in STANDARD_DOMAINS), 0)
    if not opset or not model.graph.output:
        raise _not_onnx(path)
    _check_types(model, subject)
    files = _files_of(model, path) if path else []
    _densify(model, path, max_folded_gib)
    try:
        constants = {each.name: _array_of(each, path) for each in model.graph.initializer}
        for tensor in _inner_tensors(model):
            if tensor.data_location == tensor.EXTERNAL:
                tensor.CopyFrom(onnx.numpy_helper.from_array(_array_of(tensor, path), tensor.name))
    except (OSError, ValueError, TypeError, KeyError) as error:
        example = f", such as {path.name}.data," if path else ""
        raise ValidationError(
            f"the weights of {subject} cannot be read. A file of external weights{example} must "
            f"lie whole beside the model's. {one_line(error)}"
        ) from None
    for each in model.graph.initializer:
        if constants[each.name].size > MAX_PARAMETER_SIZE:
            each.ClearField("raw_data")  # Inference would copy the weights several times.
        elif each.data_location == each.EXTERNAL:
            each.CopyFrom(onnx.numpy_helper.from_array(constants[each.name], each.name))
    try:
        _sort_nodes(model.graph)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (ValueError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValidationError(f"{subject} is not a valid ONNX model: {one_line(error)}") from None

    inputs = tuple(_spec_of(each) for each in model.graph.input if each.name not in constants)
    defaults = tuple(_spec_of(each) for each in model.graph.input if each.name in constants)
    outputs = tuple(map(_spec_of, graph.output))
    typed = [_spec_of(each) for each in graph.value_info if each.type.tensor_type.elem_type]
    inferred = {spec.name: spec for spec in (*typed, *inputs, *outputs)}
    nodes = [*_flattened(graph, opset, constants, {}, ())]
    metadata = _metadata_of(model)
    result = OnnxGraph(
        opset, nodes, constants, inputs, defaults, outputs, inferred, metadata, files
    )
    _check_complete(result, subject)
    return result.with_outputs(outputs)


def _model_of(given: object) -> Any:
    if isinstance(given, onnx.ModelProto):
        (model := onnx.ModelProto()).CopyFrom(given)
        return model
    if not isinstance(given, Path | bytes | bytearray | memoryview):
        raise ValidationError(
            f"path is a {type(given).__name__}; expected that of an ONNX file, its bytes, or a "
            "ModelProto. For a PyTorch module, use Model.from_torch."
        )
    try:
        data = given.read_bytes() if isinstance(given, Path) else bytes(given)
        return onnx.load_model_from_string(data)
    except OSError as error:
        raise ValidationError(f"{given!s} cannot be read: {error.strerror}.") from None
    except DecodeError:
        raise _not_onnx(given if isinstance(given, Path) else None) from None


def _not_onnx(path: Path | None) -> ValidationError:
    if advice := path and EXPORTS.get(path.suffix.lower()):
        return ValidationError(f"{path} is not an ONNX model. Export it to one: {advice}.")
    return ValidationError(f"{path or 'it'} is not an ONNX model, or is cut short.")


def _check_types(model: Any, subject: object) -> None:
    """Refuse a model that uses a type which this Python lacks.

    Under Pyodide, ml_dtypes is replaced by a stand-in whose types are records that hold no numbers.
    """
    nodes = _all_nodes(model.graph, *model.functions)
    used = {
        *(each.data_type for each in (*model.graph.initializer, *_inner_tensors(model))),
        *(each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)),
        *(each.i for node in nodes for each in node.attribute if each.name in TYPE_ATTRIBUTES),
    }
    for kind in sorted(used.intersection(onnx.helper.get_all_tensor_dtypes())):
        if names := onnx.helper.tensor_dtype_to_np_dtype(kind).names:
            raise ValidationError(
                f"{subject} uses {names[0]}, a type that Python in a browser lacks. Export the "
                "model in float32 or float16."
            )


def _files_of(model: Any, path: Path) -> list[Path]:
    tensors = *model.graph.initializer, *_inner_tensors(model)
    names = {x.value for each in tensors for x in each.external_data if x.key == "location"}
    return [path, *(path.parent / name for name in sorted(names))]


def _densify(model: Any, path: Path | None, max_gib: float) -> None:
    """Replace the model's sparse initializers and Constants with plain ones."""
    room = max_gib * 2**30

    def dense(sparse: Any) -> Any:
        nonlocal room
        name, shape = sparse.values.name, tuple(sparse.dims)
        try:
            values, indices = (_array_of(each, path) for each in (sparse.values, sparse.indices))
            if (room := room - math.prod(shape) * values.itemsize) < 0:
                raise ValueError(f"If its size is right, raise {option('max_folded_gib')}.")
            array = np.zeros(shape, values.dtype)
            flat = np.ravel_multi_index(indices.T, shape) if indices.ndim > 1 else indices
            array[np.unravel_index(flat, shape)] = values
        except (OSError, ValueError, TypeError, KeyError, IndexError) as error:
            raise ValidationError(
                f"the sparse tensor {name!r} of shape {shape} cannot be unpacked. {one_line(error)}"
            ) from None
        return onnx.numpy_helper.from_array(array, name)

    nodes = [*_all_nodes(model.graph, *model.functions)]
    for graph in (model.graph, *(each for node in nodes for each in _subgraphs(node))):
        graph.initializer.extend(map(dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
    for attribute in (each for node in nodes for each in node.attribute):
        if attribute.HasField("sparse_tensor") and attribute.name == "sparse_value":
            attribute.CopyFrom(onnx.helper.make_attribute("value", dense(attribute.sparse_tensor)))


def _array_of(tensor: Any, model: Path | None) -> Array:
    if tensor.data_location == tensor.EXTERNAL:
        place = {each.key: each.value for each in tensor.external_data}
        with _external_file(place["location"], model).open("rb") as file:
            size, offset = os.fstat(file.fileno()).st_size, file.seek(int(place.get("offset", 0)))
            data = file.read(min(int(place.get("length", size)), max(size - offset, 0)))
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    array: Array = onnx.numpy_helper.to_array(tensor)
    return array


def _external_file(location: str, model: Path | None) -> Path:
    """Return the path of a file of external weights, which must lie in the model's folder.

    If the model and its weights are links into a cache, the folder of the model's target is allowed
    too.
    """
    if model is None:
        raise ValueError("So give the model's path, and not its contents.")
    path, on_windows = model.parent / location, PureWindowsPath(location)
    folders = model.parent.resolve(), model.resolve().parent
    is_inside = any(path.resolve().is_relative_to(folder) for folder in folders)
    if on_windows.anchor or ".." in on_windows.parts or not is_inside:
        raise ValueError(f"{location!r} leads out of its folder.")
    return path


def _subgraphs(node: Any) -> list[Any]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _all_nodes(*graphs: Any) -> Iterator[Any]:
    for node in (node for graph in graphs for node in graph.node):
        yield node
        yield from _all_nodes(*_subgraphs(node))


def _inner_tensors(model: Any) -> Iterator[Any]:
    """Yield the tensors in the nodes' attributes, and the initializers of subgraphs."""
    for node in _all_nodes(model.graph, *model.functions):
        yield from (each.t for each in node.attribute if each.HasField("t"))
        yield from (tensor for each in _subgraphs(node) for tensor in each.initializer)


def _sort_nodes(graph: Any) -> None:
    """Sort a graph's nodes topologically in place, unless they are in order already.

    Some converters append the nodes that they add, which leaves the graph out of order.
    """
    nodes = [*graph.node]
    places = {name: place for place, node in enumerate(nodes) for name in node.output if name}

    def sources(node: Any) -> set[int]:
        inner = [*_all_nodes(*_subgraphs(node))]
        own = {name for each in inner for name in each.output}
        names = {name for each in (node, *inner) for name in each.input} - own
        return {places[name] for name in names if name in places}

    before = dict(enumerate(map(sources, nodes)))
    if all(source < place for place, own in before.items() for source in own):
        return
    try:
        order = [*graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"{nodes[error.args[1][0]].output[0]!r} depends on itself.") from None
    ranks = {tuple(nodes[place].output): rank for rank, place in enumerate(order)}
    graph.node.sort(key=lambda node: ranks[tuple(node.output)])


def _flattened(
    graph: Any, opset: int, constants: Arrays, names: Mapping[str, str], guards: tuple[Guard, ...]
) -> Iterator[OnnxNode]:
    """Yield a graph's nodes, with the branches of each If inlined before it.

    Values are renamed by `names`. Constant nodes and the branches' initializers go to `constants`.
    """
    for proto in graph.node:
        for values in (proto.input, proto.output) if names else ():
            values[:] = [names.get(name, name) for name in values]
        node = OnnxNode.of(proto, opset, guards)
        if node.kind == "Constant" and [each.name for each in proto.attribute] == ["value"]:
            constants[proto.output[0]] = onnx.numpy_helper.to_array(proto.attribute[0].t)
            continue
        branches = {each.name: each.g for each in proto.attribute if each.HasField("g")}
        if node.kind == "If" and branches.keys() == {"then_branch", "else_branch"}:
            inputs = [condition := proto.input[0]]
            for name, is_taken in ("then_branch", True), ("else_branch", False):
                branch, prefix = branches[name], f"{proto.output[0]}/{name}/"
                own = [x.name for x in branch.initializer]
                own += [output for x in branch.node for output in x.output]
                inner = {**names, **{each: prefix + each for each in own if each}}
                for each in branch.initializer:
                    constants[inner[each.name]] = onnx.numpy_helper.to_array(each)
                guard = condition, is_taken
                yield from _flattened(branch, opset, constants, inner, (*guards, guard))
                inputs += [inner.get(each.name, each.name) for each in branch.output]
            choice = onnx.helper.make_node("If", inputs, proto.output, proto.name)
            node = OnnxNode.of(choice, opset, guards)
        yield node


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


def _metadata_of(model: Any) -> Metadata:
    return Metadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        domain=model.domain,
        description=model.doc_string,
        graph_description=model.graph.doc_string,
        version=model.model_version,
        custom_metadata_map={each.key: each.value for each in model.metadata_props},
    )


def _check_complete(graph: OnnxGraph, subject: object) -> None:
    """Refuse a graph in which a node or an output reads a value that nothing produces."""
    known = {"", *graph.constants, *(spec.name for spec in graph.inputs)}
    steps = [(str(node), node.inputs, node.outputs) for node in graph.nodes]
    for reader, inputs, outputs in [*steps, ("an output", [s.name for s in graph.outputs], ())]:
        if unknown := set(inputs) - known:
            raise ValidationError(
                f"{subject} is not a valid ONNX model: {reader} needs {min(unknown)!r}, which "
                "nothing makes."
            )
        known.update(outputs)
