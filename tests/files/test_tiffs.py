"""TIFFs as microscopes, ImageJ and Python's libraries write them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import wgpu_ops as ops
from tests.files.commands import as_input
from tests.support import random, random_bits

pytestmark = pytest.mark.quick

STACK = random_bits((5, 8, 9), "u1")
TWO_CHANNELS = random_bits((5, 2, 8, 9), "u2")
PHOTO = random_bits((8, 9, 3), "u1")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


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
        {"resolution": (3, 3), "resolutionunit": 1},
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
    assert np.array_equal(as_input(path, 2), TWO_CHANNELS.swapaxes(0, 1))
    with pytest.raises(ops.ValidationError, match="it has 2 channel"):
        as_input(path, 1)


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


@pytest.mark.parametrize("compression", [None, "group4", "8 bits"])
def test_min_is_white_reads_as_it_looks(path, compression):
    picture = (
        Image.fromarray(STACK[0]) if compression == "8 bits" else Image.fromarray(STACK[0] > 99)
    )
    picture.save(path, compression=compression if compression == "group4" else None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["PhotometricInterpretation"].overwrite(0)
    with Image.open(path) as expected:
        assert np.array_equal(as_input(path, rank=2)[0], expected.convert("L"))
    assert not np.array_equal(as_input(path, rank=2)[0], picture.convert("L"))


def test_in_imagej_min_is_white_only_changes_the_display(path):
    tifffile.imwrite(path, STACK, imagej=True, photometric="miniswhite", metadata={"axes": "ZYX"})
    assert np.array_equal(as_input(path), [STACK])


@pytest.mark.parametrize(("factor", "divisor"), [(1, 1), (257, 257), (256, 256), (201, 1)])
def test_a_palette_loses_nothing(path, factor, divisor):
    table = random_bits((3, 256), "u1").astype("u2") * factor
    tifffile.imwrite(path, STACK[0], colormap=table)
    assert np.array_equal(as_input(path, 3, rank=2), table[:, STACK[0]] // divisor)


def test_cmyk_reads_as_in_pillow(path):
    Image.frombytes("CMYK", (9, 8), STACK[:4].tobytes()).save(path)
    with Image.open(path) as expected:
        colours = np.moveaxis(np.array(expected.convert("RGB")), -1, 0)
    np.testing.assert_allclose(as_input(path, 3, rank=2), colours, atol=1)


@pytest.mark.parametrize("oddity", ["no data", "unit", "no colours"])
def test_an_odd_tag_is_no_damage(path, oddity):
    tags = [(42113, "s", 0, "-3.4028234663852886e+38999", True)] if oddity == "no data" else []
    tifffile.imwrite(path, plane := random(8, 9), extratags=tags)
    with tifffile.TiffFile(path, mode="r+") as file:
        if oddity == "unit":
            file.pages[0].tags["ResolutionUnit"].overwrite(0)
        elif oddity == "no colours":
            file.filehandle.seek(file.pages[0].tags["PhotometricInterpretation"].offset)
            file.filehandle.write(b"\x07\x01")
    assert np.array_equal(as_input(path, rank=2), [plane])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("shape", "channels", "rank", "axis"),
    [
        ((3, 6, 8), 1, 3, None),
        ((6, 8, 3), 1, 3, None),
        ((2, 6, 8), 2, 2, 0),
        ((3, 6, 8), 3, 2, 0),
        ((6, 8, 5), 5, 2, 2),
        ((2, 5, 6, 8), 2, 3, 0),
        ((5, 2, 6, 8), 2, 3, 1),
    ],
)
def test_unnamed_axes_are_read_in_the_one_way_that_fits(path, shape, channels, rank, axis):
    tifffile.imwrite(path, array := random_bits(shape, "u2"))
    expected = array[np.newaxis] if axis is None else np.moveaxis(array, axis, 0)
    assert np.array_equal(as_input(path, channels, rank), expected)


def test_where_two_ways_fit_the_user_is_asked(path):
    tifffile.imwrite(path, array := random_bits((2, 2, 6, 8), "u2"))
    with pytest.raises(ops.ValidationError, match=r"may be CZYX or ZCYX.*axes="):
        as_input(path, 2)
    assert np.array_equal(as_input(path, 2, axes="zcyx"), array.swapaxes(0, 1))


def test_jpeg_gives_rgb(path):
    tifffile.imwrite(path, np.full((16, 16, 3), (200, 30, 90), "u1"), compression="jpeg")
    np.testing.assert_allclose(as_input(path, 3, rank=2)[:, 8, 8], (200, 30, 90), atol=2)


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        ([TWO_CHANNELS], {}, "axes="),
        ([STACK[0], STACK[0, :7]], {}, "2 separate images"),
        ([PHOTO], {"photometric": "cielab"}, "colours are CIELAB"),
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


@pytest.mark.parametrize(
    "edited",
    [
        STACK[:, 1:, 2:],
        STACK[:2],
        STACK.swapaxes(1, 2),
        STACK[:, :4],
        STACK[:1],
        STACK.repeat(2, 0),
    ],
)
def test_a_shape_that_another_program_left_in_the_description_is_ignored(edited, tmp_path):
    description = f'{{"shape": {[*STACK.shape]}}}'
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, edited, description=description, metadata=None, photometric="minisblack")
    assert np.array_equal(as_input(path)[0], edited)
