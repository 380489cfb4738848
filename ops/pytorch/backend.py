"""`torch.compile(net, backend="wgpu")`: takes each graph that TorchDynamo captures.

The graph is exported and made free of mutation (`functional.py`), and cut around what the device
cannot run (`splitting.py`). Each part then goes through ONNX to a `Model` (`models.py`).
"""

import importlib.util
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from wgpu_backend.errors import Error, ValidationError

from ..core.checks import error_prefix
from ..core.device import check_device
from ..core.vocabulary import installing
from ..onnx.aten import mended
from ..onnx.options import LoadOptions
from ..onnx.pytorch import SizeCondition, cause_of
from . import notes
from .exports import Condition, Exports, Runnable, any_sizes, exported, sizes_like
from .functional import FunctionalGraph
from .models import Settings
from .splitting import split

OPTIONS = "precision", "fast_math", "device"
BINARY = (
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv),
    *(operator.lt, operator.le, operator.gt, operator.ge),
)


def wgpu(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str = ""
) -> Runnable:
    """Return the function that runs a graph of TorchDynamo. `mode` is Inductor's, and ignored."""
    with error_prefix('torch.compile(backend="wgpu")'):
        settings = _settings_of(options or {})
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise Error(f"The backend needs onnx and onnxscript. {installing('torch')}")
    if not any(isinstance(each, torch.Tensor) for each in examples):  # It only makes constants.
        return graph.forward  # type: ignore[no-any-return]
    if reason := _why_not_exported(graph, examples):
        notes.left_to_pytorch("this call", reason)
        return graph.forward  # type: ignore[no-any-return]
    return _CompiledGraph(graph, examples, settings).run


wgpu.reset = notes.forget  # type: ignore[attr-defined]  # `torch.compiler.reset` calls it.


def _settings_of(options: Mapping[str, Any]) -> Settings:
    if unknown := [name for name in options if name not in OPTIONS]:
        raise ValidationError(f"there is no option {unknown[0]!r}; it takes {', '.join(OPTIONS)}.")
    loading = LoadOptions(options.get("precision"), options.get("fast_math", False))
    return Settings(loading.checked(), check_device(options.get("device")))


def _why_not_exported(graph: Any, examples: Sequence[Any]) -> str | None:
    """Return why all of a graph must run in PyTorch, if it must.

    TorchDynamo captures another graph for a call that differs in any of these.
    """
    written = zip(graph.graph.find_nodes(op="placeholder"), examples, strict=True)
    results = graph.graph.output_node().all_input_nodes
    # An input that is changed in place may come to need gradients too.
    results += [node for node, given in written if not getattr(given, "requires_grad", False)]
    # A view of a weight claims to need them even if it was made without.
    if any(x.requires_grad and (x.grad_fn or x._base is None) for x in _tensors_of(results)):
        return "it needs gradients. If you need none, call it under torch.no_grad()."
    if any(map(is_traceable_wrapper_subclass, examples)):
        return "it has tensors of a subclass that holds its own data."
    for tensor in _tensors_of(graph.graph.nodes):
        if tensor.device.type != "cpu":
            return f"it has tensors on {tensor.device}. Keep the module and its inputs on the CPU."
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            return "it has sparse, nested or quantised tensors."
    inner = graph.graph.find_nodes(op="call_function", target=torch.amp._enter_autocast)
    if torch.is_autocast_enabled("cpu") or any(x.args[0] == "cpu" and x.args[2] for x in inner):
        return "it is under autocast. Use the option precision='float16' instead."
    return None


def _tensors_of(nodes: Any) -> list[Any]:
    values = tree_leaves([node.meta.get("example_value") for node in nodes])
    return [each for each in values if isinstance(each, torch.Tensor)]


