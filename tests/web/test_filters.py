"""The two filters, as a visitor uses them."""

import re

import nibabel
import numpy as np
import pytest
import scipy.ndimage
import skimage.data
from PIL import Image, ImageCms
from playwright.sync_api import expect

from tests.support import random_bits, run_python
from tests.web.visitor import MARKUP, PHOTO, VOLUME, Filter, encoded, nifti, npy, rgb, voxels_of

EMBOSS = [[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]
# Its axes point to the left, down and to the front, and are a little oblique.
AFFINE = np.array([[-1.5, 0.125, 0, 30], [0, 0, 3, -20], [-0.125, -1, 0, 5], [0, 0, 0, 1]])


@pytest.fixture
def image(page):
    panel = Filter(page, "image")
    for label, option in ("Zoom", "Fit"), ("Stride", "1"), ("Pad mode", "reflect"):
        panel.choose(label, option)
    panel.choose("Filter", "Emboss")
    panel.open("photo.png", encoded(PHOTO))
    return panel


@pytest.fixture
def volume(page):
    panel = Filter(page, "volume")
    panel.section.get_by_label("After").check()
    panel.choose("Pad mode", "wrap")
    panel.choose("Filter", "Mean 3³")
    panel.open("volume.npy", npy(VOLUME))
    yield panel
    if panel.text("after-size") != "9 × 12 × 14":  # or the next test would filter it again
        panel.open("volume.npy", npy(VOLUME))


def filtered(photo, kernel, mode="mirror", bias=0):
    sums = scipy.ndimage.correlate(photo.astype(float), np.array(kernel)[..., None], mode=mode)
    return np.clip(sums + bias, 0, 255)


def smoothed(voxels):
    return scipy.ndimage.uniform_filter(voxels.astype(float), 3, mode="wrap")


def assert_shows(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected.astype(float)).max() <= 0.501


def test_the_first_results(page, site):
    image, volume = Filter(page, "image"), Filter(page, "volume")
    assert site.bytes_of(page.first_requests) <= 25e6
    assert not [n for n in ("niivue", "nibabel", "onnx") if n in " ".join(page.first_requests)]
    expect(page.get_by_role("progressbar")).to_be_hidden()
    expect(page.locator("#adapter")).to_contain_text("software")
    assert_shows(image.pixels("before"), skimage.data.coffee())
    assert_shows(image.pixels("after"), filtered(skimage.data.coffee(), EMBOSS))
    assert (image.text("difference"), image.text("time")[-3:]) == ("0", " ms")
    assert 0 < float(volume.text("difference")) < 1e-5
    after = volume.screen()
    volume.section.get_by_label("Before").check()
    roughness = [
        np.abs(np.diff(np.int16(each), axis=0)).mean() for each in (after, volume.screen())
    ]
    assert 0 < roughness[0] < roughness[1] / 2


def test_kernel_stride_and_mode(image):
    assert_shows(image.pixels("after"), filtered(PHOTO, EMBOSS))
    image.section.get_by_label("Kernel").fill("[1, 2]\n[3, 2]")
    image.choose("Stride", "2")
    image.choose("Pad mode", "wrap")
    expected = filtered(PHOTO, np.divide([[1, 2], [3, 2]], 8), "wrap")[::2, ::2]
    assert_shows(image.pixels("after"), expected)
    assert 'stride, mode, bias = 2, "wrap", 0' in image.code
    image.choose("Filter", "Edges")
    sobel = np.outer([1, 2, 1], [-1, 0, 1])
    assert_shows(image.pixels("after"), filtered(PHOTO, sobel, "wrap", 128)[::2, ::2])


def test_the_histogram(image):
    photo = np.full((4, 4, 3), (10, 100, 200), np.uint8)
    photo[0, :, 0] = 50
    image.open("flat.png", encoded(photo))
    image.choose("Filter", "Identity")
    heights = (image.pixels("histogram").max(-1) > 0).sum(0)[::2]
    assert {level: heights[level] for level in np.flatnonzero(heights)} == {
        10: 192,
        50: 64,
        100: 256,
        200: 256,
    }


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("1 x", '"x"'),
        ("1 2\n3", "one length"),
        ("", "rows"),
        ("0,5 0,5", "with a point"),
        ("0,25\n0,5\n0,25", "may be decimal"),
        ("1/0", '"1/0"'),
        ("1/", '"1/"'),
    ],
)
def test_a_bad_kernel(image, kernel, cause):
    image.section.get_by_label("Kernel").fill(kernel)
    image.run("result = image")
    assert cause in image.text("of-settings")


