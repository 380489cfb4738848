"""A result replaces an earlier result and no other file, and `--skip-done` knows what is done."""

import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from PIL import Image

from tests.files.commands import model, run
from tests.support import random, random_bits

SCAN, OTHER = random(2, 9, 8, 7) * 500
LABELS = "--scale zscore --argmax"


@pytest.fixture(autouse=True)
def files(in_its_own_folder, forget):
    save("a.nii", SCAN)
    model("same")
    model("three", "y = Conv(x, k)", k=np.float32([-1, 0.1, 1]).reshape(3, 1, 1, 1, 1))


@pytest.fixture
def forget(monkeypatch, tmp_path_factory):
    """Calling it leaves results without records, as another machine or release does."""

    def use_a_new_cache():
        monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path_factory.mktemp("cache")))

    use_a_new_cache()
    return use_a_new_cache


def save(name, voxels):
    Path(name).parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), name)


def assert_refused(line, name, cause):
    before = Path(name).read_bytes(), sorted(Path().rglob("*"))
    with pytest.raises(SystemExit, match=cause):
        run(line)
    assert (Path(name).read_bytes(), sorted(Path().rglob("*"))) == before


@pytest.mark.parametrize(
    "scan",
    [OTHER, OTHER[1:], np.int16(OTHER), np.uint16(abs(OTHER)), random_bits(SCAN.shape, "u1")],
    ids=["float", "smaller", "int16", "uint16", "uint8"],
)
@pytest.mark.parametrize("command", [f"three.onnx a.nii {LABELS}", "same.onnx a.nii --scale none"])
def test_a_scan_is_replaced_only_on_request(command, scan):
    save("0.nii", scan)
    assert_refused(f"{command} -o 0.nii", "0.nii", "may be a scan.*--overwrite")
    old = Path("0.nii").read_bytes()
    run(f"{command} -o 0.nii --overwrite")
    assert Path("0.nii").read_bytes() != old


def test_a_photograph_or_an_unreadable_file_is_kept_too():
    Image.fromarray(random_bits((20, 30, 3), "u1")).save("photo.png")
    Path("notes.nii").write_text("Not an image, but somebody's work all the same.")
    line = f"three.onnx a.nii {LABELS}"
    assert_refused(f"{line} -o b.nii --preview photo.png", "photo.png", "photo.png: it exists")
    assert_refused(f"{line} -o notes.nii", "notes.nii", "notes.nii: it exists")


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".nrrd", ".mha", ".ome.tif", ".npy"])
@pytest.mark.parametrize(
    "command",
    [
        f"three.onnx a.nii {LABELS}",
        "three.onnx a.nii --scale zscore",
        "same.onnx a.nii --scale none",
    ],
)
def test_the_same_command_replaces_its_result_without_a_record(command, suffix, forget):
    for _ in range(2):
        run(f"{command} -o b{suffix} --preview look.png")
        forget()


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".webp"])
@pytest.mark.parametrize(("channels", "options"), [(1, "--threshold"), (1, ""), (3, "")])
def test_and_so_does_one_that_writes_a_picture(suffix, channels, options, forget):
    Image.fromarray(random_bits((20, 30), "u1")).save("a.png")
    model("flat", channels=channels, sizes="h,w")
    for _ in range(2):
        run(f"flat.onnx a.png -o b{suffix} --scale 0:255 {options}")
        forget()


def test_any_earlier_result_is_replaced(forget):
    save("small.nii", OTHER[2:])
    Path("b.nii").touch()
    for line in "same.onnx a.nii --scale none", "same.onnx small.nii --scale zscore":
        run(f"{line} -o b.nii")
    run(f"three.onnx a.nii -o b.nii {LABELS}")
    forget()
    run(f"three.onnx small.nii -o b.nii {LABELS}")
    assert nibabel.load("b.nii").shape == OTHER[2:].shape
    organs = np.uint8(np.arange(120).reshape(4, 5, 6)).repeat(9, 0).repeat(9, 1).repeat(9, 2)
    save("organs.nii", organs)
    assert_refused(f"three.onnx a.nii -o organs.nii {LABELS}", "organs.nii", "may be a scan")
    save("large.nii", random(*organs.shape))
    run(f"three.onnx large.nii -o organs.nii {LABELS}")


def test_scans_that_resemble_results_are_kept():
    save("mask.nii", np.uint8(SCAN > 0))
    save("sibling.nii", np.uint8(OTHER > 0))
    save("padded.nii", np.pad(np.uint16(abs(OTHER[:3, :3, :3]) + 30), 9, constant_values=24))
    save("wide.nii", random(21, 21, 21))
    save("series.nii", np.int16(np.stack([SCAN, OTHER, SCAN], -1)))
    Image.fromarray(random_bits((512, 512, 3), "u1")).save("photo.png")
    Image.fromarray(random_bits((20, 20), "u1")).save("a.png")
    for line, name in (
        (f"three.onnx mask.nii {LABELS} -o", "sibling.nii"),
        ("same.onnx a.nii --scale none -o", "sibling.nii"),
        (f"three.onnx wide.nii {LABELS} -o", "padded.nii"),
        ("three.onnx a.nii --scale none -o", "series.nii"),
        (
            f"{model('flat', sizes='h,w')} a.png --scale none --threshold 99 -o b.png --preview",
            "photo.png",
        ),
    ):
        assert_refused(f"{line} {name}", name, "may be a scan")


