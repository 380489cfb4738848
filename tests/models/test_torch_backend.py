"""`torch.compile(backend="wgpu")` on small functions and modules, each against eager PyTorch."""

import copy
import gc
import itertools
import logging
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F  # noqa: N812

import wgpu_ops as ops
from tests.project.test_docs import blocks
from tests.support import ROOT, run_python
from wgpu_ops.core.tensor import Storage
from wgpu_ops.onnx.model import Model


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def notes(caplog):
    """A function that returns what has been said of PyTorch's share."""
    caplog.set_level(logging.WARNING)
    return lambda: [message for message in caplog.messages if "to PyTorch" in message]


@pytest.fixture
def runs():
    with mock.patch.object(Model, "run", autospec=True, side_effect=Model.run) as spy:
        yield spy


@pytest.fixture
def exports():
    with mock.patch("torch.onnx.export", side_effect=torch.onnx.export) as spy:
        yield spy


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="wgpu", dynamic=dynamic, options=options)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout()
    return nn.Sequential(*layers).eval()


def test_it_needs_no_import_and_no_compiler():
    program = """
import sys, torch
net, x = torch.nn.Linear(3, 2), torch.rand(4, 3)
with torch.inference_mode():
    torch.testing.assert_close(torch.compile(net, backend="wgpu")(x), net(x))
assert "wgpu_ops.onnx.runner" in sys.modules
"""
    result = run_python("-c", program, CXX="/none")
    assert result.returncode == 0, result.stderr
    assert not [line for line in result.stderr.splitlines() if "found no GPU" not in line]


def test_the_guides_examples_run(notes, runs):
    exec("".join(blocks(ROOT / "docs/pytorch.md", "py")), {})
    assert (runs.call_count, notes()) == (3, [])


def test_results_keep_their_structure_and_come_from_the_device(notes):
    net = network()

    def function(x, scale):
        y = net(x["image"])
        return {"scores": y * scale, "more": (y.argmax(1), [y > 0], None, 7)}

    given = {"image": torch.rand(2, 3, 8, 9)}, 3
    with ops.default_device().profile() as profile:
        assert_close(compiled(function)(*given), function(*given))
    assert "Conv" in str(profile)
    assert not notes()


def test_new_sizes_are_not_exported_again(exports, runs, notes):
    net = nn.Sequential(network(), nn.Upsample(scale_factor=2), nn.Flatten(2))
    fast = compiled(net)
    for size in (8, 9), (10, 12), (7, 15), (21, 6), (8, 9):
        x = torch.rand(2, 3, *size)
        assert_close(fast(x), net(x))
    assert (exports.call_count, runs.call_count, notes()) == (2, 5, [])


def test_an_export_is_kept_to_the_sizes_that_it_is_right_for():
    def function(x):
        return F.adaptive_avg_pool2d(x, 2) + 1

    fast = compiled(function, dynamic=True)
    for size in (4, 6), (8, 10), (5, 7):
        x = torch.rand(1, 3, *size)
        assert_close(fast(x), function(x))


def test_python_numbers_may_change(exports, notes):
    def function(x, step, slope, count):
        return F.leaky_relu(x, slope).repeat(count, 1) * step

    fast, x = compiled(function, dynamic=True), torch.randn(3, 4)
    for numbers in (0.5, 0.1, 2), (0.25, 0.1, 5), (0.125, 0.1, 6), (0.5, 0.3, 2):
        assert_close(fast(x, *numbers), function(x, *numbers))
    assert (exports.call_count, notes()) == (2, [])


def test_weights_are_uploaded_once_and_every_change_is_noticed(exports):
    net, x = network(), torch.rand(1, 3, 8, 8)
    fast = compiled(net)
    fast(x)
    with mock.patch.object(Storage, "write", autospec=True, side_effect=Storage.write) as uploads:
        fast(x)
    assert [call.args[1].nbytes for call in uploads.call_args_list] == [x.nbytes]
    for change in (
        lambda: net.load_state_dict(network().state_dict()),
        lambda: net[0].weight.data[1, 2].add_(1),
        lambda: net[1].running_var.numpy().fill(4),
        lambda: setattr(net[1], "bias", nn.Parameter(torch.ones(4))),
    ):
        before = fast(x)
        change()
        assert not torch.equal(net(x), before)
        assert_close(fast(x), net(x))
    assert exports.call_count == 1


def test_modules_of_one_class_keep_their_own_weights_while_they_exist(runs):
    first, second, x = network(), network(), torch.rand(1, 3, 8, 8)
    fast = compiled(lambda net, x: net(x))
    for _ in range(2):
        assert_close([fast(first, x), fast(second, x)], [first(x), second(x)])
    models = [weakref.ref(call.args[0]) for call in runs.call_args_list]
    assert models[0]() is models[2]() is not models[1]()
    runs.reset_mock()
    del second
    gc.collect()
    assert [model() is None for model in models[:2]] == [False, True]


