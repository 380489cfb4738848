"""Where scans come from and results go: labels, stores, turns, Dask, progress and Ctrl-C."""

from concurrent.futures import ThreadPoolExecutor

import dask.array
import distributed
import numpy as np
import pytest
import zarr

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.scans.networks import convolutional, oracle
from tests.support import LOCAL_CLUSTER, Stored, assert_same_bits, random, run_python

WAYS = pytest.mark.parametrize("options", [{}, {"window": 8}], ids=["whole", "windows"])
SCAN = random(2, 2, 40, 30)


@pytest.fixture
def model(tmp_path):
    return ops.Model.load(convolutional(tmp_path, 2))


@WAYS
@pytest.mark.parametrize(("classes", "dtype"), [(256, "u1"), (257, "u2"), (65_537, "u4")])
def test_labels_have_the_smallest_unsigned_type(tmp_path, options, classes, dtype):
    signature = "(float[n,1,w] x) => (float[] y)"
    k = np.linspace(-1, 1, classes, dtype="f4").reshape(-1, 1, 1)
    model = ops.Model.load(save(tmp_path / "net.onnx", signature, "y = Conv(x, k)", k=k))
    x = random(1, 1, 12)
    expected = np.where(x[:, 0] > 0, classes - 1, 0).astype(dtype)
    assert_same_bits(model(x, argmax=True, **options), expected)
    assert_same_bits(model(x, argmax=True, on_device=True, **options).numpy(), expected)


def test_a_classifier_gives_one_label_for_each_sample(tmp_path):
    model = ops.Model.load(save(tmp_path / "n.onnx", "(float[n,3] x) => (float[] y)", "y = Neg(x)"))
    assert_same_bits(model([[1, 0, 2], [3, 2, 1]], argmax=True), np.uint8([1, 2]))


def test_integers_are_not_taken_for_scores(tmp_path):
    path = save(tmp_path / "n.onnx", "(uint8[n,3] x) => (uint8[] y)", "y = Identity(x)")
    with pytest.raises(ops.ValidationError, match="no output of the model holds floats"):
        ops.Model.load(path)([[1, 0, 2]], argmax=True)


@WAYS
@pytest.mark.driver
@pytest.mark.parametrize("is_built_in", [False, True])
@pytest.mark.parametrize("on_device", [False, True])
def test_labels_never_come_from_nan(tmp_path, options, is_built_in, on_device):
    ending = {"after": "y = ArgMax<axis=1>(s)", "output": "int64"} if is_built_in else {}
    model = ops.Model.load(convolutional(tmp_path, 2, **ending))
    options = {**options, "argmax": not is_built_in, "on_device": on_device}
    x, expected = SCAN.copy(), np.asarray(model(SCAN, **options))
    x[1, 1, 39, 29] = np.nan
    for _ in range(2):
        with pytest.raises(ops.ValidationError, match="NaN or infinity in the input"):
            np.asarray(model(x, **options))
        assert_same_bits(np.asarray(model(SCAN, **options)), expected)


@WAYS
def test_labels_from_nan_spoil_only_their_own_tensor(model, options):
    x = SCAN.copy()
    x[0, 0, 0, 0] = np.nan
    spoilt, sound = (model(each, argmax=True, on_device=True, **options) for each in (x, SCAN))
    assert_same_bits(sound.numpy(), model(SCAN, argmax=True, **options))
    with pytest.raises(ops.ValidationError, match="NaN"):
        ops.sum(spoilt != 0).numpy()


@WAYS
def test_labels_from_nan_never_reach_out(model, options):
    x, out = SCAN.copy(), np.full((2, 40, 30), 77, np.uint8)
    x[1, 0, 20, 20] = np.nan
    with pytest.raises(ops.ValidationError, match="NaN"):
        model(x, argmax=True, out=out, **options)
    assert out[1, 20, 20] == 77
    with pytest.raises(ops.ValidationError, match="NaN"):
        model(x, argmax=True, lazy=True, **options).compute()


def test_the_least_of_nan_is_no_label_either(tmp_path):
    path = convolutional(tmp_path, 2, after="y = ArgMin<axis=1>(s)", output="int64")
    with pytest.raises(ops.ValidationError, match="NaN"):
        ops.Model.load(path)(np.full_like(SCAN, np.nan))


