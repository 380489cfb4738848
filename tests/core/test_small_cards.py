"""A device keeps within its card's memory, and says so when that is too little."""

import dataclasses
import functools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.scans.networks import convolutional
from tests.support import assert_same_bits, random
from wgpu_backend.runtimes import desktop, vulkan
from wgpu_ops.scans.job import _Run

MIB = 2**20


@pytest.fixture
def card(monkeypatch):
    """A function that opens a device with so many bytes of room, on a card of twice that."""
    describe = desktop.describe

    def open_card(room):
        with monkeypatch.context() as patch:
            patch.setattr(
                desktop, "describe", lambda x: dataclasses.replace(describe(x), kind="discrete")
            )
            patch.setattr(desktop, "_card_bytes", lambda *_: 2 * room)
            return ops.Device()

    ops.adapters()  # which caches them as they are
    return open_card


def empty(size, device):
    return ops.Tensor.empty(ops.TensorInfo(size, "uint8"), device)


@pytest.mark.runtime
def test_a_full_card_refuses_and_goes_on_working(card):
    device = card(16 * MIB)
    held = [empty(5 * MIB, device) for _ in range(3)]
    with pytest.raises(ops.OutOfMemoryError, match="room for 16 MiB, and 20 MiB or more"):
        empty(5 * MIB, device)
    held.pop()
    assert ops.Tensor.from_numpy(np.ones(6 * MIB, "u1"), device=device).numpy().all()


def test_idle_buffers_take_a_small_share_and_give_way(card):
    device = card(16 * MIB)
    pool = device._manager.pool
    for extra in range(8):
        empty(MIB - 16 * extra, device)
    device.synchronize()
    assert MIB < pool._idle_bytes() <= 2 * MIB
    empty(16 * MIB, device)
    assert pool.peak_bytes == 16 * MIB


def test_queued_work_lets_go_of_dropped_buffers_before_their_room_is_reused(card):
    device = card(16 * MIB)
    ops.Tensor.from_numpy(np.ones(MIB, "u1"), device=device)
    connection = device._manager.connection
    with mock.patch.object(connection, "wait", wraps=connection.wait) as wait:
        kept = empty(8 * MIB, device)
        assert not wait.called
        empty(16 * MIB - kept.info.nbytes, device)
        assert wait.called


@pytest.mark.parametrize("argmax", [False, True])
def test_a_scan_fits_a_small_card_at_the_first_attempt_with_the_same_bits(card, tmp_path, argmax):
    path, x = convolutional(tmp_path, 3, 1, classes=21), random(1, 1, 32, 32, 32)
    options, room = {"window": 8, "overlap": 0.25, "argmax": argmax}, 3 * MIB // 2
    large = ops.Model.load(path, ops.Device())
    expected = large(x, **options)
    assert large.device._manager.pool.peak_lent_bytes > room
    small = ops.Model.load(path, card(room))
    with mock.patch.object(_Run, "compute", autospec=True, side_effect=_Run.compute) as attempts:
        assert_same_bits(small(x, **options), expected)
    assert attempts.call_count == 1
    assert small.device._manager.pool.peak_bytes <= room


def test_a_card_that_cannot_hold_a_window_gets_advice(card, tmp_path):
    model = ops.Model.load(convolutional(tmp_path, 3, 1, classes=21), card(MIB))
    with pytest.raises(ops.OutOfMemoryError, match=r"room for 1 MiB.*smaller window"):
        model(random(1, 1, 40, 40, 40), window=32)


@pytest.mark.driver
def test_vulkan_gives_the_size_of_a_card(device):
    adapter = device.adapter
    size = vulkan.memory_size(adapter._vendor, adapter._chip)
    if adapter.backend == "Vulkan":
        assert 2**28 <= size < 2**42
    if (adapter.backend, adapter.runtime) == ("Vulkan", "dawn"):
        dawn = sys.modules["wgpu_backend.runtimes.dawn"]
        handle = next(x for x in dawn._fresh_handles() if x.info["device"] == adapter.name)
        heaps = dawn.extras.get_adapter_properties(handle)["memory_heaps"]
        assert size == max(x["size"] for x in heaps if "device-local" in x["properties"])
    assert vulkan.memory_size(adapter._vendor, adapter._chip + 2**20) is None


@pytest.mark.quick
def test_without_vulkan_the_size_is_unknown():
    with mock.patch.object(vulkan, "_load", side_effect=OSError):
        assert vulkan.memory_size(0x10DE, 0x2330) is None


def test_a_card_is_asked_once_and_not_while_another_thread_loads_drivers(device, monkeypatch):
    describe, loading, overlaps = desktop.describe, threading.Event(), []

    def load_drivers():
        loading.set()
        time.sleep(0.2)
        loading.clear()
        return []

    def memory_size(*_):
        overlaps.append(loading.is_set())
        time.sleep(0.05)

    monkeypatch.setattr(
        desktop, "describe", lambda x: dataclasses.replace(describe(x), kind="discrete")
    )
    monkeypatch.setattr(desktop, "_watch_forks", lambda _: None)
    monkeypatch.setattr(desktop, "_card_bytes", functools.cache(desktop._card_bytes.__wrapped__))
    monkeypatch.setattr(vulkan, "memory_size", memory_size)
    with ThreadPoolExecutor(3) as pool:
        pool.submit(
            desktop.find_adapters, mock.Mock(**{"gpu.enumerate_adapters_sync": load_drivers})
        )
        assert loading.wait(60)
        [*pool.map(ops.Device, [device.adapter] * 2)]
    assert overlaps == [False]
