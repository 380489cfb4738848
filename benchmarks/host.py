"""Measures costs on the host: transfers, the overhead of calls, and the memory of processes."""

import functools
import math
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import wgpu_ops as ops

from .timing import best_of, seconds_for, seconds_per_call
from .workloads.base import WrongAnswerError

TRANSFER_BYTES = 2**28
RUNS = 2000


def transfer_speeds() -> tuple[float, float]:
    """Measure the GB/s of a completed `write`, and of `numpy()` into a fresh array."""
    array = np.random.default_rng(0).random(TRANSFER_BYTES // 4, np.float32)
    tensor = ops.Tensor.from_numpy(array)
    if not np.array_equal(tensor.numpy(), array):
        raise WrongAnswerError("a tensor came back changed")

    def upload() -> None:
        tensor.write(array)
        tensor.device.synchronize()

    return array.nbytes / best_of(upload) / 1e9, array.nbytes / best_of(tensor.numpy) / 1e9


def copy_speed() -> float:
    """Measure the GB/s that a copy on the device reads and writes, which is about its bandwidth."""
    tensor = ops.Tensor.empty(ops.TensorInfo(TRANSFER_BYTES // 4, "float32"))
    seconds = seconds_per_call(lambda: ops.pad(tensor, 0), tensor.device.synchronize)
    return 2 * TRANSFER_BYTES / seconds / 1e9


@contextmanager
def _sampling(measure: Callable[[], int]) -> Iterator[list[int]]:
    """Yield a list that gets a measurement now, and every 10 ms until the block ends."""
    samples, has_ended = [measure()], threading.Event()

    def watch() -> None:
        while not has_ended.wait(0.01):
            samples.append(measure())

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield samples
    finally:
        has_ended.set()
        watcher.join()


@contextmanager
def watching_memory() -> Iterator[Callable[[], int | None]]:
    """Yield a function that returns the process's peak growth in the block, in bytes.

    The function returns None if psutil is not installed.
    """
    if find_spec("psutil") is None:
        yield lambda: None
        return
    import psutil

    process = psutil.Process()
    with _sampling(lambda: process.memory_info().rss) as sizes:
        yield lambda: max(sizes) - sizes[0]


class Watched(NamedTuple):
    """The time, standard output and peak memory of a finished process.

    `memory` holds `host_bytes` and `device_bytes`, each None if it could not be measured.
    """

    seconds: float
    output: str
    memory: dict[str, float | None]


def run_watched(command: Sequence[str]) -> Watched:
    """Run a command, and measure its time and peak memory.

    Device memory is the growth in all that NVIDIA's driver reports, the driver's own included.
    """
    with _sampling(_card_meter()) as on_device:
        began = time.perf_counter()
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with (
            subprocess.Popen(command, **pipes) as process,
            _sampling(functools.partial(_resident_bytes, process.pid)) as on_host,
        ):
            output, errors = process.communicate()
            seconds = time.perf_counter() - began
    if process.returncode:
        raise RuntimeError(f"the process failed: {errors[-160:]}")
    device_bytes = max(on_device) - on_device[0]
    return Watched(
        seconds, output, {"host_bytes": max(on_host) or None, "device_bytes": device_bytes or None}
    )


def _resident_bytes(process: int) -> int:
    if find_spec("psutil"):
        import psutil

        with suppress(psutil.Error):  # It has ended.
            return int(psutil.Process(process).memory_info().rss)
    return 0


def _card_meter() -> Callable[[], int]:
    if find_spec("pynvml"):
        import pynvml

        with suppress(pynvml.NVMLError):  # There is no such card.
            pynvml.nvmlInit()
            card = pynvml.nvmlDeviceGetHandleByIndex(0)
            return lambda: int(pynvml.nvmlDeviceGetMemoryInfo(card).used)
    return lambda: 0


def run_microseconds() -> float:
    """Measure the mean host time of a one-dispatch `run()`, with its encoding and submitting.

    Two layers take turns, as in a network, so that each sets its pipeline and its bindings.
    """
    ones = ops.Tensor.from_numpy(np.ones((1, 1, 4, 4), np.float32))
    layers = ops.DirectConv2d(), ops.DirectConv2d()
    for layer, activation in zip(layers, (None, "relu"), strict=True):
        layer.configure(ones, ones, info=ops.ConvInfo(activation=activation))
        if not np.all(layer.run().numpy() == 4):
            raise WrongAnswerError("a small convolution is wrong")
    times = []
    for _ in range(5):
        times.append(seconds_for(lambda: [layers[turn % 2].run() for turn in range(RUNS)]))
        ones.device.synchronize()
    return min(times) / RUNS * 1e6


def first_call_seconds() -> float:
    """Time the first call of a few new layers, after a warm-up layer, and return the slowest.

    The driver may have their shaders on disk from an earlier process.
    """
    layers = [((1, 40, 40, 44), (3, 3, 44, 52)), ((1, 24, 24, 24, 6), (3, 3, 3, 6, 7))]
    layers += [((8, 56, 56, 72), (3, 3, 72, 136))]
    _convolve_ones((1, 4, 4, 4), (1, 1, 4, 4))
    return max(seconds_for(functools.partial(_convolve_ones, *layer)) for layer in layers)


def call_milliseconds() -> float:
    """Time a small `conv2d` from array to array.

    Call this after large transfers, since the buffers that they leave may slow a small one.
    """
    src, weights = np.ones((1, 16, 16, 8), np.float32), np.ones((3, 3, 8, 8), np.float32)
    _convolve_ones(src.shape, weights.shape)
    return seconds_per_call(lambda: ops.conv2d(src, weights), lambda: None) * 1e3


def _convolve_ones(src: tuple[int, ...], weights: tuple[int, ...]) -> None:
    function = ops.conv2d if len(src) == 4 else ops.conv3d
    dst = function(np.ones(src, np.float32), np.ones(weights, np.float32))
    if not np.all(dst == math.prod(weights[:-1])):
        raise WrongAnswerError("a convolution of ones is wrong")
