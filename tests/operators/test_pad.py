"""Pad, against `numpy.pad` bit for bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_ops as ops
from tests import systems
from tests.pad_cases import MODES, check, numpy_pad
from tests.support import assert_same_bits, random_bits, run_python, spying_on

DTYPES = ["?", "u1", "i1", "i2", "f2", "u4", "f4", "i8", "f8", "c8", "c16"]
each_mode = pytest.mark.parametrize("mode", MODES)


@pytest.mark.driver
@each_mode
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_mode_and_type(device, mode, dtype):
    check((3, 5, 37), dtype, ((0, 0), (2, 7), (3, 2)), mode, device)


@each_mode
@pytest.mark.parametrize(
    ("shape", "dtype", "amounts"),
    [
        pytest.param((2, 9, 11, 3), "u1", (0, 0, 2, 3, 3, 1, 0, 0), id="rgb"),
        pytest.param((2, 9, 11, 8), "f4", (0, 0, 2, 3, 3, 1, 0, 0), id="whole vectors"),
        pytest.param((9, 7, 2), "u1", (1, 1, 0, 0, 0, 1), id="rows shorter than a vector"),
        pytest.param((2,) * 8, "f4", (1, 0, 0, 1) * 4, id="rank 8"),
        pytest.param((3, 1, 4), "f4", (11, 20, 5, 5, 40, 9), id="many periods"),
        pytest.param((9, 9, 30), "u1", (-2, 12, 3, -11, -33, 40), id="crops into the padding"),
        pytest.param((5, 7), "u1", (0, 0, 0, 0), id="nothing"),
        pytest.param((5, 7), "f4", (-2, -3, 1, 1), id="cropped to nothing"),
        pytest.param((0, 7), "f4", (0, 0, 1, 1), id="empty batch"),
        pytest.param((3,), "u1", (1, 1), id="less than a vector"),
    ],
)
def test_awkward_shapes(device, shape, dtype, amounts, mode):
    check(shape, dtype, np.reshape(amounts, (-1, 2)), mode, device)


@pytest.mark.parametrize(
    ("src", "amounts", "mode", "expected"),
    [
        ([1, 2], (2, 0), "reflect", [1, 2, 1, 2]),
        ([5], (2, 2), "reflect", [5] * 5),
        ([0, 1, 2, 3, 4], (-4, 4), "reflect", [4, 3, 2, 1, 0]),
        ([0, 1, 2, 3, 4], (-1, 2), "constant", [1, 2, 3, 4, 0, 0]),
        ([[], []], 1, "constant", [[0, 0]] * 4),
        (7, 3, "edge", 7),
        ([[1, 2]], {-1: (1, 0), 0: 1}, "edge", [[1, 1, 2]] * 3),
    ],
)
def test_known_answers(src, amounts, mode, expected):
    assert ops.pad(src, amounts, mode).tolist() == expected


@pytest.mark.parametrize(
    "amounts", [2, (2,), (1, 2), [[1, 2]], [[1], [2]], np.uint8([[1, 2], [0, 3]])]
)
def test_numpys_forms_of_padding(amounts):
    array = random_bits((3, 4), "f4")
    assert_same_bits(ops.pad(array, amounts), np.pad(array, np.asarray(amounts, int)))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f4", -0.0),
        ("f4", 0.1),
        ("f4", 10**20),
        ("f4", np.uint32(0x7FC01234).view("f4")),
        ("f2", -np.inf),
        ("f8", 1e300),
        ("c16", 2.5),
        ("u8", 2**64 - 1),
        ("i8", -(2**62) - 1),
        ("i1", -128.0),
        ("?", True),
    ],
)
def test_constant_keeps_its_bits(dtype, value):
    expected = np.full(7, value, dtype)
    expected[2:5] = 0
    assert_same_bits(ops.pad(expected[2:5], 2, value=value), expected)


@pytest.mark.parametrize(
    ("value", "level"), [(0, 100), (1, 102), (0.25, 101), (-0.25, 99), (-50, 0)]
)
def test_constant_is_quantised(value, level):
    src = ops.Tensor.from_numpy(np.uint8([7]), ops.Quantization(0.5, 100))
    dst = ops.pad(src, 1, value=value)
    assert (dst.numpy().tolist(), dst.info.quantization) == (
        [level, 7, level],
        src.info.quantization,
    )


def test_constant_of_a_wide_quantised_type_is_exact():
    src = ops.Tensor.from_numpy(np.int32([7]), ops.Quantization(1))
    assert ops.pad(src, (0, 1), value=2**24 + 1).numpy().tolist() == [7, 2**24 + 1]


@each_mode
@pytest.mark.parametrize(
    ("shape", "dtype", "amounts"),
    [
        ((5003,), "u1", (7001, 6000)),
        ((41, 7, 9), "f4", ((50, 3), (1, 1), (2, 2))),
        ((3, 700, 4), "f4", ((1, 1), (5, 5), (0, 0))),
        ((300, 90), "i2", ((-3, 2), (-40, -47))),
    ],
)
def test_tensors_larger_than_a_binding(shape, dtype, amounts, mode):
    limits = {"max-storage-buffer-binding-size": 1024, "min-storage-buffer-offset-alignment": 256}
    assert len(check(shape, dtype, amounts, mode, ops.Device(limits=limits)).steps) > 1


@pytest.mark.parametrize(
    "limits", [{"max-compute-workgroups-per-dimension": 2}, {"max-work-per-submission": 2**16}]
)
def test_small_grids_and_short_submissions(limits):
    assert len(check((4194239,), "f4", 1, "constant", ops.Device(limits=limits)).steps) > 1


def test_many_sizes_compile_a_handful_of_shaders():
    device = ops.Device()
    with spying_on("create_pipeline") as compilations:
        for size in range(1, 101):
            check((size, 101 - size), "f4", size % 5 + 1, "reflect", device)
    assert compilations.call_count <= 3


@st.composite
def cases(draw):
    shape = draw(st.lists(st.integers(1, 12), min_size=1, max_size=4))
    amounts = []
    for size in shape:
        before = draw(st.integers(-size, 14))
        amounts.append(
            draw(st.just((0, 0)) | st.tuples(st.just(before), st.integers(-size - before, 14)))
        )
    return tuple(shape), draw(st.sampled_from(DTYPES)), amounts, draw(st.sampled_from(MODES))


@settings(max_examples=120)
@given(cases(), st.sampled_from([None, 256, 2000]))
def test_any_case_matches_numpy(drawn, binding):
    limits = {"max-storage-buffer-binding-size": binding}
    check(*drawn, ops.Device(limits=limits) if binding else ops.default_device())


@pytest.mark.parametrize(
    ("src", "dst", "info", "cause"),
    [
        (None, None, ops.PadInfo(1), "src is None"),
        (((3,), "f4"), None, 1, "expected a PadInfo"),
        (((3,), "f4"), None, ops.PadInfo(1, "mirror"), "mode is 'mirror'"),
        (((3,), "f4"), None, ops.PadInfo([(1, 1)] * 2), "each of the 1 axes"),
        (((3, 3, 3), "f4"), None, ops.PadInfo((1, 2, 3)), "each of the 3 axes"),
        (((3, 3), "f4"), None, ops.PadInfo([(1, 2), 3]), "padding is"),
        (((3,), "f4"), None, ops.PadInfo(1.0), "padding is 1.0"),
        (((3,), "f4"), None, ops.PadInfo({1: 1}), "padding is {1: 1}"),
        (((3,), "f4"), None, ops.PadInfo(-2), "crops more than the 3 of axis 0"),
        (((2, 0), "f4"), None, ops.PadInfo(1, "wrap"), "axis 1 is empty"),
        (((3,), "f4"), None, ops.PadInfo(2**40), "the most is"),
        (((3,), "f4"), None, ops.PadInfo((2**40, -(2**40))), "before it crops"),
        (((3,), "u1"), None, ops.PadInfo(1, value=256), "uint8 cannot hold"),
        (((3,), "u8"), None, ops.PadInfo(1, value=-1), "uint64 cannot hold"),
        (((3,), "i4"), None, ops.PadInfo(1, value=0.5), "int32 cannot hold"),
        (((3,), "i4"), None, ops.PadInfo(1, value=np.nan), "int32 cannot hold"),
        (((3,), "?"), None, ops.PadInfo(1, value=2), "bool cannot hold"),
        (((3,), "f2"), None, ops.PadInfo(1, value=1e5), "float16 cannot hold"),
        (((3,), "f4"), None, ops.PadInfo(1, value=(1, 2)), "expected one number"),
        (((3,), "f4"), None, ops.PadInfo(1, value="0"), "value is a str"),
        (((3,), "u1", ops.Quantization(0.5)), None, ops.PadInfo(1, value=128), "quantised"),
        (((3, 2), "i1", ops.Quantization([1, 2])), None, ops.PadInfo({0: 1}, value=1), "only be 0"),
        (((1, 2), "i1", ops.Quantization([1, 2])), None, ops.PadInfo(1), "axis 1, which cannot"),
        (((3,), "f4"), ((4,), "f4"), ops.PadInfo(1), "the result is TensorInfo((5,)"),
        (((3,), "f4"), ((5,), "i4"), ops.PadInfo(1), "dst is"),
        (((3,), "u1", ops.Quantization(0.5)), ((5,), "u1"), ops.PadInfo(1), "dst is"),
    ],
)
def test_rejection_leaves_dst_untouched(src, dst, info, cause):
    src = src and ops.TensorInfo(*src)
    before = dst and random_bits(*dst)
    dst = dst and ops.Tensor.from_numpy(before)
    status = ops.Pad.validate(src, dst, info)
    assert cause in status.message
    with pytest.raises(ops.ValidationError) as raised:
        ops.Pad().configure(src, dst, info)
    assert str(raised.value) == status.message
    if dst is not None:
        assert_same_bits(dst.numpy(), before)


@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "dtype", "amounts", "mode"),
    [
        ((33554432,), "f4", (0, 1), "constant"),
        ((2**26 + 5,), "f4", (9, 3), "wrap"),
        ((65536 * 2**14 + 1,), "u1", (1, 1), "reflect"),
    ],
)
def test_past_128_mib(shape, dtype, amounts, mode):
    array = random_bits(shape, dtype)
    expected = numpy_pad(array, amounts, mode)
    for src in array, ops.Tensor.from_numpy(array):  # in slabs, and whole
        assert_same_bits(np.asarray(ops.pad(src, amounts, mode)), expected)


@pytest.mark.large
@systems.measures_memory
def test_memory_is_flat():
    program = """
import resource, numpy as np, wgpu_ops as ops
image = np.ones((3000, 4000, 3), "float32")
for call in range(100):
    ops.pad(image, 1)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    peaks = [int(line) for line in run_python("-c", program).stdout.split()]
    assert peaks[99] <= 1.2 * peaks[9]
