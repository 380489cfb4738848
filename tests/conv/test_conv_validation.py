"""What convolution refuses: alike in `validate`, `configure` and the functions."""

import dataclasses
import inspect

import numpy as np
import pytest

import wgpu_ops as ops

pytestmark = pytest.mark.quick

QUANTISED = ops.TensorInfo((1, 8, 8, 3), "uint8", ops.Quantization(0.5))


def info(*shape, dtype="float32"):
    return ops.TensorInfo(shape, dtype)


VALID = {
    2: {"src": info(1, 8, 8, 3), "weights": info(3, 3, 3, 4), "bias": info(4), "dst": None},
    3: {"src": info(1, 8, 8, 8, 3), "weights": info(3, 3, 3, 3, 4), "bias": info(4), "dst": None},
}
OPERATORS = {2: (ops.DirectConv2d, ops.conv2d), 3: (ops.DirectConv3d, ops.conv3d)}

IN_BOTH_RANKS = [
    ({"src": None}, "src is None"),
    ({"weights": None}, "weights is None"),
    ({"bias": info(4, dtype="int32")}, "bias is int32; expected float32"),
    ({"bias": info(5)}, "bias has shape (5,); expected (4,)"),
    ({"bias": info(1, 4)}, "bias has shape (1, 4)"),
    ({"bias": info()}, "bias has shape ()"),
    ({"stride": 0}, "stride is 0"),
    ({"stride": -1}, "stride is -1"),
    ({"stride": 1.5}, "stride is 1.5"),
    ({"stride": True}, "stride is True"),
    ({"stride": "1"}, "stride is '1'"),
    ({"stride": None}, "stride is None"),
    ({"stride": 2**31}, "stride is 2147483648"),
    ({"stride": (1, 1, 1, 1)}, "height, width)"),
    ({"dilation": 0}, "dilation is 0"),
    ({"dilation": -2}, "dilation is -2"),
    ({"dilation": 4}, "is 9 when dilated, larger than the padded input's 8"),
    ({"padding": -1}, "padding is -1"),
    ({"padding": 0.5}, "padding is 0.5"),
    ({"padding": "full"}, "padding is 'full'"),
    ({"padding": (1, 1, 1, 1)}, "(before, after) pair"),
    ({"padding": 2**30}, "the most is 2,147,483,647"),
    ({"rounding": "round"}, "expected 'floor' or 'ceil'"),
    ({"activation": "relu; evil()"}, "activation is 'relu; evil()'"),
    ({"activation": ["relu"]}, "activation is ['relu']"),
    ({"weights_layout": "HHIO"}, "weights_layout is 'HHIO'"),
    ({"weights_layout": 4}, "weights_layout is 4"),
    ({"groups": 0}, "groups is 0"),
    ({"groups": 2}, "does not divide the 3 input channels"),
    ({"groups": 3}, "does not divide the 4 output channels"),
    ({"activation": ops.Activation("elu", "1")}, "a is '1'"),
    ({"activation": ops.Activation("linear", 1, np.inf)}, "b is inf"),
    ({"activation": ops.Activation("lu_bounded_relu", -1, 1)}, "a is the upper bound"),
    ({"dst_quantization": ops.Quantization(1)}, "dst_quantization"),
    ({"fast_math": "no"}, "fast_math is 'no'"),
]
REJECTIONS = [
    *((rank, *row) for rank in (2, 3) for row in IN_BOTH_RANKS),
    (2, {"src": info(1, 8, 8, 3, dtype="float64")}, ".astype('float32')"),
    (2, {"src": info(1, 8, 8, 3, dtype="int32")}, "src is int32"),
    (2, {"src": QUANTISED}, "src is quantised"),
    (2, {"src": info(8, 8, 3)}, "expected the 4 axes NHWC"),
    (2, {"weights": info(3, 3, 3, 4, dtype="float16")}, "src is float32 but weights is float16"),
    (2, {"src": info(1, 8, 8, 3, dtype="float16")}, "types don't mix"),
    (2, {"weights": info(3, 3, 3, 6), "bias": None, "groups": 3}, "1 in each of 3 groups"),
    (2, {"weights": info(3, 3, 2, 4)}, "has 3 channels as NHWC, but weights (3, 3, 2, 4) expect 2"),
    (2, {"weights": info(1, 3, 3, 3, 4)}, "expected the 4 axes HWIO"),
    (2, {"weights": info(9, 3, 3, 4)}, "height is 9, larger than the padded input's 8"),
    (2, {"weights": info(3, 0, 3, 4)}, "width is 0"),
    (2, {"dst": info(1, 8, 8, 4)}, "the result is TensorInfo((1, 6, 6, 4), 'float32')"),
    (2, {"dst": info(1, 6, 6, 4, dtype="float16")}, "dst is float16; expected float32"),
    (2, {"stride": (1, 0)}, "stride is (1, 0)"),
    (2, {"padding": ((1, 2, 3), 1)}, "padding is"),
    (2, {"padding": ((1, -1), 1)}, "padding is"),
    (2, {"layout": "NDHWC"}, "expected 'NHWC' or 'NCHW'"),
    (2, {"layout": "NCHW"}, "set layout or weights_layout"),
    (3, {"src": info(1, 8, 8, 8, 3, dtype="float64")}, "src is float64"),
    (3, {"src": info(1, 8, 8, 3)}, "expected the 5 axes NDHWC"),
    (3, {"weights": info(3, 3, 3, 3, 4, dtype="int8")}, "weights is int8"),
    (3, {"weights": info(3, 3, 3, 2, 4)}, "has 3 channels"),
    (3, {"weights": info(1, 3, 3, 3, 3, 4)}, "expected the 5 axes DHWIO"),
    (3, {"weights": info(9, 3, 3, 3, 4)}, "depth is 9"),
    (3, {"weights": info(3, 3, 11, 3, 4), "padding": 1}, "width is 11"),
    (3, {"dst": info(1, 6, 6, 6, 5)}, "dst is"),
    (3, {"dst": info(1, 6, 6, 7, 4)}, "dst is"),
    (3, {"dst": info(1, 6, 6, 6, 4, dtype="int32")}, "dst is"),
    (3, {"stride": (1, 1)}, "each of (depth, height, width)"),
    (3, {"layout": "NHWC"}, "expected 'NDHWC' or 'NCDHW'"),
]


