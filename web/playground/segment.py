"""Segments a scan for the page, by the same command as on the desktop.

The files are in the working folder.
"""

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import cast

import wgpu_ops as ops
from wgpu_ops import cli
from wgpu_ops.core.vocabulary import using_vocabulary
from wgpu_ops.files import formats
from wgpu_ops.files.descriptions import describe
from wgpu_ops.nnunet.trained import DEFAULT_CHECKPOINT

from .console import Console
from .controls import DESKTOP_ONLY, Controls, Parser
from .labels import first_volume, shown, view_in_place
from .replies import PlainError, Reply
from .zips import unzip


def inspect_onnx(name: str) -> Reply:
    """Load an ONNX model, and return the facts from which the page fills in its settings."""
    with using_vocabulary(Controls("run")):
        model = ops.Model.load(name)
    if len(model.inputs) != 1:
        raise PlainError(f"{name} has {len(model.inputs)} inputs, and this page gives it one scan.")
    (src,), dst = model.inputs, model.outputs[0]
    size, shape = (src.shape or ())[2:], dst.shape or ()
    is_single = shape[1:2] == (1,) or 0 < len(shape) < len(src.shape or ())
    return {
        "about": f"It takes {_format_shape(src.shape)}, and gives {_format_shape(dst.shape)}.",
        "window": size if all(isinstance(n, int) for n in size) else (),
        "labelling": None if dst.dtype.kind != "f" else "threshold" if is_single else "argmax",
        "output": dst.name if model.outputs[1:] else None,
    }


def inspect_scan(*names: str) -> Reply:
    """Read the files of a scan's channels, and return a description and a view of the first."""
    with using_vocabulary(Controls("run")):
        first, *_ = (formats.read(Path(name)) for name in names)
    volume = first_volume(first)
    if not first.header.is_medical:
        return {"about": describe(first.array), "scan": view_in_place(volume, None)}
    about = describe(replace(first, array=volume).stacked("ZYX"))
    if (count := first.array.size // volume.size) > 1:
        about = f"the first of its {count} volumes: {about}"
    return {"about": about, "scan": view_in_place(volume, first.geometry)}


def run(command: str, archive: str | None = None) -> Reply:
    """Run a `wgpu-ops` command line, and return the files that it wrote and a view of the labels.

    `archive` is the zipped model folder to unpack first, if there is one.
    """
    try:
        _, *arguments = shlex.split(command)
    except ValueError:
        raise PlainError("The options have a quotation mark that is not closed.") from None
    options, console = cli.parse(arguments, Parser), cast(Console, sys.stderr)
    if archive:
        unzip(Path(archive), options.get("checkpoint", DEFAULT_CHECKPOINT))
    given, outputs = {*Path().rglob("*")}, []
    options.pop("adapter", None)  # A browser has one.
    options |= {"progress": console.show_progress, "listener": lambda *each: outputs.append(each)}
    try:
        with using_vocabulary(Controls(arguments[0])):
            options.pop("command")(**options)
    except ModuleNotFoundError as error:
        raise PlainError(f"That needs {error.name}. {DESKTOP_ONLY}") from None
    written = sorted(path for path in {*Path().rglob("*")} - given if path.is_file())
    labels, *result = outputs[0] if outputs else (None,)
    if labels not in written:
        raise PlainError("Here, -o takes the name of a file, without a folder.")
    written.sort(key=lambda each: each != labels)
    files = [{"name": each.name, "contents": each.read_bytes()} for each in written]
    return {"files": files, "printed": console.text, **shown(*result)}


def _format_shape(shape: tuple[int | str | None, ...] | None) -> str:
    sizes = (str(size) if isinstance(size, int) else "any" for size in shape or ())
    return " × ".join(sizes) or "any shape"
