"""The ways in: files as tools leave them, bytes, a ModelProto and `InferenceSession`."""

import numpy as np
import onnx
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import agreeing_model, onnx_runtime, onnxruntime, save
from tests.reference import relative_error
from tests.support import random
from tests.systems import makes_links

X = random(2, 3, 6, 6)


@pytest.fixture
def path(tmp_path):
    signature = "(float[n, 3, 6, ?] x) => (float[n, 4, ?, ?] y, int64[n, 1, ?, ?] label)"
    body = "c = Conv(x, w) y = Relu(c) label = ArgMax<axis=1>(c)"
    return save(tmp_path / "net.onnx", signature, body, w=(4, 3, 3, 3))


def with_external_weights(path, location):
    model = onnx.load(path)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("convert", [bytes, bytearray, onnx.load_model_from_string])
def test_a_model_in_memory(convert, path):
    given = convert(path.read_bytes())
    assert ops.Model.validate(given)
    expected = ops.Model.load(path).run({"x": X})["y"]
    assert np.array_equal(ops.Model.load(given).run({"x": X})["y"], expected)
    assert given == convert(path.read_bytes())


@pytest.mark.quick
def test_what_is_no_model_names_its_cause(path):
    assert "from_torch" in ops.Model.validate(object()).message
    assert "not an ONNX model" in ops.Model.validate(b"").message
    contents = with_external_weights(path, "weights").read_bytes()
    assert "give the model's path" in ops.Model.validate(contents).message


@makes_links
def test_links_into_a_cache(path, tmp_path):
    expected = onnx_runtime(path, {"x": X})[0]
    with_external_weights(path, "net.onnx_data")
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for name, file, blob in ("net.onnx", path, "1f"), ("net.onnx_data", tmp_path / "weights", "2e"):
        file.rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    model = ops.Model.load(snapshot / "net.onnx")
    assert relative_error(model.run({"x": X})["y"], expected) < 1e-6

    (blobs / "2e").rename(tmp_path / "elsewhere")
    (blobs / "2e").symlink_to(tmp_path / "elsewhere")
    assert "leads out of its folder" in ops.Model.validate(snapshot / "net.onnx").message


@pytest.mark.quick
@pytest.mark.parametrize("location", ["../weights", "..\\weights", "{}/weights"])
def test_weights_outside_the_folder_are_refused(location, path, tmp_path):
    with_external_weights(path, location.format(tmp_path))
    (tmp_path / "inner").mkdir()
    moved = path.rename(tmp_path / "inner/net.onnx")
    assert "leads out of its folder" in ops.Model.validate(moved).message


def test_nodes_may_come_in_any_order_but_a_cycle(tmp_path):
    path, signature = tmp_path / "net.onnx", "(float[3] x) => (float[3] y)"
    agreeing_model(save(path, signature, "y = Neg(b) b = Relu(a) a = Sin(x)"))
    save(path, signature, "y = Neg(b) b = Relu(a) a = Add(x, b)")
    assert "depends on itself" in ops.Model.validate(path).message


def test_onnx_runtimes_float16_converter(path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    y = ops.Model.load(model).run({"x": X})["y"]
    assert y.dtype == np.float32
    assert relative_error(y, onnx_runtime(path, {"x": X})[0]) < 2e-3


def test_a_session_answers_as_onnx_runtimes(path):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"character": "a\nß\n字"})
    arguments = model.SerializeToString(), onnxruntime.SessionOptions(), ["CPUExecutionProvider"]
    ours, theirs = ops.InferenceSession(*arguments), onnxruntime.InferenceSession(*arguments)

    def described(session):
        sides = session.get_inputs(), session.get_outputs()
        meta = session.get_modelmeta()
        names = "producer_name", "graph_name", "description", "custom_metadata_map"
        listed = [[(x.name, x.type, x.shape[:2]) for x in side] for side in sides]
        return listed, [getattr(meta, name) for name in names]

    assert described(ours) == described(theirs)
    assert ours.get_inputs()[0].shape == theirs.get_inputs()[0].shape
    assert ours.get_providers() == ["WgpuOpsExecutionProvider"]
    for names in None, [], ["label"], ["label", "y"]:
        pairs = zip(ours.run(names, {"x": X}), theirs.run(names, {"x": X}), strict=True)
        for actual, expected in pairs:
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
    for names in ["z"], "y":
        with pytest.raises(ops.ValidationError, match="output_names is"):
            ours.run(names, {"x": X})
