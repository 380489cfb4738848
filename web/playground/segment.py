"""Segments a scan for the page, by the same command as on the desktop.

The files are in the working folder.
"""

import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import cast

import wgpu_ops as ops
from wgpu_ops import cli
from wgpu_ops.cli.reports import described
from wgpu_ops.files import formats

from .console import Console
from .labels import first_volume, shown, view_in_place
from .replies import PlainError, Reply
from .zips import unzip

DESKTOP_ONLY = "Only the desktop has it."


def inspect_onnx(name: str) -> Reply:
    """Load an ONNX model, and return the facts from which the page fills in its settings."""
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
    first, *_ = (formats.read(Path(name)) for name in names)
    volume = first_volume(Path(names[0]), first)
    data = replace(first, array=volume).with_axes("ZYX") if first.is_scan else first.array
    about = described("", Path(), data).partition(": ")[2]
    if first.is_scan and (count := first.array.size // volume.size) > 1:
        about = f"the first of its {count} volumes: {about}"
    return {"about": about, "scan": view_in_place(volume, first)}


def run(command: str, scan: str, labels: str, archive: str | None = None) -> Reply:
    """Run a `wgpu-ops` command line, and return the files that it wrote and a view of the labels.

    `labels` is the file that the command writes, unless an option names another. `archive` is the
    zipped model folder to unpack first, if there is one.
    """
    try:
        _, *arguments = shlex.split(command)
    except ValueError:
        raise PlainError("The options have a quotation mark that is not closed.") from None
    if archive:
        unzip(Path(archive), arguments)
    given = {*Path().rglob("*")}
    printed = _call(arguments)
    written = sorted(path for path in {*Path().rglob("*")} - given if path.is_file())
    reported = (path for path in (Path(labels), *written) if f"wrote {path}: " in printed)
    if (path := next(reported, None)) is None:
        raise PlainError("Here, -o takes the name of a file, without a folder.")
    written.sort(key=lambda each: each != path)
    files = [{"name": each.name, "contents": each.read_bytes()} for each in written]
    return {"files": files, **shown(path, Path(scan), printed)}


def _call(arguments: list[str]) -> str:
    """Run the command and return what it prints, or raise its failure as a PlainError."""
    console = cast(Console, sys.stderr)
    try:
        cli.main(arguments)
    except ModuleNotFoundError as error:
        raise PlainError(f"That needs {error.name}. {DESKTOP_ONLY}") from None
    except SystemExit as end:
        # argparse prints its complaint, and ends with a number.
        message = end.code if isinstance(end.code, str) else console.text.splitlines()[-1]
        message = re.sub(r"^wgpu-ops.*?: (error: )?", "", message)
        message = re.sub(r"Install wgpu-ops with.*", DESKTOP_ONLY, message)
        raise PlainError(message if end.code else "To segment, take out --help.") from None
    return console.text


def _format_shape(shape: tuple[int | str | None, ...] | None) -> str:
    sizes = (str(size) if isinstance(size, int) else "any" for size in shape or ())
    return " × ".join(sizes) or "any shape"