def test_skip_done_keeps_a_correction_that_has_no_record(forget):
    line = f"three.onnx a.nii -o b.nii {LABELS} --preview look.png --skip-done"
    for _ in range(2):
        run(line)
        forget()
    corrected = np.asarray(nibabel.load("b.nii", mmap=False).dataobj)
    corrected[0, 0, 0] = 1
    save("b.nii", corrected)
    assert_refused(line, "b.nii", "may have been corrected")


def test_a_result_that_another_machine_wrote_again_is_replaced(forget, monkeypatch):
    """Each OME file gets a new UUID."""
    line, cache = f"three.onnx a.nii -o b.ome.tif {LABELS}", os.environ["WGPU_OPS_CACHE"]
    run(line)
    forget()
    run(line)
    monkeypatch.setenv("WGPU_OPS_CACHE", cache)
    run(line)


def test_a_result_that_was_corrected_is_kept(capsys):
    run(line := f"three.onnx a.nii -o b.nii {LABELS}")
    corrected = np.asarray(nibabel.load("b.nii", mmap=False).dataobj)
    corrected[0] = 1
    save("b.nii", corrected)
    assert_refused(line, "b.nii", "has been changed since")
    run(f"{line} --skip-done")
    assert "skipped" in capsys.readouterr().err
    run(f"{line} --overwrite")


@pytest.mark.parametrize("option", ["", "--overwrite"])
def test_a_read_only_file_or_a_part_of_the_input_is_never_replaced(option):
    run(f"three.onnx a.nii -o b.nii {LABELS}")
    Path("b.nii").chmod(0o444)
    assert_refused(f"three.onnx a.nii -o b.nii {LABELS} {option}", "b.nii", "is read-only")
    for header, raw in ("c.nhdr", "c.raw"), ("d.mhd", "d.raw"):
        sitk.WriteImage(sitk.GetImageFromArray(SCAN), header)
        Path(header).write_text(Path(header).read_text().replace(raw, f"{raw}.npy"))
        Path(raw).rename(f"{raw}.npy")
        run(f"three.onnx {header} -o e.nii {LABELS}")
        line = f"three.onnx {header} -o {raw}.npy {LABELS} {option}"
        assert_refused(line, f"{raw}.npy", "already an input")


def cut(path, share):
    os.truncate(path, int(Path(path).stat().st_size * share))


@pytest.mark.parametrize(
    ("change", "options", "redone"),
    [
        (lambda: None, "--scale zscore --max-gib 3", []),
        (lambda: None, "--scale minmax", ["a", "b"]),
        (lambda: None, "--scale zscore --mirror", ["a", "b"]),
        (lambda: save("scans/a.nii", OTHER), "--scale zscore", ["a"]),
        (lambda: shutil.copy2("a.nii", "scans/b.nii"), "--scale zscore", ["b"]),
        (lambda: model("three", "y = Conv(x, k)", k=(3, 1, 1, 1, 1)), "--scale zscore", ["a", "b"]),
        (lambda: cut("out/b.nii", 0), "--scale zscore", ["b"]),
        (lambda: cut("out/b.nii", 0.7), "--scale zscore", ["b"]),
        (lambda: Path("out/a.nii").unlink(), "--scale zscore", ["a"]),
    ],
)
def test_only_what_is_done_is_skipped(change, options, redone, capsys):
    save("scans/a.nii", SCAN)
    save("scans/b.nii", OTHER)
    run(f"three.onnx scans -o out {LABELS}")
    change()
    capsys.readouterr()
    run(f"three.onnx scans -o out --argmax {options} --skip-done")
    said = capsys.readouterr().err
    assert [name for name in "ab" if f"wrote {Path('out', name)}.nii" in said] == redone
    assert said.count("skipped") == 2 - len(redone)


def test_records_name_no_file_and_a_cache_that_cannot_be_written_stops_nothing(monkeypatch):
    run(f"three.onnx a.nii -o anna.nii {LABELS}")
    (record,) = Path(os.environ["WGPU_OPS_CACHE"]).rglob("*.json")
    assert "anna" not in record.name + record.read_text()
    monkeypatch.setenv("WGPU_OPS_CACHE", "a.nii")
    for _ in range(2):
        run(f"three.onnx a.nii -o anna.nii {LABELS} --skip-done")
