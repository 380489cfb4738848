"""The command's preparing, its folders, and the real data sets."""

import itertools
import shutil
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest
import tifffile
from PIL import Image
from skimage.transform import resize

from tests.files.commands import model, run
from tests.onnx_graphs import save
from tests.scan_reference import mirrored
from tests.scans.networks import oracle
from tests.support import random, random_bits, spying_on

SCAN = random(9, 8, 7) * 500
AFFINE = np.diag([1.0, 2, 3, 1])
CONV = "y = Conv<pads=[1,1,1,1,1,1]>(x, k)"
ORIENTATIONS = [
    np.column_stack([axes, signs])
    for axes in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def save_scan(name, voxels=SCAN, affine=AFFINE):
    nibabel.save(scan := nibabel.Nifti1Image(voxels, affine), name)
    return scan


def voxels_of(name):
    return np.asarray(nibabel.load(name).dataobj)


def resized(array, size):
    return resize(array, array.shape[:2] + size, 1, "edge", anti_aliasing=False, clip=False)


@pytest.mark.parametrize("options", ["", "--pad-to 4", "--window 4"])
def test_scaling_then_resampling_then_scores_then_labels(options):
    network = oracle(
        model("net", "y = Conv(x, k)", k=(4, 1, 1, 1, 1))
        if "window" in options
        else model("net", CONV, k=(4, 1, 3, 3, 3))
    )
    save_scan("a.nii")
    scaled = (SCAN.clip(-300, 400) + 300) / 700
    on_its_grid = resized(scaled[None, None].transpose(0, 1, 4, 2, 3)[:, :, ::-1], (14, 6, 4))
    expected = resized(network(np.float32(on_its_grid)), (7, 9, 8))[0, :, ::-1].transpose(
        2, 3, 1, 0
    )
    line = f"net.onnx a.nii --scale -300:400 --orient ira --spacing 1.5,1.5,4 {options}"
    run(f"{line} -o scores.nii"), run(f"{line} -o labels.nii --argmax")
    np.testing.assert_allclose(voxels_of("scores.nii"), expected, atol=1e-5)
    assert np.array_equal(voxels_of("labels.nii"), voxels_of("scores.nii").argmax(-1))
    assert np.array_equal(nibabel.load("labels.nii").affine, AFFINE)


@pytest.mark.parametrize(
    ("body", "first", "step"),
    [("y = Conv(x, k)", 1, 1), ("y = ConvTranspose<strides=[3,3,3]>(x, k)", -1 / 3, 1 / 3)],
)
def test_a_result_of_another_size_still_lies_over_its_scan(body, first, step):
    save_scan("a.nii")
    run(f"{model('net', body, k=(1, 1, 3, 3, 3))} a.nii -o b.nii --scale none --orient SLA")
    expected = AFFINE @ nibabel.affines.from_matvec(step * np.eye(3), [first] * 3)
    np.testing.assert_allclose(nibabel.load("b.nii").affine, expected, atol=1e-6)


def test_percentiles_nan_and_a_threshold(capsys):
    save_scan("a.nii", holed := np.where(SCAN > 900, np.nan, SCAN))
    run(f"{model('same')} a.nii -o b.npy --scale 1%:90% --nan -1e3")
    filled = np.nan_to_num(holed, nan=-1000)
    low, high = np.percentile(filled, [1, 90])
    np.testing.assert_allclose(
        np.load("b.npy"), (filled.clip(low, high) - low) / (high - low), atol=1e-6
    )
    assert "NaN" not in capsys.readouterr().err
    run("same.onnx a.nii -o b.npy --scale 0:100 --threshold --nan 0")
    assert np.array_equal(np.load("b.npy"), holed > 50)
    run("same.onnx a.nii -o b.npy --scale 0:100")
    assert np.array_equal(np.isnan(np.load("b.npy")), np.isnan(holed))
    assert f"It has {np.isnan(holed).sum()} NaN" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("two.onnx holed.nii --argmax", "1 NaN, which give no labels. Replace them with --nan"),
        ("same.onnx holed.nii --threshold 0", "1 NaN, which give no labels"),
        ("mask.onnx holed.nii", "1 NaN, which give no labels"),
        ("root.onnx a.nii --threshold 0", "scores are NaN"),
        ("roots.onnx a.nii --argmax", "scores are NaN"),
        ("roots.onnx a.nii --argmax --window 4 --spacing 2", "scores are NaN"),
        ("same.onnx a.nii --threshold", "no probabilities to cut at 0.5. If they are logits, add"),
        ("same.onnx a.nii --sigmoid --threshold 0", "must lie between 0 and 1"),
        ("shares.onnx a.nii --sigmoid --threshold", "ends in a Sigmoid or Softmax"),
        ("clipped.onnx a.nii --sigmoid --threshold", "lie in 0 to 1 already"),
        ("float.onnx holed.nii", "1 NaN, which give no labels"),
        ("mask.onnx a.nii --sigmoid", "--sigmoid needs scores"),
    ],
)
def test_labels_that_would_mean_nothing_leave_the_old_ones(line, cause):
    save_scan("a.nii", SCAN)
    save_scan("holed.nii", np.where(SCAN.max() == SCAN, np.nan, SCAN))
    model("two", "y = Conv(x, k)", k=(2, 1, 1, 1, 1))
    model("root", "y = Sqrt(x)")
    model("roots", "r = Sqrt(x) y = Conv(r, k)", k=(2, 1, 1, 1, 1))
    model("shares", "s = Sigmoid(x) y = Resize(s, , ones)", ones=np.ones(5, "f4"))
    model("clipped", "y = HardSigmoid(x)")
    model("float", "m = Greater(x, z) y = Cast<to=1>(m)", z=np.float32(0))
    save("mask.onnx", "(float[1,1,d,h,w] x) => (bool[] y)", "y = Greater(x, z)", z=np.float32(0))
    run(f"{model('same')} a.nii -o b.nii --scale none --threshold 0")
    old = Path("b.nii").read_bytes()
    with pytest.raises(SystemExit, match=cause):
        run(f"{line} -o b.nii --scale none")
    assert Path("b.nii").read_bytes() == old


