"""The passes that rewrite a graph before it is compiled, in the order in which they run."""

from collections.abc import Callable

from wgpu_backend.limits import Limits

from ...core.device import Device
from ..graph import Graph
from .attention import fuse_attention, read_through_copies
from .classifier import write_results_in_place
from .concatenation import concatenate_in_place
from .folding import fold_into_weights
from .fusion import fuse_elementwise, fuse_epilogues, fuse_product_epilogues, inline_scalars
from .idioms import recognize_gelus, recognize_norms
from .norms import fuse_norms_into_convolutions
from .rewriting import Context, drop_unused
from .sizes import check_sizes

PASSES: tuple[Callable[[Graph, Context], Graph], ...] = (
    drop_unused,
    fold_into_weights,
    inline_scalars,
    recognize_norms,
    fuse_epilogues,  # First, or a sum of convolutions would keep all their results alive.
    fuse_elementwise,
    fuse_epilogues,  # Again, since branches that rejoin have only now become a single node.
    read_through_copies,
    fuse_attention,
    fuse_product_epilogues,  # Only now, since attention must find its scale and softmax unfused.
    recognize_gelus,
    check_sizes,  # The passes from here on commit the graph to one device.
    fuse_norms_into_convolutions,
    write_results_in_place,  # After the fusions, which would not expect a planar result.
    concatenate_in_place,  # Last, since the other passes expect one node to write each slot.
)


def optimized(graph: Graph, device: Device, remedy: str) -> Graph:
    """Run every pass. `remedy` ends the error for a tensor that is too large for the device."""
    for run in PASSES:
        graph = run(graph, Context(device._manager.limits, device, remedy))
    return graph


def fused(graph: Graph, limits: Limits) -> Graph:
    """Run only the passes that need no device, which include most of the fusions."""
    for run in PASSES[: PASSES.index(check_sizes)]:
        graph = run(graph, Context(limits))
    return graph
