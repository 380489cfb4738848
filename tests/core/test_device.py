"""The device manager."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests import systems
from tests.support import ROOT, random, run_python, spying_on
from wgpu_backend import manager
from wgpu_backend.adapter import OPTIONAL_FEATURES, Adapter, rank
from wgpu_backend.cache import Cache
from wgpu_backend.memory import MAX_IDLE_BUFFERS

pytestmark = pytest.mark.driver

CONVOLVE = "import wgpu_ops as ops; assert ops.conv2d([[[[2]]]], [[[[3]]]]).item() == 6"
INFO = "-c", "from wgpu_ops.cli import main; main(['info'])"
NO_DRIVERS = {"VK_DRIVER_FILES": "/nonexistent", "__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent"}


def test_adapter_by_index_name_or_entry():
    first = ops.adapters()[0]
    for wanted in (0, first.name[1:6].upper(), first):
        assert ops.Device(wanted).adapter is first


@pytest.mark.quick
def test_real_gpus_come_first():
    best_first = [
        Adapter("", kind, backend, "", frozenset(), {})
        for kind, backend in [
            ("discrete", "Vulkan"),
            ("integrated", "Metal"),
            ("unknown", "OpenGL"),
            ("software", "Vulkan"),
            ("software", "OpenGL"),
        ]
    ]
    assert sorted([best_first[index] for index in (4, 3, 2, 1, 0)], key=rank) == best_first


def test_features_come_from_the_allow_list(device):
    assert device.features == device.adapter.features <= OPTIONAL_FEATURES
    assert not ops.Device(features=[])._manager.connection._device.features & OPTIONAL_FEATURES


def test_limits_can_be_lowered(device):
    lowered = ops.Device(limits={"max_buffer_size": 4096, "max-bind-groups": 4})
    assert lowered.limits == {**device.limits, "max-buffer-size": 4096}


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"adapter": "no such card"}, ops.DeviceError, "The adapters are 0: "),
        ({"adapter": 99}, ops.DeviceError, "No adapter matches 99"),
        ({"adapter": 1.0}, ops.ValidationError, "an index"),
        ({"features": ["cooperative-matrix"]}, ops.ValidationError, "drawn from"),
        ({"features": "subgroup"}, ops.ValidationError, "expected a list"),
        ({"runtime": "metal"}, ops.ValidationError, "expected 'wgpu' or 'dawn'"),
        ({"limits": 5}, ops.ValidationError, "expected a dict"),
        ({"limits": {"max-speed": 1}}, ops.ValidationError, "no limit named 'max-speed'"),
        ({"limits": {"max-buffer-size": 2**70}}, ops.ValidationError, "from 256 to"),
        ({"limits": {"max-buffer-size": 0}}, ops.ValidationError, "from 256 to"),
        ({"limits": {"max-buffer-size": 1e6}}, ops.ValidationError, "an integer"),
        ({"limits": {"min-storage-buffer-offset-alignment": 255}}, ops.ValidationError, "of two"),
    ],
)
def test_bad_device_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        ops.Device(**arguments)


@pytest.mark.quick
def test_import_and_validate_touch_no_device():
    program = """
