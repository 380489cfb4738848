"""The page as a whole: its start, its faults, what it keeps, and how it is reached."""

import re
import zipfile

import jinja2
import pytest
from playwright.sync_api import expect

from tests.support import ROOT
from tests.web.visitor import PHOTO, VOLUME, Filter, Section, encoded, nifti

EDIT = "result = 255 - image"


def test_it_leads_with_segmenting(page):
    assert page.locator("h2").first.inner_text() == "Segment a scan"


def test_every_control_is_reached_by_tab(page):
    Filter(page, "volume").viewer()
    kinds = "input:not([type=radio]), :checked:not(option), select, textarea, button, summary, a"
    controls = page.locator(f":is({kinds}, .frame, .cm-content):not(:disabled):visible").all()
    controls[0].focus()
    for control in controls:
        expect(control).to_be_focused(timeout=1000)
        page.keyboard.press("Tab")


@pytest.mark.chromium
def test_enter_opens_a_file(page):
    with page.expect_file_chooser():
        page.locator(".file").first.press("Enter")


def test_phone_width(page):
    image, segment = Filter(page, "image"), Section(page, "segment")
    image.open("a" * 200 + ".png", encoded(PHOTO))
    segment.offer({"b" * 200 + ".nii": nifti(VOLUME)}, "scan")
    segment.viewer()
    page.set_viewport_size({"width": 320, "height": 600})
    # Less a scroll bar, where that takes room.
    is_narrow = (
        "(({ scrollWidth, clientWidth }) => scrollWidth === clientWidth)(document.documentElement)"
    )
    page.wait_for_function(is_narrow, timeout=5000)
    image.run("result = (")
    expect(image.error).to_be_in_viewport(timeout=1000)


def test_an_edit_outlasts_a_reload_and_going_back(page, site):
    image = Filter(page, "image")
    image.type(EDIT)
    page.goto(f"{site.url}wheels.json")
    page.go_back()
    expect(image.part("cm-content")).to_have_text(EDIT)
    image.choose("Stride", "2")
    page.reload()
    expect(image.part("cm-content")).to_contain_text("conv2d")
    image.choose("Bring back an edit", EDIT)
    page.reload()
    image.settle()
    # It waits to be run, since an endless loop may be why the visitor reloaded.
    assert (image.code, image.text("time")) == (EDIT, "–")
    image.part("run").click()
    image.settle()
    assert (image.pixels("after") == 255 - image.pixels("before")).all()


@pytest.mark.chromium
def test_a_volume_without_a_result_is_shown_as_before(page):
    (volume := Filter(page, "volume")).type("result = -volume")
    page.reload()
    expect(volume.part("before-size")).to_contain_text("96")
    expect(volume.section.get_by_label("Before")).to_be_checked()
    volume.run("result = volume")
    expect(volume.section.get_by_label("After")).to_be_checked()
    volume.choose("Pad mode", "edge")


@pytest.mark.chromium
def test_a_crash_and_a_restart_that_fails_leave_the_page_usable(page, tmp_path):
    image = Filter(page, "image")
    page.context.route("**/numpy*.whl", lambda route: route.fulfill(status=404))
    image.run(code := "import os; os.abort()")
    assert "Python failed" in image.text("of-run")
    expect(image.status).to_contain_text("could not be loaded")
    assert code in image.saved(tmp_path, "script").read_text(encoding="utf-8")
    page.context.unroute("**/numpy*.whl")
    image.status.get_by_role("button", name="Try again").click()
    image.run(EDIT)
    assert (image.pixels("after") == 255 - image.pixels("before")).all()
    page.problems.clear()  # Pyodide throws its last words at the page too.


@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        ("delete Navigator.prototype.gpu", "has no WebGPU"),
        ("delete WebAssembly.Suspending", "JSPI"),
        ("GPU.prototype.requestAdapter = async () => null", "found no adapter"),
    ],
)
def test_a_browser_that_lacks_something_can_take_the_wheel(browser, site, sabotage, message):
    with browser.new_page() as page:
        page.add_init_script(sabotage)
        page.goto(site.url)
        expect(page.locator("#problem")).to_contain_text(message)
        expect(page.locator("#image .cm-content")).to_contain_text("conv2d")
        expect(page.get_by_role("progressbar")).to_be_hidden()
        page.get_by_role("link", name="install the wheel").click()
        expect(page.locator("#wheel")).to_be_in_viewport()
        wheel = site.folder / page.locator("#wheel").get_attribute("href")
        assert "wgpu_ops/__init__.py" in zipfile.ZipFile(wheel).namelist()
        assert (
            page.locator("#install").inner_text()
            == f'pip install "{wheel.name}[onnx,totalsegmentator]"'
        )


@pytest.mark.chromium  # In Firefox, Playwright cannot answer for a worker's imports.
@pytest.mark.parametrize(
    "missing", ["**/pyodide.mjs", "**/pyodide.asm.wasm", "**/numpy*.whl", "**/codemirror.js"]
)
def test_a_download_that_fails(browser, site, missing):
    with browser.new_context() as context:
        context.route(missing, lambda route: route.fulfill(status=404))
        page = context.new_page()
        page.goto(site.url)
        expect(page.get_by_text("could not be loaded")).to_be_in_viewport(timeout=60_000)


@pytest.mark.chromium
def test_downloads_that_hang(browser, site):
    with browser.new_context() as context:
        for hanging in "**/numpy*.whl", "**/nibabel*.whl", "**/niivue.js":
            context.route(hanging, lambda _: None, times=1)
        page = context.new_page()
        page.goto(site.url)
        volume = Filter(page, "volume")
        expect(volume.status).to_contain_text("A download seems stuck")
        volume.status.get_by_role("button", name="Try again").click()
        volume.settle()
        volume.offer({"scan.nii": nifti(VOLUME)})
        expect(volume.status).to_contain_text("A download seems stuck")
        volume.stop()
        volume.open("scan.nii", nifti(VOLUME))
        assert float(volume.text("difference")) < 1e-5
        assert volume.text("name") == "scan.nii"
        assert volume.text("notice").startswith("Loading the viewer")


def test_without_the_sample_it_says_which_files_to_bring():
    template = jinja2.Template((ROOT / "web/page/index.html").read_text(encoding="utf-8"))
    html = template.render(wheel=ROOT / "some.whl", has_sample=False)
    assert re.search("Bring two files.*model.onnx.*t1_crop.nii.gz", html, re.DOTALL)
    assert 'class="sample"' not in html
