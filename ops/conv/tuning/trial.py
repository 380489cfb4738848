"""Checking and timing of a convolution's candidate programs on random data."""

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
# The tolerance in epsilons. Sums are exact, but two kernels may round an activation differently.
ROUNDINGS = 8
# Winograd's sums are not exact: they may be off by this fraction of a typical sum.
FAST_MATH_ERROR = 1e-4

Draw = Callable[[TensorInfo, np.random.Generator], NDArray[Any]]


class Trial:
    """Random operands for one convolution, on which programs are compared and timed.

    `draw` gives an operand's values. By default they are small integers, which `agrees` needs.
    """

    def __init__(self, problem: ConvProblem, device: Device, draw: Draw | None = None) -> None:
        self._device, draw = device, draw or _random_operand
        typical_sum = 4 * math.sqrt(math.prod(problem.kernel) * problem.channels)
        self._error = FAST_MATH_ERROR * typical_sum if problem.fast_math else 1e-12
        random = np.random.default_rng(0)
        arrays = {name: draw(info, random) for name, info in problem.inputs.items()}
        self._tensors = {name: Tensor.from_numpy(x, device=device) for name, x in arrays.items()}
        self._tensors["dst"] = Tensor.empty(problem.dst, device)

    def result_of(self, program: Program) -> NDArray[Any]:
        """Run a program once, and return its dst as an array."""
        dst = self._tensors["dst"]
        # Overwrite dst, or a kernel that stores nothing would inherit the previous one's answer.
        dst.write(np.broadcast_to(dst.dtype.type(77), dst.shape))
        self._prepare(program)()
        return dst.numpy()

    def agrees(self, actual: NDArray[Any], expected: NDArray[Any]) -> bool:
        """Return whether two results match: exactly for integers, within rounding for floats."""
        differ = actual != expected
        if actual.dtype.kind != "f":
            return not differ.any()
        tolerance = ROUNDINGS * float(np.finfo(actual.dtype).eps)
        return np.allclose(actual[differ], expected[differ], tolerance, self._error, equal_nan=True)

    def seconds_of(self, program: Program) -> float:
        """Return the seconds per run, timed over a batch long enough to hide the final wait."""
        return self.timer(program, BATCH_SECONDS)()

    def timer(self, program: Program, batch_seconds: float) -> Callable[[], float]:
        """Return a function that gives the seconds per run, over a batch of at least this long."""
        run, runs = self._prepare(program), 1

        def batch() -> float:
            self._device.synchronize()
            start = time.perf_counter()
            for _ in range(runs):
                run()
            self._device.synchronize()
            return time.perf_counter() - start

        def seconds_per_run() -> float:
            nonlocal runs
            while (seconds := batch()) < batch_seconds:
                runs *= 4
            return seconds / runs

        return seconds_per_run

    def _prepare(self, program: Program) -> Callable[[], object]:
        """Pack the weights, and return a function that enqueues one run of the program.

        The runs appear in no profile, and the packed weights live only as long as the function.
        """
        buffers = {name: tensor._storage.buffer for name, tensor in self._tensors.items()}
        buffers |= program.allocate(program.plan.packed)
        record = self._device._manager.record
        record(filter(None, program.bind(buffers, packing=True)))
        scratch = program.plan.scratch
        return lambda: record(filter(None, program.bind(buffers | program.allocate(scratch))))


def _random_operand(info: TensorInfo, random: np.random.Generator) -> NDArray[Any]:
    """Return random small integers, whose sums are exact in any order.

    Quantised 8-bit tensors get values from their whole range.
    """
    if info.quantization and info.dtype.itemsize == 1:
        return random.integers(256, size=info.shape, dtype=np.uint8).view(info.dtype)
    lowest = 0 if info.dtype.kind == "u" else -3
    return random.integers(lowest, 4, info.shape, np.int8).astype(info.dtype)
