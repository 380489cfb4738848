"""Run all four operators on a photograph and a volume, check them, and write a picture."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.ndimage
import skimage.data
from numpy.typing import NDArray
from PIL import Image, ImageOps

import wgpu_ops as ops

Array = NDArray[np.float32]

BELL = np.array([1, 4, 6, 4, 1]) / 16
SLOPE = np.array([-1, -2, 0, 2, 1]) / 8


def read_photograph(path: Path | None) -> Array:
    """Read a photograph, or scikit-image's astronaut, as (height, width, RGB) from 0 to 1."""
    if path is None:
        pixels = skimage.data.astronaut()  # Eileen Collins, by NASA; public domain
    else:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # Converting these to RGB would clip them at 255.
            pixels = np.repeat(np.asarray(image)[..., np.newaxis], 3, axis=-1)
        else:
            pixels = np.asarray(image.convert("RGB"))
    return np.asarray(pixels / max(pixels.max(), 1), np.float32)


def filter_bank() -> Array:
    """Return 5 × 5 HWIO weights: a blur of each colour, and the two slopes of the brightness."""
    weights = np.zeros((5, 5, 3, 5), np.float32)
    weights[..., :3] = np.einsum("y,x,io->yxio", BELL, BELL, np.eye(3))
    weights[..., 3] = np.outer(BELL, SLOPE)[..., np.newaxis] / 3
    weights[..., 4] = np.outer(SLOPE, BELL)[..., np.newaxis] / 3
    return weights


def run_and_check(
    title: str, call: Callable[[], NDArray[Any]], expected: NDArray[Any]
) -> NDArray[Any]:
    """Run `call`, print its time and its error against `expected`, and return its result."""
    call()  # compiles
    start = time.perf_counter()
    result = call()
    milliseconds = (time.perf_counter() - start) * 1e3
    error = np.linalg.norm(result - expected) / (np.linalg.norm(expected) or 1)
    print(f"{title:<42}{milliseconds:8.1f} ms, array to array; relative error {error:.1e}")
    return result


def blur_and_edges(photograph: Array) -> tuple[Array, Array]:
    """Return a photograph's blur and its edge strength, from one pad and one convolution."""
    weights = filter_bank()

    def call() -> Any:
        batch = ops.Tensor.from_numpy(photograph[np.newaxis])
        padded = ops.pad(batch, [(0, 0), (2, 2), (2, 2), (0, 0)], "reflect")
        return ops.conv2d(padded, weights).numpy()[0]

    expected = np.zeros((*photograph.shape[:2], 5))
    for colour, output in np.ndindex(weights.shape[2:]):
        expected[..., output] += scipy.ndimage.correlate(
            photograph[..., colour], weights[..., colour, output], np.float64, mode="mirror"
        )
    filtered = run_and_check("pad and conv2d: blur and edges", call, expected)
    return filtered[..., :3], 8 * np.hypot(filtered[..., 3], filtered[..., 4])


def histogram(image: Array) -> NDArray[Any]:
    """Count an image's 256 levels with a scatter, and return a bar chart as a picture."""
    levels = as_levels(image).ravel()
    counts = run_and_check(
        "scatter: the histogram of the blur",
        lambda: ops.scatter(None, 1, levels, "add", shape=(256,)),
        np.bincount(levels, minlength=256),
    )
    heights = np.linspace(1, 0, 256, endpoint=False)[:, np.newaxis]
    return np.asarray(heights <= np.sqrt(counts / counts.max()))


def noisy_and_smooth_slices() -> tuple[Array, Array]:
    """Return the middle slice of a hollow ball in noise, before and after a 3D blur."""
    radius = np.linalg.norm(np.indices((96, 96, 96)) - 47.5, axis=0)
    noise = np.random.default_rng(0).normal(0.25, 0.4, radius.shape)
    volume = (0.5 * (abs(radius - 28) < 8) + noise).astype(np.float32)
    kernel = np.einsum("z,y,x->zyx", BELL, BELL, BELL)
    smooth = run_and_check(
        "correlate (pad and conv3d): a 96³ volume",
        lambda: ops.correlate(volume, kernel),
        scipy.ndimage.correlate(volume, kernel, np.float64),
    )
    return volume[48], smooth[48]


def as_levels(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Convert values from 0 to 1 to uint8, clipping any outside that range."""
    return np.asarray(np.round(255 * np.clip(image, 0.0, 1.0)), np.uint8)


def draw(panels: list[NDArray[Any]]) -> Image.Image:
    """Lay out six panels in two rows, at the size of the first."""
    height, width = panels[0].shape[:2]
    picture = Image.new("RGB", (3 * width, 2 * height))
    for index, panel in enumerate(panels):
        tile = ImageOps.pad(
            Image.fromarray(as_levels(panel)), (width, height), Image.Resampling.NEAREST
        )
        picture.paste(tile, (index % 3 * width, index // 3 * height))
    return picture


def main() -> None:
    """Run the operators, and save their results as one picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="default: one of scikit-image's")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/demo.png"))
    arguments = parser.parse_args()

    photograph = read_photograph(arguments.photograph)
    print(f"Adapter: {ops.default_device().adapter}")
    blur, edges = blur_and_edges(photograph)
    picture = draw([photograph, blur, edges, histogram(blur), *noisy_and_smooth_slices()])
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    picture.save(arguments.output)
    print(f"Errors are against SciPy in float64, and NumPy. Wrote {arguments.output}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ops.Error) as error:
        sys.exit(f"demo: {error}")