@pytest.mark.parametrize(
    "kernel",
    [
        "[[1, 2], [3, 2]]",
        "1 2; 3 2",
        "[[1,2],\n [3,2]]\n",
        "1\t2\r\n3\t2",
        "1/8 1/4\n3/8 1/4",
        "1 / 9, 2/9; 01/3, 2/9",
    ],
)
def test_kernels_as_people_paste_them(image, kernel):
    image.section.get_by_label("Kernel").fill(kernel)
    image.settle()
    assert_shows(image.pixels("after"), filtered(PHOTO, np.divide([[1, 2], [3, 2]], 8)))


def test_images_as_people_have_them(image):
    image.drop({f"{MARKUP}.png": encoded(PHOTO[..., 0])}, onto=image.part("cm-content"))
    assert image.text("name") == f"{MARKUP}.png"
    assert_shows(image.pixels("before"), PHOTO[..., [0, 0, 0]])
    image.open("clear.png", encoded(np.zeros((2, 3, 4), np.uint8)))
    assert np.all(image.pixels("before") == 255)
    (on_its_side := Image.Exif())[0x0112] = 6
    image.open("phone.JPG", encoded(PHOTO, "JPEG", exif=on_its_side))
    assert image.pixels("after").shape == (31, 23, 3)
    image.open("panorama.png", encoded(np.zeros((8, 2**15), np.uint8)))
    expect(image.section).to_contain_text("16384 × 4, scaled down")
    image.section.get_by_role("button", name="built-in").click()
    image.settle()
    assert image.pixels("after").shape == (400, 600, 3)


def test_a_picture_is_saved(image, tmp_path):
    path = image.saved(tmp_path)
    assert (path.name, path.read_bytes()[1:4]) == ("photo_filtered.png", b"PNG")
    assert_shows(rgb(path.read_bytes()), filtered(PHOTO, EMBOSS))


def test_a_tiny_picture_has_sharp_pixels(image):
    image.open("tiny.png", encoded(np.uint8([[0, 255, 0], [255, 0, 255]])))
    shown = rgb(image.part("before").screenshot())[2:-2, 2:-2]
    assert shown.shape[1] > 300
    assert np.isin(shown, (0, 255)).mean() > 0.98


@pytest.mark.chromium
def test_a_photograph_of_12_megapixels_is_kept_whole_and_can_be_zoomed(image, tmp_path):
    photo = np.tile(random_bits((100, 100, 3), "u1"), (30, 40, 1))
    image.run("result = 255 - image")
    image.open("large.png", encoded(photo, compress_level=1))
    image.choose("Zoom", "100%")
    frames = image.part("frame").all()
    frames[0].evaluate("(frame) => frame.scrollTo(1200, 700)")
    expect(frames[1]).to_have_js_property("scrollLeft", 1200)
    # Its corner is round, and it may lie between two of the screen's pixels.
    shown = rgb(frames[1].screenshot())[10:60, 10:60]
    places = [255 - photo[710 - y :, 1210 - x :][:50, :50] for y in (0, 1) for x in (0, 1)]
    assert any(np.array_equal(shown, each) for each in places)
    assert np.array_equal(rgb(image.saved(tmp_path).read_bytes()), 255 - photo)
    image.open("photo.png", encoded(PHOTO))


def test_moving_through_the_slices_by_keyboard(volume):
    # The width runs to the right, the height to the back, and the depth upwards.
    assert float(volume.at(3, 2, 1)) == pytest.approx(smoothed(VOLUME)[1, -3, 3], 1e-3)
    volume.section.get_by_label("Left to right").press("End")
    volume.section.get_by_label("Before").check()
    volume.viewer()
    assert volume.text("place").endswith(f"{VOLUME[1, -3, -1]:.5g}")