class _CompiledGraph:
    """A graph of TorchDynamo, which is exported on its first call."""

    def __init__(self, graph: Any, examples: Sequence[Any], settings: Settings) -> None:
        self._graph, self._settings, self._exports = graph, settings, Exports()
        inputs = graph.graph.find_nodes(op="placeholder")
        self._traced = [node.meta["example_value"] for node in inputs]
        self._weights = {at for at, x in enumerate(inputs) if _is_weight(x, examples[at])}
        self._sizes = _sizes_among(self._traced)
        floats = {at: node for at, node in enumerate(inputs) if _is_python_float(node)}
        self._operands = {at for at, node in floats.items() if _is_only_an_operand(node)}
        self._constants = sorted(floats.keys() - self._operands)
        for node in graph.graph.nodes:
            if getattr(node.target, "__name__", "") == "_get_data_attr":  # `x.data` has no export.
                node.target = torch.detach
                graph.recompile()
        # An export would lose a switch that outlasts the graph.
        switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self._last_switch = switches[-1:]

    def run(self, *arguments: Any) -> Sequence[Any]:
        """Run the graph, after exporting it if no earlier export suits these arguments."""
        if torch.autograd.forward_ad._current_level >= 0:
            notes.left_to_pytorch("this call", "it may need forward-mode gradients.")
            return self._graph(*arguments)  # type: ignore[no-any-return]
        constants = {at: arguments[at].item() for at in self._constants}
        build = partial(self._build, arguments, constants)
        with torch._C.DisableTorchFunctionSubclass():
            results = self._exports.get(arguments, repr(constants), build)(*arguments)
        for node in self._last_switch:
            torch.set_grad_enabled(*node.args)
        return results

    def _build(
        self, arguments: Sequence[Any], constants: Mapping[int, float]
    ) -> tuple[Condition, Runnable]:
        """Export the graph with its free sizes, or else for these sizes alone."""

        def with_numbers(*given: Any) -> Any:
            floats = {at: given[at].float() for at in self._operands} | dict(constants)
            numbers = {at: _Item(value) for at, value in floats.items()}
            numbers |= {at: given[own].size(axis) for at, (own, axis) in self._sizes.items()}
            return self._graph(*(numbers.get(at, each) for at, each in enumerate(given)))

        is_free = any(map(has_free_symbols, self._traced))
        for traced in [self._traced] * is_free + [arguments]:
            try:
                program = mended(exported(with_numbers, arguments, traced))
            except Exception as error:  # PyTorch's errors have no common class.
                reason = f"it cannot be exported. {cause_of(error)}"
                continue
            functional = FunctionalGraph(program, self._weights)
            on_device = split(functional.module, self._settings)
            is_fixed = is_free and traced is arguments
            suits = sizes_like(arguments) if is_fixed else SizeCondition.of(program).holds_for
            return suits, partial(functional.run, on_device, self._graph.forward)
        notes.left_to_pytorch("this call", reason)
        return any_sizes, self._graph.forward


def _sizes_among(traced: Sequence[Any]) -> dict[int, tuple[int, int]]:
    """Return the argument and the axis of each integer argument that is a tensor's size.

    Read from the tensor, such a size is known when the model is planned.
    """
    tensors = {at: x for at, x in enumerate(traced) if isinstance(x, torch.Tensor)}
    axes = {str(n): (at, axis) for at, x in tensors.items() for axis, n in enumerate(x.shape)}
    integers = {at: str(x) for at, x in enumerate(traced) if isinstance(x, torch.SymInt)}
    return {at: axes[name] for at, name in integers.items() if name in axes}


class _Item:
    """Stands in for the tensor in which TorchDynamo passes a Python float."""

    def __init__(self, value: Any) -> None:
        self.item = lambda: value


def _is_weight(node: Any, example: Any) -> bool:
    """Return whether an input is a parameter or a buffer of a module."""
    return isinstance(example, torch.nn.Parameter) or "_buffers_" in node.name


def _is_python_float(node: Any) -> bool:
    value = node.meta["example_value"]
    is_number = isinstance(value, torch.Tensor) and (value.ndim, value.dtype) == (0, torch.float64)
    return is_number and all(user.target == "item" for user in node.users)


def _is_only_an_operand(node: Any) -> bool:
    """Return whether a float is only combined with float32 tensors, so that it can be one too."""
    uses = [use for item in node.users for use in item.users]
    others = ([x.dtype for x in _tensors_of(use.all_input_nodes)] for use in uses)
    return all(use.target in BINARY for use in uses) and all(x == [torch.float32] for x in others)
