"""What has been released keeps working: names, arguments, and the tuner's file."""

import json
from dataclasses import replace

import pytest

import wgpu_ops as ops
from tests.conv_cases import case, check, check_quantised
from tests.released import interface
from tests.support import ROOT, chosen_adapter, dispatches, random
from wgpu_backend.adapter import MatrixShape
from wgpu_ops.conv.tuning.choose import kernels_by_name
from wgpu_ops.conv.tuning.winners import Winners

INTERFACE = json.loads((ROOT / "tests/data/interface-0.1.0.json").read_bytes())
TUNING = json.loads((ROOT / "tests/data/tuning-version-1.json").read_bytes())
# CHANGELOG.md has the upgrade step for each.
CHANGED_DEFAULTS = {
    ("NnUNet.load", "precision"): "'auto'",
    ("Model.load", "precision"): "None",
    ("InferenceSession", "precision"): "None",
}


@pytest.mark.quick
def test_every_call_that_could_be_made_still_can():
    today = interface()
    for name, released in INTERFACE.items():
        current = {each[0]: each for each in today[name]}
        for position, (parameter, kind, default) in enumerate(released):
            _, own_kind, own_default = current.pop(parameter)
            assert own_kind == kind, (name, parameter)
            assert CHANGED_DEFAULTS.get((name, parameter), default) == own_default, (
                name,
                parameter,
            )
            assert kind == "KEYWORD_ONLY" or today[name][position][0] == parameter, name
        assert all(default is not None for _, _, default in current.values()), name


@pytest.mark.quick
def test_every_kernel_that_could_be_stored_is_known():
    assert set(TUNING["winners"].values()) <= set(kernels_by_name(MatrixShape(16, 16, 16, 32)))


@pytest.mark.runtime
@pytest.mark.parametrize(
    ("layer", "limits"),
    [
        (case((1, 9, 8, 2), 3, 4, padding=1), None),
        (
            case((1, 5, 7, 6, 4), 2, 4, groups=4, dtype="f2", stride=(1, 2, 1), dilation=(2, 1, 1)),
            None,
        ),
        (case((1, 3, 4, 6), 2, 4, transposed=True, stride=(1, 3), layout="NCHW"), None),
        (case((1, 7, 6, 4), 2, 4, dtype="i1"), None),
        (case((1, 9, 8, 2), 3, 4, dtype="u2", fast_math=True), None),
        (case((1, 9, 8, 3), 3, 4), {"max_loop_iterations": 999}),
    ],
    ids=str,
)
def test_a_released_tuning_file_is_obeyed(layer, limits, tmp_path, monkeypatch, caplog):
    def kernels():
        plan = (check_quantised if layer.dtype == "i1" else check)(
            layer, ops.Device(chosen_adapter(), limits)
        )
        return {str(dict(step.shader.constants).get("tile")) for step in dispatches(plan)}

    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path))
    assert "registers-64-16-8" not in kernels()
    adapter = chosen_adapter()
    here = {**TUNING, "adapter": str(adapter), "driver": adapter.driver}
    Winners(adapter).path.write_text(json.dumps(here))
    assert "registers-64-16-8" in kernels()
    assert caplog.text == ""


@pytest.mark.quick
def test_a_tuning_file_keeps_its_name_and_its_header(tmp_path, monkeypatch):
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path))
    name = "llvmpipe (LLVM 15.0.6, 256 bits)"
    adapter = ops.Adapter(name, "software", "Vulkan", TUNING["driver"], frozenset(), {})
    (tmp_path / "tuning-llvmpipe-LLVM-15-0-6-256-bits-Vulkan.json").write_text(json.dumps(TUNING))
    assert Winners(adapter).kernels == TUNING["winners"]
    assert Winners(replace(adapter, runtime="dawn")).path.name.endswith("-Vulkan-dawn.json")


def test_profiles_keep_the_operators_names(device):
    class Mine(ops.Pad):
        pass

    image, mine = random(1, 4, 4, 2), Mine()
    mine.configure(ops.Tensor.from_numpy(image), None, ops.PadInfo(1))
    with device.profile() as profile:
        mine.run()
        ops.correlate(image[0], random(3, 3, 1))
        ops.dequantize(ops.quantize(image, ops.Quantization(1), "int8"))
        (
            ops.prelu(image, 0.5),
            ops.avg_pool2d(image, "global"),
            ops.matmul(image, image.swapaxes(2, 3)),
        )
    assert isinstance(profile, ops.Profile)
    assert [run.name for run in profile.operators] == [
        *("Mine", "correlate", "Quantize", "Dequantize", "PRelu", "Pool2d", "MatMul")
    ]
    assert [run.steps[0].name for run in profile.operators[2:4]] == ["quantize"] * 2
