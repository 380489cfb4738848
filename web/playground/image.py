"""Handles the page's requests to load and filter an image."""

from typing import Any

import numpy as np

from .filtering import array_named, compare, run_code
from .replies import Array, PlainError, Reply

MAX_BINS = 4096

_image: Array


def load(rgba: Any, height: int, width: int) -> Reply:
    """Keep the RGB channels of the page's RGBA pixels as the image to filter."""
    global _image
    _image = np.frombuffer(rgba.to_bytes(), np.uint8).reshape(height, width, 4)[..., :3]
    return {}


def run(code: str) -> Reply:
    """Run a visitor's code on the image, and return the picture, time, error and any histogram."""
    names, milliseconds = run_code(code, image=_image)
    result = array_named("result", names)
    if result.ndim == 2:
        result = np.stack([result] * 3, axis=-1)
    if result.ndim != 3 or result.shape[2] != 3:
        raise PlainError(f"result has shape {result.shape}; expected (height, width, 3).")
    reply = {"milliseconds": milliseconds, "after": _picture(result)}
    if "histogram" in names:
        counts = np.atleast_2d(array_named("histogram", names))
        if counts.ndim != 2 or len(counts) > 3 or counts.shape[1] > MAX_BINS:
            raise PlainError(f"histogram has shape {counts.shape}; expected (3, 256) or (256,).")
        reply["histogram"] = counts.astype(float).tolist()
    return reply | compare(result, _image, names)


def _picture(rgb: Array) -> Reply:
    rgba = np.full((*rgb.shape[:2], 4), 255, np.uint8)
    rgba[..., :3] = np.fmin(np.fmax(rgb.astype(np.float32), 0), 255).round()  # NaN becomes 0.
    return {"shape": rgb.shape[:2], "pixels": rgba.ravel()}
