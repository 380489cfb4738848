"""The libraries that are timed, and their variants.

Each has a module with a function for each kind of workload. The function checks the library's
answer, and then returns its time in seconds.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from .workloads.base import Workload
from .workloads.conv import CONVOLUTIONS, FLOAT16, NEIGHBOURS, SMALL_VOLUME
from .workloads.jobs import SCAN
from .workloads.networks import RESIDENT_NETWORKS, UNETS
from .workloads.scatter import SCATTERS


class Contender(NamedTuple):
    """A library, or a variant of one, that has a column in the benchmark's tables.

    Attributes:
        title: The column's heading.
        module: The module of timing functions, relative to this package.
        needs: The packages that must be installed.
        function: For a variant, the function to call in place of the workload's `operator`.
        layers: The only workloads that a variant times.
    """

    title: str
    module: str
    needs: tuple[str, ...] = ()
    function: str | None = None
    layers: Sequence[Workload] = tuple(CONVOLUTIONS)

    @property
    def is_installed(self) -> bool:
        """Whether every package in `needs` is installed."""
        return all(find_spec(package) for package in self.needs)


OURS = Contender("wgpu-ops", "ours")
FAST = Contender(
    "fast_math", "ours", (), "with_fast_math", (*CONVOLUTIONS, *NEIGHBOURS, SMALL_VOLUME)
)
WHOLE: Sequence[Workload] = SCAN, *RESIDENT_NETWORKS
DAWN = Contender("Dawn", "ours", ("wgpudawn",), "on_dawn", (*FLOAT16, *WHOLE))
NNUNET = Contender("nnU-Net", "peers.nnunet_cuda", ("torch", "nnunetv2"))
TOTALSEGMENTATOR = Contender(
    "TotalSegmentator", "peers.totalsegmentator_cuda", ("torch", "totalsegmentator")
)
MONAI = Contender("MONAI", "peers.monai_cuda", ("torch", "monai", "skimage", "ngff_zarr"))
PEERS = [
    Contender("PyTorch", "peers.pytorch", ("torch",)),
    DAWN,
    Contender("TF32", "peers.pytorch", ("torch",), "with_tf32", (*CONVOLUTIONS, *WHOLE)),
    Contender("autocast", "peers.pytorch", ("torch",), "with_autocast", WHOLE),
    Contender("half", "peers.pytorch", ("torch",), "in_half", RESIDENT_NETWORKS),
    # Only the U-Nets, since each of the other networks takes up to minutes to compile.
    Contender("compiled", "peers.pytorch", ("torch", "triton"), "compiled", UNETS),
    Contender("compiled_half", "peers.pytorch", ("torch", "triton"), "compiled_in_half", WHOLE),
    NNUNET,
    TOTALSEGMENTATOR,
    MONAI,
    Contender("CPU", "peers.pytorch_cpu", ("torch",)),
    Contender("libraries", "peers.libraries", ("nibabel", "SimpleITK", "tifffile")),
    Contender("CuPy", "peers.cupy_cuda", ("cupy",)),
    Contender("ORT", "peers.onnx_runtime", ("onnx", "onnxruntime", "onnxruntime_ep_webgpu")),
    Contender("ncnn", "peers.ncnn_vulkan", ("ncnn",)),
    Contender("tinygrad", "peers.tinygrad_webgpu", ("tinygrad", "pydawn")),
    Contender("defaults", "ours", (), "within_defaults", (*CONVOLUTIONS, *SCATTERS)),
    Contender("tuned", "ours", function="tuned"),
]