def test_the_spare_windows_of_a_batch_find_no_fault(tmp_path):
    """The network divides by each window's largest value, which is NaN for a blank one."""
    body = (
        "m = GlobalMaxPool(x) s = Div(x, m) a = ArgMax<axis=1>(s) f = Cast<to=1>(a) y = Mul(x, f)"
    )
    model = ops.Model.load(save(tmp_path / "n.onnx", "(float[n,2,h,w] x) => (float[] y)", body))
    y = model(np.abs(SCAN[:1, :, :24, :24]), window=8, overlap=0)
    assert np.isfinite(y).all()
    assert y.any()


@WAYS
@pytest.mark.parametrize("after", ["y = Softmax<axis=1>(s)", "y = Abs(s)"], ids=["nan", "infinity"])
def test_an_overflow_of_float16_is_named_as_the_likely_cause(tmp_path, options, after):
    model = ops.Model.load(convolutional(tmp_path, 2, after=after), precision="float16")
    with pytest.raises(ops.ValidationError, match="set precision to float32"):
        model(np.sign(SCAN) * 6e4, argmax=True, **options)


@WAYS
@pytest.mark.parametrize("argmax", [False, True])
def test_from_and_into_each_kind_of_array(model, tmp_path, options, argmax):
    expected = model(SCAN, argmax=argmax, **options)
    shape, dtype = expected.shape, expected.dtype
    np.save(tmp_path / "scan.npy", SCAN)
    for src, out in [
        (
            np.load(tmp_path / "scan.npy", "r"),
            np.lib.format.open_memmap(tmp_path / "o", "w+", dtype, shape),
        ),
        (
            zarr.array(SCAN, chunks=(1, 1, 7, 16)),
            zarr.empty(shape, dtype=dtype, chunks=[5] * len(shape)),
        ),
        (np.asfortranarray(SCAN, ">f4"), np.empty(shape, dtype.newbyteorder(">"), "F")),
        (dask.array.from_array(SCAN, 9), ops.Tensor.empty(ops.TensorInfo(shape, dtype))),
    ]:
        assert model(src, argmax=argmax, out=out, **options) is out
        np.testing.assert_array_equal(out, expected)


def test_a_stored_scan_is_read_once_in_slabs_of_whole_chunks(model):
    stored = Stored(SCAN[:1], (1, 1, 10, 16))
    assert_same_bits(model(stored, window=8), model(SCAN[:1], window=8))
    assert [(rows.start, rows.stop) for _, _, rows, _ in stored.reads] == [(0, 20), (20, 40)]


@WAYS
def test_out_may_not_be_the_input(tmp_path, options):
    model = ops.Model.load(convolutional(tmp_path, 2, classes=2))
    for x in SCAN.copy(), ops.Tensor.from_numpy(SCAN):
        with pytest.raises(ops.ValidationError, match="shares its memory"):
            model(x, out=x, **options)


@pytest.mark.parametrize("options", [{}, {"argmax": True}, {"on_device": True}])
def test_a_fixed_batch_of_one_takes_scans_in_turn(tmp_path, options):
    path = convolutional(tmp_path, 2, batch=1)
    expected = np.concatenate([oracle(path)(each[None]) for each in SCAN])
    expected = expected.argmax(1) if options.get("argmax") else expected
    for src in SCAN, ops.Tensor.from_numpy(SCAN):
        np.testing.assert_allclose(ops.Model.load(path)(src, **options), expected, atol=1e-5)


def test_results_that_cannot_be_stacked_are_refused(tmp_path):
    signature, body = "(float[1,2,h,w] x) => (float[] y)", "y = ReduceMax<keepdims=0>(x)"
    with pytest.raises(ops.ValidationError, match="cannot be stacked"):
        ops.Model.load(save(tmp_path / "net.onnx", signature, body))(SCAN)


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("y = Conv<pads=[1,1,1,1]>(x, k)", {"window": 4, "overlap": 0.5, "mirror": 1}),
        ("y = Conv<pads=[1,1,1,1]>(x, k)", {"window": (4, 32), "argmax": True}),
        ("y = ConvTranspose<strides=[3,3]>(x, up)", {"window": 4}),
        ("y = Conv<strides=[2,2]>(x, k)", {"window": 5}),
        ("y = Softmax<axis=0>(x)", {"window": 6}),
        ("y = Conv(x, k)", {"argmax": True}),
    ],
)
def test_a_lazy_result_has_the_same_bits(tmp_path, body, options):
    signature = "(float[n,2,h,w] x) => (float[] y)"
    model = ops.Model.load(
        save(tmp_path / "n.onnx", signature, body, k=(3, 2, 3, 3), up=(2, 1, 3, 3))
    )
    stored = Stored(SCAN)
    scan = dask.array.from_array(stored, (1, 1, 7, 11), meta=SCAN[:0])
    lazy = model(scan, lazy=True, **options)
    assert not stored.reads
    assert lazy.npartitions > 1 or "window" not in options
    assert_same_bits(lazy.compute(), model(SCAN, **options))


