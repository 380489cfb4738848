"""Whole jobs, from the host to the host: a scan in windows, a new process, and a filter."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from wgpu_ops.core.cache_folder import cache_folder

from .base import WrongAnswerError
from .networks import Network

WINDOW, OVERLAP = 128, 0.5
# Below this agreement with MONAI, a result is broken. The goal is far stricter.
LEAST_AGREEMENT = 0.98
# Where Mesa's and NVIDIA's drivers keep compiled shaders, CUDA its kernels, and Jinja templates.
CACHE_VARIABLES = (
    "MESA_SHADER_CACHE_DIR",
    "__GL_SHADER_DISK_CACHE_PATH",
    "CUDA_CACHE_PATH",
    "TMPDIR",
)


def nnunet(classes: int) -> Network:
    """Return nnU-Net's network for one window, as a workload."""
    return Network("net_nnunet", (1, 1, WINDOW, WINDOW, WINDOW), "nnunet", (classes,))


@dataclass(frozen=True)
class Scan:
    """A float32 scan that nnU-Net's network turns into uint8 labels, in overlapping windows."""

    name: str
    size: tuple[int, ...]
    classes: int

    operator: ClassVar[str] = "scan"
    rate_unit: ClassVar[str] = "M voxels/s"

    @property
    def amount(self) -> float:
        """The number of voxels, in millions."""
        return float(np.prod(self.size)) / 1e6

    @property
    def network(self) -> Network:
        """The network that runs on each window."""
        return nnunet(self.classes)

    @property
    def windows(self) -> int:
        """The number of windows that cover the scan."""
        return int(np.prod(np.ceil(np.subtract(self.size, WINDOW) / (WINDOW * (1 - OVERLAP))) + 1))

    @property
    def fits_monai(self) -> bool:
        """Whether the whole scan's sums, which MONAI keeps on the device, fit in 8 GiB."""
        return 4 * self.classes * self.amount * 1e6 <= 2**33

    def array(self) -> NDArray[np.float32]:
        """Return the scan: seeded noise of shape (1, 1, *size)."""
        return np.random.default_rng(0).random((1, 1, *self.size), np.float32)

    def with_monai(self, module: Any, scan: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Return the labels from MONAI's sliding-window inference of `module` on CUDA."""
        import torch
        from monai.inferers import sliding_window_inference

        with torch.inference_mode():
            src = torch.from_numpy(scan).cuda()
            scores = sliding_window_inference(src, [WINDOW] * 3, 1, module, OVERLAP, "gaussian")
            return np.asarray(scores.argmax(1).to(torch.uint8).cpu())

    @functools.cached_property
    def _expected(self) -> NDArray[np.uint8] | None:
        """MONAI's labels in strict float32, or None if it cannot run on CUDA. A CPU takes hours."""
        import torch

        if not (self.fits_monai and find_spec("monai") and torch.cuda.is_available()):
            return None
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self.with_monai(self.network.module().cuda(), self.array())

    def agreement(self, labels: NDArray[np.uint8]) -> float | None:
        """Check the labels, and return the share that equal MONAI's, if it can run."""
        if labels.shape != (1, *self.size) or labels.min() == labels.max():
            raise WrongAnswerError(f"the labels have shape {labels.shape}, or are all alike")
        if self._expected is None:
            return None
        if (share := float(np.mean(labels == self._expected))) < LEAST_AGREEMENT:
            raise WrongAnswerError(f"only {share:.1%} of the labels are MONAI's")
        return share


@contextmanager
def without_compiled_shaders() -> Iterator[None]:
    """Give the processes that start in the block empty shader caches, but the GPU's verdict."""
    with tempfile.TemporaryDirectory() as folder:
        empty = dict.fromkeys(CACHE_VARIABLES, folder)
        with mock.patch.dict(os.environ, empty, WGPU_OPS_CACHE=str(cache_folder())):
            yield


@dataclass(frozen=True)
class Start:
    """A new process, from its first import to its first result. A cold one has no shader cache."""

    name: str
    is_warm: bool

    operator: ClassVar[str] = "start"
    rate_unit: ClassVar[str] = "starts/s"
    amount: ClassVar[float] = 1
    network: ClassVar[Network] = nnunet(2)

    def seconds_of(self, statements: str, model: Path, tolerance: float) -> float:
        """Time Python statements in a new process, and check their result.

        The statements get the model's `path` and the array `src`, and must set the array `result`.
        """
        program = (
            "import sys, time\nbegan = time.perf_counter()\nimport numpy as np\n"
            f"path, src = sys.argv[1], np.load('src.npy')\n{statements}\n"
            "print(time.perf_counter() - began)\nnp.save('result.npy', result)"
        )
        with tempfile.TemporaryDirectory() as folder, without_compiled_shaders():
            np.save(Path(folder, "src.npy"), self.network.array())
            command = [sys.executable, "-c", program, str(model)]
            times = [
                float(subprocess.check_output(command, cwd=folder))
                for _ in range(3 if self.is_warm else 1)
            ]
            self.network.check(np.load(Path(folder, "result.npy")), tolerance)
        return min(times[1:] or times)


@dataclass(frozen=True)
class Filter:
    """A volume to `correlate` with a kernel of 3³ and mirrored edges."""

    name: str
    size: tuple[int, ...]

    operator: ClassVar[str] = "correlate"
    rate_unit: ClassVar[str] = "GB/s"

    @property
    def amount(self) -> float:
        """The size of the volume, in GB."""
        return 4 * float(np.prod(self.size)) / 1e9

    def arrays(self) -> list[NDArray[np.float32]]:
        """Return a seeded volume and kernel."""
        random = np.random.default_rng(0).random
        return [random(self.size, np.float32), random((3, 3, 3), np.float32)]

    def check(self, volume: NDArray[Any], kernel: NDArray[Any], result: NDArray[Any]) -> None:
        """Compare one column of the result with float64. The column passes through every slab."""
        padded = np.pad(volume[:, :8, :8].astype(np.float64), 1, "symmetric")
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape)
        if not np.allclose(result[:, :7, :7], np.tensordot(windows, kernel, 3)[:, :7, :7], 1e-5):
            raise WrongAnswerError("the filtered volume is wrong")


SCAN = Scan("scan", (420, 256, 256), 25)
LARGE_SCAN = Scan("scan_large", (600, 512, 512), 105)
LONG_SCAN = Scan("scan_long", (6000, 512, 512), 105)
COLD, WARM = Start("start_cold", is_warm=False), Start("start_warm", is_warm=True)
FILTER = Filter("correlate", (256, 512, 512))
JOBS = SCAN, LARGE_SCAN, LONG_SCAN, COLD, WARM, FILTER
