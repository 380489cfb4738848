"""The standard steps of bioimage.io packages, beside bioimageio.core."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.files.commands import run
from tests.microscopy.images import level, ome_zarr
from tests.microscopy.packages import (
    CYX,
    IMAGE,
    SHRINK,
    YX,
    ZSCORE,
    described,
    described_in_0_4,
    in_core,
    package,
    predicted,
    step,
    unet,
)


def assert_agrees_with_core(folder, twin=None):
    expected = in_core(twin or folder, IMAGE)
    np.testing.assert_allclose(predicted(folder, IMAGE), expected, rtol=2e-5, atol=2e-5)
    ops.Pipeline.load(folder)(ome_zarr("in.zarr", IMAGE[0])).save("out.zarr")
    np.testing.assert_allclose(level("out.zarr"), expected[0], rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [ZSCORE],
        [step("zero_mean_unit_variance", axes=CYX)],
        [step("zero_mean_unit_variance", axes=["x"])],
        [step("zero_mean_unit_variance")],
        [step("fixed_zero_mean_unit_variance", mean=100.0, std=20.0)],
        [step("fixed_zero_mean_unit_variance", mean=[9.0, 5.0], std=[2.0, 4.0], axis="channel")],
        [step("scale_range", axes=YX, min_percentile=1.0, max_percentile=99.8)],
        [step("scale_range", axes=CYX)],
        [step("scale_linear", gain=[2.0, 3.0], offset=1.0, axis="channel")],
        [step("clip", min=200.0, max=600.0), ZSCORE],
        [SHRINK, step("scale_range", axes=YX, max_percentile=99.0), step("sigmoid"), ZSCORE],
        [ZSCORE, step("clip", max_percentile=80.0, axes=YX)],
        [step("binarize", threshold=400.0), ZSCORE],
        [step("clip", min_percentile=10.0, max_percentile=80.0, axes=YX)],
        [step("binarize", threshold=400.0), step("clip", max=0.5)],
        [SHRINK, step("sigmoid")],
        [SHRINK, step("softmax")],
        [SHRINK, step("softmax", axis="x")],
    ],
    ids=lambda steps: "+".join(each["id"] for each in steps),
)
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_step_agrees_with_core(steps, place):
    # core cannot pool all axes of an output, and around an Identity the place makes no difference.
    twin = package(described(before=steps), folder="twin")
    assert_agrees_with_core(package(described(**{place: steps})), twin)


@pytest.mark.parametrize(
    "steps",
    [
        [step("sigmoid"), step("scale_range", axes=YX, max_percentile=90.0)],
        [step("binarize", threshold=0.25)],
        [step("clip", min=0.0, max=9.0), step("ensure_dtype", dtype="uint8")],
    ],
    ids=lambda steps: steps[-1]["id"],
)
def test_steps_after_a_network_agree_with_core(steps):
    assert_agrees_with_core(unet(before=[ZSCORE], after=steps))


def test_a_reference_is_the_input_before_its_steps():  # as the specification says, unlike core
    by_input = step("scale_range", reference_tensor="raw", axes=CYX)
    expected = (IMAGE * 0.002 - 1 - IMAGE.min()) / np.ptp(IMAGE)
    for before, after in ([SHRINK, by_input], []), ([SHRINK], [by_input]):
        folder = package(described(before, after))
        run(f"{folder} {ome_zarr('in.zarr', IMAGE[0])} -o out.zarr")
        for found in predicted(folder, IMAGE)[0], level("out.zarr"):
            np.testing.assert_allclose(found, expected[0], 1e-5)


@pytest.mark.parametrize(
    "before",
    [
        step("zero_mean_unit_variance", mode="per_sample", axes="xy"),
        step("zero_mean_unit_variance", mode="fixed", axes="cxy", mean=3.0, std=2.0),
        step("scale_range", mode="per_sample", axes="cyx", min_percentile=5.0),
        step("clip", min=200.0, max=600.0),
        SHRINK,
    ],
    ids=lambda each: each["id"],
)
def test_format_0_4_agrees_with_core(before):
    assert_agrees_with_core(
        package(described_in_0_4([before], [step("clip", min=-9.0, max=9.0), step("sigmoid")]))
    )


def test_an_outputs_steps_in_format_0_4_need_no_axes():  # without which core cannot load them
    folder = package(described_in_0_4([], [step("scale_linear", gain=2.0)]))
    np.testing.assert_array_equal(predicted(folder, IMAGE), 2 * IMAGE)
    restored = step("scale_mean_variance", mode="per_sample", reference_tensor="raw")
    folder = package(described_in_0_4([], [restored]), "y = Add(x, x)")
    np.testing.assert_allclose(predicted(folder, IMAGE), IMAGE, rtol=1e-4)


def test_steps_that_core_cannot_run_follow_the_specification():
    folder = package(described([step("binarize", threshold=[200, 600], axis="channel"), SHRINK]))
    expected = (IMAGE > [[[200]], [[600]]]) * 0.002 - 1
    np.testing.assert_allclose(predicted(folder, IMAGE), expected, 1e-6)
    folder = package(described([step("zero_mean_unit_variance", eps=0.1)]))
    expected = (IMAGE - IMAGE.mean()) / (IMAGE.std() + 0.1)
    np.testing.assert_allclose(predicted(folder, IMAGE), expected, atol=1e-6)
    folder = unet(after=[step("scale_mean_variance", reference_tensor="raw", axes=YX)])
    run(f"{folder} {ome_zarr('in.zarr', IMAGE[0])} -o out.zarr")
    for scores in predicted(folder, IMAGE)[0], level("out.zarr"):
        np.testing.assert_allclose(scores.mean((1, 2)), IMAGE[0].mean((1, 2)), 1e-5)
        np.testing.assert_allclose(scores.std((1, 2)), IMAGE[0].std((1, 2)), 1e-5)


def test_format_0_4_has_numbers_for_each_channel():  # which core does not run
    before = [
        step("scale_linear", axes="xy", gain=[2, 3], offset=[0, 1]),
        step("zero_mean_unit_variance", axes="xy", mean=[10, 20], std=[2, 4]),
    ]
    expected = np.stack([(IMAGE[:, 0] * 2.0 - 10) / 2, (IMAGE[:, 1] * 3.0 - 19) / 4], 1)
    np.testing.assert_allclose(predicted(package(described_in_0_4(before)), IMAGE), expected, 1e-5)
