"""The sections of the page, as a visitor works them."""

import base64
import gzip
import io
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.support import random, random_bits

expect.set_options(timeout=120_000)

PHOTO = random_bits((23, 31, 3), "u1")
VOLUME = random(9, 12, 14)
MARKUP = "<img src=x onerror=alert(1)>"

CARRYING = """(files) => {
    const transfer = new DataTransfer();
    for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
    return transfer;
}"""
# The page goes on to the volume before Playwright can look, so it marks the server's log itself.
MARK = "GET /index.html HTTP/1.1"
MARKING_THE_FIRST_RESULT = """new MutationObserver((_, observer) => {
    if (document.querySelector("#image")?.ariaBusy !== "false") return;
    observer.disconnect();
    const request = new XMLHttpRequest();
    request.open("GET", "index.html", false);
    request.send();
}).observe(document, { subtree: true, attributeFilter: ["aria-busy"] });"""
# Playwright has no downloads in this Firefox, so there they are taken from the link.
NOTING_LINKS = """() => {
    self.linked = new Promise((resolve) => {
        HTMLAnchorElement.prototype.click = async function () {
            const [reader, blob] = [new FileReader(), await (await fetch(this.href)).blob()];
            reader.onload = () => resolve([this.download, reader.result]);
            reader.readAsDataURL(blob);
        };
    });
}"""


@contextmanager
def visiting(browser, site, script=None):
    """Yield the page after its first results. It must raise no error, and send nothing."""
    with browser.new_context() as context:
        page = context.new_page()
        problems = page.problems = []

        def answer(dialog):
            if dialog.type != "beforeunload":
                problems.append(dialog.message)
            dialog.accept()

        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", answer)
        own = site.url, "blob:", "data:"
        page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
        page.add_init_script(MARKING_THE_FIRST_RESULT)
        if script:
            page.add_init_script(script)
        site.requests.clear()
        page.goto(site.url)
        expect(page.get_by_role("progressbar")).to_be_visible()
        Filter(page, "image").settle()
        for _ in range(300):  # On a busy machine, the mark arrives after the result is shown.
            if MARK in site.requests:
                break
            page.wait_for_timeout(100)
        page.first_requests = site.requests[: site.requests.index(MARK)]
        Filter(page, "volume").settle()
        yield page
        # Firefox reports the end of a busy worker as an exception without a value.
        assert [each for each in problems if str(each) != "undefined"] == []
        # A file could leave only in a request that has a body or a query.
        assert all(line.startswith("GET ") and "?" not in line for line in site.requests)


class Section:
    def __init__(self, page, name):
        self.page, self.section = page, page.locator(f"#{name}")
        self.error, self.status = self.part("of-run"), page.locator("#status")

    def part(self, name):
        return self.section.locator(f".{name}")

    def text(self, name):
        return self.part(name).text_content()

    def settle(self):
        expect(self.section).to_have_attribute("aria-busy", "false")

    def choose(self, label, option):
        self.section.get_by_label(label).first.select_option(option)

    def offer(self, files, source="input"):
        """`files` are the contents of each name."""
        kind = "application/octet-stream"
        given = [{"name": name, "mimeType": kind, "buffer": x} for name, x in files.items()]
        self.part(f"{source} .file").set_input_files(given)

    def drop(self, files, onto=None):
        transfer = self.page.evaluate_handle(CARRYING, [[n, [*x]] for n, x in files.items()])
        (onto or self.section).dispatch_event("drop", {"dataTransfer": transfer})
        self.settle()

    def stop(self):
        self.status.get_by_role("button", name="Stop").click()
        self.settle()

    def saved(self, folder, button="save"):
        if self.page.context.browser.browser_type.name == "chromium":
            with self.page.expect_download() as download:
                self.part(button).click()
            download.value.save_as(path := Path(folder, download.value.suggested_filename))
            return path
        self.page.evaluate(NOTING_LINKS)
        self.part(button).click()
        name, url = self.page.evaluate("self.linked")
        (path := Path(folder, name)).write_bytes(_contents(url))
        return path

    def viewer(self):
        expect(self.part("viewer")).to_have_attribute("aria-busy", "false")
        return self.part("viewer")

    def at(self, *voxel):
        """Return what the viewer says of a voxel, counted to the right, the front and the top."""
        for slider, index in zip(self.viewer().locator(".slice").all(), voxel, strict=True):
            slider.fill(str(index))
        return self.text("place").removeprefix("At the crosshair: ")

    def screen(self):
        return rgb(self.viewer().locator(".screen").screenshot())


class Filter(Section):
    @property
    def code(self):
        return "\n".join(self.part("cm-line").all_text_contents())

    def type(self, code):
        self.part("cm-content").press("Control+a")
        # In Firefox, Playwright's own `insert_text` would add a line.
        self.page.evaluate("(code) => document.execCommand('insertText', false, code)", code)

    def choose(self, label, option):
        super().choose(label, option)
        self.settle()

    def open(self, name, contents):
        self.offer({name: contents})
        self.settle()

    def run(self, code):
        self.type(code)
        self.part("run").click()
        self.settle()

    def pixels(self, which):
        return rgb(_contents(self.part(which).evaluate("(canvas) => canvas.toDataURL()")))


def _contents(url):
    return base64.b64decode(url.partition(",")[2])


def rgb(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def npy(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def nifti(voxels, affine=None, is_zipped=False):
    contents = nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine).to_bytes()
    return gzip.compress(contents, 1) if is_zipped else contents


def voxels_of(path):
    return np.asarray(nibabel.load(path).dataobj)
