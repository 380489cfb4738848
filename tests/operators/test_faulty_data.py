"""An overflow or a bad index is an error for the results that it spoils, and for no others."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import save
from wgpu_ops.core.faults import MAX_UNREAD_REPORTS, FaultLog

pytestmark = pytest.mark.runtime
on_device = ops.Tensor.from_numpy
LARGE = np.full(100_000, 30_000, "i2")


def overflowing():
    return pytest.raises(ops.ValidationError, match="did not fit")


def test_only_the_call_that_overflows_fails_among_threads():
    def total(number):
        try:
            return int(ops.sum(LARGE if number % 2 else LARGE[:10]))
        except ops.ValidationError:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(total, range(200))] == [300_000, None] * 100


def test_a_fault_goes_with_its_tensor_and_all_that_comes_from_it(device):
    spoilt, sound = ops.sum(on_device(LARGE)), ops.sum(on_device(LARGE[:10]))
    device.synchronize()
    assert sound.numpy() == 300_000
    out = np.full((), 7, "f4")
    for read in (
        spoilt.numpy,
        spoilt.numpy,
        lambda: bool(spoilt > 0),
        lambda: ops.pad((spoilt + sound).astype("float32").reshape(1), 1).numpy(),
        lambda: ops.add(np.float32(1), spoilt.astype("float32"), out=out),
    ):
        with overflowing():
            read()
    assert out == 7
    assert (sound + 1).numpy() == 300_001


def test_a_run_that_is_cut_short_leaves_no_fault_for_the_next(device):
    src, bad, good = (ops.Tensor.from_numpy(np.int32(x), device=device) for x in ([5], [3], [0]))
    with (
        mock.patch.object(FaultLog, "report", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        ops.gather(src, 0, bad)
    assert ops.gather(src, 0, good).numpy().tolist() == [5]


def test_new_contents_clear_a_fault():
    total = ops.sum(on_device(LARGE))
    assert ops.sum(on_device(LARGE[:2]), out=total).numpy() == 60_000
    ops.sum(on_device(LARGE), out=total)
    total.write(5)
    assert total.numpy() == 5


def test_a_long_chain_keeps_few_reports_and_loses_no_fault():
    counter, spoilt = on_device(np.int64(0)), ops.sum(on_device(LARGE))
    for _ in range(3 * MAX_UNREAD_REPORTS):
        counter, spoilt = counter + 1, spoilt - 1
        assert len(counter._storage.reports) <= MAX_UNREAD_REPORTS
    assert counter.numpy() == 3 * MAX_UNREAD_REPORTS
    with overflowing():
        spoilt.numpy()


def test_a_streamed_call_fails_too(small):
    with overflowing():
        ops.where(np.ones(5000, bool), np.arange(5000) * 2**19, 0, device=small)


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"window": 2, "on_device": True}])
def test_a_fault_passes_through_a_model(tmp_path, options):
    path = save(tmp_path / "net.onnx", "(float[1,1,w] x) => (float[] y)", "y = Relu(x)")
    model, x = ops.Model.load(path), (on_device(np.array([[[1, 2, 3, 2**16]]])) ** 2).astype("f4")
    with overflowing():
        np.asarray(model(x, **options))
    assert np.allclose(np.asarray(model(np.ones((1, 1, 4), "f4"), **options)), 1)


@pytest.mark.parametrize("index", [3, 7, -4, 2**32 + 1])
def test_gather_refuses_an_index_out_of_range(index):
    src = np.float32([1, 2, 3])
    for each in src, on_device(src):
        with pytest.raises(ops.ValidationError, match=f"holds {index}, which is out of range"):
            ops.gather(each, 0, [0, index])
        with pytest.raises(ops.ValidationError, match="out of range"):
            np.asarray(ops.gather(each, 0, on_device(np.array([0, index]))))
        assert np.asarray(ops.gather(each, 0, [-3, 2])).tolist() == [1, 3]
    with pytest.raises(ops.ValidationError, match="out of range"):
        ops.gather(src[:0], 0, on_device(np.array([index])))


def test_float64_is_not_narrowed_unasked():
    times = [1.7e9 + 1, 1.7e9 + 30]
    for given in (
        times,
        [1.7e9 + 1.5, 1.7e9 + 30.5],
        [1_700_000_000 * 10**9 + n for n in (0, 10**6)],
    ):
        with pytest.raises(ops.ValidationError, match="are one number in float32"):
            ops.sub(given, 1.7e9)
    assert ops.sub(np.float32(times), 1.7e9).tolist() == [0, 0]
    rounded = [0.1, 299792458, 1e15, 1e30, 1e30, np.inf]
    assert ops.add(rounded, 0).tolist() == np.float32(rounded).tolist()
    with pytest.raises(ops.ValidationError, match="only as a float32"):
        on_device(np.array(times)).astype("int32")