def test_on_a_cluster_of_processes(tmp_path):
    model = ops.Model.load(convolutional(tmp_path, 3, 1, classes=9, features=4))
    scan, options = random(1, 1, 40, 30, 9), {"window": 6, "overlap": 0.5, "argmax": True}
    stored = zarr.create_array(tmp_path / "scan.zarr", data=scan, chunks=(1, 1, 10, 10, 9))
    lazy = model(dask.array.from_zarr(stored), lazy=True, **options)
    with distributed.Client(**LOCAL_CLUSTER):
        assert_same_bits(lazy.compute(), model(scan, **options))


@WAYS
def test_a_dask_input_may_use_the_device_itself(model, options):
    padded = ops.pad(dask.array.from_array(SCAN, 20), 0)
    assert_same_bits(model(padded, **options), model(SCAN, **options))


def test_threads_share_a_model(model):
    calls = [{"window": 8}, {"window": 6, "argmax": True}, {}] * 4
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda options: model(SCAN, **options), calls))
    assert all(map(np.array_equal, results, (model(SCAN, **options) for options in calls)))


def test_the_bar_counts_windows(model, capsys):
    assert_same_bits(
        model(SCAN, window=8, mirror=0, progress=True), model(SCAN, window=8, mirror=0)
    )
    assert "140/140" in capsys.readouterr().err


INTERRUPT = """
import signal, sys, threading, time, numpy as np, wgpu_ops as ops
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
model, scan = ops.Model.load(sys.argv[1]), np.broadcast_to(np.float32(1), (1, 2, 40_000, 64, 64))
expected = model(scan[:, :, :64], window=32, argmax=True)
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
began = time.monotonic()
try:
    model(scan, window=32, overlap=0.75, argmax=True)
except KeyboardInterrupt:
    print(time.monotonic() - began - 0.5)
assert np.array_equal(model(scan[:, :, :64], window=32, argmax=True), expected)
"""


@pytest.mark.driver
def test_ctrl_c_answers_within_a_second(tmp_path):
    result = run_python("-c", INTERRUPT, convolutional(tmp_path, 3))
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) < 1


@pytest.mark.parametrize("after", ["m = Greater(s, half)", "p = Sigmoid(s) m = Round(p)"])
def test_a_models_own_threshold_makes_no_mask_of_nan(tmp_path, after):
    body = f"s = Conv(x, k) {after} y = Cast<to=2>(m)"
    constants = {"k": (1, 2, 1, 1), "half": np.float32(0.5)}
    path = save(tmp_path / "net.onnx", "(float[n,2,h,w] x) => (uint8[] y)", body, **constants)
    model, x = ops.Model.load(path), SCAN.copy()
    assert_same_bits(model(x), oracle(path)(x))
    x[0, 0, 3, 3] = np.nan
    with pytest.raises(ops.ValidationError, match="scores are NaN"):
        model(x)


@WAYS
def test_scores_that_all_overflow_downwards_give_no_labels_either(tmp_path, options):
    path = convolutional(tmp_path, 2, after="a = Abs(s) y = Neg(a)")
    with pytest.raises(ops.ValidationError, match="set precision to float32"):
        ops.Model.load(path, precision="float16")(np.sign(SCAN) * 6e4, argmax=True, **options)


def test_a_result_is_never_the_input_itself(tmp_path):
    path = save(tmp_path / "net.onnx", "(float[n,2,h,w] x) => (y)", "y = Identity(x)")
    y = ops.Model.load(path)(x := ops.Tensor.from_numpy(SCAN), on_device=True)
    assert_same_bits(y.numpy(), SCAN)
    y.write(0 * SCAN)
    assert_same_bits(x.numpy(), SCAN)


def test_weights_that_a_run_replaces_go_whole_to_every_window(tmp_path):
    signature, k = "(float[n,2,h,w] x, float[1,2,3,3] k) => (y)", random(1, 2, 3, 3)
    model = ops.Model.load(save(tmp_path / "n.onnx", signature, "y = Conv(x, k)", k=k))
    options = {"window": 8, "mirror": 0}
    negated = model.run({"x": SCAN, "k": -k}, **options)["y"]
    np.testing.assert_allclose(negated, -model(SCAN, **options), atol=1e-5)
