"""What wgpu-ops costs the host: transfers, and the time of `run()`."""

import numpy as np

import wgpu_ops as ops

from .timing import best_of, seconds_for
from .workloads.base import WrongAnswerError

TRANSFER_BYTES = 2**28
RUNS = 2000


def transfer_speeds() -> tuple[float, float]:
    """GB/s of `write` until it has arrived, and of `numpy()` into a fresh array."""
    array = np.random.default_rng(0).random(TRANSFER_BYTES // 4, np.float32)
    tensor = ops.Tensor.from_numpy(array)
    if not np.array_equal(tensor.numpy(), array):
        raise WrongAnswerError("a tensor came back changed")

    def upload() -> None:
        tensor.write(array)
        tensor.device.synchronize()

    return array.nbytes / best_of(upload) / 1e9, array.nbytes / best_of(tensor.numpy) / 1e9


def run_microseconds() -> float:
    """The mean time of a `run()` of one dispatch, with its share of encoding and submitting.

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
