"""The page, as a visitor uses it."""

import base64
import gzip
import io
import re

import nibabel
import numpy as np
import pytest
import scipy.ndimage
import skimage.data
from PIL import Image
from playwright.sync_api import expect

from tests.support import random, random_bits

expect.set_options(timeout=120_000)

PHOTO = random_bits((23, 31, 3), "u1")
VOLUME = random(9, 12, 14)
EMBOSS = [[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]
MARKUP = "<img src=x onerror=alert(1)>"


class Panel:
    def __init__(self, page, name):
        self.page, self.name, self.section = page, name, page.locator(f"#{name}")
        self.error, self.code = self.section.locator(".of-code"), self.section.locator(".code")

    def settle(self):
        expect(self.section).to_have_attribute("aria-busy", "false")

    def choose(self, label, option):
        self.section.get_by_label(label).first.select_option(option)
        self.settle()

    def open(self, name, contents):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": contents}
        self.section.locator(".file").set_input_files(file)
        self.settle()

    def drop(self, name, contents):
        carrying = """([name, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }"""
        transfer = self.page.evaluate_handle(carrying, [name, [*contents]])
        self.section.dispatch_event("drop", {"dataTransfer": transfer})
        self.settle()

    def run(self, code):
        self.code.fill(code)
        self.section.get_by_role("button", name="Run").click()
        self.settle()

    def pixels(self, which):
        url = self.page.locator(f"#{self.name}-{which}").evaluate("(each) => each.toDataURL()")
        png = io.BytesIO(base64.b64decode(url.partition(",")[2]))
        return np.asarray(Image.open(png).convert("RGB"))

    def text(self, part):
        return self.section.locator(f".{part}").inner_text()


@pytest.fixture(scope="module")
def page(browser, site):
    with browser.new_page() as page:
        problems = page.problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(site.url) or problems.append(sent.url))
        site.requests.clear()
        page.goto(site.url)
        expect(page.get_by_role("progressbar")).to_be_visible()
        Panel(page, "volume").settle()
        page.bytes_at_start = site.bytes_served()
        yield page
        assert problems == []
        # A file could leave only in a request that has a body or a query.
        assert all(line.startswith("GET ") and "?" not in line for line in site.requests)


@pytest.fixture
def image(page):
    panel = Panel(page, "image")
    panel.open("photo.png", encoded(PHOTO))
    for label, option in ("Stride", "1"), ("Pad mode", "reflect"), ("Filter", "Emboss"):
        panel.choose(label, option)
    return panel


@pytest.fixture
def volume(page):
    panel = Panel(page, "volume")
    panel.open("volume.npy", saved(VOLUME))
    for label, option in ("Slice along", "depth"), ("Pad mode", "wrap"), ("Filter", "Mean 3³"):
        panel.choose(label, option)
    return panel


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def saved(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def nifti(voxels, spacing, is_zipped=False):
    contents = nibabel.Nifti1Image(voxels, np.diag([*spacing, 1.0])).to_bytes()
    return gzip.compress(contents) if is_zipped else contents


def filtered(photo, kernel, mode="mirror", bias=0):
    sums = scipy.ndimage.correlate(photo.astype(float), np.array(kernel)[..., None], mode=mode)
    return np.clip(sums + bias, 0, 255)


def greys(volume):
    return ((volume - volume.min()) / np.ptp(volume) * 255)[..., None].repeat(3, -1)


def assert_shows(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected.astype(float)).max() <= 0.501


def test_the_first_results(page):
    image, volume = Panel(page, "image"), Panel(page, "volume")
    assert page.bytes_at_start <= 25e6
    expect(page.get_by_role("progressbar")).to_be_hidden()
    expect(page.locator("#wheel")).to_have_attribute("href", re.compile(r"wgpu_ops-.*\.whl"))
    expect(page.locator("#adapter")).to_contain_text("software")
    assert_shows(image.pixels("before"), skimage.data.coffee())
    assert_shows(image.pixels("after"), filtered(skimage.data.coffee(), EMBOSS))
    assert (image.text("difference"), image.text("time")[-3:]) == ("0", " ms")
    assert 0 < float(volume.text("difference")) < 1e-5
    before, after = (volume.pixels(which)[:8, :8].std() for which in ("before", "after"))
    assert after < before / 3  # A corner holds nothing but noise.


def test_kernel_stride_and_mode(image):
    assert_shows(image.pixels("after"), filtered(PHOTO, EMBOSS))
    image.section.get_by_label("Kernel").fill("[1, 2]\n[3, 2]")
    image.choose("Stride", "2")
    image.choose("Pad mode", "wrap")
    expected = filtered(PHOTO, np.divide([[1, 2], [3, 2]], 8), "wrap")[::2, ::2]
    assert_shows(image.pixels("after"), expected)
    assert 'stride, mode, bias = 2, "wrap", 0' in image.code.input_value()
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
    [("1 x", '"x"'), ("1 2\n3", "one length"), ("", "rows"), ("0,5 0,5", "with a point")],
)
def test_a_bad_kernel(image, kernel, cause):
    image.section.get_by_label("Kernel").fill(kernel)
    image.run("result = image")
    assert cause in image.text("of-settings")


