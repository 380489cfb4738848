"""Whatever happens, the interpreter lives on. Each case has a process of its own."""

import enum
import textwrap

import numpy as np
import pytest

import wgpu_ops as ops
from tests import systems
from tests.support import random, run_python, spying_on
from wgpu_backend.queue import MAX_COMMANDS

pytestmark = pytest.mark.driver

PRELUDE = """
import faulthandler, gc, os, signal, sys, threading, time
import numpy as np, pytest, wgpu_ops as ops
faulthandler.dump_traceback_later(240, exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
os.environ.setdefault("WGPU_OPS_ADAPTER", "0")  # One that is named brings no warning.
device = ops.Device()

def ones(*shape):
    return ops.Tensor.from_numpy(np.ones(shape, "f4"), device=device)

def works(on=device):
    return ops.conv2d([[[[2]]]], [[[[3]]]], device=on).item() == 6

def layer(size=8, channels=4):
    conv = ops.DirectConv2d()
    conv.configure(ones(1, size, size, channels), ones(1, 1, channels, channels))
    return conv

def interrupt_soon():
    sent = []
    def send():
        sent.append(time.monotonic())
        signal.raise_signal(signal.SIGINT)
    threading.Timer(0.3, send).start()
    return sent
"""


def survives(program):
    result = run_python("-c", PRELUDE + textwrap.dedent(program))
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


@pytest.mark.parametrize("size", [2**22, 2**28])
@systems.measures_memory
def test_out_of_memory(device, size):
    if device.adapter.kind != "software":
        size *= 8  # so that a large card is soon full
    survives(f"""
        import resource
        kept = layer()
        kept.run().numpy()
        if device.adapter.kind == "software":
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + 2**31,) * 2)
        held = []
        with pytest.raises(ops.OutOfMemoryError):
            while True:
                held.append(ops.Tensor.empty(ops.TensorInfo({size} - 256, "uint8"), device))
        assert held
        held.clear()
        assert np.all(kept.run().numpy() == 4) and works()
        assert np.all(ops.pad(np.ones(2**24, "f4"), 1, "edge", device=device) == 1)
    """)


EVERY_USE = """
        for use in (
            result.numpy, conv.run, device.synchronize, works, layer,
            lambda: result.write(np.ones(result.shape, "f4")),
            lambda: ops.pad(result, 1),
        ):
            with pytest.raises(ops.DeviceLostError, match=cause):
                use()
        assert result.shape == (1, 8, 8, 4) and repr(result)
        device.close()
        assert works(ops.Device())
"""


@pytest.mark.parametrize("first", ["result.numpy()", "device.synchronize()", "ones(99, 99)"])
def test_a_lost_device(first):
    survives(f"""
        import logging
        if device.adapter.runtime == "dawn":
            from wgpudawn.backends.dawn._api import libf
        else:
            from wgpu.backends.wgpu_native._api import libf
        logging.getLogger("wgpu").disabled = True
        conv = layer()
        result, cause = conv.run(), "was lost"
        libf.wgpuDeviceDestroy(device._manager.connection._device._internal)
        with pytest.raises(ops.DeviceLostError):
            {first}
        {EVERY_USE}
    """)


def test_a_device_closed_with_work_pending():
    survives(f"""
        with device:
            conv = layer()
            for _ in range(200):
                result, cause = conv.run(), "closed"
        {EVERY_USE}
    """)


def test_a_device_closed_under_other_threads():
    survives("""
        def work():
            with pytest.raises(ops.DeviceLostError):
                while works():
                    pass
        threads = [threading.Thread(target=work) for _ in range(4)]
        assert works()
        for thread in threads:
            thread.start()
        time.sleep(0.2)
        device.close()
    """)


def test_a_device_closed_by_a_signal_handler_during_a_submission():
    survives("""
        from wgpu_backend.runtimes import connection
        conv, encode = layer(), connection.encode
        conv.run().numpy()
        signal.signal(signal.SIGTERM, lambda *_: device.close())
        connection.encode = lambda *batch: (encode(*batch), signal.raise_signal(signal.SIGTERM))
        with pytest.raises(ops.DeviceLostError, match="closed"):
            conv.run().numpy()
    """)


