"""Whole networks, built by PyTorch and timed either from host to host or on the device."""

import functools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .base import UnsupportedError, WrongAnswerError

TOLERANCE = 1e-4
ROUGH_TOLERANCE = 2e-2  # for float16 and TF32
CALIBRATION_SAMPLES = 8


@dataclass(frozen=True)
class Network:
    """A network that is timed from a host array to a host array.

    `architecture` names the function or class in `benchmarks.architectures` that builds it from
    `arguments`.
    """

    name: str
    shape: tuple[int, ...]
    architecture: str
    arguments: tuple[str | int, ...] = ()
    needs: tuple[str, ...] = ()  # packages, beside PyTorch

    operator: ClassVar[str] = "network"
    rate_unit: ClassVar[str] = "samples/s"

    @property
    def amount(self) -> float:
        """The number of samples in the batch."""
        return self.shape[0]

    def array(self) -> NDArray[np.float32]:
        """Return a seeded input."""
        return np.random.default_rng(0).random(self.shape, np.float32)

    def module(self) -> Any:
        """Build the PyTorch module, with seeded weights."""
        if missing := [name for name in self.needs if not find_spec(name)]:
            raise UnsupportedError(f"{missing[0]} is not installed")
        from .. import architectures

        return architectures.untrained(getattr(architectures, self.architecture)(*self.arguments))

    @contextmanager
    def exported(self, **options: Any) -> Iterator[Path]:
        """Export the network to a temporary ONNX file, and yield its path."""
        from ..architectures import export

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "net.onnx")
            yield export(self.module(), self.array(), path, dynamo=False, **options)

    @functools.cached_property
    def _expected(self) -> Any:
        import torch

        module = self.module()
        with torch.inference_mode():
            return module(torch.from_numpy(self.array())).numpy()

    def check(self, result: NDArray[Any], tolerance: float = TOLERANCE) -> None:
        """Compare a result with PyTorch's on the CPU, by relative error or by unequal labels."""
        expected = self._expected
        if expected.dtype.kind == "f":
            error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        else:
            error = np.mean(result != expected)
        if result.dtype != expected.dtype or not error <= tolerance:
            raise WrongAnswerError(f"{result.dtype}, and differs from PyTorch's CPU by {error:.2g}")


@dataclass(frozen=True)
class ResidentNetwork(Network):
    """A network that is timed with its input and its result on the device."""

    can_be_captured: bool = True  # as a CUDA graph

    operator: ClassVar[str] = "resident_network"

    def module(self) -> Any:
        """Build the PyTorch module, with its batch norms calibrated so that float16 works."""
        from ..architectures import calibrated

        return calibrated(super().module(), self.array()[:CALIBRATION_SAMPLES])


@dataclass(frozen=True)
class CompiledNetwork(Network):
    """A module that is timed as a PyTorch program calls it, from a CPU tensor to a CPU tensor."""

    operator: ClassVar[str] = "compiled_network"


@dataclass(frozen=True)
class QuantizedNetwork(ResidentNetwork):
    """A network that ONNX Runtime's tools have quantised to 8 bits, in their QDQ form."""

    operator: ClassVar[str] = "quantized_network"

    def quantize(self, path: Path) -> Path:
        """Quantise the exported network on its own input, and return the path of the result."""
        if not find_spec("onnxruntime"):
            raise UnsupportedError("onnxruntime is not installed")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnx
        from onnxruntime import quantization

        batches = iter([{onnx.load(path).graph.input[0].name: self.array()}])
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        quantization.quantize_static(path, dst := path.with_stem("int8"), reader, per_channel=True)
        return dst

    def check_as_onnx_runtime(self, path: Path, result: NDArray[Any]) -> None:
        """Compare a result with ONNX Runtime's, whose roundings differ here and there."""
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        (expected,) = session.run(None, {session.get_inputs()[0].name: self.array()})
        if not (error := np.linalg.norm(result - expected) / np.linalg.norm(expected)) <= 0.1:
            raise WrongAnswerError(f"it differs from ONNX Runtime's by {error:.2g}")


SCAN = (1, 1, 256, 256, 256)
NETWORKS = [
    Network("net_mesh_int64", SCAN, "MeshNet", ("int64",)),
    Network("net_mesh_uint8", SCAN, "MeshNet", ("uint8",)),
    Network("net_resnet18_1", (1, 3, 224, 224), "resnet18"),
    Network("net_resnet18_32", (32, 3, 224, 224), "resnet18"),
    Network("net_unet3d", (1, 1, 128, 128, 128), "unet3d"),
]
COMPILED = CompiledNetwork("torch_nnunet", (1, 1, 128, 128, 128), "nnunet", (25,))
QUANTIZED = QuantizedNetwork("int8_resnet50", (32, 3, 224, 224), "resnet50", needs=("torchvision",))
UNETS = [
    ResidentNetwork("net_nnunet", (1, 1, 128, 128, 128), "nnunet", (25,)),
    ResidentNetwork("net_resenc", (1, 1, 128, 128, 128), "resenc", (25,)),
    ResidentNetwork("net_nnunet2d", (8, 1, 512, 512), "nnunet2d", (25,)),
]
RESIDENT_NETWORKS = [
    *UNETS,
    ResidentNetwork("net_resnet50", (32, 3, 224, 224), "resnet50", needs=("torchvision",)),
    ResidentNetwork("net_efficientnet", (32, 3, 224, 224), "efficientnet", needs=("torchvision",)),
    ResidentNetwork("net_convnext", (32, 3, 224, 224), "convnext", needs=("torchvision",)),
    ResidentNetwork("net_vit", (8, 3, 224, 224), "vit", needs=("torchvision",)),
    ResidentNetwork("net_swinunetr", (1, 1, 96, 96, 96), "swinunetr", (), ("monai",), False),
]
