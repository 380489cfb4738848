"""A package's network with its description, read and checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from wgpu_backend.errors import ValidationError

from ..onnx.layouts import with_orders
from ..onnx.model import checked_tracer
from ..onnx.nodes import OnnxGraph
from ..onnx.options import LoadOptions
from ..onnx.specs import Spec
from .description import Description
from .folder import Folder
from .steps import EnsureDtype, Sigmoid, Softmax
from .tensors import Tensor
from .tiles import Tiling


@dataclass(frozen=True)
class Package:
    """A network that takes and gives (N, C, ...), and what its package says of its tensors.

    Attributes:
        inputs: The tensor of each of the graph's inputs, in their order.
        outputs: The same for the outputs.
    """

    graph: OnnxGraph
    loading: LoadOptions
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    tiling: Tiling

    @classmethod
    def read(cls, folder: Folder, description: Description, options: LoadOptions) -> Self:
        """Read the weights. Tensors are matched by their order, since their names often differ."""
        files: list[Path] = [*map(folder.verified, description.weights)]
        tracer = checked_tracer(files[0], options)
        inputs, outputs, graph = description.inputs, description.outputs, tracer.graph
        if len(inputs) != len(graph.inputs) or len(outputs) > len(graph.outputs):
            raise ValidationError(
                f"it describes {len(inputs)} input(s) and {len(outputs)} output(s), but "
                f"{files[0].name} has {len(graph.inputs)} and {len(graph.outputs)}."
            )
        for specs, tensors in (graph.inputs, inputs), (graph.outputs, outputs):
            own, stated = ([each.name for each in x] for x in (specs, tensors))
            if {*stated} <= {*own} and stated != own[: len(stated)]:
                raise ValidationError(
                    f"it lists {', '.join(stated)}, but {files[0].name} has them in the order "
                    f"{', '.join(own)}. Tensors go by their order, so make the two agree."
                )
        graph = graph.with_outputs(graph.outputs[: len(outputs)])
        pairs = [*zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True)]
        for spec, tensor in pairs:
            _check_axes(spec, tensor)
        graph = with_orders(graph, {spec.name: tensor.order for spec, tensor in pairs})
        shape = graph.inputs[0].shape or (None,) * len(inputs[0].order)
        return cls(graph, tracer.options, inputs, outputs, Tiling.of(inputs[0], outputs, shape))

    def shape_of(self, tensor: Tensor) -> tuple[int | None, ...]:
        """Return the shape of the images that an input takes, with None for any size."""
        channels = next((axis for axis in tensor.axes if axis.kind == "channel"), None)
        count = 1 if channels is None else None if channels.step else channels.size
        return None, count, *(None for _ in tensor.space)

    def gives_probabilities(self, output: Tensor) -> bool:
        """Return whether an output's steps, or else the network, end in a sigmoid or softmax."""
        if steps := [step for step in output.steps if not isinstance(step, EnsureDtype)]:
            return isinstance(steps[-1], Sigmoid | Softmax)
        at = [each.name for each in self.outputs].index(output.name)
        return self.graph.gives_probabilities(self.graph.outputs[at])

    def with_outputs(self, names: Sequence[str]) -> Self:
        """Return the package with only these outputs, in this order."""
        places = [[each.name for each in self.outputs].index(name) for name in names]
        graph = self.graph.with_outputs(self.graph.outputs[at] for at in places)
        return replace(self, graph=graph, outputs=[self.outputs[at] for at in places])


def _check_axes(spec: Spec, tensor: Tensor) -> None:
    if spec.shape is None:
        return
    if is_right := len(spec.shape) == len(tensor.axes):
        channels = 1 if (at := tensor.order[1]) is None else spec.shape[at]
        is_right = not isinstance(channels, int) or len(tensor.channel_names) in (0, channels)
    if not is_right:
        raise ValidationError(
            f"{tensor.name!r} has the axes {', '.join(axis.name for axis in tensor.axes)}, which "
            f"do not fit the shape {spec.shape} of the network's {spec.name!r}."
        )