@pytest.mark.parametrize(
    "kernel", ["[[1, 2], [3, 2]]", "1 2; 3 2", "[[1,2],\n [3,2]]\n", "1\t2\r\n3\t2"]
)
def test_kernels_as_people_paste_them(image, kernel):
    image.section.get_by_label("Kernel").fill(kernel)
    image.settle()
    assert_shows(image.pixels("after"), filtered(PHOTO, np.divide([[1, 2], [3, 2]], 8)))


def test_images_as_people_have_them(image):
    image.drop(f"{MARKUP}.png", encoded(PHOTO[..., 0]))
    assert image.text("source") == f"{MARKUP}.png"
    assert_shows(image.pixels("before"), PHOTO[..., [0, 0, 0]])
    image.open("clear.png", encoded(np.zeros((2, 3, 4), np.uint8)))
    assert np.all(image.pixels("before") == 255)
    (on_its_side := Image.Exif())[0x0112] = 6
    image.open("phone.JPG", encoded(PHOTO, "JPEG", exif=on_its_side))
    assert image.pixels("after").shape == (31, 23, 3)
    image.open("panorama.png", encoded(np.zeros((8, 4096), np.uint8)))
    expect(image.section).to_contain_text("2048 × 4, scaled down")
    image.section.get_by_role("button", name="built-in").click()
    image.settle()
    assert image.pixels("after").shape == (400, 600, 3)


def test_moving_through_the_slices(volume):
    smooth = scipy.ndimage.uniform_filter(VOLUME.astype(float), 3, mode="wrap")
    assert_shows(volume.pixels("after"), greys(smooth)[4])
    volume.page.locator("#volume-slice").press("ArrowRight")
    assert_shows(volume.pixels("before"), greys(VOLUME)[5])
    assert_shows(volume.pixels("after"), greys(smooth)[5])
    volume.choose("Slice along", "width")
    volume.page.locator("#volume-slice").press("End")
    assert_shows(volume.pixels("after"), greys(smooth)[::-1, :, -1])


