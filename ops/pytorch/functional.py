"""Runs an exported graph that is free of mutation, and restores its effects on the inputs."""

import operator
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from . import notes
from .exports import Runnable

# The keys of a node's `meta` that mark an input as a weight, and a node as PyTorch's.
IS_WEIGHT, STAYS = "wgpu_ops_is_weight", "wgpu_ops_stays"


class FunctionalGraph:
    """The graph of an ExportedProgram, with its results in the memory that PyTorch gives them.

    It ends by writing the inputs that the program changes in place. A result that shares memory
    with an input or with another result is then made as a view of that.

    Args:
        program: The ExportedProgram, once it is `mended`.
        weights: The positions of the arguments that are weights.

    Attributes:
        module: The GraphModule, which takes the program's constants and then its arguments.
    """

    def __init__(self, program: Any, weights: Collection[int]) -> None:
        self.module, signature = program.graph_module, program.graph_signature
        graph, stored = self.module.graph, program.state_dict | program.constants
        inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
        specs = signature.input_specs
        self._constants = [stored[x.target] for x in specs if x.kind != InputKind.USER_INPUT]
        by_name = {x.target or x.arg.name: node for x, node in zip(specs, inputs, strict=True)}
        pairs = [*zip(signature.output_specs, output.args[0], strict=True)]
        results = [value for spec, value in pairs if spec.kind == OutputKind.USER_OUTPUT]
        written = [(by_name[spec.target], value) for spec, value in pairs if spec.target]
        self._written = [inputs.index(node) for node, _ in written]
        for at, node in enumerate(inputs):
            is_weight = at < len(self._constants) or at - len(self._constants) in weights
            node.meta[IS_WEIGHT] = is_weight and at not in self._written
        with graph.inserting_before(output):
            for node, value in written:
                graph.call_function(torch.ops.aten.copy_.default, (node, value)).meta[STAYS] = True
            output.args = (_as_views(results, {value: node for node, value in written}),)
        graph.eliminate_dead_code()
        self.module.recompile()

    def run(self, function: Runnable, eager: Runnable, *arguments: Any) -> Sequence[Any]:
        """Call `function` in place of `module`, or `eager` if a written input overlaps another."""
        inputs = [*self._constants, *arguments]
        if self._written:
            memory = [
                isinstance(x, torch.Tensor) and x.untyped_storage().data_ptr() for x in inputs
            ]
            if any(memory.count(memory[at]) > 1 for at in self._written):
                notes.left_to_pytorch("this call", "it changes an input that shares its memory.")
                return eager(*arguments)
        with torch.no_grad():
            return function(*inputs)


def is_view(node: Any) -> bool:
    """Return whether a node's result shares the memory of its first argument."""
    producer = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(producer.target, "is_view", False))


def _as_views(results: Sequence[Any], homes: dict[Any, Any]) -> tuple[Any, ...]:
    """Return the results, with new nodes for those that must be views.

    `homes` gives the input to which a value has been written.
    """

    def base_of(node: Any) -> Any:
        return base_of(node.args[0]) if node not in homes and is_view(node) else node

    def remade(node: Any) -> Any:
        if node is base_of(node):
            return homes.get(node, node)
        source = remade(node.args[0])
        view = node.graph.node_copy(node, lambda each: source if each is node.args[0] else each)
        view.meta[STAYS] = True
        return view

    bases = {node: base_of(node) for node in results if isinstance(node, torch.fx.Node)}
    counts = Counter(bases.values())
    shared = {
        base for base, n in counts.items() if n > 1 or base in homes or base.op == "placeholder"
    }
    return tuple(remade(node) if bases.get(node) in shared else node for node in results)
