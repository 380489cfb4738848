"""Whole networks, from an array on the host to an array on the host. PyTorch builds them."""

import functools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .base import WrongAnswerError

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Network:
    """`architecture` names what makes it in `benchmarks.architectures`, from `arguments`."""

    name: str
    shape: tuple[int, ...]
    architecture: str
    arguments: tuple[str | int, ...] = ()

    operator: ClassVar[str] = "network"
    rate_unit: ClassVar[str] = "samples/s"

    @property
    def amount(self) -> float:
        return self.shape[0]

    def array(self) -> NDArray[np.float32]:
        return np.random.default_rng(0).random(self.shape, np.float32)

    def module(self) -> Any:
        from .. import architectures

        return architectures.untrained(getattr(architectures, self.architecture)(*self.arguments))

    @contextmanager
    def exported(self) -> Iterator[Path]:
        from ..architectures import export

        with tempfile.TemporaryDirectory() as folder:
            yield export(self.module(), self.array(), Path(folder, "net.onnx"), dynamo=False)

    @functools.cached_property
    def _expected(self) -> Any:
        import torch

        with torch.inference_mode():
            return self.module()(torch.from_numpy(self.array())).numpy()

    def check(self, result: NDArray[Any], tolerance: float = TOLERANCE) -> None:
        expected = self._expected
        if expected.dtype.kind == "f":
            error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        else:
            error = np.mean(result != expected)
        if result.dtype != expected.dtype or not error <= tolerance:
            raise WrongAnswerError(f"{result.dtype}, and differs from PyTorch's CPU by {error:.2g}")


SCAN = (1, 1, 256, 256, 256)
NETWORKS = [
    Network("net_mesh_int64", SCAN, "MeshNet", ("int64",)),
    Network("net_mesh_uint8", SCAN, "MeshNet", ("uint8",)),
    Network("net_resnet18_1", (1, 3, 224, 224), "resnet18"),
    Network("net_resnet18_32", (32, 3, 224, 224), "resnet18"),
    Network("net_unet3d", (1, 1, 128, 128, 128), "unet3d"),
]
