"""Refuses a graph that has a tensor larger than the device's largest buffer."""

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import buffer_size

from ...core.tensor import FOR_WEIGHTS
from ..graph import Graph
from .rewriting import Context


def check_sizes(graph: Graph, context: Context) -> Graph:
    """Return the graph unchanged, or raise ValidationError if a tensor exceeds the largest buffer.

    Weights are checked first, since a smaller window would not help with them.
    """
    largest, remedy = context.limits.max_buffer_size, context.remedy
    reads = [(node.label, name, ref) for node in graph.nodes for name, ref in node.inputs.items()]
    tensors = [
        *(
            (f"{label} has weights of", ref, FOR_WEIGHTS)
            for label, name, ref in reads
            if ref.data is not None or name == "weights"
        ),
        *((f"the input {name!r} has", ref, remedy) for name, ref in graph.inputs.items()),
        *((f"{node.label} needs a tensor of", node.dst, remedy) for node in graph.nodes),
    ]
    for subject, ref, advice in tensors:
        if buffer_size(ref.info.nbytes) > largest:
            raise ValidationError(
                f"{subject} {ref.info.nbytes:,} bytes, but this device's max-buffer-size is "
                f"{largest:,}. {advice}"
            )
    return graph
