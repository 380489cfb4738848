"""Works out nodes whose inputs are all known on the host, with ONNX's reference operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from .reader import OnnxNode

# Operators that meant something else before some opset.
CHANGED_IN = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "Resize": 11}
RENAMED = {"value": "constant_value"}


def fold(node: OnnxNode, arguments: Sequence[Array | None]) -> list[Array]:
    if node.schema.since_version < CHANGED_IN.get(node.kind, 0):
        raise ValidationError(f"on constants, it needs opset {CHANGED_IN[node.kind]} or later.")
    try:
        proto, feeds = _in_newest_form(node, arguments)
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in ReferenceEvaluator(proto).run(None, feeds)]
    except Exception as error:  # Each of ONNX's operators fails in its own way.
        raise ValidationError(f"it cannot be folded: {error}") from error


def _in_newest_form(node: OnnxNode, arguments: Sequence[Any]) -> tuple[Any, dict[str, Array]]:
    """The evaluator knows a lone node only so. Many attributes have since become inputs."""
    newest = onnx.defs.get_schema(node.kind)
    positions, values = [each.name for each in newest.inputs], dict(enumerate(arguments))
    kept = [each for each in node.proto.attribute if each.name in newest.attributes]
    for each in node.proto.attribute:
        if each.name not in newest.attributes:
            value = onnx.helper.get_attribute_value(each)
            dtype = arguments[0].dtype if isinstance(value, float) else np.int64
            values[positions.index(RENAMED.get(each.name, each.name))] = np.array(value, dtype)
    feeds = {f"input {at}": value for at, value in values.items() if value is not None}
    names = [f"input {at}" for at in range(max(values, default=-1) + 1)]
    proto = onnx.helper.make_node(node.kind, [n if n in feeds else "" for n in names], node.outputs)
    proto.attribute.extend(kept)
    return proto, feeds