def test_volumes_as_people_have_them(volume):
    levels = np.round(100 * VOLUME)
    volume.drop(f"{MARKUP}.NPY", saved(np.asfortranarray(levels[None], ">i8")))
    assert volume.text("source") == f"{MARKUP}.NPY"
    assert_shows(volume.pixels("before"), greys(levels)[4])
    # The same head, stored in two orientations.
    for name, flip in ("right.nii", 1), ("left.nii (1).gz", -1):
        voxels = np.int16(levels[:, ::-1, ::flip].T)
        volume.open(name, nifti(voxels, [flip, 1, 1], is_zipped=flip < 0))
        assert (volume.text("source"), volume.text("of-file")) == (name, "")
        assert_shows(volume.pixels("before"), greys(levels)[4])
    volume.open("thick.nii", nifti(np.int16(levels[:, ::-1].T), [1, 1, 3]))
    volume.choose("Slice along", "height")
    assert_shows(volume.pixels("before"), greys(levels)[::-1, 6].repeat(3, 0))
    volume.open("holes.npy", saved(np.where(VOLUME > 2, np.nan, VOLUME)))
    assert float(volume.text("difference")) < 1e-5


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        (f"{MARKUP}.txt", b"text", "does not end in .npy"),
        ("cut.npy", saved(VOLUME)[:999], "damaged"),
        ("empty.nii.gz", b"", "damaged"),
        ("pickled.npy", saved(np.array([{}])), "not an array of numbers"),
        ("archive.npy", saved(VOLUME, np.savez), "one array of real numbers"),
        ("complex.nii", nifti(np.complex64(VOLUME), [1, 1, 1]), "real numbers"),
        ("huge.npy", saved(np.full((2, 2, 2), 1e300)), "too large for float32"),
        ("flat.npy", saved(VOLUME[0]), "shape is (12, 14)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_volume_that_cannot_be_read(volume, name, contents, cause):
    volume.open(name, contents)
    assert volume.text("of-file").startswith(f"{name} can't be used.")
    assert cause in volume.text("of-file")
    volume.run("result = -volume")
    assert_shows(volume.pixels("after"), greys(-VOLUME)[4])


def test_a_volume_as_large_as_a_scan_is_compared(volume):
    volume.choose("Filter", "Gaussian 5³")
    volume.open("scan.npy", saved(random_bits((170, 170, 170), "u1")))
    assert float(volume.text("difference")) < 1e-5


def test_an_image_that_cannot_be_read(image):
    image.open("notes.png", b"text")
    assert "notes.png can't be used. It is damaged" in image.text("of-file")
    assert image.text("source") == "photo.png"


def test_edited_code(image):
    code = image.code.input_value()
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


def test_an_endless_loop_can_be_stopped_and_no_file_is_lost(image, volume):
    image.code.fill("while True: pass")
    image.code.press("Control+Enter")
    waiting = {
        "name": "waiting.npy",
        "mimeType": "application/octet-stream",
        "buffer": saved(-VOLUME),
    }
    volume.section.locator(".file").set_input_files(waiting)
    image.section.get_by_role("button", name="Stop").click()
    expect(image.error).to_have_text("Stopped.")
    image.run("result = 255 - image")
    assert_shows(image.pixels("after"), 255 - PHOTO)
    volume.run("result = volume")
    assert_shows(volume.pixels("after"), greys(-VOLUME)[4])
    # Firefox reports the end of a busy worker as an exception without a value.
    if [str(each) for each in image.page.problems] == ["undefined"]:
        image.page.problems.clear()


def test_every_control_is_reached_by_tab(page, image, volume):
    controls = page.locator(":is(input, select, textarea, button):visible").all()
    controls[0].focus()
    for control in controls:
        expect(control).to_be_focused(timeout=1000)
        page.keyboard.press("Tab")
    with page.expect_file_chooser():
        controls[0].press("Enter")


def test_phone_width(page, image):
    image.open("a" * 200 + ".png", encoded(PHOTO))
    page.set_viewport_size({"width": 320, "height": 600})
    # Less a scroll bar, where that takes room.
    assert page.evaluate("document.documentElement.scrollWidth") == page.evaluate(
        "document.documentElement.clientWidth"
    )
    image.run("result = (")
    expect(image.error).to_be_in_viewport(timeout=1000)


@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        ("delete Navigator.prototype.gpu", "has no WebGPU"),
        ("delete WebAssembly.Suspending", "JSPI"),
        ("GPU.prototype.requestAdapter = async () => null", "found no adapter"),
    ],
)
def test_a_browser_that_lacks_something(browser, site, sabotage, message):
    with browser.new_page() as page:
        page.add_init_script(sabotage)
        page.goto(site.url)
        expect(page.locator("#problem")).to_contain_text(message)
        expect(page.get_by_role("progressbar")).to_be_hidden()


@pytest.mark.parametrize("missing", ["**/pyodide.mjs", "**/pyodide.asm.wasm", "**/numpy*.whl"])
def test_a_download_that_fails(browser, site, missing):
    with browser.new_context() as context:
        context.route(missing, lambda route: route.fulfill(status=404))
        page = context.new_page()
        page.goto(site.url)
        expect(page.locator("#problem")).to_contain_text("could not be loaded", timeout=60_000)
