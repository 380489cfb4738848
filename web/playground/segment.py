"""Runs a `Pipeline` on the scan that is held, and returns its `Result` as files and views."""

import sys
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import wgpu_ops as ops
from wgpu_backend.cache import Cache
from wgpu_ops.cli.reports import printing_notes
from wgpu_ops.core.vocabulary import using_vocabulary
from wgpu_ops.files import formats
from wgpu_ops.graph.value import try_another_size
from wgpu_ops.pipeline.spreadsheet import check_suffix_of_table, write_table

from . import labels, models, scans
from .console import Console
from .controls import DESKTOP_ONLY, OF_NNUNET, OF_ONNX, Controls
from .jobs import Job
from .replies import PlainError, Reply

# The last pipeline, with its weights and shaders, which outlasts a run that is stopped.
_pipelines: Cache[Hashable, ops.Pipeline] = Cache(1)
# The last job, its files and its result, whose labels the visitor may still name.
_last: tuple[Job, Mapping[str, Path], ops.Result] | None = None


def run(command: str, model: int, series: str, names: str) -> Reply:
    """Do what a command line says, and return the files and the view of the labels.

    Args:
        command: The command line, whose model is in the working folder.
        model: A number that differs for each set of the model's files.
        series: The DICOM series that is held, or "".
        names: The visitor's names for the labels from 1 on, with commas between them.
    """
    global _last
    _last, job = None, Job.of(command)
    if (job.series or "") != series or not {*job.inputs} <= {*scans.held}:
        raise PlainError("Choose the scan and its series above, and not here.", "more")
    with _in_the_pages_words(OF_ONNX if command.split()[1] == "run" else OF_NNUNET):
        key = model, job.model, repr(job.options)
        _pipelines.discard(lambda other: other != key)  # There may be no room for two.
        pipeline = _pipelines.get(key, partial(models.load, job.model, job.options))
        print(f"loaded {pipeline._blueprint.description}")
        targets = job.targets(pipeline._blueprint.outputs)
        progress = cast(Console, sys.stderr).show_progress
        with ops.default_device().profile() if job.profiles else nullcontext() as times:
            result = pipeline([scans.held[name] for name in job.inputs], progress=progress)
        print(times or "", end="")
        _last = job, targets, result
        return rename(names) | labels.overlay(result[next(iter(targets))]._output)


def rename(names: str) -> Reply:
    """Give the last result's labels these names, if any, and return its files and its rows."""
    if _last is None:
        raise PlainError("Segment again, for the names to take effect.", "names")
    job, targets, whole = _last
    (first, path), *others = targets.items()
    result, stem = _named(whole, first, names), formats.stem_and_result_suffix(path)[0]
    rows = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        result.save(path)
        for name, other in others:
            whole[name].save(other)
        wanted = [*targets.values()]
        with suppress(ops.ValidationError):  # Only one volume of labels can be saved so.
            result.save(f"{stem.removesuffix('.seg')}.seg.nrrd")
        with nullcontext() if job.table else suppress(ops.ValidationError):
            rows, table = result.table(), job.table or Path(f"{stem}.csv")
            check_suffix_of_table(table)
            write_table(table, rows, has_cases=False, titles=result._output.object_titles)
        extras = sorted({*Path().iterdir()} - {*wanted}, reverse=True)
        files = [{"name": x.name, "contents": x.read_bytes()} for x in (*wanted, *extras)]
    return {"files": files, "wanted": len(wanted), **labels.listed(result._output, rows)}


def _named(result: ops.Result, output: str, names: str) -> ops.Result:
    given = [(name.strip(), (label,)) for label, name in enumerate(names.split(","), 1)]
    if not (given := [each for each in given if each[0]]):
        return result[output]
    if len(dict(given)) < len(given):
        raise PlainError("Give each label a name of its own.", "names")
    renamed = replace(result[output]._output, names=dict(given))
    return ops.Result({output: renamed}, output, result._device)


@contextmanager
def _in_the_pages_words(labels: dict[str, str]) -> Iterator[None]:
    """Print the library's notes, and turn its errors into those of the control concerned."""
    with using_vocabulary(controls := Controls(labels)), printing_notes():
        try:
            yield
        except ModuleNotFoundError as error:
            raise PlainError(f"That needs {error.name}. {DESKTOP_ONLY}", "more") from None
        except ops.Error as error:
            if try_another_size() in str(error):
                raise PlainError(
                    "The network cannot take a scan of this size. Most take multiples of 16 or "
                    "32, so enter one of those under “Pad to”.",
                    "pad_to",
                ) from None
            raise PlainError(str(error), controls.named_in(str(error))) from None