def test_a_sigmoid_makes_probabilities_of_logits():
    save_scan("a.nii", logits := SCAN / 500)
    run(f"{model('same')} a.nii -o b.npy --scale none --sigmoid")
    np.testing.assert_allclose(np.load("b.npy"), 1 / (1 + np.exp(-logits)), 1e-5)
    for threshold, logit in ("", 0), (0.75, np.log(3)):
        run(f"same.onnx a.nii -o b.npy --scale none --sigmoid --threshold {threshold}")
        assert np.array_equal(np.load("b.npy"), logits > logit)


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_large_values_are_scaled_before_they_are_narrowed(dtype):
    steps = np.arange(24).reshape(2, 3, 4)
    np.save("a.npy", (1_700_000_000 + steps).astype(dtype))
    run(f"{model('same')} a.npy -o b.npy --scale minmax")
    np.testing.assert_allclose(np.load("b.npy"), steps / 23, 1e-6)


@pytest.mark.parametrize("window", ["", "--window 8"])
def test_a_strided_output_is_not_stretched_over_the_rest_that_it_leaves(window):
    """At 2 mm the ramp has 19 voxels, of which the pooling takes 16."""
    ramp = np.arange(38, dtype="f4")[:, None, None] + np.zeros((16, 16), "f4")
    nibabel.save(nibabel.Nifti1Image(ramp, np.eye(4)), "a.nii")
    model("pool", "y = AveragePool<kernel_shape=[4,4,4], strides=[4,4,4]>(x)")
    run(f"pool.onnx a.nii -o b.npy --scale none --spacing 2 {window}")
    np.testing.assert_allclose(np.load("b.npy")[4:28], ramp[4:28], 1e-5)


