"""`wgpu-ops run`: a model from files to files."""

import argparse
import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..files.scaling import Scaling
from ..layers.checks import FLOATS
from ..onnx.model import Model, require_extra
from ..onnx.options import RunOptions
from ..onnx.specs import Spec, listed

# As many as an image has, and fewer than its width.
FEW_CHANNELS = 4


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run an ONNX model on .npy files, NIfTI scans or images. Batch and channel axes are added "
        "and removed. Nothing is reoriented or resampled."
    )
    add = parser.add_argument
    add("path", type=Path, metavar="MODEL")
    add("inputs", nargs="+", metavar="INPUT", help="a file, or NAME=FILE for each of several")
    add("-o", "--output", dest="outputs", action="append", required=True, metavar="OUTPUT",
        help="a file, or NAME=FILE; repeat it for several")  # fmt: skip
    add("--scale", metavar="none|minmax|zscore|LO:HI",
        help="as the model was trained; required for NIfTI and images")  # fmt: skip
    add("--mean", nargs="+", metavar="X", help="subtracted from each channel, after --scale")
    add("--std", nargs="+", metavar="X", help="divides each channel, after --mean")
    add("--argmax", action="store_true", help="write the label of the highest-scoring channel")
    # Released scripts may abbreviate it so, which --adapter would make ambiguous.
    add("--a", dest="argmax", action="store_true", help=argparse.SUPPRESS)
    add("--window", nargs="+", metavar="N", help="run in blended windows, such as 128,128,128")
    add("--overlap", type=float, help="of neighbouring windows (default: 0.25)")
    add("--precision", choices=FLOATS, default="float32")
    add("--fast-math", action="store_true")
    add("--profile", action="store_true", help="print each operator's time on the GPU")
    parser.set_defaults(command=lambda **options: run(argparse.Namespace(**options)))


def joined(arguments: Sequence[str]) -> list[str]:
    """argparse would take the -1000:400 of a CT's `--scale` for an option."""
    result: list[str] = []
    for each in arguments:
        is_list = re.match(r"-[\d.].*[:,e]", each)
        if is_list and result[:1] == ["run"] and result[-1] in ("--scale", "--mean"):
            result[-1] += f"={each}"
        else:
            result.append(each)
    return result


def run(options: argparse.Namespace) -> None:
    require_extra("onnx", "nibabel", "PIL", "tifffile")
    from ..files import formats

    scaling = Scaling.parse(options.scale, _split(options.mean), _split(options.std))
    window = _window(_split(options.window))
    if window is None and options.overlap is not None:
        raise ValidationError("--overlap needs --window.")
    model = Model.load(options.path, precision=options.precision, fast_math=options.fast_math)
    sources = _paths_by_name("input", options.inputs, model.inputs)
    targets = _paths_by_name("output", options.outputs, model.outputs)
    formats.check_targets([*targets.values()], [options.path, *sources.values()])
    kinds = {formats.kind_of(path) for path in (*sources.values(), *targets.values())}
    if kinds != {"npy"} or options.argmax or options.mean or options.std or window:
        _check_channels_first(model.inputs)
    scans = {
        spec.name: formats.read(sources[spec.name], spec, scaling)
        for spec in model.inputs
        if spec.name in sources
    }
    like = formats.common_scan([*scans.values()])
    inputs = {name: scan.array for name, scan in scans.items()}
    model = model._giving([*targets])
    how = RunOptions(window, 0.25 if options.overlap is None else options.overlap, progress=True)
    blanks = model._blank_outputs(inputs, how)
    is_scores = [options.argmax and model._runner.graph.holds_scores(s) for s in model.outputs]
    for path, blank, gets_labels in zip(targets.values(), blanks, is_scores, strict=True):
        if gets_labels:
            _check_scores(blank, like.array.shape)
        formats.check_result(
            path, blank[:, :1].view(f"u{blank.itemsize}") if gets_labels else blank, like
        )

    with model.device.profile() if options.profile else contextlib.nullcontext() as profile:
        results = model.run(
            inputs, window=window, overlap=how.overlap, argmax=any(is_scores), progress=True
        )
    # The files' writers want an axis for the channels.
    pairs = zip(results.values(), is_scores, strict=True)
    arrays = [result[:, np.newaxis] if is_labels else result for result, is_labels in pairs]
    formats.write(dict(zip(targets.values(), arrays, strict=True)), like)
    if profile is not None:
        sys.stdout.write(f"{profile}\n")


def _check_channels_first(inputs: Sequence[Spec]) -> None:
    for spec in inputs:
        is_few = [isinstance(size, int) and size <= FEW_CHANNELS for size in spec.shape or ()]
        if len(is_few) > 3 and is_few[-1] and not any(is_few[1:-1]):
            raise ValidationError(
                f"the input {spec.name!r} has shape {spec.shape}, which looks channels last. "
                "Scans, images, --argmax, --mean, --std and --window need channels on axis 1: "
                "export the model that way, or use plain .npy files."
            )


def _check_scores(scores: Array, src_shape: tuple[int, ...]) -> None:
    is_channels_last = (
        scores.shape[1:-1] in (src_shape[2:], src_shape[1:-1]) and scores.shape[2:] != src_shape[2:]
    )
    if scores.shape[1:2] in ((), (1,)) or is_channels_last:
        raise ValidationError(
            f"--argmax needs several channels on axis 1, but the output has shape {scores.shape}. "
            "Write the scores instead."
        )


def _split(words: Sequence[str] | None) -> list[str]:
    return re.findall(r"[^,x\s]+", " ".join(words or ()))


def _window(sizes: Sequence[str]) -> int | list[int] | None:
    if not all(map(str.isdecimal, sizes)):
        raise ValidationError(f"--window is {','.join(sizes)}; expected sizes such as 128,128,128.")
    return int(sizes[0]) if len(sizes) == 1 else [*map(int, sizes)] or None


def _paths_by_name(role: str, words: Sequence[str], specs: Sequence[Spec]) -> dict[str, Path]:
    paths = {}
    for word in words:
        name = next((spec.name for spec in specs if word.startswith(f"{spec.name}=")), None)
        path = Path(word if name is None else word[len(name) + 1 :])
        if name is None and re.match(r"[\w.:-]+=", word) and not path.exists():
            raise ValidationError(
                f"there is no {role} {word.partition('=')[0]!r}; the model has {listed(specs)}. "
                "Start a file's name with ./ if it holds a =."
            )
        if name is None and len(specs) != 1:
            raise ValidationError(f"the model's {role}s are {listed(specs)}, so write NAME={word}.")
        name = specs[0].name if name is None else name
        if name in paths:
            raise ValidationError(f"the {role} {name!r} is given two files.")
        paths[name] = path
    return paths
