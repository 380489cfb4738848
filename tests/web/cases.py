"""What is checked inside Pyodide, with the helpers and references of the native tests."""

import gc
import itertools
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

import wgpu_ops as ops
from tests import conv_cases, layer_cases, pad_cases, reference, scatter_cases
from tests.conv_cases import ALL_FAMILIES, DEEP, OTHER_TYPES, QUANTISED, STEM, case
from tests.support import WEBGPU_DEFAULTS, assert_same_bits, random, random_bits
from wgpu_backend.commands import Copy
from wgpu_ops.cli import check_cases
from wgpu_ops.cli.check import fault_of
from wgpu_ops.conv.schemes.winograd import Winograd
from wgpu_ops.conv.tuning import tuner
from wgpu_ops.kernels.activation import DEFAULTS

CASES = {}


def add(check):
    CASES[check.__name__] = check


def on_device(check, *arguments, **options):
    return lambda: check(*arguments, device=ops.default_device(), **options)


for tile in ALL_FAMILIES:
    for each in (*conv_cases.AWKWARD[:2], *OTHER_TYPES):
        CASES[f"{tile} {each}"] = on_device(conv_cases.check, each, tile=tile)
    for each in QUANTISED:
        CASES[f"{tile} quantised {each}"] = on_device(conv_cases.check_quantised, each, tile=tile)
for kernel, each in (STEM, conv_cases.STEMS[0]), (Winograd(ALL_FAMILIES[0], True), DEEP[0]):
    CASES[f"{kernel} {each}"] = on_device(conv_cases.check, each, tile=kernel)
for each in (
    case((1, 9, 8, 8), 3, 16, groups=8, padding=1),
    case((1, 4, 5, 6, 3), 2, 5, layout="NCDHW", dtype="u2"),
    case((1, 7, 6, 3), 2, 4, dtype="i1"),
    case((1, 5, 6, 4), 3, 4, transposed=True, stride=(1, 2), layout="NCHW"),
    case((1, 3, 4, 3, 4), 2, 4, transposed=True, stride=2, dtype="f2"),
):
    CASES[str(each)] = on_device(conv_cases.check, each)
for each, dtype in zip(layer_cases.CASES, itertools.cycle(("float32", "float16"))):
    CASES[f"{each} {dtype}"] = on_device(layer_cases.check, each, dtype)

PAD_TYPES = ["?", "u1", "i2", "f2", "f4", "i8", "c16"]
for dtype, mode in zip(PAD_TYPES, itertools.cycle(pad_cases.MODES)):
    CASES[f"pad {dtype} {mode}"] = on_device(pad_cases.check, (5, 9, 21), dtype, (7, -2), mode)

SCATTERS = [
    *itertools.product(["f4"], scatter_cases.FUNCTIONS),
    *zip(scatter_cases.DTYPES[1:], itertools.cycle(scatter_cases.FUNCTIONS[1:])),
    ("u1", "update"),
]
for (dtype, function), length in zip(SCATTERS, itertools.cycle([1, 2])):
    indices = scatter_cases.random_indices((37, 8), (90,), length, "i8")
    CASES[f"scatter {dtype} {function}"] = on_device(
        scatter_cases.check, (37, 8), indices, dtype, function
    )


def activation(name):
    sums = np.float32([-1e30, -50, -2, -1e-3, 0, 1e-3, 0.5, 3, 9, 1e15]).reshape(1, 1, -1, 1)
    actual = ops.conv2d(sums, [[[[1]]]], activation=name)
    np.testing.assert_allclose(
        actual, np.float32(reference.activate(sums.astype(float), name)), 1e-5, 1e-12
    )


CASES |= {f"activation {name}": partial(activation, name) for name in DEFAULTS}


@contextmanager
def raising(kind, cause):
    try:
        yield
    except kind as error:
        message = str(error)
    else:
        message = "nothing was raised"
    assert cause in message, message


@add
def quantize_and_dequantize():
    levels = ops.quantize([-1.25, 0.25, 0.74, 99, np.nan], ops.Quantization(0.5, 3), "int8")
    assert levels.numpy().tolist() == [0, 4, 4, 127, 3]
    assert ops.dequantize(levels).numpy().tolist() == [-1.5, 0.5, 0.5, 62, 0]


@add
def correlate_in_slabs():
    device = ops.Device(limits={"max-buffer-size": 2**14})
    volume, kernel = random_bits((20, 30, 31), "u2"), np.round(random(3, 3, 3))
    padded = np.pad(volume, 1, "wrap")[None, ..., None]
    expected = reference.convolve(padded, kernel[..., None, None])[0, ..., 0]
    actual = ops.correlate(volume, kernel, "wrap", progress=True, device=device)
    np.testing.assert_array_equal(actual, expected)


@add
def label_whole_and_in_slabs():
    for limits in None, {"max-buffer-size": 2**14}:
        for each in check_cases.components(ops.Device(limits=limits)):
            assert_same_bits(each.compute(), each.expected)
    for dtype in "i4", "i8":
        assert ops.label(np.array([[1, 2], [1, 0]], dtype))[0].tolist() == [[1, 2], [1, 0]]


