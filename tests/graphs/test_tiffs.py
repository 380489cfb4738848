"""TIFFs as microscopes, ImageJ and Python's libraries write them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import wgpu_ops as ops
from tests.support import random, random_bits
from wgpu_ops.files.formats import read
from wgpu_ops.files.scaling import Scaling
from wgpu_ops.onnx.specs import Spec

pytestmark = pytest.mark.quick

STACK = random_bits((5, 8, 9), "u1")
TWO_CHANNELS = random_bits((5, 2, 8, 9), "u2")
PHOTO = random_bits((8, 9, 3), "u1")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


def as_input(path, channels=1, rank=3):
    spec = Spec("x", (1, channels, *[None] * rank), np.dtype("f4"))
    return read(path, spec, Scaling("none", (), ())).array[0]


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("dtype", ["i1", ">i2", ">u2", "u4", "f2", ">f4", "f8"])
def test_types_keep_their_values(path, dtype, compression):
    stack = random(5, 8, 9).astype(dtype) if "f" in dtype else random_bits((5, 8, 9), dtype[-2:])
    order = ">" if ">" in dtype else "<"
    tifffile.imwrite(path, stack, compression=compression, byteorder=order)
    assert np.array_equal(as_input(path), [np.float32(stack)])


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "miniswhite"},
        {"bigtiff": True, "tile": (16, 16)},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "colormap": random_bits((3, 256), "u2"), "metadata": {"axes": "TYX"}},
    ],
    ids=lambda options: " ".join(options),
)
def test_a_stack_reads_alike_however_it_is_stored(path, options):
    tifffile.imwrite(path, STACK, **options)
    assert np.array_equal(as_input(path), [STACK])


def test_pages_that_were_appended_are_a_stack(path):
    for page in STACK:
        tifffile.imwrite(path, page, append=True)
    assert np.array_equal(as_input(path), [STACK])


def test_a_thumbnail_is_no_page(path):
    tifffile.imwrite(path, STACK[0])
    tifffile.imwrite(path, STACK[0, :3, :3], subfiletype=1, append=True)
    assert np.array_equal(as_input(path, rank=2), STACK[:1])


def test_a_thumbnail_that_comes_first_does_not_lend_its_colours(path):
    tifffile.imwrite(path, STACK[0, :3, :3], subfiletype=1, colormap=random_bits((3, 256), "u2"))
    tifffile.imwrite(path, STACK[0], append=True)
    assert np.array_equal(as_input(path, rank=2), STACK[:1])


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_named_channels_are_channels_and_never_alpha(path, flavour):
    tifffile.imwrite(path, TWO_CHANNELS, metadata={"axes": "ZCYX"}, **{flavour: True})
    for wanted in 1, 2:
        assert np.array_equal(as_input(path, wanted), TWO_CHANNELS.swapaxes(0, 1))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_pictures_read_as_they_look(path, mode):
    image = Image.fromarray(PHOTO).convert(mode)
    image.save(path)
    assert np.array_equal(
        as_input(path, 3, rank=2), np.moveaxis(np.array(image.convert("RGB")), -1, 0)
    )


def test_planes_of_16_bit_colour(path):
    planes = random_bits((3, 8, 9), "u2")
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    assert np.array_equal(as_input(path, 3, rank=2), planes)


def test_jpeg_gives_rgb(path):
    tifffile.imwrite(path, np.full((16, 16, 3), (200, 30, 90), "u1"), compression="jpeg")
    np.testing.assert_allclose(as_input(path, 3, rank=2)[:, 8, 8], (200, 30, 90), atol=2)


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        ([TWO_CHANNELS], {}, "hyperstack"),
        ([TWO_CHANNELS], {"imagej": True, "metadata": {"axes": "TZYX"}}, "axes TZYX"),
        ([STACK[0], STACK[0, :7]], {}, "2 separate images"),
        ([STACK[:4]], {"photometric": "separated"}, "colours are SEPARATED"),
        ([STACK[:4]], {"photometric": "separated", "compression": "jpeg"}, "SEPARATED"),
    ],
)
def test_what_is_ambiguous_is_refused(path, images, options, cause):
    for image in images:
        tifffile.imwrite(path, image, append=len(images) > 1, **options)
    with pytest.raises(ops.ValidationError, match=cause):
        as_input(path)


@pytest.mark.parametrize("writer", ["pillow", "imagej", "ome"])
def test_a_stack_that_is_cut_short_never_loses_slices(path, writer):
    if writer == "pillow":
        first, *rest = map(Image.fromarray, STACK)
        first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")
    else:
        tifffile.imwrite(path, STACK, metadata={"axes": "ZYX"}, **{writer: True})
    whole, refusals = path.read_bytes(), 0
    for length in range(0, len(whole), 3):
        path.write_bytes(whole[:length])
        try:
            stack = as_input(path)
        except ops.ValidationError:
            refusals += 1
        else:
            assert np.array_equal(stack, [STACK])
    assert refusals > 100
