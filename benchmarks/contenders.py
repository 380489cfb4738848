"""The libraries that are timed. Each operator of their modules checks an answer, then times it."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from .workloads.base import Workload
from .workloads.conv import CONVOLUTIONS, FLOAT16, NEIGHBOURS, SMALL_VOLUME
from .workloads.jobs import SCAN
from .workloads.networks import RESIDENT_NETWORKS, UNETS
from .workloads.scatter import SCATTERS


class Contender(NamedTuple):
    title: str
    module: str
    needs: tuple[str, ...] = ()
    # For one of a module's variants, which times these workloads alone.
    function: str | None = None
    layers: Sequence[Workload] = tuple(CONVOLUTIONS)

    @property
    def is_installed(self) -> bool:
        return all(find_spec(package) for package in self.needs)


OURS = Contender("wgpu-ops", "ours")
FAST = Contender(
    "fast_math", "ours", (), "with_fast_math", (*CONVOLUTIONS, *NEIGHBOURS, SMALL_VOLUME)
)
DAWN = Contender("Dawn", "ours", ("wgpudawn",), "on_dawn", (*FLOAT16, *RESIDENT_NETWORKS))
NNUNET = Contender("nnU-Net", "peers.nnunet_cuda", ("torch", "nnunetv2"))
WHOLE: Sequence[Workload] = SCAN, *RESIDENT_NETWORKS
PEERS = [
    Contender("PyTorch", "peers.pytorch", ("torch",)),
    DAWN,
    Contender("TF32", "peers.pytorch", ("torch",), "with_tf32", (*CONVOLUTIONS, *WHOLE)),
    Contender("autocast", "peers.pytorch", ("torch",), "with_autocast", WHOLE),
    Contender("half", "peers.pytorch", ("torch",), "in_half", RESIDENT_NETWORKS),
    # It takes up to minutes for each of the others.
    Contender("compiled", "peers.pytorch", ("torch", "triton"), "compiled", UNETS),
    NNUNET,
    Contender("CuPy", "peers.cupy_cuda", ("cupy",)),
    Contender("ORT", "peers.onnx_runtime", ("onnx", "onnxruntime", "onnxruntime_ep_webgpu")),
    Contender("ncnn", "peers.ncnn_vulkan", ("ncnn",)),
    Contender("tinygrad", "peers.tinygrad_webgpu", ("tinygrad", "pydawn")),
    Contender("defaults", "ours", (), "within_defaults", (*CONVOLUTIONS, *SCATTERS)),
    Contender("tuned", "ours", function="tuned"),
]
