"""Real networks in each form that ONNX Runtime's quantiser writes, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from monai.networks import nets

import wgpu_ops as ops
from benchmarks import architectures
from tests.graphs.test_quantized_models import EXACT, UINT8, Calibration, quantization
from tests.onnx_graphs import onnx_runtime, optimized_by_onnx_runtime, stages_of
from tests.support import random

NETWORKS = {
    "ResNet-18": (architectures.resnet18, (2, 3, 64, 64)),
    "MobileNetV2": (architectures.mobilenet_v2, (1, 3, 64, 64)),
    "BasicUNet": (lambda: nets.BasicUNet(3, 1, 3, (8, 8, 16, 16, 32, 8)), (1, 1, 32, 32, 32)),
    "ViT": (lambda: nets.ViT(3, (32, 32), 8, 64, 128, 2, 4, spatial_dims=2), (2, 3, 32, 32)),
}


def quantized(tmp_path, name, form):
    build, shape = NETWORKS[name]
    x, path = random(*shape), tmp_path / "net.onnx"
    network = architectures.untrained(build())
    architectures.export(network, x, path, dynamo=False, input_names=["x"])
    options = {"per_channel": True, "activation_type": UINT8, **EXACT}
    kind = quantization.QuantFormat[form.removesuffix(", optimised")]
    quantization.quantize_static(path, path, Calibration(x), kind, **options)
    if form.endswith("optimised"):
        optimized_by_onnx_runtime(path)
    return path, x


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "QDQ, optimised"])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_layer_differs_only_at_near_ties(tmp_path, name, form):
    """An untrained network magnifies a difference, so each layer gets ONNX Runtime's own input."""
    path, x = quantized(tmp_path, name, form)
    model = onnx.load(path)
    graph, names = model.graph, [each for node in model.graph.node for each in node.output]
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=each) for each in names)
    values = zip(names, onnx_runtime(model.SerializeToString(), {"x": x}), strict=True)
    expected = {each: value for each, value in values if value.dtype == np.uint8}
    del graph.output[:]
    for each, value in expected.items():
        graph.output.append(onnx.helper.make_tensor_value_info(each, onnx.TensorProto.UINT8, None))
        graph.input.append(
            onnx.helper.make_tensor_value_info(f"{each} given", onnx.TensorProto.UINT8, value.shape)
        )
    for node in graph.node:
        node.input[:] = [f"{each} given" if each in expected else each for each in node.input]
    given = {f"{each} given": value for each, value in expected.items()}
    actual = ops.Model.load(model).run({"x": x, **given})
    errors = {each: abs(actual[each].astype(int) - expected[each]).ravel() for each in expected}
    assert len(errors) > 20
    assert max(map(np.max, errors.values())) <= 1
    # ONNX Runtime's softmax cuts the inverse of its scale to an integer, such as 254.99998 to 254.
    exact = [each.output[0] for each in graph.node if each.op_type != "QLinearSoftmax"]
    assert np.concatenate([errors[each] for each in exact if each in errors]).mean() < 1e-3


def test_a_resnet_in_qdq_gives_what_onnx_runtime_does_on_integers(tmp_path):
    path, x = quantized(tmp_path, "ResNet-18", "QDQ")
    actual = (model := ops.Model.load(path))(x)
    assert "QLinearConv" in optimized_by_onnx_runtime(path)
    np.testing.assert_array_equal(actual, onnx_runtime(path, {"x": x})[0])
    assert len(stages_of(model)) <= 35  # for 21 layers, 8 additions and 2 poolings
