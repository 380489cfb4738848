"""Host arrays that no buffer can hold."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_ops as ops
from tests import reference, systems
from tests.conv_cases import FLOAT16_TOLERANCE, TOLERANCE, case
from tests.pad_cases import MODES, SCIPY_MODES, numpy_pad
from tests.scatter_cases import FUNCTIONS, one_after_another, random_indices, values
from tests.support import (
    SMALL_BUFFER,
    Stored,
    assert_same_bits,
    random,
    random_bits,
    run_python,
    spying_on,
)
from wgpu_backend.limits import Limits
from wgpu_ops.conv.correlate import check_correlation
from wgpu_ops.core.tensor import Storage
from wgpu_ops.host.slabs import choose_slab
from wgpu_ops.host.sources import info_of
from wgpu_ops.padding.windows import padded_window


@pytest.mark.quick
@pytest.mark.parametrize("mode", MODES)
def test_every_window_of_a_padded_axis(mode):
    for size in range(1, 6):
        axis = np.arange(1, size + 1)
        padded = numpy_pad(axis, 14, mode)
        for start, end in itertools.combinations(range(len(padded) + 1), 2):
            window = padded_window(mode, size, start - 14, end - 14)
            read = np.concatenate([axis[part] for part in window.reads])
            assert len(read) <= end - start + (mode == "reflect")
            assert_same_bits(numpy_pad(read, window.margins, mode), padded[start:end])


@pytest.mark.parametrize(
    "large",
    [
        case((40, 5, 6, 3), 3, 4, padding=1, activation="relu"),
        case((1, 61, 47, 3), (3, 2), 4, stride=(2, 3), dilation=(2, 1), padding="same"),
        case((2, 40, 33, 2), 3, 4, stride=3, padding=(5, 0), rounding="ceil", layout="NCHW"),
        case((1, 13, 14, 15, 2), 3, 4, padding=1, dtype="u2", layout="NCDHW"),
        case((1, 50, 41, 4), 3, 4, groups=4, padding=1, dtype="f2"),
        case((1, 2, 2, 4), 1, 4, padding=30),
        case((1, 900, 2, 4), 1, 4, stride=450),
        case((1, 21, 19, 3), 3, 4, transposed=True, stride=2, padding=1, output_padding=1),
        case((1, 21, 19, 3), 2, 4, transposed=True, stride=(5, 1), dilation=(1, 3), layout="NCHW"),
        case((1, 6, 7, 8, 2), 2, 4, transposed=True, stride=2, dtype="f2"),
    ],
    ids=str,
)
def test_convolutions(small, large):
    arrays, rank = large.arrays(), len(large.kernel)
    function = getattr(ops, f"conv{'_transpose' * large.is_transposed}{rank}d")
    oracle = reference.convolve_transposed if large.is_transposed else reference.convolve
    actual = function(*arrays, **large.options, device=small)
    expected = oracle(*arrays, **large.options)
    assert max(actual.nbytes, arrays[0].nbytes) > SMALL_BUFFER
    tolerance = FLOAT16_TOLERANCE if large.dtype == "f2" else TOLERANCE
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@settings(max_examples=40)
@given(st.data(), st.sampled_from(MODES), st.sampled_from(["u1", "f4", "c16"]))
def test_pad(small, data, mode, dtype):
    shape = data.draw(st.sampled_from([(9000,), (3,), (70, 90), (2, 3000), (20, 21, 22)]))
    most = {1: 20000, 2: 100, 3: 12}[len(shape)]
    amounts = [data.draw(st.tuples(*[st.integers(-(n // 2), most)] * 2)) for n in shape]
    array = random_bits(shape, dtype)
    actual = ops.pad(array, amounts, mode, 1, device=small)
    assert_same_bits(actual, numpy_pad(array, amounts, mode, 1))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("shape", "taps"), [((70, 91), (4, 3)), ((2, 40, 41), (5, 1, 2))])
def test_correlate(small, shape, taps, mode):
    array, kernel = random_bits(shape, "u1"), np.round(3 * random(*taps))
    expected = scipy.ndimage.correlate(array, kernel, np.float32, SCIPY_MODES[mode], 7)
    np.testing.assert_array_equal(ops.correlate(array, kernel, mode, 7, device=small), expected)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("shape", "batch", "length", "negative"),
    [
        pytest.param((5,), (3000,), 1, "skip", id="many tuples"),
        pytest.param((60, 70), (9, 200), 2, "wrap", id="a large dst"),
        pytest.param((3, 2500), (7,), 1, "skip", id="large blocks"),
    ],
)
def test_scatter(small, shape, batch, length, negative, function):
    src, indices = values(shape, "f4", function), random_indices(shape, batch, length)
    updates = values((*batch, *shape[length:]), "f4", function, seed=1)
    options = {"negative": negative, "skip_invalid": True, "device": small}
    actual = ops.scatter(src, updates, indices, function, **options)
    assert_same_bits(actual, one_after_another(src, updates, indices, function, negative))


def test_histogram_of_a_tuple_of_large_arrays(small):
    rows, columns = random_bits((90, 90), "u1") % 50, np.arange(90, dtype=np.uint64)
    expected = np.zeros((50, 90), np.int32)
    np.add.at(expected, (rows, columns), 1)
    counts = ops.scatter(None, 1, (rows, columns), "add", shape=(50, 90), device=small)
    assert_same_bits(counts, expected)


def test_large_host_updates_into_a_tensor(small):
    counts = ops.Tensor.from_numpy(np.int32([5, 5]), device=small)
    more = ops.scatter(counts, 1, np.ones(9000, int), "add")
    assert ops.scatter(counts, 1, np.zeros(9000, int), "add", out=counts) is counts
    assert (more.numpy().tolist(), counts.numpy().tolist()) == ([5, 9005], [9005, 5])


def test_a_tuple_of_stored_indices_is_read_in_parts(small):
    indices = Stored(np.arange(9000) % 3)
    options = {"shape": (3, 2), "skip_invalid": True, "device": small}
    assert ops.scatter(None, 1, (indices, 1), "add", **options).tolist() == [[0, 3000]] * 3
    assert max(indices.array[box].nbytes for box in indices.reads) <= SMALL_BUFFER


@pytest.mark.parametrize("chunks", [(20, 24), (7, 70), (60, 35)])
def test_slabs_follow_the_chunks(small, chunks):
    src = Stored(random(60, 70), chunks)
    assert_same_bits(ops.pad(src, 0, device=small), src.array)
    for box in src.reads:
        for part, chunk in zip(box, chunks, strict=True):
            is_within_a_chunk = part.start // chunk == (part.stop - 1) // chunk
            assert part.start % chunk == 0 or is_within_a_chunk


@pytest.mark.parametrize(
    ("call", "chunks", "passes"),
    [
        (lambda src, on: ops.argmax(src, -1, dtype="u1", device=on), (8, 8, 2), 1),
        (lambda src, on: ops.permute(src, (1, 2, 0), device=on), (8, 8, 2), 1),
        (lambda src, on: ops.mean(src, 0, device=on), (1, 40, 2), 5),
    ],
)
def test_layers_decode_a_chunk_as_seldom_as_a_buffer_allows(small, call, chunks, passes):
    src = Stored(random(48, 40, 2), chunks)
    call(src, small)
    touched = sum(
        math.prod(
            len({n // step for n in range(size)[part]})
            for size, step, part in zip(src.shape, chunks, box, strict=True)
        )
        for box in src.reads
    )
    assert touched <= passes * math.prod(src.shape) // math.prod(chunks)


def test_many_arrays_are_joined_whole(small):
    frames = [Stored(random(1, 8, 8, seed=seed)) for seed in range(100)]
    assert_same_bits(ops.cat(frames, device=small), np.concatenate([f.array for f in frames]))
    assert {sum(frame.array[box].size > 0 for box in frame.reads) for frame in frames} == {1}


def test_large_weights_alone_do_not_change_the_layer_that_the_tuner_knows(device):
    with mock.patch("wgpu_ops.host.evaluate.slab_bytes", return_value=999), device.profile() as run:
        ops.conv2d(random(1, 4, 4, 8), random(3, 3, 8, 8), stride=2)
    assert run.operators[0].shapes.startswith("float32[1,4,4,8]")


def test_large_chunks_are_read_one_at_a_time(monkeypatch):
    monkeypatch.setattr("wgpu_ops.host.sources.LARGE_CHUNK_BYTES", 99)
    src = Stored(image := random(60, 50), (16, 32))
    assert_same_bits(ops.pad(src, [(-17, 0), (0, -3)], progress=True), image[17:, :-3])
    assert [(rows.start, rows.stop) for rows, _ in src.reads[::2]] == [(17, 32), (32, 48), (48, 60)]


@pytest.mark.parametrize(
    "call",
    [
        lambda huge: ops.scatter(huge(2**22, 2**22), 1, ops.Tensor.from_numpy([0])),
        lambda huge: ops.pad(huge(2**44), (0, 1 - 2**44), out=ops.Tensor.from_numpy(random(1))),
        lambda huge: ops.conv2d(random(1, 1, 1, 1), huge(1, 1, 2**20, 2**20)),
        lambda huge: ops.conv2d(huge(1, 1, 1, 2**20), huge(1, 1, 2**20, 2**20)),
        lambda huge: ops.correlate(random(60, 50), huge(2**20, 2**20).array),
        lambda huge: ops.scatter(None, 1, np.broadcast_to(0, 2**36), "add", shape=2**55),
    ],
)
def test_huge_operands_are_refused_before_they_are_read(call):
    def huge(*shape):
        made.append(Stored(np.broadcast_to(np.float32(1), shape)))
        return made[-1]

    made = []
    with pytest.raises((ops.ValidationError, ops.OutOfMemoryError)):
        call(huge)
    assert not any(each.reads for each in made)


@pytest.mark.parametrize(
    ("stride", "padding", "expected"),
    [(2**30, 2**30 - 3, [0, 4, 0]), (2**30 + 9, 2**30 - 4, [0, 0, 0]), (2**31 - 1, 0, [1, 0])],
)
def test_a_last_window_may_end_beyond_the_largest_padded_size(stride, padding, expected):
    src = np.float32([1, 2, 3, 4, 5]).reshape(1, 1, 5, 1)
    options = {"stride": (1, stride), "padding": (0, padding), "rounding": "ceil"}
    for progress in False, True:
        assert ops.conv2d(src, [[[[1]]]], **options, progress=progress).ravel().tolist() == expected


def test_what_all_slabs_share_goes_up_once_and_a_tensor_stays_up(small):
    rows, weight = random(2000, 8), random(8, 8)
    tensor = ops.Tensor.from_numpy(weight, device=small)
    for operand, extra in (weight, weight.nbytes), (tensor, 0):
        with (
            mock.patch.object(Storage, "write", autospec=True, side_effect=Storage.write) as write,
            mock.patch.object(ops.Tensor, "numpy", side_effect=AssertionError),
        ):
            actual = ops.linear(rows, operand, device=small)
        assert sum(len(call.args[1]) for call in write.call_args_list) == rows.nbytes + extra
        np.testing.assert_allclose(actual, rows @ weight.T, atol=1e-5)


def test_a_matrix_of_two_slabs_goes_up_once(device):
    rows, matrix = random(200, 64), random(64, 64)
    with (
        mock.patch("wgpu_ops.host.evaluate.slab_bytes", return_value=matrix.nbytes // 2),
        mock.patch("wgpu_ops.host.slabs.slab_bytes", return_value=matrix.nbytes // 2),
        mock.patch("wgpu_ops.host.slabs.ROOMY_BYTES", 0),
        mock.patch.object(Storage, "write", autospec=True, side_effect=Storage.write) as write,
    ):
        actual = ops.matmul(rows, matrix)
    sizes = [len(call.args[1]) for call in write.call_args_list]
    assert len(sizes) > 2
    assert sum(sizes) == rows.nbytes + matrix.nbytes
    np.testing.assert_allclose(actual, rows @ matrix, atol=1e-4)


def test_slabs_fit_where_the_middle_one_reads_nothing(small):
    src = random(1, 1, 9000, 1)
    actual = ops.conv2d(src, [[[[1]]]], stride=9, padding=[(0, 0), (0, 18000)], device=small)
    assert_same_bits(actual.ravel(), np.pad(src.ravel()[::9], (0, 2000)))


def test_progress_has_steps_when_only_the_work_is_large(capsys):
    device = ops.Device(limits={"max-work-per-submission": 2**16})
    ops.conv2d(random(1, 64, 64, 8), random(3, 3, 8, 8), padding=1, progress=True, device=device)
    steps = 8 if device.adapter.kind == "discrete" else 64
    assert f"{steps}/{steps}" in capsys.readouterr().err


@pytest.mark.quick
def test_a_little_more_halo_is_taken_to_spare_a_copy():
    volume, device = np.broadcast_to(np.float32(0), (256, 512, 512)), mock.Mock()
    device.adapter.kind, device._manager.limits = "discrete", Limits()
    inputs = {"array": volume, "kernel": np.zeros((3, 3, 3), "f4")}
    op = check_correlation({name: info_of(each) for name, each in inputs.items()}, ("edge", 0))
    assert choose_slab(op, inputs, volume, device, progress=False) == (32, 512, 512)


def test_slabs_of_a_volume_have_little_halo():
    device = ops.Device(limits={"max-buffer-size": 2**20})
    volume = np.ones((40, 512, 512), np.float32)  # of which a buffer holds one plane
    with spying_on("write_buffer") as write:
        assert np.all(ops.correlate(volume, np.ones((3, 3, 3)), device=device) == 27)
    assert 1 < sum(call.args[3].nbytes for call in write.call_args_list) / volume.nbytes < 1.3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda on: ops.conv2d(random(1, 9, 9, 64), random(1, 1, 64, 64), device=on),
            "weights of.*float16",
        ),
        (
            lambda on: ops.conv2d(random(1, 99, 99, 1), random(2, 2, 1, 1), dilation=50, device=on),
            "one position of the result needs 10,404 bytes",
        ),
    ],
)
def test_what_cannot_be_cut_is_refused_before_allocating(small, call, cause):
    before = small._manager.pool.peak_lent_bytes
    with spying_on("create_buffer") as create, pytest.raises(ops.ValidationError, match=cause):
        call(small)
    assert (create.called, small._manager.pool.peak_lent_bytes) == (False, before)


def test_a_result_too_large_for_the_host_suggests_a_memmap():
    with pytest.raises(ops.OutOfMemoryError, match="memmap"):
        ops.pad([1], 2**55)


# 2.25 GiB in files: more than a buffer of lavapipe. Mapped pages are the system's cache, not ours.
MEASURE_HOST_MEMORY = """
import re, sys, threading, time, pathlib, numpy as np, wgpu_ops as ops
def own_bytes():
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\\s*(\\d+)", status)))
def watch():
    while True:
        samples.append(own_bytes())
        time.sleep(0.002)
