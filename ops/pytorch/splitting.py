"""Cuts a graph into parts for the device, around the operators that must run in PyTorch."""

import operator
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_symbols, has_free_unbacked_symbols
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves

from wgpu_backend.errors import ValidationError

from ..onnx.aten import arguments_of, is_mistranslated
from . import notes
from .exports import Condition, Exports, Runnable, any_sizes, blank_like
from .functional import IS_WEIGHT, STAYS, is_view
from .models import ExportedModel, Settings

aten = torch.ops.aten
RANDOM = "the numbers must come from its generator."
TRAINING = "the module is in training mode. If it should not be, call its eval()."
FLOAT64 = "that is in float64, which the GPU lacks. The option precision='float32' narrows it."
NO_KERNEL = "the GPU does not run that, with these options and types."
# An operator that may draw random numbers draws none if one of these arguments is false.
SWITCHES = "train", "training", "dropout_p"
# These read their input's memory, which the device arranges in its own way.
BY_STRIDES = aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.sym_stride


def split(module: Any, settings: Settings, refused: Collection[Any] = ()) -> Runnable:
    """Return a function like a GraphModule, which runs on the device what it can.

    `refused` has the nodes that the device is known not to run, once a first attempt has failed.
    """
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)  # TorchDynamo has checked the types.
    nodes = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    reasons = {
        node: _why_refused(node) if node in refused else _why_in_pytorch(node) for node in nodes
    }
    for reason in TRAINING, RANDOM, FLOAT64, NO_KERNEL:
        if names := {_name_of(x): 0 for x in nodes if reasons[x] == reason and _is_operator(x)}:
            notes.left_to_pytorch(", ".join(names), reason)
    # Even parts are PyTorch's, and odd ones the device's.
    part = 1
    parts: dict[Any, int] = {}
    for node in nodes:
        stays = reasons[node] or node.meta.get(STAYS) or node.op != "call_function"
        if stays or _is_operator(node):
            part += part % 2 == bool(stays)
        parts[node] = parts[node.args[0]] if node.target is operator.getitem else part
    whole = split_module(module, module, parts.__getitem__, keep_original_order=True)
    for name, child in [*whole.named_children()]:
        if name.startswith("submod_") and int(name[7:]) % 2 and _computes(child.graph):
            setattr(whole, name, _DevicePart(child, settings, may_split=not refused))
    return whole.forward  # type: ignore[no-any-return]


class _DevicePart(torch.nn.Module):  # type: ignore[misc]
    """A GraphModule that runs on the device or, if that refuses it, is split further."""

    def __init__(self, module: Any, settings: Settings, may_split: bool) -> None:
        super().__init__()
        self._module, self._settings, self._may_split = module, settings, may_split
        self._exports = Exports()
        inputs = module.graph.find_nodes(op="placeholder")
        is_free = any(has_free_symbols(node.meta["val"]) for node in inputs)
        # Whether each attempt at an export fixes the sizes.
        self._attempts = [True] if _rounds_sizes(module.graph) else [False] + [True] * is_free

    def forward(self, *arguments: Any) -> Any:
        constants = repr([each for each in arguments if isinstance(each, float | bool)])
        return self._exports.get(arguments, constants, partial(self._build, arguments))(*arguments)

    def _build(self, arguments: Sequence[Any]) -> tuple[Condition, Runnable]:
        """Export the part with free sizes, or else split it, or else export it for these sizes."""
        module, settings = self._module, self._settings
        attempts = self._attempts
        for fixes_sizes in attempts:
            try:
                model = ExportedModel(module, arguments, settings, fixes_sizes)
            except ValidationError as error:
                reason, may_split = str(error), self._may_split and fixes_sizes == attempts[0]
                if may_split and (refused := _refused_nodes(module, settings)):
                    return any_sizes, split(module, settings, refused)
            else:
                self._attempts = attempts[attempts.index(fixes_sizes) :]
                return model.suits, model.run
        notes.left_to_pytorch("a part of this call", reason)
        return any_sizes, module.forward


def _rounds_sizes(graph: Any) -> bool:
    """Return whether a graph returns or rounds floats of sizes, which ONNX has only in float32."""
    floats = [node for node in graph.nodes if isinstance(node.meta.get("val"), torch.SymFloat)]
    users = (user for node in floats for user in node.users)
    return any(x.op == "output" or isinstance(x.meta.get("val"), torch.SymInt) for x in users)


