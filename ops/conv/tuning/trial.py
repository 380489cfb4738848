"""Runs programs for one convolution on made-up data."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.device import Device
from ...core.program import Program
from ...core.tensor import Tensor
from ...core.tensor_info import TensorInfo
from ..problem import ConvProblem

BATCH_SECONDS = 0.02
# Sums are exact, but two kernels may round an activation differently.
ROUNDINGS = 8
# Winograd's are not: they may be off by this share of a typical sum.
FAST_MATH_ERROR = 1e-4


class Trial:
    def __init__(self, problem: ConvProblem, device: Device) -> None:
        self._device = device
        typical_sum = 4 * math.sqrt(math.prod(problem.kernel) * problem.channels)
        self._error = FAST_MATH_ERROR * typical_sum if problem.fast_math else 1e-12
        random = np.random.default_rng(0)
        self._tensors = {
            name: Tensor.from_numpy(_made_up(info, random), device=device)
            for name, info in problem.inputs.items()
        }
        self._tensors["dst"] = Tensor.empty(problem.dst, device)

    def result_of(self, program: Program) -> NDArray[Any]:
        dst = self._tensors["dst"]
        # Or a kernel that stores nothing would pass on the answer of the one before.
        dst.write(np.broadcast_to(dst.dtype.type(77), dst.shape))
        self._prepare(program)()
        return dst.numpy()

    def agrees(self, actual: NDArray[Any], expected: NDArray[Any]) -> bool:
        differ = actual != expected
        if actual.dtype.kind != "f":
            return not differ.any()
        tolerance = ROUNDINGS * float(np.finfo(actual.dtype).eps)
        return np.allclose(actual[differ], expected[differ], tolerance, self._error, equal_nan=True)

    def seconds_of(self, program: Program) -> float:
        """Of one run, in a batch that is long enough to hide the wait at its end."""
        run, runs = self._prepare(program), 1

        def batch() -> float:
            self._device.synchronize()
            start = time.perf_counter()
            for _ in range(runs):
                run()
            self._device.synchronize()
            return time.perf_counter() - start

        while (seconds := batch()) < BATCH_SECONDS:
            runs *= 4
        return seconds / runs

    def _prepare(self, program: Program) -> Callable[[], object]:
        """Return a run that no profile sees, with packed weights that last only as long as it."""
        buffers = {name: tensor._storage.buffer for name, tensor in self._tensors.items()}
        buffers |= program.allocate(program.plan.packed)
        record = self._device._manager.record
        record(filter(None, program.bind(buffers, packing=True)))
        return lambda: record(
            filter(None, program.bind(buffers | program.allocate(program.plan.scratch)))
        )


def _made_up(info: TensorInfo, random: np.random.Generator) -> NDArray[Any]:
    """Small integers, whose sums are exact in any order. Quantised ones fill their range."""
    if info.quantization and info.dtype.itemsize == 1:
        return random.integers(256, size=info.shape, dtype=np.uint8).view(info.dtype)
    lowest = 0 if info.dtype.kind == "u" else -3
    return random.integers(lowest, 4, info.shape, np.int8).astype(info.dtype)
