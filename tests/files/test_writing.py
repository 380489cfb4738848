"""An output appears whole or not at all, and is of use in a viewer."""

import os
import signal
import stat
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.files.commands import model, run
from tests.onnx_graphs import save
from tests.support import random, random_bits, run_python

PHOTO = random_bits((6, 9, 3), "u1")
on_posix = pytest.mark.skipif(
    os.name != "posix", reason="Windows has no such limits, modes or signals"
)

# The limit holds only while writing, since drivers write files too.
WITH_A_FULL_DISK = """
import resource, signal, sys, wgpu_ops.cli
from wgpu_ops.files import drafts
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
write_all = drafts.write_all
def short_of_room(writers):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
    write_all(writers)
drafts.write_all = short_of_room
wgpu_ops.cli.main(sys.argv[2:])
"""
INTERRUPTED = """
import os, signal, sys, wgpu_ops.cli
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
os.fsync = lambda _: signal.raise_signal(int(sys.argv[1]))
wgpu_ops.cli.main(sys.argv[2:])
"""


@on_posix
@pytest.mark.parametrize("suffix", ["npy", "tif", "nii", "nii.gz", "png", "nrrd", "mha"])
def test_a_disk_that_fills_in_the_last_block_leaves_the_old_file(tmp_path, suffix):
    np.save("a.npy", abs(random(100, 100)) % 1)
    line = f"{model('same', sizes='h,w')} a.npy -o b.{suffix}"
    run(line)
    old, before = Path(f"b.{suffix}").read_bytes(), set(Path().iterdir())
    result = run_python("-c", WITH_A_FULL_DISK, len(old) - 30, "run", *line.split(), cwd=tmp_path)
    assert result.returncode == 1
    assert f"b.{suffix} cannot be written" in result.stderr.splitlines()[-1]
    assert (Path(f"b.{suffix}").read_bytes(), set(Path().iterdir())) == (old, before)


@on_posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_during_the_write_leaves_no_output(tmp_path, name):
    np.save("a.npy", random(4, 4))
    arguments = "run", model("same", sizes="h,w"), "a.npy", "-o", "b.npy"
    number, before = int(getattr(signal, name)), set(Path().iterdir())
    result = run_python("-c", INTERRUPTED, number, *arguments, cwd=tmp_path)
    assert not Path("b.npy").exists()
    if name != "SIGKILL":
        assert (result.returncode, set(Path().iterdir())) == (128 + number, before)
        assert result.stderr.splitlines()[-1] == "wgpu-ops: interrupted."
        assert "Traceback" not in result.stderr


@on_posix
def test_a_mode_and_a_link_are_kept():
    np.save("a.npy", random(4, 4))
    Path("store").mkdir()
    Path("store/blob").touch(0o600)
    Path("b.npy").symlink_to("store/blob")
    run(f"{model('same', sizes='h,w')} a.npy -o b.npy")
    assert Path("b.npy").is_symlink()
    assert stat.S_IMODE(Path("store/blob").stat().st_mode) == 0o600
    assert np.array_equal(np.load("b.npy"), random(4, 4))


@pytest.mark.parametrize("scale", ["none", "0:255", "zscore", "0:255 --mean .5,.4,.3 --std .2"])
def test_an_image_to_image_network_writes_an_ordinary_picture(scale):
    Image.fromarray(PHOTO).save("a.png", dpi=(300, 600))
    run(f"{model('same', channels=3, sizes='h,w')} a.png -o b.png --scale {scale}")
    with Image.open("b.png") as result:
        assert np.array_equal(result, PHOTO)
        assert result.info["dpi"] == pytest.approx((300, 600), abs=0.1)


def test_a_picture_takes_an_overshoot_but_no_values_far_outside_or_nan():
    Image.fromarray(PHOTO).save("a.png")
    brighter = model("brighter", "y = Mul(x, k)", 3, "h,w", k=np.float32(1.2))
    run(f"{brighter} a.png -o b.png --scale 0:255")
    with Image.open("b.png") as picture:
        np.testing.assert_allclose(picture, np.minimum(PHOTO * 1.2, 255), atol=0.51)
    for body, cause in ("y = Neg(x)", "far outside 0 to 1"), ("n = Neg(x) y = Sqrt(n)", "NaN"):
        with pytest.raises(SystemExit, match=cause):
            run(f"{model('wrong', body, 3, 'h,w')} a.png -o c.jpg --scale 0:255")
    assert not Path("c.jpg").exists()


@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif"])
def test_several_channels_of_floats_go_to_a_tiff(name):
    np.save("a.npy", scores := random(5, 3, 6, 7))
    run(f"{model('same', channels=5)} a.npy -o {name}")
    with tifffile.TiffFile(name) as file:
        assert file.series[0].axes == "ZCYX"
        assert np.array_equal(file.asarray(), scores.swapaxes(0, 1))


@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif"])
def test_8_bit_colour_stays_a_colour_picture(name):
    Image.fromarray(PHOTO).save("a.png")
    save("same.onnx", "(uint8[1,3,h,w] x) => (uint8[] y)", "y = Identity(x)")
    run(f"same.onnx a.png -o {name} --scale none")
    with Image.open(name) as result:
        assert np.array_equal(result, PHOTO)


@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif"])
def test_a_tiff_may_be_one_pixel_wide(name):
    np.save("a.npy", column := random(4, 6, 1))
    run(f"{model('same')} a.npy -o {name}")
    assert np.array_equal(tifffile.imread(name), column)


@pytest.mark.parametrize("line", ["same.onnx --sigmoid", "shares.onnx"])
@pytest.mark.parametrize("scale", ["zscore", "0:255 --mean .5 --std .25"])
def test_probabilities_are_drawn_from_0_to_1_whatever_the_scaling(line, scale):
    Image.fromarray(PHOTO[..., 0]).save("a.png")
    model("same", sizes="h,w")
    model("shares", "y = Sigmoid(x)", sizes="h,w")
    name, *options = line.split()
    for target in "b.png", "b.npy":
        run(f"{name} a.png -o {target} --scale {scale} {' '.join(options)}")
    with Image.open("b.png") as picture:
        np.testing.assert_allclose(picture, 255 * np.load("b.npy"), atol=0.51)