def test_options(runs):
    net, x = network(), torch.rand(1, 3, 8, 8)
    with ops.Device() as device:
        result = compiled(net, precision="float16", fast_math=True, device=device)(x)
    (model, _) = runs.call_args.args
    assert (model.device, model._runner.tracer.options[:2]) == (device, ("float16", True))
    torch.testing.assert_close(result, net(x), rtol=5e-3, atol=5e-3)
    for options, message in ({"half": 1}, "no option 'half'"), ({"precision": 8}, "precision is 8"):
        with pytest.raises(Exception, match=message):
            compiled(net, **options)(x)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (torch.special.i0, "special_i0"),
        (lambda x: x.cummax(1).values, "cummax"),
        (lambda x: torch.fft.fft2(x).abs(), "fft_fft2"),
        (lambda x: (x.double() / 3).float(), "div"),
        (lambda x: F.avg_pool2d(x[None], 2, divisor_override=3), "avg_pool2d"),
    ],
    ids=["not exported", "with two results", "complex", "float64", "mistranslated"],
)
def test_an_unknown_operator_stays_in_pytorch_with_one_message(step, name, runs, notes):
    def function(x):
        return step(x.sin() + torch.ones(4)).cos()

    fast, x = compiled(function), torch.rand(3, 4)
    assert_close([fast(x), fast(x)], [function(x)] * 2)
    (note,) = notes()
    assert f"aten::{name}" in note
    assert not re.search("::(sin|ones)", note)
    assert runs.call_count == 4


def test_splits_and_the_statistics_of_a_batch_run_on_the_device(notes):
    def function(x):
        first, second = F.batch_norm(x, None, None, training=True).chunk(2, 1)
        return sum((first * second).split(2, 1)[1].unbind(1)) + x.split([1, 5], 1)[0][:, 0]

    fast = compiled(function)
    for x in torch.rand(2, 6, 5), torch.rand(3, 6, 7):
        assert_close(fast(x), function(x))
    assert not notes()


def test_a_convolution_without_bias_on_a_weights_data(notes):
    layer, x = nn.Conv3d(3, 2, 1), torch.rand(1, 2, 3, 4, 5)

    def function(x):
        return F.conv3d(x, layer.weight.data[:, :2])

    assert_close(compiled(function)(x), function(x))
    assert not notes()


def test_a_graph_without_inputs_needs_no_word(notes):
    assert compiled(lambda: torch.arange(3) * 2)().tolist() == [0, 2, 4]
    assert not notes()


def written_through_views(x):
    y = x.sin()
    torch.einsum("ii->i", y[:2, :2]).add_(1)
    y.type_as(x).mul_(2)
    return y


def fully_masked(x):
    is_seen = torch.ones(len(x), len(x), dtype=torch.bool).tril(-1) & (x[:, 0] < 2)
    bias = torch.zeros(is_seen.shape).masked_fill(~is_seen, -torch.inf)
    return [F.scaled_dot_product_attention(*[x[None, None]] * 3, mask) for mask in (is_seen, bias)]


WEIGHT = nn.Parameter(torch.ones(3, 4))


@pytest.mark.parametrize(
    ("function", "most_exports"),
    [
        (lambda x: x + torch.arange(len(x))[:, None], 2),
        (lambda x: x.sin().squeeze(0), 2),
        (lambda x: (x.sin(), WEIGHT[:2]), 2),
        (fully_masked, 2),
        (lambda x: x.sin() + int(x.shape[0] * 0.7), 3),
        (lambda x: x.sin().roll(len(x) // 2, 0), 5),
    ],
    ids=["positions", "squeeze", "view of a weight", "masks", "rounding", "roll"],
)
def test_everyday_code_runs_on_the_device_at_each_size(
    function, most_exports, exports, runs, notes
):
    fast = compiled(function)
    for size in 3, 90, 170:
        x = torch.rand(size, 4)
        assert_close(fast(x), function(x))
    assert (runs.call_count, notes()) == (3, [])
    assert exports.call_count <= most_exports


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x[None, None].sin(), scale_factor=0.7).sum(),
        lambda x: (x > 0.3) + (x < 0.1),
        lambda x: written_through_views(x.view(9, 10)),
    ],
    ids=["a scale beyond float32", "a sum of booleans", "writes through views"],
)
def test_what_onnx_means_otherwise_gets_pytorchs_answer(function):
    x = torch.rand(90)
    assert_close(compiled(function)(x), function(x))