@add
def larger_than_a_binding_within_the_default_limits():
    limits = {**WEBGPU_DEFAULTS, "max-storage-buffer-binding-size": 2048}
    device = ops.Device(limits=limits, features=[])
    conv_cases.check(case((1, 31, 30, 3), 3, 4, padding=1), device)
    pad_cases.check((70, 70), "u1", 3, "reflect", device)
    indices = scatter_cases.random_indices((300, 8), (300,), 1)
    for function in ("update", "add", "max"):
        scatter_cases.check((300, 8), indices, "f4", function, device)


@add
def windows_and_resampling():
    faults = map(fault_of, check_cases.windows(ops.default_device()))
    assert [*faults] == [None] * 4


@add
def any_order():
    sums = ops.scatter(None, 1.0, np.arange(9000) % 3, "add", shape=3, deterministic=False)
    assert sums.tolist() == [3000] * 3


@add
def python_integers_where_numpy_s_have_32_bits():
    assert np.array(1).itemsize == 4
    assert ops.scatter([0, 0], [5, 7], [1, 2**32], skip_invalid=True).tolist() == [0, 5]
    assert ops.scatter([0, 0], 5, ([-1],), negative="wrap").tolist() == [0, 5]
    assert ops.pad(np.int64([2**40]), (0, 1), value=2**41).tolist() == [2**40, 2**41]
    huge = ops.TensorInfo((1, 2**11, 2**11, 2**11, 1), "float32")
    assert huge.nbytes == 2**35
    weights = ops.TensorInfo((1, 1, 1, 1, 1), "float32")
    status = ops.DirectConv3d.validate(huge, weights, device=ops.default_device())
    assert "34,359,738,368 bytes" in status.message
    with raising(ops.OutOfMemoryError, "memmap"):
        ops.pad([1], 2**33)


@add
def transfers_of_every_size():
    for size in (0, 1, 7, 2**20 + 1, 2**25 + 3):
        array = random_bits((size,), "u1")
        assert_same_bits(ops.Tensor.from_numpy(array).numpy(), array)


@add
def queued_work_survives_the_release_of_buffers():
    device, result = ops.Device(), None
    for turn in range(12):
        large = ops.Tensor.empty(ops.TensorInfo(2**26 + 16 * turn, "uint8"), device)
        result = ops.scatter(ops.Tensor.from_numpy([turn], device=device), 1, [0], "add")
        del large
        gc.collect()
    assert result.numpy().tolist() == [12]


@add
def the_profiler_and_the_tuner():
    src, weights = random(1, 8, 8, 1), np.float32([[[[2]]]])
    with ops.Device() as device, ops.tune(), device.profile() as profile:
        assert_same_bits(ops.conv2d(src, weights, device=device), 2 * src)
        assert len(tuner._winners[device][0].kernels) == 1
    (run,) = profile.operators
    assert (run.name, run.flops) == ("DirectConv2d", 128)
    assert 0 <= run.seconds < 60


@add
def a_shader_error_is_a_device_error():
    with raising(ops.DeviceError, "nonsense"):
        ops.default_device()._manager.pipeline("bad", "fn main() { nonsense(); }", ())
    assert ops.pad([1], 1).tolist() == [0, 1, 0]


@add
def a_validation_error_is_a_device_error():
    manager = ops.Device()._manager
    with raising(ops.DeviceError, "5000"):
        manager.connection.create_timestamps(5000)
    assert not manager.is_lost


@add
def an_invalid_submission_is_never_read_past():
    tensor = ops.Tensor.from_numpy([1], device=ops.Device())
    other = ops.Tensor.from_numpy([2], device=tensor.device)
    source, destination = (each._storage.buffer.handle for each in (other, tensor))
    tensor.device._manager.record([(Copy(source, 0, destination, 0, 2**20), 0)])
    with raising(ops.DeviceError, str(2**20)):
        tensor.numpy()
    with raising(ops.DeviceLostError, "submission failed"):
        tensor.numpy()


@add
def a_silently_dropped_submission_is_never_read_past():
    for use in ops.Tensor.numpy, lambda tensor: tensor.device.synchronize():
        tensor = ops.Tensor.from_numpy([1], device=ops.Device())
        assert tensor.numpy().tolist() == [1]
        tensor.write([2])
        with mock.patch("wgpu_backend.runtimes.connection.encode"):
            tensor.device._manager.submit()
        with raising(ops.DeviceLostError, "aborted"):
            use(tensor)


@add
def a_lost_or_closed_device():
    lost, closed = (ops.Tensor.from_numpy([1], device=ops.Device()) for _ in range(2))
    lost.device._manager.connection._device.destroy()
    closed.device.close()
    for tensor, cause in (lost, "was lost"), (closed, "closed"):
        for use in tensor.numpy, tensor.device.synchronize, partial(ops.pad, tensor, 1):
            with raising(ops.DeviceLostError, cause):
                use()