def test_volumes_as_people_have_them(volume):
    levels = np.round(100 * VOLUME)
    files = {f"{MARKUP}.NPY": npy(np.asfortranarray(levels[None], ">i8"))}
    volume.drop(files, onto=volume.viewer().locator("canvas"))
    assert volume.text("name") == f"{MARKUP}.NPY"
    volume.run("result = volume")
    assert float(volume.at(3, 2, 1)) == levels[1, -3, 3]
    # The same head, stored in two orientations.
    for name, flip in ("right.nii", 1), ("left.nii (1).gz", -1):
        voxels = np.int16(levels[:, ::-1, ::flip].T)
        volume.open(name, nifti(voxels, np.diag([flip, 1, 3, 1]), is_zipped=flip < 0))
        assert (volume.text("name"), volume.text("of-file")) == (name, "")
        volume.run("result = volume; print(volume[1, -3, 3])")
        assert float(volume.at(3, 2, 1)) == float(volume.text("printed")) == levels[1, -3, 3]
    volume.choose("Filter", "Mean 3³")
    volume.open("holes.npy", npy(np.where(VOLUME > 2, np.nan, VOLUME)))
    assert float(volume.text("difference")) < 1e-5


def test_a_volume_is_saved_with_its_geometry(volume, tmp_path):
    path = volume.saved(tmp_path)
    assert path.name == "volume_filtered.npy"
    np.testing.assert_allclose(np.load(path), smoothed(VOLUME), atol=1e-6)
    levels = np.int16(100 * VOLUME)
    volume.open("head.nii.gz", nifti(levels, AFFINE, is_zipped=True))
    path = volume.saved(tmp_path)
    assert path.name == "head_filtered.nii.gz"
    assert np.array_equal(nibabel.load(path).affine, AFFINE)
    np.testing.assert_allclose(voxels_of(path), smoothed(levels), atol=1e-4)
    volume.run("result = volume > 0")
    assert np.array_equal(voxels_of(volume.saved(tmp_path)), levels > 0)
    volume.run("result = volume[::2]")
    assert np.load(volume.saved(tmp_path)).shape == (6, 14, 9)


def test_an_outlier_leaves_the_contrast_and_the_visitor_can_change_it(volume):
    volume.run("result = volume")
    plain, spoilt = volume.screen().mean(), VOLUME.copy()
    spoilt[4, 6, 7] = 1e6
    volume.open("outlier.npy", npy(spoilt))
    assert volume.screen().mean() == pytest.approx(plain, rel=0.1)
    volume.section.get_by_label("White at").press("Control+a")
    volume.page.keyboard.type("100")
    assert volume.screen().mean() < plain / 3


def test_a_setting_keeps_the_visitors_contrast(volume):
    volume.viewer().get_by_label("White at").press("Control+a")
    volume.page.keyboard.type("12")
    volume.choose("Pad mode", "edge")
    assert volume.viewer().get_by_label("White at").input_value() == "12"


@pytest.mark.chromium
def test_a_large_scan_has_a_crosshair(volume):
    volume.run(
        "result = volume[:1, :1, :1].repeat(256, 0).repeat(256, 1).repeat(256, 2).astype('u1')"
    )
    red, _, blue = np.int16(volume.screen()).transpose(2, 0, 1)
    is_blue = blue - red > 40
    assert min(is_blue.sum(0).max(), is_blue.sum(1).max()) > 100
    volume.run("result = volume")


