"""Segmenting a scan on the page, against the same command on the desktop."""

import gzip
import re
import shlex
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.files.commands import model
from tests.nnunet import folders
from tests.onnx_graphs import save
from tests.web.segmenting import AFFINE, BY_SIGN, SIDES, T1, T2, Segment, sides, written, zipped
from tests.web.visitor import MARKUP, Filter, nifti, npy, visiting, voxels_of
from wgpu_ops.cli import main

NEWEST = "earlier-runs p:first-child button:first-of-type"


def test_an_nnunet_folder_with_two_channels_needs_no_onnx(page, site):
    names = {"background": 0, MARKUP: 1, "Milz: groß, 2": 2}
    folders.model(
        "my net/Dataset1/model",
        3,
        2,
        (0, 1),
        (0, 2),
        {"labels": names, "channel_names": {"0": "T2", "1": "ADC"}},
    )
    section = Segment(page)
    assert section.settings() == []
    assert section.run() == "Open a model first."
    scans = [written(f"case_000{n}.nii.gz", nifti(x, AFFINE, True)) for n, x in enumerate((T1, T2))]
    files = zipped("my net"), *scans[::-1]
    section.drop({name: Path(name).read_bytes() for name in files})
    assert section.text("model .about") == (
        "An nnU-Net that takes T2 and ADC, at 1.5 × 1.5 × 1.5 mm. "
        f"It finds 2 labels: {MARKUP} and Milz: groß, 2."
    )
    assert section.settings() == ["orient", "folds", "mirror", "more"]
    assert section.run() == ""
    assert "folds 0, 1, mirrored 4 ways" in section.text("printed")
    labels = voxels_of(section.assert_labels_are_the_desktops())
    assert section.rows() == [
        [name, f"{np.sum(labels == n) * 2.5 / 1000:.3g} ml\n{np.sum(labels == n):,} voxels"]
        for name, n in [*names.items()][1:]
    ]
    assert section.run(folds="1", mirror="None: faster") == ""
    assert "fold 1, not mirrored" in section.text("printed")
    section.assert_labels_are_the_desktops()
    assert not any(x in line for line in site.requests for x in ("onnx", "dicom", "codecs"))


NOTING_PROGRESS = """() => {
    const bar = document.querySelector("#segment progress");
    self.positions = [];
    new MutationObserver(() => positions.push(bar.position)).observe(bar, { attributes: true });
}"""


def test_a_crop_of_the_mri_gets_the_desktops_labels(page, brain):
    crop = nibabel.load(brain / "t1_crop.nii.gz").slicer[100:148, 70:118, 110:150]
    crop.to_filename("crop.nii.gz")
    section = Segment(page)
    section.open("model", written("net.onnx", (brain / "meshnet.onnx").read_bytes()))
    section.open("scan", "crop.nii.gz")
    assert section.text("model .about").startswith("A 3D network that takes 1 channel")
    assert section.run().startswith("Choose the scaling")
    assert section.marked() == "scale"
    section.page.evaluate(NOTING_PROGRESS)
    assert section.run(scale="range", range="0 : 255", names="white, grey") == ""
    assert len({x for x in section.page.evaluate("positions") if 0 < x < 1}) > 5
    saved = section.assert_labels_are_the_desktops()
    assert np.array_equal(nibabel.load(saved).affine, crop.affine)
    assert [name for name, _ in section.rows()] == ["white", "grey"]


@pytest.mark.chromium
def test_labels_of_other_settings_say_so(segment):
    segment.page.set_viewport_size({"width": 400, "height": 700})
    segment.run()
    expect(segment.part("screen")).to_be_in_viewport(ratio=0.5)
    segment.page.set_viewport_size({"width": 1280, "height": 720})
    command = segment.text("command")
    segment.fill(scale="zscore")
    expect(segment.part("outdated")).to_be_visible()
    assert segment.text("outdated code") == command
    segment.fill(scale="none")
    expect(segment.part("outdated")).to_be_hidden()
    expect(segment.part("legend")).to_have_css("opacity", "1")


