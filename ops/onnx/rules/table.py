"""The table of rules, one for each ONNX operator. The other modules of this folder fill it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import numpy as np
import onnx

from wgpu_backend.errors import ValidationError

from ...graph.value import Value
from ...kernels.formulas import COMPUTED_TYPES
from ...layers.checks import FLOATS
from ..nodes import OnnxNode

# As a model declares them. A float64 is computed in float32, if the caller asks for that.
REAL, COMPUTED = (*FLOATS, "float64"), (*COMPUTED_TYPES, "float64")
# Takes the node's Options, and a Value or None for each input that is no parameter.
Lowering = Callable[..., Value | Sequence[Value]]
Function = TypeVar("Function", bound=Lowering)


class Options(dict[str, Any]):
    """A node's attributes and parameters, and its "kind", "version" and "outputs".

    "types" are those that the model declares for its inputs, and "type" that of its first output.
    """

    def __missing__(self, name: str) -> NoReturn:
        raise ValidationError(f"its {name} is missing.")

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        """Return an attribute or parameter as a list of integers."""
        return [int(number) for number in np.ravel(self.get(name, default))]

    def number(self, name: str, default: float = 0) -> Any:
        """Return an attribute or parameter of one element as a Python number."""
        return np.asarray(self.get(name, default)).item()


@dataclass(frozen=True)
class Rule:
    """The function that lowers one operator, and the conditions that a node must meet.

    Attributes:
        lower: Adds the nodes that compute the operator, and returns its outputs.
        parameters: The positions of inputs that must be known on the host. Older opsets have most
            of them as attributes of the same name.
        only: The values that some attributes may have.
        types: The types that the first input may have, or None for any.
        ranks: The ranks that the first input may have, or None for any.
        since: The oldest version of the operator.
        has_many_outputs: Whether outputs after the first may be used.
    """

    lower: Lowering
    parameters: Mapping[int, str] = field(default_factory=dict)
    only: Mapping[str, Collection[object]] = field(default_factory=dict)
    types: Collection[str] | None = REAL
    ranks: Collection[int] | None = None
    since: int = 1
    has_many_outputs: bool = False


RULES: dict[str, Rule] = {}


def lowers(*kinds: str, **limits: Any) -> Callable[[Function], Function]:
    """Register a function as the rule for some operators. `limits` are the fields of a `Rule`."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(kinds, Rule(function, **limits)))
        return function

    return register


def lowered_as(kind: str, /, *inputs: Value | None, **given: Any) -> Value:
    """Apply the rule of a standard operator on floats, as a step of another rule.

    `given` replaces the defaults of its attributes. The result is its first output.
    """
    node = OnnxNode.of(onnx.helper.make_node(kind, [], []), onnx.defs.onnx_opset_version())
    options = Options(node.attributes | {"version": node.version} | given)
    options.update(kind=kind, type=np.dtype(np.float32), outputs=["result"])
    result = RULES[kind].lower(options, *inputs)
    return result if isinstance(result, Value) else result[0]