def test_zooming_into_a_volume(volume):
    dot = np.zeros((40, 40, 40), "f4")
    dot[30:32, 6:8, 9:11] = 1
    volume.run("result = volume")
    volume.open("dot.npy", npy(dot))
    assert volume.at(9, 32, 30) == "1"
    whole = np.sum(volume.screen().min(-1) > 200)
    volume.section.get_by_label("Zoom").fill("2")
    assert np.sum(volume.screen().min(-1) > 200) > 10 * whole > 0
    volume.section.get_by_label("Zoom").fill("0")


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        (f"{MARKUP}.txt", b"text", "does not end in .nii"),
        ("cut.npy", npy(VOLUME)[:999], "cannot be read"),
        ("empty.nii.gz", b"", "does not start with a NIfTI header"),
        ("pickled.npy", npy(np.array([{}])), "cannot be read"),
        ("archive.npy", npy(VOLUME, np.savez), "cannot be read"),
        ("complex.nii", nifti(np.complex64(VOLUME)), "real numbers"),
        ("huge.npy", npy(np.full((2, 2, 2), 1e300)), "too large for float32"),
        ("flat.npy", npy(VOLUME[0]), "shape (12, 14)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_volume_that_cannot_be_read(volume, name, contents, cause):
    volume.open(name, contents)
    assert volume.text("of-file").startswith(name)
    assert cause in volume.text("of-file")
    volume.run("result = -volume")
    assert volume.at(3, 2, 1) == f"{-VOLUME[1, -3, 3]:.5g}"


@pytest.mark.chromium
def test_a_wrong_result_is_noticed_in_a_scan_that_is_nearly_empty(volume):
    scan = np.zeros((170, 170, 170), "u1")
    scan[101:103, 50:52, 60:62] = 200
    volume.choose("Filter", "Gaussian 5³")
    volume.open("scan.npy", npy(scan))
    assert float(volume.text("difference")) < 1e-5
    variables = volume.code.partition("result =")[0]
    for wrong in "volume * -100", "volume * 0":
        volume.run(f"{variables}result = {wrong}")
        assert float(volume.text("difference")) >= 1


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("notes.png", b"text", "is damaged"),
        ("scan.tif", encoded(PHOTO, "TIFF"), "is in a format that is not supported"),
        ("logo.svg", b'<svg xmlns="http://www.w3.org/2000/svg"/>', "is in a format that is not"),
        ("phone.HEIC", b"\0\0\0\x18ftypheic", "is in a format that is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_cannot_be_read(image, name, contents, cause):
    image.open(name, contents)
    assert image.text("of-file").startswith(f"{name} {cause}")
    assert image.text("name") == "photo.png"


def test_edited_code(image):
    code = image.code
    image.run(f"{code}\nresult += 9\nprint('{MARKUP}')")
    assert float(image.text("difference")) > 1e-3
    assert image.text("printed").strip() == MARKUP
    image.run("import wgpu_ops\nresult = wgpu_ops.pad(image[..., 1], 2, value=9)")
    assert_shows(image.pixels("after")[..., 0], np.pad(PHOTO[..., 1], 2, constant_values=9))
    assert image.text("difference") == "–"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\nresult = (", "Line 2: SyntaxError"),
        ("\n\nresult = nothing", "Line 3: NameError: name 'nothing' is not defined"),
        ("import wgpu_ops\nwgpu_ops.pad(image, 1, 'x')", "Line 2: ValidationError: Pad: mode is"),
        ("raise SystemExit(1)", "Line 1: SystemExit"),
        ("input('Size?')", "Line 1: EOFError: this page cannot ask for input."),
        ("x = [bytes(2**30) for _ in range(5)]", "Line 1: There is not enough memory"),
        ("pass", "The code must leave an array in the variable result."),
        ("result = image[0, 0]", "result has shape (3,)"),
    ],
)
def test_an_error_in_the_code(image, code, message):
    image.run(code)
    assert image.error.inner_text().startswith(message)
    image.run("result = image")
    assert image.error.inner_text() == ""


def test_what_failing_code_printed_is_shown(image):
    image.run("print(image.shape)\n1 / 0")
    assert image.text("printed").strip() == "(23, 31, 3)"


def test_an_endless_loop_can_be_stopped_and_nothing_is_lost(image, volume):
    image.type("print('so far', end='')\nwhile True: pass")
    image.part("cm-content").press("Control+Enter")
    expect(image.part("printed")).to_have_text("so far")
    volume.offer({"waiting.npy": npy(-VOLUME)})
    image.stop()
    expect(image.status).to_contain_text("Stopped, so Python starts again.")
    expect(image.status).to_be_in_viewport(ratio=1)
    assert (image.text("of-run"), image.text("printed")) == ("Stopped.", "so far")
    image.run("result = 255 - image")
    assert_shows(image.pixels("after"), 255 - PHOTO)
    volume.run("result = volume")
    assert volume.at(3, 2, 1) == f"{-VOLUME[1, -3, 3]:.5g}"


def test_work_is_in_view_and_no_old_result_stands_beside_a_new_picture(image):
    image.run("import time\ntime.sleep(3 if len(image) == 5 else 0)\nresult = image")
    image.part("file").scroll_into_view_if_needed()
    image.offer({"next.png": encoded(PHOTO[:5])})
    expect(image.part("before-size")).to_have_text("31 × 5")
    assert (image.part("after").is_visible(), image.text("time")) == (False, "–")
    assert image.part("save").is_disabled()
    expect(image.part("figures")).to_have_css("opacity", "0.35")
    expect(image.status.get_by_role("button", name="Stop")).to_be_in_viewport(ratio=1)
    image.settle()
    expect(image.part("figures")).to_have_css("opacity", "1")
    image.type("result = image // 2")
    expect(image.part("figures")).to_have_css("opacity", "0.35")


def test_a_setting_can_be_undone_and_each_edit_brought_back(image):
    for edit in "result = image // 2", "result = image // 3":
        image.type(edit)
        image.choose("Stride", "2")
        assert "conv2d" in image.code
        image.part("cm-content").press("Control+z")
        assert image.code == edit
        image.choose("Stride", "1")
    image.choose("Bring back an edit", "result = image // 2")
    assert image.code == "result = image // 2"


def test_typing_key_by_key_takes_one_place_among_the_edits(image):
    def kept():
        return image.page.evaluate("JSON.parse(localStorage['wgpu-ops image']).edits")

    image.choose("Stride", "2")
    image.run(first := "result = image // 5")
    image.choose("Stride", "1")
    image.part("cm-content").press("Control+End")
    for name in "abcd":
        image.page.keyboard.type(f'{name} = print(("{name}"), [1][0], {{"k": 2}})\n')
    second, *others = (each["code"] for each in kept())
    assert second.endswith('d = print(("d"), [1][0], {"k": 2})\n')
    assert others[0] == first


def test_a_result_of_another_shape_keeps_the_scans_sides(volume):
    voxels = np.zeros((8, 6, 6), "f4")
    voxels[0] = 7  # The patient's right, since the first axis points left.
    volume.open("right.nii", nifti(voxels, np.diag([-1, 1, 1, 1])))
    volume.run("result = volume + 0")
    letters = volume.screen()
    volume.run("result = volume[1:]")
    assert (volume.at(7, 3, 2), volume.at(0, 3, 2)) == ("7", "0")
    sides = [
        np.sign(np.diff(x.reshape(len(x), 2, -1).sum((0, 2), int)))
        for x in (letters, volume.screen())
    ]
    assert sides[0] == sides[1]


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.chromium
def test_the_scripts_run_on_the_desktop(image, volume, tmp_path, has_file):
    (on_its_side := Image.Exif())[0x0112] = 6
    levels, deep = np.int16(100 * VOLUME), 257 * np.uint16(PHOTO[..., 0])
    formless = nibabel.Nifti1Image(levels, None).to_bytes()
    volume.choose("Filter", "Slope across")
    for panel, name, contents, result, read in (
        (
            image,
            "in.png",
            encoded(PHOTO, exif=on_its_side),
            "out.png",
            lambda x: rgb(x.read_bytes()),
        ),
        (image, "deep.png", encoded(deep), "out.png", lambda x: rgb(x.read_bytes())),
        (volume, "in.nii", nifti(levels, AFFINE), "out.nii.gz", voxels_of),
        (volume, "formless.nii", formless, "out.mgz", voxels_of),
        (volume, "flat.nii", nifti(levels[0], AFFINE), "out.nii", lambda x: voxels_of(x).squeeze()),
        (volume, "in.npy", npy(levels), "out.npy", np.load),
    ):
        panel.open(name, contents)
        (tmp_path / name).write_bytes(contents)
        script = panel.saved(tmp_path, "script")
        done = run_python(script, *([name, result] if has_file else []), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        written = tmp_path / done.stdout.removeprefix("wrote ").strip()
        if has_file:
            np.testing.assert_allclose(read(written), read(panel.saved(tmp_path)), atol=1e-4)
        else:
            assert written.stat().st_size > 10_000
    assert run_python(script, "--help").stdout.startswith("usage:")


@pytest.mark.chromium
def test_the_script_converts_a_pictures_colours_as_the_browser_does(image, tmp_path):
    # A profile of sRGB, with red and green exchanged.
    plain = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = re.sub(rb"[rg]XYZ", lambda tag: b"gXYZ" if tag[0] == b"rXYZ" else b"rXYZ", plain)
    (tmp_path / "in.png").write_bytes(contents := encoded(PHOTO, icc_profile=profile))
    image.open("in.png", contents)
    image.run("result = image")
    assert run_python(image.saved(tmp_path, "script"), "in.png", cwd=tmp_path).returncode == 0
    for pixels in image.pixels("after"), rgb((tmp_path / "filtered.png").read_bytes()):
        np.testing.assert_allclose(pixels, np.int16(PHOTO[..., [1, 0, 2]]), atol=2)