shape = (576, 1024, 1024)
src, out = (np.memmap(name, "f4", "w+", shape=shape) for name in ("src", "out"))
plane = np.arange(2**20, dtype="f4").reshape(shape[1:]) % 251
for z in range(len(src)):
    src[z] = plane + z
ops.pad([1], 1)
samples = [own_bytes()]
threading.Thread(target=watch, daemon=True).start()
{call}
print((max(samples) - samples[0]) // 2**20)
assert all(np.array_equal(out[z], {expected}) for z in range(len(out)))
"""


@pytest.mark.large
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("ops.pad(src, (1, -1), 'wrap', out=out)", "np.roll(src[z - 1], 1, (0, 1))"),
        (
            "ops.correlate(src, [[[2]], [[0]], [[1]]], 'wrap', out=out)",
            "2 * src[z - 1] + src[z - 575]",
        ),
        (
            "shape = (1, 2, 288, 1024, 1024)\n"
            "swap = np.float32([0, 1, 1, 0]).reshape(2, 2, 1, 1, 1)\n"
            "ops.conv3d(src.reshape(shape), swap, layout='NCDHW', out=out.reshape(shape))",
            "src[z - 288]",
        ),
        (
            "ops.scatter(src, src, np.arange(576)[::-1], 'add', out=out)",
            "src[z] + src[575 - z]",
        ),
    ],
    ids=["pad", "correlate", "conv3d", "scatter"],
)
@systems.measures_memory
def test_host_memory_stays_under_512_mib(tmp_path, call, expected):
    program = MEASURE_HOST_MEMORY.format(call=call, expected=expected)
    result = run_python("-c", program, cwd=tmp_path)
    for file in tmp_path.iterdir():
        file.unlink()
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 512
