"""The life of an operator: configure, run, replace."""

import pickle
import typing

import numpy as np
import pytest

import wgpu_ops as ops
from tests import reference
from tests.support import random, spying_on
from wgpu_backend.commands import Dispatch

pytestmark = pytest.mark.runtime

SRC, WEIGHTS, BIAS = random(1, 6, 6, 3), random(3, 3, 3, 3), random(3)
SAME = ops.ConvInfo(padding="same")
tensor = ops.Tensor.from_numpy


def assert_is_convolution(dst, src=SRC, weights=WEIGHTS, bias=None):
    expected = reference.convolve(src, weights, bias, padding="same")
    assert reference.relative_error(np.asarray(dst), expected) <= 1e-5


def configured(src, weights, bias=None, dst=None):
    conv = ops.DirectConv2d()
    conv.configure(src, weights, bias, dst, SAME)
    return conv


def test_run_overwrites_one_dst():
    src = tensor(SRC)
    conv = configured(src, tensor(WEIGHTS), tensor(BIAS))
    dst = conv.run()
    assert_is_convolution(dst, bias=BIAS)
    src.write(-SRC)
    assert conv.run() is dst
    assert_is_convolution(dst, -SRC, bias=BIAS)


def test_tensors_may_be_filled_after_configure():
    arrays = SRC, WEIGHTS, BIAS
    tensors = [ops.Tensor.empty(ops.TensorInfo(array.shape, array.dtype)) for array in arrays]
    dst = ops.Tensor.empty(tensors[0].info)
    conv = configured(*tensors, dst)
    for each, array in zip(tensors, arrays, strict=True):
        each.write(array)
    assert conv.run() is dst
    assert_is_convolution(dst, bias=BIAS)


def test_configured_on_descriptions():
    src, weights = tensor(SRC), tensor(WEIGHTS)
    conv = configured(src.info, weights.info, dst=src.info)
    assert_is_convolution(conv.run(src=src, weights=weights))
    with pytest.raises(ops.ValidationError, match=r"call run\(weights=tensor\)"):
        conv.run(src=src)


@pytest.mark.parametrize("name", ["src", "weights", "bias"])
def test_a_replacement_lasts_one_call(name):
    arrays = {"src": SRC, "weights": WEIGHTS, "bias": BIAS}
    conv = configured(*map(tensor, arrays.values()))
    conv.run()
    other = conv.run(**{name: tensor(-arrays[name])}, dst=tensor(SRC))
    assert_is_convolution(conv.run(), **arrays)
    assert_is_convolution(other, **{**arrays, name: -arrays[name]})


def test_weights_are_repacked_when_and_only_when_they_change(device):
    weights = tensor(WEIGHTS)
    conv = configured(tensor(SRC), weights)

    def repacks():
        device.synchronize()
        with spying_on("submit") as submit:
            conv.run()
            device.synchronize()
        return list(map(type, submit.call_args.args[1])).count(Dispatch) > 1

    assert [repacks(), repacks()] == [True, False]
    weights.reshape(-1).write(2 * WEIGHTS.ravel())
    assert [repacks(), repacks()] == [True, False]
    assert_is_convolution(conv.run(), weights=2 * WEIGHTS)

    negate = -np.eye(3, dtype=np.float32).reshape(1, 1, 3, 3)
    configured(tensor(WEIGHTS), tensor(negate), dst=weights).run()
    assert [repacks(), repacks()] == [True, False]
    assert_is_convolution(conv.run(), weights=-WEIGHTS)


@pytest.mark.parametrize("size", [6, 400], ids=["small writes", "staged writes"])
def test_calls_take_effect_in_program_order(size):
    frames = [random(1, size, size, 3, seed=seed) for seed in range(4)]
    src = tensor(frames[0])
    conv = configured(src, tensor(WEIGHTS))
    results = []
    for frame in frames:
        src.write(frame)
        results.append(conv.run(dst=ops.Tensor.empty(src.info)))
    for result, frame in zip(results, frames, strict=True):
        assert_is_convolution(result, frame)


