"""Says what a picked model is, and loads its pipeline from its files, folders or zips."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import fields
from pathlib import Path, PurePosixPath
from typing import Any

import wgpu_ops as ops
from wgpu_ops.files import formats
from wgpu_ops.files.formats.dicom.entries import Entry, Opener
from wgpu_ops.loaders.totalsegmentator import PREFIX
from wgpu_ops.nnunet.checkpoint import read_checkpoint
from wgpu_ops.nnunet.configuration import Configuration
from wgpu_ops.nnunet.dataset import Dataset
from wgpu_ops.nnunet.fields import Fields
from wgpu_ops.nnunet.folder import FOLD
from wgpu_ops.nnunet.trained import DEFAULT_CHECKPOINT
from wgpu_ops.totalsegmentator.recipe import Options, recipe_for
from wgpu_ops.totalsegmentator.tasks import facts

from . import picked
from .replies import PlainError, Reply

# Unpacked files lie in the browser's memory, beside Python's.
MAX_UNPACKED_BYTES = 3 * 2**30


def identify() -> Reply:
    """Return the kind of the picked model. All but ONNX, which needs its package, are described."""
    entries = picked.entries()
    if datasets := _datasets_in(entries):
        return {"kind": "totalsegmentator", "datasets": [*datasets]}
    if any(each.name.name == "plans.pkl" for each in entries):
        raise PlainError("That is a model of nnU-Net v1. Only those of v2 can run.")
    trained = {each.name.parent.parent for each in entries if each.name.suffix == ".pth"}
    planned = {each.name.parent for each in entries if each.name.name == "plans.json"}
    folders = sorted(planned & trained)
    outside = (x for x in entries if not any(map(x.name.is_relative_to, folders)))
    files = [each for each in outside if picked.is_onnx(each)]
    if len(files) + bool(folders) > 1:
        raise PlainError("Open one model at a time.")
    if folders:
        return {"kind": "nnunet", "models": [_nnunet(folder, entries) for folder in folders]}
    if files and files[0].member:
        raise PlainError(f"Unzip {files[0].name.name} first.")
    if not files:
        raise PlainError(
            "That is no model that can run here. Open an nnU-Net's folder, with its plans.json, "
            "dataset.json and fold_0, or an ONNX file together with any external weights. "
            "Export any other network to ONNX."
        )
    return {"kind": "onnx", "path": str(files[0].name)}


def describe_onnx(path: str) -> Reply:
    """Load an ONNX model, and return the facts from which the page fills in its settings."""
    from wgpu_ops.onnx import layouts  # which needs the package onnx

    try:
        model = ops.Model.load(path)
    except ops.ValidationError as error:
        if "external weights" in str(error):
            raise PlainError(f"Open {path} together with its file of external weights.") from None
        raise
    if len(model.inputs) != 1:
        raise PlainError(f"{path} has {len(model.inputs)} inputs, and this page gives it one scan.")
    (src,), dst = model.inputs, model.outputs[0]
    # Both as (batch, channels, ...), with None for a size that is free.
    own, shape = ([n if isinstance(n, int) else None for n in x.shape or ()] for x in (src, dst))
    layout = layouts.layout_of(model._runner.tracer.graph, src)
    if layout == layouts.LAST:
        own, shape = ([*x[:1], x[-1], *x[1:-1]] if len(x) == len(own) else x for x in (own, shape))
    is_single = shape[1:2] == [1] or 0 < len(shape) < len(own)
    is_image, gives_scores = layout and len(own) in (4, 5), dst.dtype.kind == "f"
    classes = shape[1] if len(shape) == len(own) > 1 else None
    return {
        "shapes": [_format_shape(src.shape), _format_shape(dst.shape)],
        "rank": len(own) - 2 if is_image else None,
        "channels": own[1] if is_image else None,
        "labels": (1 if is_single else classes and classes - 1) if gives_scores else None,
        "window": own[2:] if is_image and all(own[2:]) else (),
        "labelling": ("threshold" if is_single else "argmax") if gives_scores else None,
        "output": dst.name if len(model.outputs) > 1 else None,
    }


def load(model: str, options: Mapping[str, Any]) -> ops.Pipeline:
    """Load a pipeline from the picked files. `model` is the name that a command gives it."""
    entries = picked.entries()
    if model.startswith(PREFIX):
        return _load_task(model, options, entries)
    if not any(each.member for each in entries):
        return ops.Pipeline.load(model, **options)
    with _unpacked({x.name: x for x in entries}, options.get("checkpoint", DEFAULT_CHECKPOINT)):
        return ops.Pipeline.load(model, **options)


def _load_task(model: str, options: Mapping[str, Any], entries: Sequence[Entry]) -> ops.Pipeline:
    """Load a task of TotalSegmentator from the weights at hand, so that nothing is fetched."""
    own = {each.name: options[each.name] for each in fields(Options) if each.name in options}
    recipe, datasets = recipe_for(model.removeprefix(PREFIX), Options(**own)), _datasets_in(entries)
    needed = [*dict.fromkeys(each.folder.name for each in recipe.models)]
    if missing := [f"{name}.zip" for name in needed if name not in datasets]:
        raise PlainError(f"This task also needs {', '.join(missing)}.", "task")
    files = {path: entry for name in needed for path, entry in datasets[name].items()}
    with _unpacked(files, DEFAULT_CHECKPOINT):
        os.environ["TOTALSEG_WEIGHTS_PATH"] = os.curdir
        return ops.Pipeline.load(model, **options)


def _datasets_in(entries: Sequence[Entry]) -> dict[str, dict[PurePosixPath, Entry]]:
    """Return the files of each of TotalSegmentator's datasets, by their paths among its weights."""
    known = {name for name, _ in facts()["datasets"].values()}
    datasets: dict[str, dict[PurePosixPath, Entry]] = {}
    for entry in entries:
        parts = entry.name.parts
        # A zip has the name of the folder that it holds.
        for at in [at for at, name in enumerate(parts[:-1]) if name in known][-1:]:
            datasets.setdefault(parts[at], {})[PurePosixPath(*parts[at:])] = entry
    return datasets