def test_a_signal_handler_cannot_spoil_an_upload():
    survives("""
        from wgpu_backend import queue
        tensor, other, copy, refusals = ones(4), ones(4), queue.Copy, []
        def handler(*_):
            refusals.append(pytest.raises(ops.DeviceError, other.numpy))
        signal.signal(signal.SIGTERM, handler)
        queue.Copy = lambda *fields: signal.raise_signal(signal.SIGTERM) or copy(*fields)
        tensor.write(np.full(4, 2, "f4"))
        queue.Copy = copy
        other.write(np.full(4, 3, "f4"))
        assert tensor.numpy().tolist() == [2] * 4 and refusals[0].match("signal handler")
    """)


def test_first_use_after_the_main_thread_has_ended():
    program = """
import threading, numpy as np, wgpu_ops as ops
def late():
    threading.main_thread().join()
    print(ops.pad(np.ones(2**22, "f4"), 1, device=ops.Device()).sum() == 2**22)
threading.Thread(target=late).start()
"""
    assert run_python("-c", program).stdout == "True\n"


def test_a_closed_default_device_is_replaced():
    survives("""
        import logging
        logging.getLogger("wgpu_ops").disabled = True
        first = ops.default_device()
        first.close()
        assert works(None) and ops.default_device() is not first
    """)


def test_everything_dropped_while_its_work_is_queued():
    survives("""
        result = ones(1, 64, 64, 4)
        for turn in range(300):
            result = ops.pad(result, [(0, 0), (1, 0), (0, 0), (0, 0)])
            result = ops.conv2d(result, np.eye(4, dtype="f4")[None, None])
            if turn % 50 == 0:
                gc.collect()
        del device, works
        gc.collect()
        assert result.numpy().sum() == 64 * 64 * 4
        ops.pad(result, 1)
        del result
        gc.collect()
    """)


def test_misuse_of_every_operator():
    survives("""
        a, b, index = ones(1, 1, 1, 1), ones(1, 1, 1, 1), ops.Tensor.from_numpy([0], device=device)
        cube = ones(1, 1, 1, 1, 1)
        for operator, operands, info, aliased in [
            (ops.DirectConv2d(), (a, b, None), None, ("src", "weights")),
            (ops.ConvTranspose2d(), (a, b, None), None, ("src", "weights")),
            (ops.DirectConv3d(), (cube, cube, None), None, ("src",)),
            (ops.ConvTranspose3d(), (cube, cube, None), None, ("src",)),
            (ops.Pad(), (a,), ops.PadInfo(0), ("src",)),
            (ops.Scatter(), (a, b, index), None, ("updates",)),
        ]:
            with pytest.raises(ops.ValidationError, match="before run"):
                operator.run()
            operator.configure(*operands, None, info)
            dst = operator.run()
            for name in aliased:
                with pytest.raises(ops.ValidationError, match="shares its memory"):
                    operator.run(**{name: dst.reshape(dst.shape)})
            for name in ("src", "dst"):
                with pytest.raises(ops.ValidationError, match="was configured as"):
                    operator.run(**{name: ones(2, 2)})
            assert operator.run().numpy().item() == 1
    """)


def test_eight_threads_share_a_device_and_an_operator():
    survives("""
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        conv = layer()
        def work(number):
            for turn in range(60):
                image = np.full((1, 8, 8, 4), number * turn, "f4")
                src = ops.Tensor.from_numpy(image, device=device)
                dst = conv.run(src=src, dst=ops.Tensor.empty(src.info, device))
                row = np.arange(2**21 if turn == 30 else 9 + turn, dtype="f4") * number
                padded = ops.pad(row, 2, "wrap", device=device)
                assert np.array_equal(padded, np.pad(row, 2, "wrap"))
                assert ops.scatter([0.0], 1, [0] * number, "add", device=device) == number
                assert np.array_equal(dst, 4 * image)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    """)