@pytest.mark.parametrize(("rank", "change", "cause"), REJECTIONS)
def test_rejection(rank, change, cause):
    operator, function = OPERATORS[rank]
    operands = {name: change.get(name, valid) for name, valid in VALID[rank].items()}
    options = {name: value for name, value in change.items() if name not in operands}

    status = operator.validate(*operands.values(), ops.ConvInfo(**options))
    assert not status
    assert status.message.startswith(f"{operator.__name__}: ")
    assert cause in status.message

    with pytest.raises(ops.ValidationError) as raised:
        operator().configure(*operands.values(), ops.ConvInfo(**options))
    assert str(raised.value) == status.message

    if operands.pop("dst") is None and QUANTISED not in operands.values():
        arrays = [each and np.zeros(each.shape, each.dtype) for each in operands.values()]
        with pytest.raises(ValueError, match=operator.__name__) as raised:
            function(*arrays, **options)
        assert str(raised.value) == status.message


@pytest.mark.parametrize(
    ("rank", "change", "options"),
    [
        (2, {}, {}),
        (2, {"dst": info(1, 6, 6, 4)}, {"fast_math": True}),
        (2, {}, {"stride": np.int64(2), "padding": np.array([[1, 2], [0, 1]]), "dilation": [1, 2]}),
        # ACL refuses these.
        (
            2,
            {"src": info(1, 3, 8, 8), "weights": info(4, 3, 2, 7)},
            {"layout": "NCHW", "stride": 4},
        ),
        (3, {}, {"activation": "relu", "dilation": 2}),
    ],
)
def test_acceptance(rank, change, options):
    operands = {**VALID[rank], **change}
    status = OPERATORS[rank][0].validate(**operands, info=ops.ConvInfo(**options))
    assert (bool(status), status.message) == (True, "")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"src": np.zeros((1, 8, 8, 3), np.float32)}, "Tensor.from_numpy"),
        ({"info": {"stride": 2}}, "expected a ConvInfo"),
        ({"device": "cuda"}, "expected a Device"),
    ],
)
def test_validate_answers_arguments_of_the_wrong_kind(change, cause):
    assert cause in ops.DirectConv2d.validate(**{**VALID[2], **change}).message


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (ops.conv2d, ops.ConvInfo),
        (ops.conv3d, ops.ConvInfo),
        (ops.conv_transpose2d, ops.ConvTransposeInfo),
        (ops.conv_transpose3d, ops.ConvTransposeInfo),
    ],
)
def test_functions_spell_out_the_options(function, options):
    parameters = inspect.signature(function).parameters.values()
    keywords = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    shared = {"out": None, "progress": False, "device": None}
    assert keywords == {**dataclasses.asdict(options()), **shared}
