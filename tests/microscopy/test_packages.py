"""Opening bioimage.io packages: their files, axes and descriptions, and their own tests."""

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
    IMAGE,
    SHRINK,
    UNET,
    UNET_WEIGHTS,
    ZSCORE,
    described,
    described_in_0_4,
    in_core,
    package,
    predicted,
    sha256,
    step,
    unet,
)
from tests.support import random
from wgpu_ops.cli import main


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
    with pytest.raises(SystemExit, match=r"--scale is no option.*--window") as refusal:
        run(f"{folder} in.npy -o other.npy --scale zscore")
    assert "--outputs" not in str(refusal.value)
    with pytest.raises(ops.ValidationError, match=r"8 \+ 4n"):
        ops.Pipeline.load(folder, window=10)


@pytest.mark.parametrize("source", ["in.npy", "in.zarr"])
@pytest.mark.parametrize("model", ["net", "net/w.onnx --scale none"])
def test_one_channel_of_the_scores_is_thresholded(model, source):
    package(described())
    np.save("in.npy", IMAGE), ome_zarr("in.zarr", IMAGE[0])
    with pytest.raises(SystemExit, match="Choose one with --keep-channel"):
        run(f"{model} {source} -o out.npy --threshold 400")
    with pytest.raises(SystemExit, match=r"--keep-channel 2 (fits none|counts from 0)"):
        run(f"{model} {source} -o out.npy --keep-channel 2")
    run(f"{model} {source} -o out.npy --threshold 400 --keep-channel 1")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), IMAGE[0, 1] > 400)


def test_a_channel_of_the_scores_goes_by_its_name():
    (package(described()) / "rdf.yaml").write_text(TYPED, "utf-8")
    kept = predicted("net", IMAGE, keep_channel="b")
    np.testing.assert_allclose(kept.squeeze(), IMAGE[0, 1] / 100 + 1, rtol=1e-6)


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


def test_a_description_that_notepad_has_saved_as_text():
    expected = predicted(folder := unet(), IMAGE)
    saved = (folder / "rdf.yaml").rename(folder / "rdf.yaml.txt")
    for path in folder, saved:
        np.testing.assert_array_equal(predicted(path, IMAGE), expected)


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
        (described([step("scale_range", min_percentil=1)]), "min_percentil: there is no such key"),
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


def test_the_package_of_an_earlier_stage_is_not_fetched():
    stated = described()
    stated["inputs"][0]["output_of"] = "first-stage"
    with pytest.raises(ops.ValidationError, match="output_of first-stage, and no other package"):
        ops.Pipeline.load(package(stated))


def package_for_pixels_of(unit, scales):
    stated = described()
    for tensor in *stated["inputs"], *stated["outputs"]:
        for axis, scale in zip(tensor["axes"][2:], scales, strict=True):
            axis |= {"unit": unit, "scale": scale}
    return package(stated)


@pytest.mark.parametrize(
    ("unit", "scales"), [("micrometer", (0.5, 0.51)), (None, (3, 3)), ("millimeter", (1, 1))]
)
def test_pixels_that_core_would_not_resample_run_as_they_are(unit, scales, capsys):
    stack = np.stack([IMAGE[0]] * 3, 1)
    run(f"{package_for_pixels_of(unit, scales)} {ome_zarr('in.zarr', stack, 'czyx')} -o out.zarr")
    assert "pixels" not in capsys.readouterr().err
    np.testing.assert_array_equal(level("out.zarr"), stack)


@pytest.mark.parametrize(
    ("unit", "scales", "message"),
    [
        ("angstrom", (4740, 5000), "states: 0.5 µm along y, not 0.474. Resample"),
        ("nanometer", (500, 250), "states: 0.5 µm along x, not 0.25. Resample"),
    ],
)
def test_pixels_of_another_size_than_the_packages_are_refused(unit, scales, message):
    image = ome_zarr("in.zarr", np.stack([IMAGE[0]] * 3, 1), "czyx")
    with pytest.raises(SystemExit, match=message):
        run(f"{package_for_pixels_of(unit, scales)} {image} -o out.zarr")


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


def indented_under(key):
    return TYPED.replace("preprocessing", f"{key}\n      preprocessing").encode()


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
        (TYPED.replace("    prepro", "\xa0" * 4 + "prepro").encode(), "preprocessing.*spaces"),
        (TYPED.replace("  ", "\xa0\xa0").encode(), "no-break spaces"),
        ((TYPED + "preprocess: []").encode(), "preprocess belongs to an input"),
        (indented_under("sample_tensor:\n      source: a.tif"), "lies in sample_tensor"),
        (indented_under("description: |\n      Raw."), "lies in description"),
        (indented_under("data:\n      type: float32"), "lies in data"),
        (TYPED.replace("preprocessing", "Preprocessing").encode(), "Preprocessing: there is no"),
        (TYPED.replace("id: scale", "name: scale").encode(), "a step's id"),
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
