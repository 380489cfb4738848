"""The section that segments a scan, as a visitor works it, and files for it."""

import io
import shlex
import zipfile
from pathlib import Path

import nibabel
import numpy as np
from playwright.sync_api import expect

from tests.files.commands import model
from tests.support import random
from tests.web.visitor import Section, nifti
from wgpu_ops.cli import main

AFFINE = nibabel.affines.from_matvec(np.diag([-1.25, 1, 2]), (30, -20, 5))
T1, T2 = np.int16(100 * random(2, 11, 13, 9))
# Label 1 lies on the patient's right, where the first index is low, and label 2 on the left.
SIDES = np.zeros((40, 40, 20), "i2")
SIDES[4:14, 10:30, 5:15], SIDES[26:34, 10:30, 5:15] = 100, -100
# Its scores are 1, x and -x.
BY_SIGN = {"w": np.float32([0, 1, -1]).reshape(3, 1, 1, 1, 1), "b": np.float32([1, 0, 0])}


class Segment(Section):
    def __init__(self, page):
        super().__init__(page, "segment")
        self.status = self.part("status")

    def open(self, source, *paths):
        self.offer({Path(path).name: Path(path).read_bytes() for path in paths}, source)
        self.settle()

    def fill(self, **settings):
        for name, value in settings.items():
            control = self.part(f"settings .{name}")
            is_menu = name in ("scale", "mirror", "folder")
            (control.select_option if is_menu else control.fill)(value)
        self.settle()

    def run(self, **settings):
        self.fill(**settings)
        self.part("run").click()
        self.settle()
        return self.text("of-run")

    def rows(self):
        """Return the name and the size in each row of the table that is shown."""
        rows = self.part("legend tbody tr:visible").all()
        return [row.locator("td").all_inner_texts()[1:3] for row in rows]

    def settings(self):
        labels = self.part("settings label:visible").all()
        return [each.locator("input, select").get_attribute("class") for each in labels]

    def marked(self):
        """Return the class of the control that is marked as wrong."""
        return self.section.locator("[aria-invalid=true]").get_attribute("class")

    def saved_as(self, ending):
        Path("saved").mkdir(exist_ok=True)
        return self.saved("saved", f"other-files button:has-text('{ending}')")

    def drag_in(self, *paths):
        """Drop real files and folders, which only Chromium's own protocol can."""
        (title := self.section.locator("h2")).scroll_into_view_if_needed()
        box, session = title.bounding_box(), self.page.context.new_cdp_session(self.page)
        files = [str(Path(path).absolute()) for path in paths]
        event = {"x": box["x"] + 9, "y": box["y"] + 9}
        event["data"] = {"items": [], "files": files, "dragOperationsMask": 1}
        for kind in "dragEnter", "dragOver", "drop":
            session.send("Input.dispatchDragEvent", {"type": kind, **event})
        expect(self.part("name").filter(has_text=Path(paths[0]).name).first).to_be_visible()
        self.settle()

    def assert_labels_are_the_desktops(self):
        Path("saved").mkdir(exist_ok=True)
        saved = self.saved("saved")
        main(shlex.split(self.text("command"))[1:])
        read = np.load if saved.suffix == ".npy" else in_ras
        assert len(np.unique(read(saved))) > 1
        assert np.array_equal(read(saved), read(saved.name))
        return saved


def in_ras(path):
    """Return a NIfTI's voxels in one order. TotalSegmentator turns the results of DICOM."""
    return np.asarray(nibabel.as_closest_canonical(nibabel.load(path)).dataobj)


def sides(page):
    """Return the section, ready to label the two sides."""
    section = Segment(page)
    section.open("model", model("sign", "y = Conv(x, w, b)", **BY_SIGN))
    section.open("scan", written("sides.nii", nifti(SIDES, AFFINE)))
    section.fill(scale="none")
    return section


def written(name, contents):
    Path(name).write_bytes(contents)
    return name


def zipped(folder, spelling=str):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in Path(folder).rglob("*"):
            if path.is_dir():
                continue
            archive.writestr(spelling(path.relative_to(folder).as_posix()), path.read_bytes())
        archive.writestr("__MACOSX/._plans.json", b"\0")
    return written(f"{folder}.zip", file.getvalue())