@pytest.mark.chromium
def test_unsaved_labels_are_kept_apart_from_those_of_the_next_scan(segment):
    segment.run()
    segment.open("scan", written("next.nii", nifti(T1, AFFINE)))
    expect(segment.part("save")).to_be_disabled()
    segment.run()
    assert voxels_of(segment.saved(".")).shape == T1.shape
    assert np.array_equal(voxels_of(segment.saved(".", NEWEST)), (SIDES > 0) + 2 * (SIDES < 0))
    segment.saved(".", "earlier-runs p:first-child button:has-text('.csv')")
    segment.open("scan", "sides.nii")
    # The labels of the second are saved, but not its table.
    assert segment.text("earlier-runs p:first-child bdi").startswith("next_labels")
    count = (runs := segment.part("earlier-runs p")).count()
    runs.first.get_by_role("button", name="Discard").click()
    assert runs.count() == count - 1


@pytest.mark.chromium
def test_a_run_that_fails_leaves_the_last_result_to_be_named(segment):
    assert segment.run() == ""
    assert segment.run(scale="minmax", names="a, a") == "Give each label a name of its own."
    assert segment.run(names="", orient="xyz")
    segment.fill(scale="none", orient="", names="a, b")
    assert segment.rows() == [["a", "5 ml\n2,000 voxels"], ["b", "4 ml\n1,600 voxels"]]
    segment.assert_labels_are_the_desktops()


@pytest.mark.chromium
def test_a_channels_last_model_of_a_fixed_size(segment):
    signature = "(float[1,8,8,8,1] x) => (float[1,8,8,8,1] y)"
    segment.open("model", save("keras.onnx", signature, "y = Sigmoid(x)"))
    assert segment.text("model .about").startswith("A 3D network that takes 1 channel, and finds 1")
    assert segment.run(scale="none", threshold="0.9") == ""
    assert np.array_equal(voxels_of(segment.saved(".")), SIDES > 0)


@pytest.mark.chromium
def test_the_visitor_says_which_file_is_which_channel(segment):
    folders.model("net", channels=2, dataset={"channel_names": {"1": MARKUP, "0": "T2"}})
    segment.open("model", zipped("net"))
    segment.open(
        "scan", written("adc.nii", nifti(T1, AFFINE)), written("t2.nii", nifti(T2, AFFINE))
    )
    for channel, file in ("1 T2", "t2.nii"), (f"2 {MARKUP}", "t2.nii"), ("2", "adc.nii"):
        assert segment.run() == "Give each channel a file of its own."
        segment.choose(f"Channel {channel}", file)
    assert segment.run(more="-o mine.nii --probabilities p.npz") == ""
    assert " t2.nii adc.nii " in segment.text("command")
    assert segment.assert_labels_are_the_desktops().name == "mine.nii"
    saved = np.load(segment.saved_as(".npz"))["probabilities"]
    np.testing.assert_allclose(saved, np.load("p.npz")["probabilities"], atol=1e-4)


@pytest.mark.chromium
def test_labels_past_255_below_0_and_in_frames(segment):
    signature = "(float[1,1,d,h,w] x) => (int32[1,1,d,h,w] y)"
    segment.open("model", save("whole.onnx", signature, "y = Cast<to = 6>(x)"))
    high = np.int16((SIDES > 0) + 256 * (SIDES < 0))
    segment.open("scan", written("high.nii", nifti(high, AFFINE)))
    assert segment.run(scale="none") == ""
    assert [segment.at(x, 20, 10) for x in (10, 30)] == ["256, in label 256", "1, in label 1"]
    assert segment.text("notes") == ""
    for voxels, note in (
        (SIDES, "Nothing is measured"),
        (0 * SIDES, "It found nothing but background."),
        (np.arange(300, dtype="i2").reshape(3, 10, 10), "44 more labels are not listed."),
        (np.stack([abs(SIDES)] * 3, -1), "These are sums over all 3 frames."),
    ):
        segment.open("scan", written("other.nii", nifti(voxels, AFFINE)))
        assert segment.run() == ""
        assert segment.text("notes").startswith(note)
    assert segment.text("scan .about").startswith("the first of its 3 volumes: 40 × 40 × 20")