import sys, wgpu_ops as ops
info = ops.TensorInfo((1, 1, 1, 1), "float32")
assert ops.DirectConv2d.validate(info, info) and "wgpu" not in sys.modules
"""
    assert run_python("-c", program).returncode == 0


@pytest.mark.quick
def test_only_one_module_imports_wgpu():
    sources = [*ROOT.glob("ops/**/*.py"), *ROOT.glob("wgpu_backend/**/*.py")]
    statements = ("import wgpu\n", "import wgpu.", "from wgpu ", "from wgpu.", 'runtime("wgpu")')
    texts = {path: path.read_text("utf-8") for path in sources}
    importers = {path.name for path, text in texts.items() if any(s in text for s in statements)}
    assert importers == {"native.py", "internals.py"}


def test_stderr_holds_only_the_software_warning():
    result = run_python(
        "-c", f"{CONVOLVE}; ops.Device()", XDG_RUNTIME_DIR=None, WGPU_OPS_ADAPTER=None
    )
    lines = result.stderr.splitlines()
    assert result.returncode == 0
    assert len(lines) == (ops.adapters()[0].kind == "software")
    assert all("software adapter" in line for line in lines)


@systems.hides_drivers
def test_without_an_adapter_the_error_says_what_to_install():
    result = run_python("-c", CONVOLVE, **NO_DRIVERS)
    assert "DeviceError: No GPU or software adapter" in result.stderr
    assert "mesa-vulkan-drivers libvulkan1" in result.stderr
    failed = run_python(*INFO, **NO_DRIVERS)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (1, 1)
    assert "Dawn needs" in run_python(*INFO, **NO_DRIVERS, WGPU_OPS_RUNTIME="dawn").stderr


def test_info_command(device):
    printed = run_python(*INFO).stdout
    assert f": {device.adapter}, the default" in printed
    assert all(name in printed for name in (*device.features, *device.limits))
    misnamed = run_python(*INFO, WGPU_OPS_ADAPTER="Arc 0")
    assert (misnamed.returncode, misnamed.stdout) == (1, printed.replace(", the default", ""))


def test_staging_and_dropped_buffers_are_reused():
    device, array = ops.Device(), random(2**25)
    ops.Tensor.from_numpy(array, device=device).numpy()
    with spying_on("create_buffer") as create:
        assert np.array_equal(ops.Tensor.from_numpy(-array, device=device), -array)
    assert not create.called


@pytest.mark.quick
def test_cache_drops_what_was_used_longest_ago():
    cache = Cache(2)
    for key in "abac":
        cache.get(key, lambda: "old")
    assert [cache.get(key, lambda: "new") for key in "acb"] == ["old", "old", "new"]


def test_caches_are_bounded_and_still_right(monkeypatch):
    monkeypatch.setattr(manager, "MAX_PIPELINES", 2)
    monkeypatch.setattr(manager, "MAX_BIND_GROUPS", 3)
    device = ops.Device()
    src = ops.Tensor.from_numpy(np.ones((1, 1, 4, 1), np.float32), device=device)
    results = [ops.conv2d(src, np.ones((1, taps, 1, 1), np.float32)) for taps in (1, 2, 3, 4, 1)]
    assert [result.numpy().flat[0] for result in results] == [1, 2, 3, 4, 1]
    assert (len(device._manager._pipelines), len(device._manager._bind_groups)) == (2, 3)


def test_cached_bind_groups_do_not_keep_memory():
    device = ops.Device()
    dst = ops.conv2d(ops.Tensor.from_numpy(random(1, 9, 9, 1), device=device), [[[[1]]]])
    handle = weakref.ref(dst._storage.buffer.handle)
    del dst
    for size in range(MAX_IDLE_BUFFERS + 1):
        ops.Tensor.empty(ops.TensorInfo(4096 + 16 * size, "uint8"), device)
    device.synchronize()
    assert handle() is None


def test_a_dropped_device_is_freed():
    device = ops.Device()
    ops.conv2d([[[[2]]]], [[[[3]]]], device=device)
    handle = weakref.ref(device._manager.connection)
    del device
    assert handle() is None


def test_a_tensor_collected_with_a_cycle_returns_a_usable_buffer():
    device = ops.Device()
    cycle = [ops.Tensor.from_numpy([1, 2], device=device)]
    cycle.append(cycle)
    device.synchronize()
    del cycle
    gc.collect()
    assert ops.Tensor.from_numpy([3, 4], device=device).numpy().tolist() == [3, 4]


def test_a_thread_can_download_after_the_main_thread_has_ended():
    program = """
import threading, numpy as np, wgpu_ops as ops
tensor = ops.Tensor.from_numpy(np.ones(2**23, "uint8"))
def work():
    threading.main_thread().join()
    print(tensor.numpy().sum())
threading.Thread(target=work).start()
"""
    assert run_python("-c", program).stdout.split() == [str(2**23)]


def test_ctrl_c_during_a_submission_loses_no_earlier_call():
    program = """
import signal, wgpu_ops as ops
from wgpu_backend.runtimes import connection
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
tensor = ops.Tensor.from_numpy([1])
tensor.write([2])
encode = connection.encode
connection.encode = lambda *batch: (signal.raise_signal(signal.SIGINT), encode(*batch))
try:
    tensor.numpy()
except KeyboardInterrupt:
    connection.encode = encode
    print(tensor.numpy())
"""
    assert run_python("-c", program).stdout.split() == ["[2]"]


def test_a_failed_submission_is_final():
    tensor = ops.Tensor.from_numpy([1], device=ops.Device())
    failure = mock.patch("wgpu_backend.runtimes.connection.encode", side_effect=MemoryError)
    with failure, pytest.raises(MemoryError):
        tensor.numpy()
    with pytest.raises(ops.DeviceLostError, match="submission failed"):
        tensor.numpy()


def test_threads_share_a_device():
    def work(factor):
        src = random(1, 8, 8, 1, seed=factor)
        return all(np.array_equal(ops.conv2d(src, [[[[factor]]]]), src * factor) for _ in range(30))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_a_shader_error_is_a_device_error(device):
    with pytest.raises(ops.DeviceError, match="nonsense"):
        device._manager.pipeline("broken", "nonsense", ())


def failing_allocations(device, message):
    connection = device._manager.connection
    error = connection._api.GPUValidationError(message)
    return mock.patch.object(connection._device, "create_buffer", side_effect=error)


def test_out_of_memory_is_typed_and_survivable():
    device = ops.Device()
    with failing_allocations(device, "Not enough memory left"), pytest.raises(ops.OutOfMemoryError):
        ops.Tensor.from_numpy([1], device=device)
    assert ops.Tensor.from_numpy([1], device=device).numpy() == 1


def test_a_loss_is_typed_and_final():
    device = ops.Device()
    tensor = ops.Tensor.from_numpy([1], device=device)
    with failing_allocations(device, "Parent device is lost"), pytest.raises(ops.DeviceLostError):
        ops.Tensor.from_numpy([1], device=device)
    with pytest.raises(ops.DeviceLostError):
        tensor.numpy()


def test_an_interrupted_download_leaves_the_device_usable():
    tensor = ops.Tensor.from_numpy([1, 2], device=ops.Device())
    interrupt = mock.patch(
        "wgpu_backend.runtimes.desktop._in_threads", side_effect=KeyboardInterrupt
    )
    with interrupt, pytest.raises(KeyboardInterrupt):
        tensor.numpy()
    assert tensor.numpy().tolist() == [1, 2]
