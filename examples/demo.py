"""Filter a photograph on the GPU, check it against SciPy in float64, and write a picture."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import scipy.ndimage
import skimage.data
from numpy.typing import NDArray
from PIL import Image, ImageOps

import wgpu_ops as ops

Array = NDArray[np.float32]


def read_photograph(path: Path | None) -> Array:
    """Return (height, width, RGB) from 0 to 1."""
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
    bell, slope = np.array([1, 4, 6, 4, 1]) / 16, np.array([-1, -2, 0, 2, 1]) / 8
    weights = np.zeros((5, 5, 3, 5), np.float32)
    weights[..., :3] = np.einsum("y,x,io->yxio", bell, bell, np.eye(3))
    weights[..., 3] = np.outer(bell, slope)[..., np.newaxis] / 3
    weights[..., 4] = np.outer(slope, bell)[..., np.newaxis] / 3
    return weights


def error_against_scipy(photograph: Array, weights: Array, filtered: Array) -> float:
    expected = np.zeros(filtered.shape)
    for colour, output in np.ndindex(weights.shape[2:]):
        expected[..., output] += scipy.ndimage.correlate(
            photograph[..., colour], weights[..., colour, output], np.float64, mode="constant"
        )
    return float(np.linalg.norm(filtered - expected) / (np.linalg.norm(expected) or 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="default: one of scikit-image's")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/demo.png"))
    arguments = parser.parse_args()

    photograph, weights = read_photograph(arguments.photograph), filter_bank()
    print(f"Adapter: {ops.default_device().adapter}")
    for call in ("First call, which compiles", "Second call"):
        start = time.perf_counter()
        filtered = ops.conv2d(photograph[np.newaxis], weights, padding="same")[0]
        print(f"{call}: {(time.perf_counter() - start) * 1e3:.1f} ms, array to array")
    print(
        f"Relative error against float64: {error_against_scipy(photograph, weights, filtered):.1e}"
    )

    edges = 8 * np.hypot(filtered[..., 3:4], filtered[..., 4:5])
    panels = np.hstack([photograph, filtered[..., :3], np.broadcast_to(edges, photograph.shape)])
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * panels.clip(0, 1)).round().astype(np.uint8)).save(arguments.output)
    print(f"Wrote {arguments.output}: the photograph, its blur and its edges")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ops.Error) as error:
        sys.exit(f"demo: {error}")