def test_run_only_enqueues_and_batches(device):
    conv = configured(tensor(SRC), tensor(WEIGHTS))
    conv.run()
    device.synchronize()
    with spying_on("submit") as submit, spying_on("create_bind_group") as bind:
        for _ in range(50):
            conv.run()
        assert not submit.called
        device.synchronize()
    assert (submit.call_count, bind.call_count) == (1, 0)


def test_functions_return_fresh_results_of_the_kind_of_src():
    first = ops.conv2d(tensor(SRC), WEIGHTS, padding="same")
    second = ops.conv2d(tensor(-SRC), WEIGHTS, padding="same")
    assert type(first) is ops.Tensor
    assert type(ops.conv2d(SRC, tensor(WEIGHTS))) is np.ndarray
    assert_is_convolution(first)
    assert_is_convolution(second, -SRC)


def test_dropped_tensors_outlive_their_queued_work():
    result, expected = tensor(SRC), SRC
    for seed in range(6):
        weights = random(3, 3, 3, 3, seed=seed)
        result = ops.conv2d(result, weights, padding="same")
        expected = reference.convolve(expected, weights, padding="same")
    assert reference.relative_error(result.numpy(), expected) <= 1e-5


@pytest.mark.quick
def test_run_before_configure():
    with pytest.raises(ops.ValidationError, match=r"DirectConv3d: call configure\(\)"):
        ops.DirectConv3d().run()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("src", lambda: tensor(random(1, 6, 7, 3)), "was configured as"),
        ("dst", lambda: tensor(SRC.astype(np.int32)), "was configured as"),
        ("src", lambda: SRC, "takes Tensors"),
        ("bias", lambda: tensor(BIAS), r"configure\(\) had none"),
        ("src", lambda: tensor(SRC, device=ops.Device()), "src is on another device"),
    ],
)
def test_bad_replacement_changes_nothing(name, value, cause):
    conv = configured(tensor(SRC), tensor(WEIGHTS))
    dst = conv.run()
    with pytest.raises(ops.ValidationError, match=cause):
        conv.run(**{name: value()})
    assert_is_convolution(dst)


@pytest.mark.quick
def test_arguments_that_an_operator_lacks_are_type_errors():
    info = ops.TensorInfo(SRC.shape, SRC.dtype)
    assert pickle.loads(pickle.dumps(ops.Pad.run)) is ops.Pad.run
    assert [*typing.get_type_hints(ops.Pad.run)] == ["src", "dst", "return"]
    assert ops.Softmax.validate(info=ops.SoftmaxInfo(0), src=info)
    for call in (
        lambda: ops.Softmax().run(weights=None),
        lambda: ops.Softmax().run(None),
        lambda: ops.Softmax.validate(info, weights=None),
        lambda: ops.DirectConv2d.validate(info),
    ):
        with pytest.raises(TypeError):
            call()


def test_failed_configure_keeps_the_last_good_one():
    conv = configured(tensor(SRC), tensor(WEIGHTS))
    with pytest.raises(ops.ValidationError):
        conv.configure(tensor(SRC), tensor(BIAS))
    assert_is_convolution(conv.run())


def test_dst_may_not_alias_an_input():
    src, weights = tensor(SRC), tensor(WEIGHTS)
    view = src.reshape(src.shape)
    assert "shares its memory" in ops.DirectConv2d.validate(src, weights, None, view, SAME).message
    conv = configured(src, weights)
    with pytest.raises(ops.ValidationError, match="shares its memory with src"):
        conv.run(src=conv.run())


def test_inputs_may_alias_each_other():
    both = tensor(WEIGHTS)
    assert_is_convolution(ops.conv2d(both, both, padding="same"), WEIGHTS)


def test_tensors_from_another_device(device):
    other = ops.Device()
    src, weights = tensor(SRC, device=other), tensor(WEIGHTS)
    cause = "weights is on another device than src"
    assert cause in ops.DirectConv2d.validate(src, weights).message
    with pytest.raises(ops.ValidationError, match=cause):
        ops.conv2d(src, weights)
    with pytest.raises(ops.ValidationError, match="src is on another device than the operator"):
        ops.DirectConv2d(device=device).configure(src, weights)
    assert ops.conv2d(src, WEIGHTS).device is other