@systems.forks
def test_a_forked_child_is_told_to_spawn():
    survives("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        conv = layer()
        result = conv.run()
        holder = threading.Thread(target=device._manager.lock.acquire)
        result.numpy(), holder.start(), holder.join()
        uses = result.numpy, conv.run, works, ops.Device, ops.adapters, ops.default_device
        faulthandler.cancel_dump_traceback_later()  # A child would wait for its thread at exit.
        if os.fork() == 0:
            signal.alarm(60)
            for use in uses:
                with pytest.raises(ops.DeviceError, match="spawn"):
                    use()
            device.close()
            del conv, result, device, uses
            gc.collect()
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        assert works(ops.Device())
    """)


@systems.forks
def test_a_child_forked_before_any_use_may_compute():
    program = """
import os, wgpu_ops as ops
if os.fork() == 0:
    print(ops.pad([1], 1, device=ops.Device()))
else:
    os.wait()
"""
    assert run_python("-c", program).stdout == "[0 1 0]\n"


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "sys.exit(0)",
        "interrupt_soon()\n"
        "with pytest.raises(KeyboardInterrupt):\n    while True: conv.run().numpy()",
        "threading.Thread(target=lambda: [works() for _ in iter(int, 1)], daemon=True).start()\n"
        "time.sleep(1)",
    ],
    ids=["at the end", "sys.exit", "after Ctrl-C", "beside a daemon thread"],
)
def test_exit_with_work_pending(device, ending):
    # A little over one submission, which is full by its work or by its count of commands.
    runs = min(device.limits["max-work-per-submission"] // (128 * 64) ** 2, MAX_COMMANDS) + 8
    survives(f"conv = layer(128, 64)\nfor _ in range({runs}): conv.run()\n{ending}")


@pytest.mark.parametrize(
    "call",
    [
        "ops.conv2d(src, weights).numpy()",
        "ops.conv2d(src, weights)",
        "ops.conv2d(np.broadcast_to(np.float32(1), (1, 4000, 512, 64)), weights)",
    ],
    ids=["waiting", "enqueueing", "streaming"],
)
def test_ctrl_c_answers_within_a_second(call):
    survives(f"""
        src, weights, earlier = ones(1, 512, 512, 64), ones(3, 3, 64, 64), ones(3)
        ops.conv2d(ones(1, 64, 512, 64), weights).numpy()
        earlier.write([1, 2, 3])
        with pytest.raises(KeyboardInterrupt):
            sent = interrupt_soon()
            while True:
                {call}
        delay = time.monotonic() - sent[0]
        gc.collect()
        assert earlier.numpy().tolist() == [1, 2, 3] and works()
        assert delay < 1, delay
    """)


@systems.sets_alarms
def test_ctrl_c_at_any_moment_leaves_the_device_usable():
    survives("""
        # Python drops an interrupt that lands in a finalizer, hence the bounded loop.
        sys.unraisablehook = lambda _: None
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        tensor, heard = ones(100), 0
        ops.pad(tensor, 1).numpy()
        for delay in np.random.default_rng(0).uniform(1e-5, 2e-3, 3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(200):
                    ops.pad(tensor, 1).numpy()
            except KeyboardInterrupt:
                heard += 1
            assert tensor.numpy().sum() == 100
        assert heard > 2700
    """)


@pytest.mark.large
@systems.measures_memory
def test_memory_is_flat_over_10_000_calls_of_changing_shapes():
    survives("""
        import resource
        sizes, peaks = np.random.default_rng(0).integers(16, 200, (10_000, 2)), []
        for turn, (height, width) in enumerate(sizes):
            image = np.ones((height, width), "f4")
            if turn % 3 == 0:
                ops.conv2d(image[None, ..., None], np.ones((3, 3, 1, 4), "f4"), device=device)
            elif turn % 3 == 1:
                ops.pad(image, 2, "reflect", device=device)
            else:
                ops.scatter(image, image, np.arange(height), "add", device=device)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        assert peaks[-1] - peaks[3000] < 16, peaks[::1000]
    """)


class SlyName(str):
    def __str__(self):
        return "injected"

    __repr__ = __str__

    def __format__(self, _):
        return "injected"


class SlyNumber(int):
    __str__ = __repr__ = SlyName.__str__
    __format__ = SlyName.__format__


def test_only_checked_numbers_and_known_names_reach_shaders():
    device, image, two = ops.Device(), np.round(random(1, 5, 5, 2)), SlyNumber(2)
    names = enum.Enum("injected", {"injected": "max"}, type=str)
    options = {
        "stride": two,
        "dilation": (two, two),
        "padding": two,
        "groups": two,
        "layout": SlyName("NHWC"),
        "activation": ops.Activation(SlyName("elu"), two),
    }
    with spying_on("create_pipeline") as compile_shader:
        ops.conv2d(image, random(2, 2, 1, 2), **options, device=device)
        padded = ops.pad(image, two, SlyName("edge"), device=device)
        largest = ops.scatter(None, two, [1], names.injected, shape=two, device=device)
    assert np.array_equal(padded, np.pad(image, 2, "edge"))
    assert largest.tolist() == [0, 2]
    sources = [call.args[2] for call in compile_shader.call_args_list]
    assert len(sources) >= 3
    assert not any("injected" in source.lower() for source in sources)
