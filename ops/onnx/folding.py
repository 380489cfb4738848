"""Folds nodes whose inputs are all known on the host, with ONNX's reference operators.

The reference operators have bugs, so they are trusted only where they are a single NumPy call. Any
other node on constants runs once on the device, by the same rule as for data.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.vocabulary import option
from .nodes import OnnxNode

# Operators whose results are views, or no larger than their inputs.
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
NEVER_GROW = (*RESHAPES, "Identity", "Transpose", "Slice", "Split")
TRUSTED = (
    *NEVER_GROW,
    *("Concat", "Expand", "Tile", "Gather", "Trilu", "Where", "Cast", "CastLike", "Clip"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Neg", "Abs", "Sign", "Min", "Max", "Sum"),
    *("Sqrt", "Reciprocal", "Exp", "Log", "Sin", "Cos", "Floor", "Ceil", "Round"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"),
    *("ReduceSum", "ReduceProd", "ReduceMean", "ReduceMin", "ReduceMax", "ReduceL2"),
    *("QuantizeLinear", "DequantizeLinear"),
)
# Operators that are never folded, even if a shape is computed from their results.
NEVER_FOLDED = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "MaxUnpool", "LRN"),
    *("Resize", "Upsample", "Softmax", "LogSoftmax", "Dropout", "If"),
)
# Operators that meant something else before some opset.
CHANGED_IN = {"Hardmax": 13}
RENAMED = {"value": "constant_value"}
# A constant with more elements than this cannot be a shape, a list of axes or a scale.
MAX_PARAMETER_SIZE = 1024


def fold(node: OnnxNode, arguments: Sequence[Array | None], room: float) -> list[Array]:
    """Evaluate a node on the host. Its results may take at most `room` bytes."""
    if node.schema.since_version < CHANGED_IN.get(node.kind, 0):
        raise ValidationError(f"on constants, it needs opset {CHANGED_IN[node.kind]} or later.")
    from onnx.reference import ReferenceEvaluator  # which is slow to import

    try:
        proto, feeds = _in_newest_form(node, arguments)
        is_small = node.kind in (*NEVER_GROW, "Shape", "Size")
        nbytes = 0 if is_small else _size_of_results(proto, feeds)
        if nbytes <= room:
            with np.errstate(all="ignore"):
                return [np.asarray(each) for each in ReferenceEvaluator(proto).run(None, feeds)]
    except Exception as error:  # Each of ONNX's operators fails in its own way.
        raise ValidationError(f"it cannot be folded: {error}") from error
    raise ValidationError(
        f"it would compute {nbytes:,} bytes of constants, where {int(max(room, 0)):,} are left. If "
        f"that is right, raise {option('max_folded_gib')}."
    )


def _in_newest_form(node: OnnxNode, arguments: Sequence[Any]) -> tuple[Any, dict[str, Array]]:
    """Rewrite a node for the newest opset, and return its proto and its inputs by name.

    The reference evaluator runs a lone node only in that form, in which many former attributes are
    inputs.
    """
    newest = onnx.defs.get_schema(node.kind)
    positions, values = [each.name for each in newest.inputs], dict(enumerate(arguments))
    kept = [each for each in node.proto.attribute if each.name in newest.attributes]
    for each in node.proto.attribute:
        if each.name not in newest.attributes:
            value = onnx.helper.get_attribute_value(each)
            dtype = arguments[0].dtype if isinstance(value, float) else np.int64
            values[positions.index(RENAMED.get(each.name, each.name))] = np.array(value, dtype)
    if node.kind == "Slice":
        # Going backwards from before the beginning, ONNX takes the first element and Python none.
        axes = range(len(values[1])) if values.get(3) is None else values[3]
        firsts = [-values[0].shape[axis] for axis in axes]
        values[1] = np.maximum(values[1], firsts).astype(np.int64)
    feeds = {f"input {at}": value for at, value in values.items() if value is not None}
    names = [f"input {at}" for at in range(max(values, default=-1) + 1)]
    proto = onnx.helper.make_node(node.kind, [n if n in feeds else "" for n in names], node.outputs)
    proto.attribute.extend(kept)
    return proto, feeds


def _size_of_results(proto: Any, feeds: dict[str, Array]) -> int:
    """Return the bytes of a node's results, as far as shape inference can tell."""
    types, small = {}, {}
    for name, array in feeds.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        types[name] = onnx.helper.make_tensor_type_proto(dtype, array.shape)
        if array.size <= MAX_PARAMETER_SIZE:
            small[name] = onnx.numpy_helper.from_array(array)
    schema = onnx.defs.get_schema(proto.op_type)
    results = onnx.shape_inference.infer_node_outputs(schema, proto, types, small).values()
    return sum(
        math.prod(dim.dim_value for dim in tensor.shape.dim)
        * onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
        for tensor in (each.tensor_type for each in results)
        if tensor.elem_type
    )