@pytest.mark.parametrize("is_norm_first", [False, True])
def test_pytorchs_own_transformer_runs_on_the_device(is_norm_first, notes):
    options = {"batch_first": True, "norm_first": is_norm_first}
    layer = nn.TransformerEncoderLayer(
        8, 2, 12, activation="gelu" if is_norm_first else "relu", **options
    )
    x, is_padding = torch.rand(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    given = {"src_key_padding_mask": is_padding if is_norm_first else None}
    assert_close(compiled(layer.eval())(x, **given), layer(x, **given))
    assert not notes()


def test_threads_may_share_a_compiled_module():
    net = nn.Linear(4, 4)
    fast, inputs = torch.no_grad()(compiled(net)), [torch.rand(n, 4) for n in (2, 3, 5)]
    with ThreadPoolExecutor(3) as pool:
        assert_close([*pool.map(fast, inputs)], [*map(net, inputs)])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_forward_mode_gradients_come_from_pytorch():
    with forward_ad.dual_level():
        result = compiled(lambda x: x * 3)(forward_ad.make_dual(torch.ones(2), torch.ones(2)))
        assert forward_ad.unpack_dual(result).tangent.tolist() == [3, 3]


def test_a_split_graph_takes_new_sizes(runs):
    def function(x):
        y = F.avg_pool1d(x, 2)
        return torch.special.i0(y).reshape(-1, y.shape[1]).exp() / y.shape[1] ** 0.5

    fast = compiled(function, dynamic=True)
    for size in 8, 13:
        x = torch.rand(3, size)
        assert_close(fast(x), function(x))
    assert runs.call_count == 4


def test_data_that_the_device_refuses_gets_pytorchs_answer(notes):
    fast = compiled(lambda x, at: x[at] * 2)
    assert fast(torch.tensor([1, 2**40]), torch.tensor([1])).item() == 2**41
    assert "int64" in notes()[0]
    with pytest.raises(IndexError):
        fast(torch.tensor([1, 2]), torch.tensor([5]))


def test_an_index_that_pytorch_refuses_is_refused(notes):
    def function(x, rows, columns, picked, labels, places):
        found = F.embedding(rows, x) + x.gather(1, columns[None]).T + x.index_select(0, picked)
        return found + F.one_hot(labels, 3) + x.scatter_add(0, places.expand(3, 3), x)

    x, good, fast = (
        torch.rand(3, 3),
        [torch.tensor([2, 0, 1]) for _ in range(5)],
        compiled(function),
    )
    assert_close(fast(x, *good), function(x, *good))
    assert not notes()
    for at, bad in itertools.product(range(5), (-1, 3)):
        with pytest.raises((IndexError, RuntimeError), match=r"(?i)index|class values"):
            fast(x, *good[:at], torch.tensor([2, bad, 1]), *good[at + 1 :])


def test_gradients_come_from_pytorch_which_is_said_once(runs, notes):
    net, x = network(), torch.rand(1, 3, 8, 8)
    twin, fast = copy.deepcopy(net), compiled(net)
    with torch.enable_grad():
        for each in fast, fast, twin, twin:
            each(x).sum().backward()
    assert_close(net[0].weight.grad, twin[0].weight.grad)
    (note,) = notes()
    assert "needs gradients" in note
    assert not runs.called
    fast(x)
    assert runs.called


def test_gradients_reach_an_input_that_is_changed_in_place():
    weight, total = nn.Parameter(torch.ones(3)), torch.zeros(3)

    def function(total):
        total += weight * 2

    with torch.enable_grad():
        compiled(function)(total)
        total.sum().backward()
    assert weight.grad.tolist() == [2] * 3


def test_training_mode_draws_and_counts_as_pytorch_does(runs, notes):
    net, x = network(), torch.rand(2, 3, 8, 8)
    twin, fast = copy.deepcopy(net), compiled(net)
    for is_training in False, True, True, False:
        results = []
        for each in fast, twin:
            torch.manual_seed(1)
            results.append(each.train(is_training)(x))
        assert_close(*results)
        assert_close(net.state_dict(), twin.state_dict())
    assert ["training mode" in notes()[0], "generator" in notes()[1]] == [True, True]


def test_changes_in_place_and_views_reach_the_callers_tensors(runs):
    def function(x, y):
        x[1:] *= y.exp()
        z = y.sin()
        return x, x[0], y.t(), z, z[1]

    given, expected = ([torch.ones(3, 4), torch.ones(2, 4)] for _ in range(2))
    results, wanted = compiled(function)(*given), function(*expected)
    for number, (result, reference) in enumerate(zip(results, wanted, strict=True)):
        result += number
        reference += number
    assert_close((given, results), (expected, wanted))
    assert runs.call_count == 1


def test_overlapping_inputs_that_are_changed_run_in_pytorch():
    x = torch.ones(4)
    assert compiled(lambda x, y: x.mul_(3).sum() + y)(x, x[2:]).tolist() == [15, 15]


def test_results_have_pytorchs_strides():
    net, x = network(), torch.rand(2, 3, 8, 8)
    for function, given in (net, x.to(memory_format=torch.channels_last)), (lambda x: x.mT * 2, x):
        actual, expected = compiled(function)(given), function(given)
        assert_close(actual, expected)
        assert actual.stride() == expected.stride()


def test_a_switch_of_gradients_outlasts_the_call():
    def function(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        compiled(function)(torch.ones(2))
        assert not torch.is_grad_enabled()


def test_bfloat16_is_computed_in_float32(notes):
    net, x = network().bfloat16(), torch.rand(2, 3, 8, 8)
    actual = compiled(lambda x: net(x.bfloat16()) * 2)(x)
    torch.testing.assert_close(actual, (net.float()(x) * 2).bfloat16())
    assert not notes()


def test_autocast_stays_in_pytorch(notes):
    net, x = nn.Linear(3, 2), torch.rand(4, 3)
    with torch.autocast("cpu"):
        assert torch.equal(compiled(net)(x), net(x))
    assert "autocast" in notes()[0]
