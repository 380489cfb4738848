"""Usage: python filter_image.py [PICTURE [RESULT.png]]. Without a picture, it filters a pattern."""

import sys

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps


def read_image() -> NDArray[np.uint8]:
    """Read the picture as the page does: upright, in 8-bit RGB, and on a white background."""
    if not sys.argv[1:]:
        return np.asarray(Image.effect_mandelbrot((600, 400), (-2, -1, 1, 1), 50).convert("RGB"))
    picture = ImageOps.exif_transpose(opened := Image.open(sys.argv[1])) or opened
    if picture.mode.startswith("I;16"):  # Pillow would clip it.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return np.array(Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB"))


def write_image(result: ArrayLike) -> None:
    """Write the result as an 8-bit picture, clipped to 0 to 255."""
    path = sys.argv[2] if sys.argv[2:] else "filtered.png"
    levels = np.nan_to_num(np.asarray(result, np.float32)).clip(0, 255).round()
    Image.fromarray(levels.astype(np.uint8)).save(path)
    print("wrote", path)


image = read_image()

result = image  # The page puts its code here.

write_image(result)