def _nnunet(folder: PurePosixPath, entries: Sequence[Entry]) -> Reply:
    """Describe a model folder. A fault in it is left for the run to report."""
    files = {x.name.relative_to(folder): x for x in entries if x.name.is_relative_to(folder)}
    checkpoints = [x for x in sorted(files) if x.suffix == ".pth" and FOLD.fullmatch(x.parts[0])]
    reply: Reply = {"path": str(folder), "folds": len({x.parent for x in checkpoints})}
    wanted = PurePosixPath("plans.json"), PurePosixPath("dataset.json"), *checkpoints[:1]
    own = {path: files[path] for path in wanted if path in files}
    with _unpacked(own, wanted[-1].name), suppress(ops.ValidationError):
        plans, dataset = Fields.read(Path(wanted[0])), Dataset.of(Fields.read(Path(wanted[1])))
        reply["channels"] = dataset.channels
        reply["labels"] = [name for name, labels in dataset.labels.items() if any(labels)]
        _, name, trainer, mirror = read_checkpoint(Path(wanted[-1]))
        configuration = Configuration.of(plans, name, len(dataset.channels), trainer)
        reply |= {"spacing": configuration.spacing, "mirrors": bool(mirror)}
        reply["needsAxes"] = not configuration.reader.endswith("WithReorient")
    return reply


@contextmanager
def _unpacked(files: Mapping[PurePosixPath, Entry], checkpoint: str) -> Iterator[None]:
    """Work in a temporary folder of a model's files. Those that are never read are left empty."""
    read = {x for x in files if x.suffix == ".json" or x.name in (checkpoint, "postprocessing.pkl")}
    if (nbytes := sum(files[path].size for path in read)) > MAX_UNPACKED_BYTES:
        raise PlainError(
            f"The model unpacks to {nbytes / 2**30:.1f} GiB, which is too much for a browser. "
            "Unzip it, and open the folder of one model."
        )
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Opener() as opener:
        for path, entry in files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).touch()
            if path in read:
                _copy(opener, entry, Path(path))
        yield


def _copy(opener: Opener, entry: Entry, path: Path) -> None:
    with formats.naming_faults(entry.path.name), opener.open(entry) as src, path.open("wb") as dst:
        dst.truncate(entry.size)  # A file in memory is copied whenever it grows.
        shutil.copyfileobj(src, dst, 2**24)


def _format_shape(shape: tuple[int | str | None, ...] | None) -> str:
    sizes = (str(size) if isinstance(size, int) else "any" for size in shape or ())
    return " × ".join(sizes) or "any shape"
