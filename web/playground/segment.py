"""Runs a `Pipeline` on the scan that is held, and keeps its last `Result` for the page."""

import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import cast

import wgpu_ops as ops
from wgpu_backend.cache import Cache
from wgpu_ops.cli.reports import printing_notes
from wgpu_ops.core.vocabulary import using_vocabulary
from wgpu_ops.graph.value import try_another_size

from . import models, scans
from .console import Console
from .controls import DESKTOP_ONLY, Controls
from .jobs import Job
from .outcome import Outcome, names_in
from .replies import PlainError, Reply

# The last pipeline, with its weights and shaders, which outlasts a run that is stopped.
_pipelines: Cache[Hashable, ops.Pipeline] = Cache(1)
# That of the last run that succeeded, whose labels the visitor may still name.
_last: Outcome | None = None


def run(command: str, model: int, series: str, names: str) -> Reply:
    """Do what a command line says, and return the files, the table and the view of the labels.

    Args:
        command: The command line, whose model is in the working folder.
        model: A number that differs for each set of the model's files.
        series: The DICOM series that is held, or "".
        names: The visitor's names for the labels from 1 on, with commas between them.
    """
    global _last
    job, named, console = Job.of(command), names_in(names), cast(Console, sys.stderr)
    if (job.series or "") != series or not {*job.inputs} <= {*scans.held}:
        raise PlainError("Choose the scan and its series above, and not here.", "more")
    with _in_the_pages_words(job.controls):
        key = model, job.model, repr(job.options)
        _pipelines.discard(lambda other: other != key)  # There may be no room for two.
        pipeline = _pipelines.get(key, partial(models.load, job.model, job.options))
        print(f"loaded {pipeline._blueprint.description}")
        targets = job.targets(pipeline._blueprint.outputs)
        channels = [scans.held[name] for name in job.inputs]
        with ops.default_device().profile() if job.profiles else nullcontext() as times:
            result = pipeline(channels, progress=console.show_progress)
        print(times or "", end="")
        console.show_stage("Measuring the labels…")
        outcome = Outcome(result, targets, job.table)
        reply = outcome.files_and_rows(named) | {"overlay": outcome.overlay()}
    _last = outcome
    return reply


def rename(names: str) -> Reply:
    """Return the last run's files and table again, with these names for its labels."""
    if _last is None:
        raise PlainError("Segment again, for the names to take effect.", "names")
    return _last.files_and_rows(names_in(names))


@contextmanager
def _in_the_pages_words(controls: Controls) -> Iterator[None]:
    """Print the library's notes, and turn its errors into those of the control concerned."""
    with using_vocabulary(controls), printing_notes():
        try:
            yield
        except ModuleNotFoundError as error:
            raise PlainError(f"That needs {error.name}. {DESKTOP_ONLY}", "more") from None
        except ops.Error as error:
            if try_another_size() in (message := str(error).removeprefix("Model: ")):
                raise PlainError(
                    "The network cannot take a scan of this size. Most take multiples of 16 or "
                    "32, so enter one of those under “Pad to”.",
                    "pad_to",
                ) from None
            raise PlainError(message, controls.named_in(message)) from None
