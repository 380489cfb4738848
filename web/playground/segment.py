"""Segment a scan, by the same command as on the desktop. Files are in the working folder."""

import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

import wgpu_ops as ops
from wgpu_ops import cli
from wgpu_ops.cli.reports import described
from wgpu_ops.files import formats
from wgpu_ops.files.image import Image
from wgpu_ops.files.preview import colour_of

from .console import Console
from .replies import Array, PlainError, Reply, view_of
from .zips import unzip

# As the commands report one: "  label 1+2, tumour: 1,200 voxels, 4.05 ml".
LABEL = re.compile(r"^  label ([\d+]+)(?:, (.*))?: ([\d,]+ (?:voxels|pixels))(?:, (.*))?\n", re.M)
# Higher labels repeat them.
COLOURS = 255


def inspect_onnx(name: str) -> Reply:
    """Return what the page's settings need to know of it."""
    model = ops.Model.load(name)
    if len(model.inputs) != 1:
        raise PlainError(f"{name} has {len(model.inputs)} inputs, and this page gives it one scan.")
    (src,), dst = model.inputs, model.outputs[0]
    size, shape = (src.shape or ())[2:], dst.shape or ()
    is_single = shape[1:2] == (1,) or 0 < len(shape) < len(src.shape or ())
    return {
        "about": f"It takes {_spelt(src.shape)}, and gives {_spelt(dst.shape)}.",
        "window": size if all(isinstance(n, int) for n in size) else (),
        "labelling": None if dst.dtype.kind != "f" else "threshold" if is_single else "argmax",
        "output": dst.name if model.outputs[1:] else None,
    }


def inspect_scan(*names: str) -> Reply:
    """The first of its channels is the one to show."""
    first, *_ = (formats.read(Path(name)) for name in names)
    volume = _first_volume(Path(names[0]), first)
    shown = replace(first, array=volume).read_as("ZYX") if first.is_scan else first.array
    about = described("", Path(), shown).partition(": ")[2]
    return {"about": about, "scan": _view(volume, first)}


def run(command: str, labels: str, archive: str | None = None) -> Reply:
    """`labels` is the file that the command writes, and `archive` its zipped model folder."""
    try:
        _, *arguments = shlex.split(command)
    except ValueError:
        raise PlainError("The options have a quotation mark that is not closed.") from None
    if archive:
        unzip(Path(archive), arguments)
    printed = _call(arguments)
    image = formats.read(path := Path(labels))
    volume = _first_volume(path, image)
    rows = [
        {"labels": [*map(int, labels.split("+"))], "name": name, "count": count, "size": size}
        for labels, name, count, size in LABEL.findall(printed)
    ]
    return {
        "file": path.read_bytes(),
        "labels": _view(_colour_numbers(volume), image),
        "colours": [[round(255 * x) for x in colour_of(n + 1)] for n in range(COLOURS)],
        "rows": rows,
        "printed": LABEL.sub("", printed),
    }


def _call(arguments: list[str]) -> str:
    """Return what the command prints."""
    console = cast(Console, sys.stderr)
    try:
        cli.main(arguments)
    except SystemExit as end:
        # argparse prints its complaint, and ends with a number.
        message = end.code if isinstance(end.code, str) else console.text.splitlines()[-1]
        message = re.sub(r"^wgpu-ops.*?: (error: )?", "", message) if end.code else "Nothing ran."
        raise PlainError(message) from None
    return console.text


def _first_volume(path: Path, image: Image) -> Array:
    """A scan has its frames and channels last, and a .npy has them first."""
    array = image.array
    if array.ndim < 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise PlainError(f"{path} is no image: it holds {array.dtype} of shape {array.shape}.")
    first = (0,) * (array.ndim - 3)
    volume: Array = array[(..., *first)] if image.is_scan else array[first]
    return volume[np.newaxis] if volume.ndim == 2 else volume


def _view(volume: Array, image: Image) -> Reply:
    if image.geometry is None:
        return view_of(volume)
    return view_of(volume, image.geometry.affine, image.geometry.is_anatomical)


def _colour_numbers(labels: Array) -> Array:
    if labels.dtype == np.uint8:
        return labels
    return np.where(labels == 0, 0, (labels - 1) % COLOURS + 1).astype(np.uint8)


def _spelt(shape: tuple[int | str | None, ...] | None) -> str:
    return " × ".join(str(size or "any") for size in shape) if shape else "any shape"