def _is_operator(node: Any) -> bool:
    """Return whether a node works on tensors, and not on sizes or tuples."""
    return isinstance(node.target, torch._ops.OperatorBase) and node.target != aten.sym_size.int


def _name_of(node: Any) -> str:
    is_wrapper = node.target.name().startswith("auto_functionalized")  # of a custom operator
    return str((node.args[0] if is_wrapper else node.target).name()).partition(".")[0]


def _computes(graph: Any) -> bool:
    """Return whether a graph does more than make views, and depends on more than weights."""
    inputs = [x for x in graph.find_nodes(op="placeholder") if not x.meta.get(IS_WEIGHT)]
    has_data = any(isinstance(node.meta["val"], torch.Tensor) for node in inputs)
    return has_data and any(_is_operator(x) and not is_view(x) for x in graph.nodes)


def _values_of(node: Any) -> list[Any]:
    """Return the symbolic tensors and numbers that a node reads and gives."""
    return [*tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])]


def _why_refused(node: Any) -> str:
    is_wide = any(getattr(value, "dtype", None) == torch.float64 for value in _values_of(node))
    return FLOAT64 if is_wide else NO_KERNEL


def _why_in_pytorch(node: Any) -> str | None:
    """Return why a node must run in PyTorch, even if it could be exported."""
    if node.meta.get(STAYS) or node.target is operator.getitem:
        return None
    values = _values_of(node)
    symbolic = [x for x in values if isinstance(x, (torch.Tensor, *torch.types.py_sym_types))]
    is_complex = any(isinstance(x, torch.Tensor) and x.is_complex() for x in values)
    if is_complex or has_free_unbacked_symbols(symbolic):
        return NO_KERNEL
    if not _is_operator(node):
        return None
    if not isinstance(node.target, torch._ops.OpOverload):
        return NO_KERNEL
    arguments = arguments_of(node)
    if torch.Tag.nondeterministic_seeded in node.target.tags:
        return RANDOM if all(arguments.get(name, True) for name in SWITCHES) else None
    if is_mistranslated(node):
        return TRAINING if arguments.get("training") else NO_KERNEL
    is_a_check = not node.target._schema.returns
    return NO_KERNEL if is_a_check or node.target.overloadpacket in BY_STRIDES else None


def _refused_nodes(module: Any, settings: Settings) -> set[Any]:
    """Find the nodes that the device cannot run, by trying one of each kind."""
    kinds: dict[str, list[Any]] = {}
    for node in filter(_is_operator, module.graph.nodes):
        operands = torch.fx.map_arg((node.args, node.kwargs), lambda x: _kind_of(x.meta["val"]))
        used = [user.args[1] for user in node.users if user.target is operator.getitem]
        kinds.setdefault(repr((node.target, operands, used)), []).append(node)
    alike = {nodes[0]: nodes for nodes in kinds.values()}
    return {node for first in _failing([*alike], settings) for node in alike[first]}


def _kind_of(value: Any) -> object:
    return (value.dtype, value.ndim) if isinstance(value, torch.Tensor) else type(value)


def _failing(nodes: Sequence[Any], settings: Settings) -> Iterator[Any]:
    """Yield the nodes that fail by themselves. Each trial is slow, so they are tried in halves."""
    try:
        ExportedModel(*_side_by_side(nodes), settings)
    except ValidationError:
        if len(nodes) == 1:
            yield nodes[0]
            return
        for half in nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]:
            yield from _failing(half, settings)


def _side_by_side(nodes: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Return a GraphModule of nodes that each have inputs of their own, and its arguments."""
    graph, results = torch.fx.Graph(), []

    def new_input(source: Any) -> Any:
        if not isinstance(value := blank_like(source.meta["val"]), torch.Tensor):
            return value
        with graph.inserting_before():
            given = graph.placeholder(f"input_{len(graph.nodes)}")
        given.meta = {"val": value.zero_() if source.meta.get(IS_WEIGHT) else value}
        given.meta[IS_WEIGHT] = source.meta.get(IS_WEIGHT)
        return given

    for node in nodes:
        copy = graph.node_copy(node, new_input)
        items = [user for user in node.users if user.target is operator.getitem]
        results += [graph.node_copy(item, {node: copy}.__getitem__) for item in items] or [copy]
    graph.output(tuple(results))
    arguments = [node.meta["val"] for node in graph.find_nodes(op="placeholder")]
    return torch.fx.GraphModule({}, graph), arguments
