"""The result on the page: its viewer, its table of labels, and the files that it saves."""

import csv

import numpy as np
import pytest
import SimpleITK
from playwright.sync_api import expect
from scipy.ndimage import binary_closing, label

from tests.files.commands import model
from tests.onnx_graphs import save
from tests.web.segmenting import AFFINE, SIDES, written
from tests.web.visitor import MARKUP, nifti, voxels_of


def coloured(segment):
    """Return where the screen shows label 1, and where label 2."""
    red, green, blue = np.int16(segment.screen()).transpose(2, 0, 1)
    return red - green > 60, green - np.maximum(red, blue) > 30


def test_the_labels_lie_over_the_scan_with_their_names_and_volumes(segment):
    assert segment.run(names=f"{MARKUP}, left") == ""
    assert segment.rows() == [[MARKUP, "5 ml\n2,000 voxels"], ["left", "4 ml\n1,600 voxels"]]
    assert segment.at(10, 20, 10) == "-100, in left"
    assert segment.at(30, 20, 10) == f"100, in {MARKUP}"
    # The crosshair is in label 1, so all three planes cut it. Radiologists have it on the left.
    columns = (binary_closing(each.sum(0) > 20, iterations=3) for each in coloured(segment))
    runs = [np.flatnonzero(np.diff(np.int8(each)) == 1) for each in columns]
    assert [len(each) for each in runs] == [3, 2]
    assert runs[0][0] < runs[1][0] < runs[0][1]
    segment.section.get_by_label("Opacity").fill("0")
    assert not coloured(segment)[0].any()
    segment.section.get_by_label("Opacity").fill("0.5")
    segment.fill(names="right")
    assert segment.text("place").endswith("in right")


def test_the_table_and_the_segments_are_saved_with_the_names(segment):
    assert segment.run() == ""
    segment.part("names").press_sequentially("right, left")
    segment.settle()
    assert segment.part("legend tbody td:last-child").all_inner_texts() == ["100\n± 0", "-100\n± 0"]
    with segment.saved_as(".csv").open(encoding="utf-8", newline="") as file:
        assert [*csv.reader(file)] == [
            ["label", "name", "voxels", "volume_ml", "mean", "std"],
            ["1", "right", "2000", "5", "100", "0"],
            ["2", "left", "1600", "4", "-100", "0"],
        ]
    segments = SimpleITK.ReadImage(segment.saved_as(".seg.nrrd"))
    assert [segments.GetMetaData(f"Segment{n}_Name") for n in (0, 1)] == ["right", "left"]
    assert np.array_equal(SimpleITK.GetArrayFromImage(segments).T, voxels_of(segment.saved(".")))
    segment.fill(names="left, left")
    assert (segment.marked(), segment.rows()[0][0]) == ("names", "right")


@pytest.mark.chromium
@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [2, 0, 1, 3]])
def test_it_opens_at_a_label_and_a_click_goes_to_any_of_117(segment, axes):
    labels = np.zeros((30, 20, 12), "i2")
    labels[2:28:2, 1:19:2, 9] = np.arange(1, 118).reshape(13, 9)
    labels[3:9, 12:18, 1:4] = 77
    signature = "(float[1,1,d,h,w] x) => (int32[1,1,d,h,w] y)"
    segment.open("model", save("whole.onnx", signature, "y = Cast<to = 6>(x)"))
    segment.open("scan", written("many.nii", nifti(labels, AFFINE[:, axes])))
    names = [f"rib_{side}_{n}" for n in range(59) for side in ("left", "right")][:117]
    assert segment.run(scale="none", names=",".join(names)) == ""
    expect(segment.part("place")).to_have_text("At the crosshair: 77, in rib_left_38")
    segment.section.get_by_label("Find a label").press_sequentially("Right 57")
    assert [name for name, _ in segment.rows()] == ["rib_right_57"]
    segment.section.get_by_role("button", name="rib_right_57").press("Enter")
    expect(segment.part("place")).to_have_text("At the crosshair: 116, in rib_right_57")
    segment.section.get_by_label("Find a label").fill("liver")
    expect(segment.part("unmatched")).to_be_visible()


@pytest.mark.chromium
def test_labels_are_hidden_or_outlined_in_one_large_plane(segment):
    assert segment.run(names="right, left") == ""
    small = coloured(segment)[0].sum() / 3
    segment.choose("Planes", "Axial")
    assert segment.at(20, 35, 14) == "0"
    assert segment.part("sliders b").all_inner_texts() == ["21 of 40", "36 of 40", "15 of 20"]
    right, left = coloured(segment)
    assert (label(right)[1], label(left)[1]) == (1, 1)
    assert right.sum() > 2 * small
    segment.section.get_by_label("Show left").uncheck()
    assert [each.sum() for each in coloured(segment)] == [right.sum(), 0]
    segment.section.get_by_label("Outlines").check()  # This slice is the label's last.
    outline, hidden = coloured(segment)
    assert (label(~outline)[1], hidden.sum()) == (2, 0)
    assert outline.sum() < right.sum() / 5
    segment.section.get_by_label("Outlines").uncheck()
    segment.section.get_by_label("Show all").check()
    assert np.array_equal(coloured(segment)[1], left)
    segment.choose("Planes", "All three")


@pytest.mark.chromium
def test_channels_and_ct_windows_and_letters_on_white(segment):
    segment.open("model", model("pair", channels=2))
    channels = {"a_0000.nii": SIDES, "a_0001.nii": np.full_like(SIDES, 40)}
    segment.open("scan", *(written(name, nifti(x, AFFINE)) for name, x in channels.items()))
    assert segment.at(30, 20, 10) == "100"
    segment.choose("Channel", "a_0001.nii")
    assert segment.at(30, 20, 10) == "40"
    for name, grey in ("CT soft tissue", 127), ("CT lung", 236), ("CT bone", 76):
        segment.choose("Contrast", name)
        assert abs(np.median(np.ma.masked_less(segment.screen(), 20).compressed()) - grey) < 3
    assert segment.part("black").input_value() == "-500"
    segment.choose("Planes", "Axial")
    segment.part("white").fill("0")
    segment.part("zoom").fill("2")  # The scan then lies under the letters.
    expect(segment.part("ct-window")).not_to_have_value("-500 1300")
    screen = segment.screen()
    middle = slice(len(screen) // 2 - 20, len(screen) // 2 + 20)
    assert (screen[20:60, 2:30] > 250).all()
    assert (screen[middle, 2:30].max(2) < 60).sum() > 40
    segment.part("zoom").fill("0")
    segment.choose("Planes", "All three")


@pytest.mark.chromium
def test_a_swipe_over_the_scan_scrolls_the_page(segment):
    page = segment.page
    page.set_viewport_size({"width": 360, "height": 640})
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    assert segment.run() == ""
    segment.at(9, 9, 9)
    segment.viewer().locator("canvas").scroll_into_view_if_needed()
    box, start = segment.part("screen").bounding_box(), page.evaluate("scrollY")
    for kind, up in ("touchStart", 0), *(("touchMove", n) for n in range(20, 120, 20)):
        points = [{"x": box["x"] + 90, "y": box["y"] + 150 - up}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"scrollY > {start} + 50", timeout=5000)
    assert segment.part("sliders b").all_inner_texts() == ["10 of 40", "10 of 40", "10 of 20"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
