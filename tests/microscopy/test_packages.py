"""bioimage.io packages, beside bioimageio.core."""

import pickle
import shutil
import zipfile

import nibabel
import numpy as np
import onnx
import pytest
import tifffile

import wgpu_ops as ops
from tests.files.commands import run
from tests.microscopy.images import level, ome_zarr
from tests.microscopy.packages import (
    UNET,
    UNET_WEIGHTS,
    described,
    described_in_0_4,
    in_core,
    package,
    sha256,
    step,
    unet,
)
from tests.onnx_graphs import save
from tests.support import random
from wgpu_ops.cli import main

IMAGE = (np.abs(random(1, 2, 12, 16)) * [[[300]], [[900]]] + 50).astype(np.uint16)
YX, CYX = ["y", "x"], ["channel", "y", "x"]
ZSCORE = step("zero_mean_unit_variance", axes=YX)
SHRINK = step("scale_linear", gain=0.002, offset=-1.0)


def predicted(folder, array, **options):
    np.save("in.npy", array)
    ops.Pipeline.load(folder, **options)("in.npy").save("out.npy")
    return np.load("out.npy")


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
    # core lacks statistics of outputs, and around an Identity the place makes no difference.
    twin = package(described(before=steps), folder="twin")
    assert_agrees_with_core(package(described(**{place: steps})), twin)


@pytest.mark.parametrize(
    "steps",
    [
        [step("scale_range", reference_tensor="raw", axes=YX, max_percentile=90.0)],
        [step("binarize", threshold=0.25)],
        [step("clip", min=0.0, max=9.0), step("ensure_dtype", dtype="uint8")],
    ],
    ids=lambda steps: steps[-1]["id"],
)
def test_steps_after_a_network_agree_with_core(steps):
    assert_agrees_with_core(unet(before=[ZSCORE], after=steps))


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