@pytest.mark.chromium
def test_labels_lie_over_the_first_channel_of_an_array(segment):
    picture = np.float32([SIDES[..., 10], np.ones((40, 40))])
    weights = np.float32([[0, 0], [1, 0], [-1, 0]]).reshape(3, 2, 1, 1)
    flat = model("flat", "y = Conv(x, w, b)", 2, "h,w", w=weights, b=BY_SIGN["b"])
    segment.open("model", flat)
    segment.open("scan", written("picture.npy", npy(picture)))
    assert segment.run() == ""
    assert [segment.at(20, y, 0) for y in (10, 30)] == ["-100, in label 2", "100, in label 1"]
    halving = "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)"
    segment.open("model", model("half", halving, 2, "h,w"))
    assert segment.run() == ""
    assert "they are not drawn" in segment.text("notes")


@pytest.mark.chromium
def test_models_as_people_have_them(segment):
    segment.open("scan", written("-it's $1.npy", npy(np.float32(T1))))
    segment.open("model", model("fixed", "y = Conv(x, w, b)", sizes="8,8,8", **BY_SIGN))
    assert [segment.part(name).input_value() for name in ("window", "scale")] == ["8,8,8", ""]
    assert segment.run(scale="zscore") == ""
    segment.assert_labels_are_the_desktops()
    for settings, above in ({"threshold": "0.9"}, 2), ({}, 0):  # None outlasts its model.
        segment.open("model", model("mask", "y = Sigmoid(x)"))
        assert segment.run(scale="none", **settings) == ""
        assert np.array_equal(np.load(segment.assert_labels_are_the_desktops()), above < T1)

    two = onnx.load(model("two", "y = Conv(x, w, b) z = Relu(y)", **BY_SIGN))
    two.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, None))
    onnx.save(two, "two.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    segment.open("model", "two.onnx")
    assert "together with its file of external weights" in segment.text("model .of-file")
    segment.open("model", "a.data", "two.onnx")
    segment.open("scan", written("t1.nii", nifti(T1, AFFINE)))
    assert segment.run(scale="none", spacing="1.5", orient="ras", more="--mirror 0") == ""
    segment.assert_labels_are_the_desktops()


@pytest.mark.chromium
def test_a_zip_from_windows_with_two_models_and_another_checkpoint(segment):
    folders.model("all/2d", rank=2)
    last = folders.model("all/3d") / "fold_0/checkpoint_final.pth"
    last.rename(last.with_stem("checkpoint_best"))
    segment.open("model", zipped("all", lambda name: name.replace("/", "\\")))
    segment.open("scan", written("t1.nii", nifti(T1, AFFINE)))
    assert "That fold has checkpoint_best.pth." in segment.run(folder="all/3d")
    assert segment.run(more="--checkpoint checkpoint_best.pth") == ""
    assert segment.run(folder="all/2d", more="") == ""
    of_2d = voxels_of(segment.assert_labels_are_the_desktops())
    of_3d = voxels_of(segment.saved("saved", NEWEST))
    main(shlex.split("segment all/3d t1.nii -o 3d.nii --checkpoint checkpoint_best.pth"))
    assert np.array_equal(of_3d, voxels_of("3d.nii"))
    assert not np.array_equal(of_3d, of_2d)


@pytest.mark.chromium
def test_files_of_two_cases_are_asked_about(segment):
    segment.open("scan", *(written(f"{x}.nii", nifti(T1)) for x in ("anna_0000", "bob_0001")))
    assert segment.run().startswith("The model takes one channel, and there are 2 files.")
    assert segment.text("scan .of-run")
    segment.open("model", model("pair", channels=2))
    assert segment.text("channels").startswith("Are anna and bob one case?")
    assert segment.run() == "Give each channel a file of its own."


def claiming(*shape):
    """A header, and enough that cannot be compressed for it to be true."""
    header = nibabel.Nifti1Image(T1, AFFINE).header
    header.set_data_shape(shape)
    return gzip.compress(header.binaryblock + bytes(4) + np.random.default_rng(0).bytes(2**22), 1)


@pytest.mark.chromium
@pytest.mark.parametrize(
    ("source", "name", "contents", "message"),
    [
        ("model", f"{MARKUP}.onnx", b"text", f"{MARKUP}.onnx is not an ONNX model"),
        ("model", "net.pth", b"PK", "Export any other network to ONNX"),
        ("model", "net.zip", b"text", "it is no zip, or is cut short"),
        ("scan", "ct.nrrd", b"NRRD0004", "On the desktop, wgpu-ops also reads NRRD"),
        ("scan", "slice.dcm", b"", "slice.dcm cannot be read"),
        ("scan", "cut.nii", nifti(T1)[:999], "It is damaged or cut short."),
        ("scan", "vast.nii.gz", claiming(1200, 1200, 1000), "an array holds less than 2 GiB"),
        ("scan", "list.npy", npy(np.arange(3)), "list.npy is no image"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-7:-1] else "",
)
def test_a_file_that_cannot_be_used_leaves_the_last(segment, source, name, contents, message):
    segment.offer({name: contents}, source)
    segment.settle()
    assert message in (shown := segment.text(f"{source} .of-file"))
    assert shown.endswith(f"Still open: {'sign.onnx' if source == 'model' else 'sides.nii'}.")
    assert (segment.run(), len(segment.rows())) == ("", 2)


@pytest.mark.chromium
def test_a_run_that_fails_says_why_and_the_next_works(segment):
    for settings, message in (
        ({"window": "big"}, "Enter whole numbers of voxels"),
        ({"window": "8 8"}, "Enter one size for the window, or 3."),
        ({"window": "", "spacing": "0,8"}, "with a decimal point"),
        ({"spacing": "", "more": "--nonsense"}, "unrecognized arguments: --nonsense"),
        ({"more": "--axes 'ZYX"}, "quotation mark"),
        ({"more": "--preview look.png"}, "Only the desktop has it."),
        ({"more": "--pad-to 1000"}, "memory"),
        ({"more": "--pad-to 480"}, "smaller, as with 128,128,128 under “Window”"),
    ):
        assert message in segment.run(**settings)
    halving = "a = MaxPool<kernel_shape = [3, 3, 3], strides = [3, 3, 3]>(x) y = Add(x, a)"
    segment.open("model", model("odd", halving))
    assert segment.run(scale="none").startswith("The network cannot take a scan of this size.")
    assert segment.marked() == "pad_to"
    assert segment.run(more="--help") == "To segment, take out --help."
    assert segment.text("printed").startswith("usage: wgpu-ops run")
    segment.open("model", model("pair", channels=2))
    assert "channel" in segment.run(scale="none", more="")
    segment.open("model", model("flat", "y = Sigmoid(x)", sizes="h,w"))
    segment.open("scan", written("slice.npy", npy(np.float32(T1[0]))))
    assert segment.run(more="--resize 8") == "That needs PIL. Only the desktop has it."
    Path("empty").mkdir()
    segment.open("model", zipped("empty"))
    assert segment.text("model .of-file").startswith("There are no files in that.")
    assert sides(segment.page).run() == ""


def test_windows_show_progress_and_can_be_stopped(segment):
    assert segment.run() == ""
    segment.fill(window="4", more="--overlap 0.75 --mirror")
    segment.part("run").press("Enter")
    expect(segment.status).to_contain_text(re.compile(r"\d+%, \d+:\d\d left"))
    assert 0 < segment.status.locator("progress").evaluate("(bar) => bar.position") < 1
    segment.offer({"other.nii": nifti(T1)}, "scan")
    assert "is under way" in segment.text("scan .of-file")
    worker = segment.page.workers[-1]
    for name in ".nii.gz", ".nrrd", ".csv", "Stop":
        segment.page.keyboard.press("Tab")
        expect(segment.page.locator(":focus")).to_contain_text(name)
    segment.page.keyboard.press("Enter")
    expect(segment.error).to_have_text("Stopped.")
    assert segment.text("scan .of-file") == ""
    assert segment.page.workers[-1] is worker  # which still has the model
    assert "read sides.nii" in segment.text("printed")
    assert voxels_of(segment.saved(".")).max() == 2  # of the run before
    assert segment.run(window="32", more="") == ""
    segment.assert_labels_are_the_desktops()


LOSING_THE_DEVICE = """() => {
    const plain = GPUDevice.prototype.createBindGroup;
    GPUDevice.prototype.createBindGroup = function (descriptor) {
        GPUDevice.prototype.createBindGroup = plain;
        this.destroy();
        return plain.call(this, descriptor);
    };
}"""
FILLING_THE_DEVICE = """() => {
    const { createBuffer, popErrorScope } = GPUDevice.prototype;
    let hasFailed = false;
    GPUDevice.prototype.createBuffer = function (descriptor) {
        hasFailed ||= descriptor.size > 2 ** 22;
        return createBuffer.call(this, descriptor);
    };
    GPUDevice.prototype.popErrorScope = function () {
        const [verdict, isFull] = [popErrorScope.call(this), hasFailed];
        hasFailed = false;
        return isFull ? Promise.resolve(new GPUOutOfMemoryError("")) : verdict;
    };
}"""


@pytest.mark.chromium
def test_after_a_lost_device(segment):
    segment.viewer().locator("canvas").evaluate(
        "(canvas) => canvas.getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()"
    )
    expect(segment.part("notice")).to_contain_text("starts again")
    segment.page.workers[-1].evaluate(LOSING_THE_DEVICE)
    assert "The device was lost" in segment.run(window="24")
    assert segment.run() == ""
    expect(segment.part("notice")).to_be_hidden()
    assert segment.at(10, 20, 10) == "-100, in label 2"


@pytest.mark.chromium
def test_out_of_the_devices_memory_and_without_webgl2(browser, site):
    without = """const plain = HTMLCanvasElement.prototype.getContext;
    HTMLCanvasElement.prototype.getContext = function (kind) {
        return kind === "webgl2" ? null : plain.apply(this, arguments);
    };"""
    with visiting(browser, site, without) as page:
        section = sides(page)
        page.workers[-1].evaluate(FILLING_THE_DEVICE)
        assert "out of memory" in section.run(more="--pad-to 128")
        assert section.run(window="32") == ""
        section.assert_labels_are_the_desktops()
        assert "no WebGL2" in section.text("notice")
        assert not any("niivue" in line for line in site.requests)


@pytest.mark.chromium
def test_one_click_runs_the_sample(page, site, brain):
    for name in "model.onnx", "t1_crop.nii.gz":
        assert (site.folder / "sample" / name).read_bytes() == (brain / name).read_bytes()
    # The real one takes minutes without a GPU.
    stand_in = model("model", "y = Conv(x, w, b)", w=BY_SIGN["w"], b=np.float32([0, -0.75, 0.25]))
    page.route("**/sample/model.onnx", lambda route: route.fulfill(path=stand_in))
    page.route("**/sample/*.gz", lambda route: route.fulfill(body=nifti(SIDES, AFFINE, True)))
    section = Segment(page)
    section.part("sample").click()
    expect(section.part("save")).to_have_text("Save t1_crop_labels.nii.gz")
    assert [name for name, _ in section.rows()] == ["white matter", "grey matter"]
    assert section.text("command").endswith("--scale=minmax --spacing=1 --orient=LIA --argmax")


@pytest.mark.chromium
def test_a_filter_never_holds_up_a_segmentation(segment):
    (image := Filter(segment.page, "image")).type("while True: pass")
    image.part("run").click()
    expect(image.status).to_contain_text("Filtering the image")
    assert (segment.run(), len(segment.rows())) == ("", 2)
    image.stop()


@pytest.mark.chromium
def test_after_stopping_at_once_the_files_are_read_again(segment):
    segment.fill(window="4", more="--overlap 0.75 --mirror")
    segment.part("run").click()
    expect(segment.status).to_contain_text("%")
    segment.status.get_by_role("button").evaluate("(stop) => { stop.click(); stop.click(); }")
    segment.settle()
    assert segment.text("of-run") == "Stopped."
    assert segment.run(window="", more="") == ""
    segment.assert_labels_are_the_desktops()


@pytest.mark.chromium
def test_a_model_folder_need_not_be_zipped(segment):
    folder = folders.model("Dataset1/net")
    (folder / "fold_0/validation").mkdir()
    written(folder / "fold_0/validation/case.nii", nifti(T2))
    segment.part("model .tree").set_input_files("Dataset1")
    expect(segment.part("model .name")).to_have_text("Dataset1")
    segment.settle()
    assert (segment.settings(), segment.text("scan .name")) == (["orient", "more"], "sides.nii")
    written("Dataset1/t1.nii", nifti(T1, AFFINE))
    segment.drag_in(Path("Dataset1").rename("both"))
    assert segment.run() == ""
    assert " both both/t1.nii " in segment.text("command")
    segment.assert_labels_are_the_desktops()
