"""The private names that we use of wgpu, wgpudawn and Python are still there, and in one file."""

import ast
import os
import re
import signal
import threading
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import ROOT, run_python
from wgpu_backend import internals

pytestmark = pytest.mark.runtime
RUNTIME = "wgpudawn" if os.environ.get("WGPU_OPS_RUNTIME") == "dawn" else "wgpu"


def private_uses(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Attribute(
                value=ast.Name("self" | "part" | "libc") | ast.Call(ast.Name("super"))
            ):
                pass  # Those are our own, and C's _exit.
            case ast.Attribute(attr=name) if name.startswith("_") and name != "__init__":
                yield name
            case ast.Import() | ast.ImportFrom():
                names = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
                yield from (n for n in ".".join(names).split(".") if re.match("_[^_]", n))


@pytest.mark.quick
def test_no_other_file_reaches_into_a_runtime():
    found = {path.name: set(private_uses(path)) for path in ROOT.glob("wgpu_backend/**/*.py")}
    assert "_poller" in found.pop("internals.py")
    assert set().union(*found.values()) == {"__cause__", "__traceback__"}  # Both are public.


@pytest.mark.quick
def test_those_of_python():
    assert internals.get_signal_handler(signal.SIGINT) == signal.getsignal(signal.SIGINT)
    lock = threading.RLock()
    assert not internals.is_held_by_this_thread(lock)
    with lock:
        assert internals.is_held_by_this_thread(lock)


def test_promises_and_mapped_memory():
    connection = ops.Device()._manager.connection
    up, down = (connection.create_buffer(16, purpose) for purpose in ("upload", "download"))
    promise = connection._await(lambda: up.map_async("WRITE"))
    assert not internals.is_pending(promise)
    promise.sync_wait()
    assert len(np.frombuffer(internals.mapped_range(up, 8, 8), np.uint8)) == 8
    promise = down.map_async(internals.MAP_FOR_READING)
    assert RUNTIME == "wgpudawn" or internals.is_pending(promise)
    connection._await(lambda: promise).sync_wait()
    assert connection.seconds_per_tick() > 0


def test_what_is_replaced_exists():
    """Assigning to a name that has gone would fail silently."""
    connection = ops.Device()._manager.connection
    assert "__del__" in vars(connection._api.GPUObjectBase)
    assert "__del__" in vars(connection._api.GPUAdapter)
    if RUNTIME == "wgpudawn":
        assert internals.dawn_loss(connection._device) is None
        return
    asked = []
    connection._poller.get_token = lambda: asked.append(True) or connection._poller
    connection.wait()
    assert asked


def test_a_device_may_be_freed_on_its_own_polling_thread():
    poller = ops.Device(runtime="wgpu")._manager.connection._poller
    with mock.patch("threading.current_thread", return_value=poller._thread):
        poller.stop()
    poller._thread.join(10)
    assert not poller._thread.is_alive()


@pytest.mark.parametrize("level", [0, 10])
def test_a_runtimes_logger_may_exist_before_the_first_device(level):
    program = f"""
import logging, logging.handlers, sys, wgpu_ops as ops
mine, heard = logging.getLogger({RUNTIME!r}), logging.handlers.BufferingHandler(10**6)
logging.getLogger("wgpu")
mine.setLevel({level}), mine.addHandler(heard)
assert ops.pad([1], 1).tolist() == [0, 1, 0]
assert logging.getLogger({RUNTIME!r}) is mine and mine.level == ({level} or logging.WARNING)
theirs = sys.modules[{RUNTIME!r}].logger
theirs.warning("heard"), mine.setLevel(logging.ERROR), theirs.warning("not heard")
assert heard.buffer[-1].msg == "heard"
"""
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr
