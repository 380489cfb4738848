"""What windows keep on the device, move to and from it, and wait for."""

from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests import systems
from tests.scans.networks import convolutional
from tests.support import assert_same_bits, random, run_python
from wgpu_backend.transfer import Transfers
from wgpu_ops.core.plan import FAULTS
from wgpu_ops.core.splitting import whole_box
from wgpu_ops.scans import sums
from wgpu_ops.scans.tiles import BufferPool, Tiles
from wgpu_ops.scans.windows import Extent, Scale, Windows

OPTIONS = {"window": 8, "overlap": 0.5}


@pytest.fixture
def model(tmp_path):
    return ops.Model.load(convolutional(tmp_path, 3, 1, classes=21, features=4), ops.Device())


def peak_bytes(model, *arguments, **options):
    pool = model.device._manager.pool
    model.device._programs.discard(lambda _: True)
    model.device.synchronize()
    before = pool.peak_lent_bytes = pool.lent_bytes
    with mock.patch.object(model.device._programs, "capacity", 0):
        model(*arguments, **options)
    return pool.peak_lent_bytes - before


@pytest.mark.parametrize("axis", [2, 3, 4])
def test_memory_does_not_grow_with_the_length(model, axis):
    def scan(length):
        return random(*(length if own == axis else n for own, n in enumerate((1, 1, 16, 16, 16))))

    model(scan(32), **OPTIONS, argmax=True)
    short, *long = (peak_bytes(model, scan(n), **OPTIONS, argmax=True) for n in (32, 320, 321, 323))
    assert 0 < max(long) <= short


@pytest.mark.quick
@pytest.mark.parametrize("length", [600, 6000, 6001, 6016])
@pytest.mark.parametrize("axis", [1, 3])
def test_a_ct_of_any_length_needs_one_layer_of_tiles_and_a_little(length, axis):
    size = tuple(length if own == axis else n for own, n in enumerate((1, 512, 512, 512)))
    windows = Windows.like_monai(size, (1, 128, 128, 128), [Extent(size, [Scale()] * 4)], 0.5, ())
    ranges, box = windows.overlapping(whole_box(size)), whole_box(size)
    tiles = Tiles(windows, ranges, box, (1, 64, 64, 64))
    open_, most = set(), 0
    for window in windows.in_order(ranges):
        open_ |= (visited := tiles.visit([window]).keys())
        most = max(most, len(open_))
        open_ -= {tile for tile in visited if tiles.close_if_done(tile)}
    assert (open_, most) == (set(), tiles.most_open(1))
    assert most <= 100  # A layer has 64, or 80 across the longer axis.


@pytest.mark.parametrize("argmax", [False, True])
def test_a_budget_is_kept_and_changes_no_bit(model, argmax, monkeypatch):
    class CountingShelf(BufferPool):
        """Those of sums and totals hold floats with the channels last."""

        def take(self, info):
            if not self._free and info.shape[-1] in (1, 4) and info.dtype == "f4":
                self.taken += self._info.nbytes
            return super().take(info)

        taken = 0

    def sums_of_parts(budget):
        shelves = []
        monkeypatch.setattr(
            sums, "BufferPool", lambda *a: shelves.append(CountingShelf(*a)) or shelves[-1]
        )
        result = model(x, **OPTIONS, mirror=0, argmax=argmax, memory_budget=budget)
        return result, [a.taken + b.taken for a, b in zip(shelves[::3], shelves[1::3], strict=True)]

    x = random(1, 1, 21, 22, 19)
    expected, (whole,) = sums_of_parts(None)
    for budget in whole // 3, whole // 12:
        actual, parts = sums_of_parts(budget)
        assert_same_bits(actual, expected)
        assert len(parts) > 1
        assert max(parts) <= budget
    assert_same_bits(
        model(x[..., :9, :8], **OPTIONS, memory_budget=1), model(x[..., :9, :8], **OPTIONS)
    )


def test_sums_may_exceed_a_buffer(tmp_path):
    path, x = convolutional(tmp_path, 2, 1, classes=8), random(1, 1, 20, 300)
    limited = ops.Model.load(path, ops.Device(limits={"max-buffer-size": 2**11}))
    np.testing.assert_allclose(limited(x, window=8), ops.Model.load(path)(x, window=8), atol=1e-5)


def test_a_device_with_less_memory_than_the_budget_takes_longer(model, monkeypatch):
    x = random(1, 1, 24, 24, 24)
    expected, pool = model(x, **OPTIONS), model.device._manager.pool
    allocate, needed, refusals = pool.allocate, peak_bytes(model, x, **OPTIONS), []
    room = pool.lent_bytes + needed // 2

    def scarce(size):
        pool._collect()
        if pool.lent_bytes + size > room:
            refusals.append(size)
            raise ops.OutOfMemoryError("The device is out of memory.")
        return allocate(size)

    monkeypatch.setattr(pool, "allocate", scarce)
    monkeypatch.setattr(model.device._programs, "capacity", 0)
    assert_same_bits(model(x, **OPTIONS), expected)
    assert refusals
    room = pool.lent_bytes + 256
    with pytest.raises(ops.OutOfMemoryError, match="smaller window than 8 × 8 × 8"):
        model(x, **OPTIONS)


def test_each_voxel_goes_up_once_and_only_labels_come_back(model):
    x = np.arange(40 * 20 * 20, dtype="f4").reshape(1, 1, 40, 20, 20) + 2**20
    model(x, **OPTIONS, argmax=True)
    with (
        mock.patch.object(Transfers, "upload", autospec=True, side_effect=Transfers.upload) as up,
        mock.patch.object(Transfers, "_fetch", autospec=True, side_effect=Transfers._fetch) as down,
        mock.patch.object(model.device._manager._queue, "_max_backlog", np.inf),
        mock.patch.object(model.device._manager.connection, "wait") as wait,
    ):
        model(x, **OPTIONS, argmax=True)
    words = np.concatenate([call.args[2].view("f4") for call in up.call_args_list])
    assert_same_bits(np.sort(words[np.isin(words, x)]), x.ravel())
    fetched = [call.args[3] for call in down.call_args_list]
    assert sum(size for size in fetched if size != FAULTS.size) == x.size
    assert 2 * fetched.count(FAULTS.size) <= len(fetched)
    assert wait.call_count == 1


@pytest.mark.parametrize("options", [{}, OPTIONS, {"argmax": True}, {**OPTIONS, "argmax": True}])
def test_tensors_stay_on_the_device(model, options):
    x = random(2, 1, 9, 12, 11)
    expected, tensor = model(x, **options), ops.Tensor.from_numpy(x, device=model.device)
    with (
        mock.patch.object(Transfers, "_fetch") as down,
        mock.patch.object(model.device._manager._queue, "_max_backlog", np.inf),
        mock.patch.object(model.device._manager.connection, "wait") as wait,
    ):
        first = model(tensor, **options, on_device=True)
        model(ops.mul(tensor, -1), **options, on_device=True)
    assert down.call_count == wait.call_count == 0
    assert_same_bits(first.numpy(), expected)
    assert_same_bits(model(tensor, **options), expected)
    assert_same_bits(model(ops.Tensor.from_numpy(x), **options), expected)  # of another device


MEASURE = """
import re, sys, pathlib, numpy as np, wgpu_ops as ops
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
model = ops.Model.load(sys.argv[1])
for length in 48, 480:
    scan = np.broadcast_to(np.float32(1), (1, 1, length, 96, 96))
    assert model(scan, window=32, argmax=True).shape == (1, length, 96, 96)
    print(peak() // 1024)
"""


@pytest.mark.large
@systems.measures_memory
def test_the_host_holds_no_scores(tmp_path):
    """Those of the long scan are 1.7 GiB."""
    result = run_python("-c", MEASURE, convolutional(tmp_path, 3, 1, classes=105, features=4))
    short, long = map(int, result.stdout.split())
    assert long - short < 64
