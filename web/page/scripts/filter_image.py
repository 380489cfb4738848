"""Filters a picture as the page does. Without one, it filters a pattern."""

import argparse
import io

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageCms, ImageOps


def read_image(path: str | None) -> NDArray[np.uint8]:
    """Read the picture as the page does: upright, in 8-bit sRGB, and on a white background."""
    if path is None:
        return np.asarray(Image.effect_mandelbrot((600, 400), (-2, -1, 1, 1), 50).convert("RGB"))
    picture = ImageOps.exif_transpose(opened := Image.open(path)) or opened
    if picture.mode.startswith("I;16"):  # Pillow would clip it.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if (profile := opened.info.get("icc_profile")) and picture.mode in ("RGB", "RGBA", "CMYK"):
        mode, wanted = "RGBA" if picture.mode == "RGBA" else "RGB", ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(picture, io.BytesIO(profile), wanted, outputMode=mode)
        picture = converted or picture
    white = Image.new("RGBA", picture.size, "white")
    return np.array(Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB"))


def write_image(result: ArrayLike, path: str) -> None:
    """Write the result as an 8-bit picture, clipped to 0 to 255."""
    levels = np.nan_to_num(np.asarray(result, np.float32)).clip(0, 255).round()
    Image.fromarray(levels.astype(np.uint8)).save(path)
    print("wrote", path)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?")
parser.add_argument("result", nargs="?", default="filtered.png")
paths = parser.parse_args()
image = read_image(paths.picture)

result = image  # The page puts its code here.

write_image(result, paths.result)
