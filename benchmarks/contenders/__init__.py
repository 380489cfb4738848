"""One module a library. Each of its operators checks an answer, and then times it."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from ..workloads.conv import CONVOLUTIONS, FLOAT16, NEIGHBOURS, SMALL_VOLUME, Conv


class UnsupportedError(Exception):
    """The library cannot run this workload, or cannot be timed on it."""


class Contender(NamedTuple):
    title: str
    module: str
    needs: tuple[str, ...] = ()
    # For one of a module's variants, which times these layers alone.
    function: str | None = None
    layers: Sequence[Conv] = tuple(CONVOLUTIONS)

    @property
    def is_installed(self) -> bool:
        return all(find_spec(package) for package in self.needs)


OURS = Contender("wgpu-ops", "ours")
FAST = Contender(
    "fast_math", "ours", (), "with_fast_math", (*CONVOLUTIONS, *NEIGHBOURS, SMALL_VOLUME)
)
DAWN = Contender("Dawn", "ours", ("wgpudawn",), "on_dawn", tuple(FLOAT16))
PEERS = [
    Contender("PyTorch", "pytorch", ("torch",)),
    DAWN,
    Contender("TF32", "pytorch", ("torch",), "with_tf32"),
    Contender("ORT", "onnx_runtime", ("onnx", "onnxruntime", "onnxruntime_ep_webgpu")),
    Contender("ncnn", "ncnn_vulkan", ("ncnn",)),
    Contender("tinygrad", "tinygrad_webgpu", ("tinygrad", "pydawn")),
    Contender("defaults", "ours", function="within_defaults"),
    Contender("tuned", "ours", function="tuned"),
]