@pytest.mark.parametrize("letters", ["byxc", "bcxy", "cyx", "bxyc"])
def test_axes_go_by_their_names(letters):
    order = ["bcyx".index(letter) for letter in letters]
    own = IMAGE.transpose([n for n in range(4) if n not in order] + order).reshape(
        [IMAGE.shape[n] for n in order]
    )
    shape = ",".join("2" if letter == "c" else letter for letter in letters)
    body, along = "y = CumSum(x, along)", np.int64(letters.index("x"))
    folder = package(described(letters=letters), body, shape, along=along)
    np.testing.assert_array_equal(predicted(folder, own), own.cumsum(along))
    tifffile.imwrite("in.tif", IMAGE[0], imagej=True, metadata={"axes": "CYX"})
    run(f"{folder} in.tif -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), IMAGE[0].cumsum(-1))


@pytest.mark.parametrize("letters", ["bzyx", "yx"])
def test_x_is_a_scans_first_axis(letters):
    voxels, along = random(8, 12, 16), np.int64(-1)
    folder = package(described(letters=letters), "y = CumSum(x, a)", ",".join(letters), a=along)
    result = ops.Pipeline.load(folder)(nibabel.Nifti1Image(voxels, np.eye(4)))
    np.testing.assert_allclose(result.image.array, voxels.cumsum(0), atol=1e-5)


@pytest.mark.parametrize("source", ["in.npy", "in.zarr"])
@pytest.mark.parametrize(
    ("options", "window"), [({}, 32), ({}, (24, 40)), ({"size": 32}, None)], ids=str
)
def test_tiles_leave_no_seams(source, options, window):
    # A slope gives each tile other statistics than the whole image's.
    image = random(1, 2, 61, 75) + np.linspace(0, 9, 75, dtype="f4")
    np.save("in.npy", image[0]), ome_zarr("in.zarr", image[0])
    scaled = (image - image.mean((2, 3), keepdims=True)) / image.std((2, 3), keepdims=True)
    folder = unet(before=[ZSCORE], halo=8, **options)
    multiple = 16 if options else 4
    pads = [(0, 0), (0, 0), *((0, -n % multiple) for n in image.shape[2:])]
    expected = ops.Model.load(folder / "w.onnx")(np.pad(scaled, pads, "symmetric"))[0, :, :61, :75]
    ops.Pipeline.load(folder, window=window)(source).save("out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("halo", [7, 9])
def test_fixed_tiles_pool_alike_whatever_the_halo(halo):
    folder, image = unet(size=32, halo=halo), random(1, 2, 64, 64)
    expected = ops.Model.load(folder / "w.onnx")(image)
    np.testing.assert_allclose(predicted(folder, image), expected, atol=1e-4 * expected.max())


def test_the_edge_of_an_image_comes_from_one_tile():
    folder, image = unet(halo=8), random(1, 2, 32, 36)
    whole = np.pad(image, [(0, 0)] * 3 + [(0, 4)], "symmetric")
    expected = ops.Model.load(folder / "w.onnx")(whole)[..., :36]
    np.testing.assert_allclose(predicted(folder, image, window=32), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "halo"), [({"min": 32, "step": 32}, 8), ({"min": 32, "step": 64}, 1)]
)
def test_tiles_that_would_leave_gaps_are_refused(size, halo):
    with pytest.raises(ops.ValidationError, match=f"at least {size['step'] + 2 * halo}"):
        predicted(unet(size=size, halo=halo), random(1, 2, 96, 96), window=32)


def test_several_tensors_go_by_their_order_unless_their_names_contradict_it():
    stated = described()
    stated["inputs"].append(stated["inputs"][0] | {"id": "mask", "preprocessing": [SHRINK]})
    folder = package(stated | {"weights": {"onnx": {"source": "two.onnx"}}})
    signature = "(float[n,2,h,w] {}, float[n,2,h,w] {}) => (float[] y)"
    save(folder / "two.onnx", signature.format("a", "b"), "y = Sub(a, b)")
    np.save("a.npy", IMAGE), np.save("b.npy", IMAGE[..., :8])
    run("net raw=a.npy mask=a.npy -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), IMAGE * 0.998 + 1, 1e-6)
    with pytest.raises(SystemExit, match="of one size"):
        run("net raw=a.npy mask=b.npy -o out.npy")
    save(folder / "two.onnx", signature.format("mask", "raw"), "y = Sub(raw, mask)")
    with pytest.raises(ops.ValidationError, match="in the order mask, raw"):
        ops.Pipeline.load(folder)


def test_a_classifier_takes_only_its_own_size():
    stated = described(size=8)
    del stated["outputs"][0]["axes"][2:]
    folder = package(stated, "y = ReduceMax<keepdims = 0>(x, over)", over=np.int64([2, 3]))
    image = IMAGE[..., :8, :8]
    np.testing.assert_array_equal(predicted(folder, image), image.max((2, 3)))
    for other in IMAGE, image[..., :7]:
        with pytest.raises(ops.ValidationError, match=r"Crop or resize it .* to 8 × 8"):
            predicted(folder, other)


def test_format_0_4_has_its_halo_too():
    folder, image = package(described_in_0_4(halo=8), UNET, **UNET_WEIGHTS), random(1, 2, 60, 72)
    whole = predicted(folder, image)
    np.testing.assert_allclose(predicted(folder, image, window=32), whole, atol=1e-3)


@pytest.mark.parametrize(
    "pad", [None, {"mode": "edge"}, {"mode": "reflect"}, {"mode": "constant", "value": 3}], ids=str
)
def test_a_small_image_is_padded_as_the_package_says(pad):
    stated, image = described(size=16), random(1, 2, 5, 11)
    stated["inputs"][0]["pad"] = pad
    folder = package(stated, UNET, **UNET_WEIGHTS)
    mode = (pad or {"mode": "symmetric"})["mode"]
    extra = {"constant_values": 3} if mode == "constant" else {}
    whole = np.pad(image, [(0, 0), (0, 0), (0, 11), (0, 5)], mode, **extra)
    expected = ops.Model.load(folder / "w.onnx")(whole)[..., :5, :11]
    np.testing.assert_array_equal(predicted(folder, image), expected)
    ops.Pipeline.load(folder)(ome_zarr("in.zarr", image[0])).save("lazy.npy")
    np.testing.assert_array_equal(np.load("lazy.npy"), expected[0])


def test_an_output_of_another_scale_gets_its_own_spacing():
    stated = described(halo=2)
    for axis in stated["outputs"][0]["axes"][2:]:
        axis["scale"] = 2.0
    folder = package(stated, "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)")
    image = random(2, 42, 50)
    result = ops.Pipeline.load(folder, window=16)(ome_zarr("in.zarr", image))
    result.save("out.zarr")
    np.testing.assert_allclose(level("out.zarr"), image.reshape(2, 21, 2, 25, 2).max((2, 4)), 1e-6)
    assert result.image.spacing[-2:] == (0.001, 0.001)


def test_each_slice_of_a_stack_is_an_image_to_a_2d_package():
    stack = random(2, 3, 8, 12) * np.float32([1, 5, 9])[:, None, None]
    run(f"{package(described([ZSCORE]))} {ome_zarr('in.zarr', stack, 'czyx')} -o out.zarr")
    np.testing.assert_allclose(level("out.zarr").std((2, 3)), 1, rtol=1e-4)


def test_options_turn_scores_into_labels():
    folder = package(described(after=[SHRINK, step("softmax")]))
    labels = predicted(folder, IMAGE, argmax=True)
    np.testing.assert_array_equal(labels.squeeze(), IMAGE[0].argmax(0))
    with pytest.raises(ops.ValidationError, match="probabilities already"):
        ops.Pipeline.load(folder, sigmoid=True)
    with pytest.raises(ops.ValidationError, match="scale is no option for a bioimage"):
        ops.Pipeline.load(folder, scale="zscore")
    with pytest.raises(ops.ValidationError, match=r"8 \+ 4n"):
        ops.Pipeline.load(folder, window=10)


def test_a_folder_a_yaml_and_a_zip_are_one_package_and_pickle():
    folder = unet(before=[ZSCORE])
    expected = predicted(folder, IMAGE)
    shutil.make_archive("flat", "zip", folder), shutil.make_archive("nested", "zip", ".", folder)
    with zipfile.ZipFile("nested.zip", "a") as archive:
        archive.writestr("__MACOSX/._rdf.yaml", b"\0")
    for path in folder / "rdf.yaml", "flat.zip", "nested.zip":
        np.testing.assert_array_equal(predicted(path, IMAGE), expected)
    copy = pickle.loads(pickle.dumps(ops.Pipeline.load("flat.zip")))
    np.testing.assert_array_equal(copy("in.npy").image.array.ravel(), expected.ravel())


def test_external_data_is_verified_in_a_zip():
    folder = unet()
    expected, model = predicted(folder, IMAGE), onnx.load(folder / "w.onnx")
    onnx.save(model, folder / "x.onnx", save_as_external_data=True, location="d", size_threshold=0)
    entry = {"source": "x.onnx", "external_data": {"source": "d", "sha256": sha256(folder / "d")}}
    package(described() | {"weights": {"onnx": entry}})
    np.testing.assert_array_equal(
        predicted(shutil.make_archive("a", "zip", folder), IMAGE), expected
    )
    (folder / "d").write_bytes(bytes((folder / "d").stat().st_size))
    with pytest.raises(ops.ValidationError, match="d has the sha256"):
        ops.Pipeline.load(folder)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": {"torchscript": {"source": "w.pt"}}}, "only as torchscript.*add-weights"),
        ({"weights": {"onnx": {"source": "w.onnx", "sha256": "0" * 64}}}, "cut short, or was"),
        ({"weights": {"onnx": {"source": "gone.onnx"}}}, "gone.onnx is missing"),
        ({"weights": {"onnx": {"source": "https://example.com/a.onnx"}}}, "Nothing is fetched"),
        ({"format_version": "0.3.6"}, "format_version is 0.3.6"),
        ({"type": "dataset"}, "describes a dataset"),
        ({"run_mode": {"name": "deepimagej"}}, "deepimagej"),
        ({"preprocessing": [ZSCORE]}, "Indent it"),
        ({"inputs": None}, "no list of inputs"),
        ({"inputs": ["raw"]}, "inputs.0 is not laid out"),
        (described(after=[step("custom", source="a.py")]), "step custom .* Remove it"),
        (described(after=[step("stardist_postprocessing")]), "stardist_postprocessing"),
        (described([step("scale_range", axes=["batch", "y", "x"])]), "scale_range.*whole data set"),
        (
            described_in_0_4([step("zero_mean_unit_variance", mode="per_dataset", axes="xy")]),
            "whole data set",
        ),
        (described([step("scale_range", min_percentil=1)]), "min_percentil: Extra"),
        (described([step("clip", min="0,5")]), "clip.kwargs.min: .* valid number"),
        (described([step("scale_linear", gain=[1, 2, 3], axis="channel")]), "for 2 channels"),
        ({"weights": {"onnx": {"source": "w.onnx", "sha265": "0"}}}, "sha265 .* misspelt"),
        ({"weights": {"onnx": {"source": "w.onnx"}, "sha256": "0"}}, "sha256 .* indented"),
        (described(after=["sigmoid"]), "- id: sigmoid"),
        (described(after=[step("Sigmoid")]), "Did you mean sigmoid"),
        (described(channels=3), "do not fit the shape"),
        (described(letters="bcx"), "2 or 3 space axes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_run_is_refused_by_name(changes, message):
    with pytest.raises(ops.ValidationError, match=message):
        ops.Pipeline.load(package(described() | changes))


def test_an_image_that_does_not_suit_the_steps_is_refused():
    stated = described()
    stated["inputs"][0]["data"] = {"type": "uint8"}
    with pytest.raises(ops.ValidationError, match="which uint8 cannot hold"):
        predicted(package(stated), IMAGE)
    with pytest.raises(ops.ValidationError, match="2 numbers along an axis"):
        predicted(package(described([step("scale_linear", gain=[1, 2], axis="x")])), IMAGE)
    with pytest.raises(ops.ValidationError, match="NaN or infinity"):
        predicted(package(described([ZSCORE])), IMAGE * np.float32("inf"))


TYPED = """\
# As a person types it: µm, and only what running needs.
format_version: 0.5
inputs:
  - id: raw
    axes: [{type: batch}, {type: channel, channel_names: [a, b]},
           {type: space, id: y, size: &size {min: 8, step: 4}}, {type: space, id: x, size: *size}]
    preprocessing:
      - id: scale_linear
        kwargs: {gain: 1e-2, offset: "1"}
        # kwargs: {gain: 2}
outputs:
  - id: scores
    axes: [{type: batch}, {type: channel, channel_names: [a, b]},
           {type: space, id: y, size: {tensor_id: raw, axis_id: y}},
           {type: space, id: x, size: {tensor_id: raw, axis_id: x}}]
    postprocessing:
weights:
  onnx:
    source: .\\w.onnx
"""


@pytest.mark.parametrize(
    "data",
    [
        TYPED.encode(),
        TYPED.encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        TYPED.replace("\n", " \r\n").encode(),
        f"---\n{TYPED}---\n".encode(),
        f"%YAML 1.1\n---\n{TYPED}".encode(),
        TYPED.replace(".\\w.onnx", "https://example.com/files/w.onnx/content").encode(),
    ],
    ids=["plain", "BOM", "UTF-16", "Windows", "markers", "1.1", "URL"],
)
def test_a_description_reads_alike_however_it_is_saved(data):
    (package(described()) / "Bioimageio.YML").write_bytes(data)
    np.testing.assert_allclose(predicted("net", IMAGE), IMAGE / 100 + 1, rtol=1e-6)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TYPED.encode("cp1252"), "Save it as plain text in UTF-8"),
        (TYPED.replace("  onnx", "\tonnx").encode(), "line 18.*not tabs"),
        ((TYPED + "inputs: []").encode(), "duplicate key"),
        (b"", "not one description"),
        (b"[" * 9999, "not valid YAML"),
        (b"#" * 2**21, "over 1,048,576 bytes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_description_that_cannot_be_read_says_why(data, message):
    (path := package(described()) / "rdf.yaml").write_bytes(data)
    with pytest.raises(ops.ValidationError, match=message):
        ops.Pipeline.load(path)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_check_runs_the_packages_own_test(version, capsys):
    stated = (described if version == "0.5" else described_in_0_4)([SHRINK], [step("sigmoid")])
    folder = package(stated, UNET, **UNET_WEIGHTS)
    np.save(folder / "in.npy", IMAGE), np.save(folder / "out.npy", right := in_core(folder, IMAGE))
    if version == "0.5":
        with pytest.raises(SystemExit, match="it has no test"):
            main(["check", "net"])
        stated["inputs"][0]["test_tensor"] = {"source": "in.npy"}
        stated["outputs"][0]["test_tensor"] = {"source": "out.npy"}
        package(stated, UNET, **UNET_WEIGHTS)
    main(["check", "net"])
    assert "scores: 0 of 384 values are off" in capsys.readouterr().out
    np.save(folder / "out.npy", right + 0.005)
    with pytest.raises(SystemExit, match="WRONG"):
        main(["check", "net"])
    config = {"bioimageio": {"reproducibility_tolerance": [{"absolute_tolerance": 0.01}]}}
    package(stated | {"config": config}, UNET, **UNET_WEIGHTS)
    main(["check", "net"])


def test_the_published_nuclei_network_gives_its_test_output(brain):
    folder = brain.parent / "nuclei"
    actual = predicted(folder, np.load(folder / "test_input.npy"))
    np.testing.assert_allclose(actual, np.load(folder / "test_output.npy"), atol=1e-4)
