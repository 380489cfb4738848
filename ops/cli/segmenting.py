"""`wgpu-ops segment`: from the channels of each case to its labels."""

import argparse
import os
import sys
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_background

from ..core.arrays import Array
from ..core.checks import speaking_for
from ..core.device import default_device, opening_default_device
from ..files import drafts, formats, npy
from ..files.claims import check_max_gib
from ..files.image import Image
from ..nnunet.model import NnUNet
from ..nnunet.trained import Trained
from . import outputs
from .channels import Channels, Reader
from .folders import (
    Files,
    Work,
    cases_in,
    checked_suffix,
    has_scans,
    is_for_a_folder,
    names_a_folder,
)
from .inputs import Input
from .reports import described, named_volumes, say

LABELS, PROBABILITIES = "labels", "probabilities"
# nnU-Net's own format for probabilities.
ARCHIVE = ".npz"


def segment(options: argparse.Namespace) -> None:
    targets = {LABELS: Path(options.output)}
    if options.probabilities:
        targets[PROBABILITIES] = options.probabilities
    given = Files({"image": options.inputs}, targets, options.preview)
    is_folder = is_for_a_folder(given, options.output, options.suffix)
    _check_kinds(given, options.output, is_folder)
    # The GPU opens while the model and the first case are read.
    with opening_default_device():
        segmenter = Segmenter(options)
        work = Work(
            segmenter.read, segmenter.run, _check_formats, options.folder, options.skip_done
        )
        if is_folder:
            suffixes = {LABELS: checked_suffix(options.suffix), PROBABILITIES: ARCHIVE}
            work.on_cases(cases_in(given, suffixes, segmenter.reader.by_case))
        else:
            work.on_case(given)


class Segmenter:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        folds = options.folds and ",".join(options.folds).split(",")
        trained = self._trained = Trained.read(options.folder, folds, options.checkpoint)
        trained.checked_step(options.step)
        self.reader = Reader(
            trained.configuration.reader,
            trained.dataset.channels,
            options.spacing,
            options.axes,
            check_max_gib(options.max_gib),
        )
        passes = 1 if options.no_mirror else 2 ** len(trained.mirror)
        mirroring = f"mirrored {passes} ways" if passes > 1 else "not mirrored"
        say(f"loaded {trained.folder}: {trained}, {mirroring}")

    @cached_property
    def _net(self) -> NnUNet:
        return NnUNet._of(self._trained, self._options.precision, default_device())

    def read(self, files: Files) -> Channels:
        return self.reader.read(self.reader.in_order(files.read))

    def run(self, files: Files, case: Channels) -> None:
        source, (target, *others) = case.source, files.targets.values()
        for note in source.notes:
            say(note)
        self._check_targets(source, target, *others)
        results = self._net.predict(
            source.array[0],
            case.spacing,
            mirror=not self._options.no_mirror,
            step=self._options.step,
            probabilities=bool(others),
            progress=sys.stderr.isatty(),
        )
        labels = _on_the_scan((results[0] if others else results)[np.newaxis], source)
        measured, names = replace(labels, geometry=case.geometry), self._trained.dataset.labels
        volumes = in_background("counter", lambda: [*named_volumes(measured, names)])
        writers = {target: outputs.writer(target, labels, source)}
        for path in others:
            writers[path] = (
                partial(npy.write_archive, probabilities=results[1])
                if _is_archive(path)
                else outputs.writer(path, _on_the_scan(results[1], source), source)
            )
        if files.preview:
            picture = formats.module_of("preview").preview(source.image, labels)
            writers[files.preview] = outputs.writer(files.preview, picture, source)
        drafts.write_all(writers)
        for path in files.written[1:]:
            say(f"wrote {path}")
        say(described("wrote", target, outputs.as_stored(target, labels, source)))
        for line in volumes.result():
            say(line)

    def _check_targets(
        self, source: Input, labels: Path, probabilities: Path | None = None
    ) -> None:
        """Refuse before the run a result that its file cannot hold."""

        def check(path: Path, channels: int, zero: np.generic) -> None:
            blank = np.broadcast_to(zero, (channels, *source.array.shape[2:]))
            outputs.check_writable(path, image := _on_the_scan(blank, source), source)
            if (
                formats.kind_of(path) == "pictures"
            ):  # Unlike those of `run`, labels keep their type.
                with speaking_for(str(path)):
                    formats.writer_of(path).check(path, image)

        dataset = self._trained.dataset
        check(labels, 1, np.min_scalar_type(max(dataset.regions or [dataset.classes - 1])).type(0))
        if probabilities and not _is_archive(probabilities):
            check(probabilities, dataset.classes, np.float32(0))


def _check_kinds(given: Files, output: str, is_folder: bool) -> None:
    """Name the cause if a folder stands where a file should, or the reverse."""
    first, *others = given.read
    if is_folder:
        if (path := given.targets.get(PROBABILITIES)) and not names_a_folder(path):
            raise ValidationError("for a folder of cases, --probabilities must name a folder too.")
    elif first.is_dir() and not others and has_scans(first):
        raise ValidationError(
            f"{first} is a folder of cases, so -o and --probabilities must name folders. End a "
            "name that has a dot with /."
        )
    elif output.endswith(("/", os.sep)) or os.path.isdir(output):  # noqa: PTH112
        raise ValidationError(
            f"{output} is a folder. Name the file of labels, or give a folder of cases."
        )


def _check_formats(files: Files) -> None:
    formats.writer_of(files.targets[LABELS])
    if (path := files.targets.get(PROBABILITIES)) and not _is_archive(path):
        formats.writer_of(path)
        if formats.kind_of(path) == "pictures":
            raise ValidationError(f"{path} cannot hold probabilities. Write a .npz or a TIFF.")


def _on_the_scan(result: Array, source: Input) -> Image:
    """Return (C, z, y, x) with the scan's own axes and geometry."""
    assert source.image is not None
    array = source.turn.undo(result[np.newaxis])
    return replace(
        source.image, array=array, has_channel_axis=result.dtype.kind == "f", keeps_rank=True
    )


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ARCHIVE