@pytest.mark.parametrize(("option", "axes"), [("--mirror", (0, 1, 2)), ("--mirror 0,2", (0, 2))])
def test_mirroring(option, axes):
    np.save("a.npy", SCAN)
    run(f"{model('net', CONV, k=(2, 1, 3, 3, 3))} a.npy -o b.npy {option}")
    expected = mirrored(oracle("net.onnx"), axes, SCAN[None, None])[0]
    np.testing.assert_allclose(np.load("b.npy"), expected, atol=2e-3)


def test_a_photograph_is_resized_for_a_fixed_input():
    Image.fromarray(photo := random_bits((40, 50, 3), "u1")).save("a.png")
    run(f"{model('classify', 'y = Flatten(x)', 3, '8,10')} a.png -o b.npy --scale none --resize")
    shrunk = np.array(Image.fromarray(photo).resize((10, 8), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(np.load("b.npy"), np.moveaxis(shrunk, -1, 0).ravel(), atol=1)
    run(f"{model('same', channels=3, sizes='8,10')} a.png -o b.png --scale none --resize --argmax")
    with Image.open("b.png") as labels:
        assert labels.size == (50, 40)


def test_files_as_channels_and_a_missing_sequence(capsys):
    save_scan("t1.nii"), save_scan("t2.nii", 0 * SCAN), save_scan("flair.nii", 9 - SCAN)
    run(f"{model('same', channels=3)} t1.nii t2.nii flair.nii -o b.nii --scale zscore")
    scores = (SCAN - SCAN.mean()) / SCAN.std()
    np.testing.assert_allclose(
        voxels_of("b.nii"), np.stack([scores, 0 * SCAN, -scores], -1), atol=1e-5
    )
    assert "1 of its channels or frames hold one value" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["", "--window 16"])
def test_a_2d_model_runs_over_every_slice_of_every_frame(options):
    model("net", "m = GlobalMaxPool(x) y = Sub(x, m)", sizes="h,w")
    series = random(9, 8, 7, 2)
    save_scan("a.nii", series)
    tifffile.imwrite("a.tif", series.T, imagej=True, metadata={"axes": "TZYX"})
    run(f"net.onnx a.nii -o b.nii --scale none {options}")
    run(f"net.onnx a.tif -o b.tif --scale none {options}")
    for actual in voxels_of("b.nii"), tifffile.imread("b.tif").T:
        np.testing.assert_allclose(actual, series - series.max((0, 1)), atol=1e-5)


def test_a_folder_goes_on_past_a_bad_file_and_resumes(capsys):
    Path("scans").mkdir()
    for name in "a.nii.gz", "c.nii", "d.nii":
        save_scan(f"scans/{name}")
    for name in "b.nii", "notes.txt", "._a.nii.gz":
        Path("scans", name).write_bytes(b"not a scan")
    model("net", CONV, k=(2, 1, 3, 3, 3))
    line = "net.onnx scans -o out --scale zscore --argmax --preview out"
    run("net.onnx scans/c.nii -o alone.nii --scale zscore --argmax")
    with (
        spying_on("create_pipeline") as compiled,
        pytest.raises(SystemExit, match="1 of 4 scans failed"),
    ):
        run(line)
    assert not compiled.called
    assert "b.nii cannot be read" in capsys.readouterr().err
    assert np.array_equal(voxels_of("out/d.nii"), voxels_of("alone.nii"))
    assert len([*Path("out").iterdir()]) == 6
    shutil.copy("scans/c.nii", "scans/b.nii")
    run(f"{line} --skip-done")
    said = capsys.readouterr().err
    assert (said.count("skipped"), said.count("wrote")) == (3, 1)


def test_the_preview_shows_labels_in_colour_with_the_head_up():
    block = np.zeros((20, 10, 8), "f4")
    block[15:, :, 6:] = 1  # Right and superior.
    save_scan("a.nii", block)
    run(f"{model('same')} a.nii -o b.nii --scale none --threshold --preview look.png")
    with Image.open("look.png") as picture:
        is_coloured = np.ptp(np.array(picture), axis=-1) > 50
    rows, columns = np.nonzero(is_coloured[:, 435:862])  # The coronal slice.
    assert (is_coloured.shape[0], rows.max(), columns.min(), columns.max()) == (512, 127, 0, 106)


def test_the_mri_gives_the_same_labels_in_all_48_orientations(brain):
    crop = nibabel.load(brain / "t1_crop.nii.gz").slicer[90:126, 90:122, 100:140]
    network = onnx.load(brain / "model.onnx")
    for value in *network.graph.input, *network.graph.output:
        for number, size in enumerate(value.type.tensor_type.shape.dim[2:]):
            size.dim_param = f"size {number}"
    onnx.save(network, "net.onnx")
    line = "net.onnx a.nii -o b.nii --scale minmax --argmax"
    nibabel.save(crop, "a.nii")
    run(line)
    expected = nibabel.Nifti1Image(voxels_of("b.nii").copy(), crop.affine)
    assert len(np.unique(expected.dataobj)) == 3
    for orientation in ORIENTATIONS:
        nibabel.save(crop.as_reoriented(orientation), "a.nii")
        run(f"{line} --orient LIA")
        assert np.array_equal(voxels_of("b.nii"), expected.as_reoriented(orientation).dataobj)


@pytest.mark.large
def test_the_whole_mri_stored_as_ras(brain):
    scan, labels = (
        nibabel.as_closest_canonical(nibabel.load(brain / name))
        for name in ("t1_crop.nii.gz", "labels.nii.gz")
    )
    nibabel.save(scan, "a.nii")
    run(f"{brain / 'model.onnx'} a.nii -o b.nii.gz --scale minmax --argmax --orient LIA")
    assert np.mean(voxels_of("b.nii.gz") != labels.dataobj) < 1e-5


def test_the_nuclei_network_gives_its_published_output(brain):
    nuclei = brain.parent / "nuclei"
    run(f"{nuclei / 'weights.onnx'} {nuclei / 'test_input.npy'} -o b.tif --scale zscore")
    probabilities = 1 / (1 + np.exp(-np.float64(tifffile.imread("b.tif"))))
    np.testing.assert_allclose(probabilities, np.load(nuclei / "test_output.npy")[0, 0], atol=1e-4)


def test_the_bones_of_a_ct_come_back_to_its_grid(brain):
    path = brain.parent / "ct/example_ct.nii.gz"
    options = "--orient LPS --spacing 2 --threshold 0.6"
    run(f"{model('same')} {path} -o b.nrrd --scale -1000:1000 {options}")
    run("same.onnx b.nrrd -o b.nii --scale none")
    ct = nibabel.load(path)
    scaled = (np.float32(ct.dataobj).clip(-1000, 1000)[None, None] + 1000) / 2000
    expected = resized(resized(scaled, (183, 152, 168)), ct.shape)[0, 0] > 0.6
    assert expected.sum() > 10_000
    assert np.sum(voxels_of("b.nii") != expected) < 10
    np.testing.assert_allclose(nibabel.load("b.nii").affine, ct.affine, atol=1e-4)


def test_results_keep_the_order_of_axes_that_were_named():
    np.save("a.npy", SCAN)
    model("net", "m = GlobalMaxPool(x) y = Sub(x, m)", sizes="9,8")
    run("net.onnx a.npy -o b.npy --axes YXZ")
    np.testing.assert_allclose(np.load("b.npy"), SCAN - SCAN.max((0, 1)), atol=1e-3)


def test_each_channel_and_frame_of_a_stack_has_its_own_percentiles():
    stack = np.float32([[SCAN[0], SCAN[0] / 1000], [SCAN[0], 0 * SCAN[0]]])
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    run(f"{model('same', channels=2, sizes='h,w')} a.tif -o b.npy --scale 1%:99%")
    assert np.load("b.npy").max((2, 3)).round(5).tolist() == [[1, 1], [1, 0]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_files_as_channels_are_each_read_as_grey():
    tifffile.imwrite("a.tif", pages := random_bits((3, 6, 8), "u2"))
    run(f"{model('same', channels=2, sizes='h,w')} a.tif a.tif -o b.npy --scale none")
    assert np.array_equal(np.load("b.npy"), [pages, pages])
