"""`wgpu-ops segment`: runs an nnU-Net on the channels of each case, and writes the labels."""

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
from ..core.checks import error_prefix
from ..core.device import default_device, opening_default_device
from ..files import formats, npy
from ..files.claims import check_max_gib
from ..files.image import Image
from ..files.orientation import check_orientation
from ..nnunet.model import NnUNet
from ..nnunet.trained import Trained
from . import outputs
from .channels import STORED, Channels, Reader
from .folders import (
    Files,
    cases_in,
    checked_suffix,
    has_scans,
    is_for_a_folder,
    names_a_folder,
)
from .inputs import Input
from .replacing import Replacer
from .reports import described, named_volumes, say
from .work import Work

LABELS, PROBABILITIES = "labels", "probabilities"
# nnU-Net's own format for probabilities.
ARCHIVE = ".npz"


def segment(options: argparse.Namespace) -> None:
    """Load the nnU-Net, and segment one case or each case of a folder."""
    targets = {LABELS: Path(options.output)}
    if options.probabilities:
        targets[PROBABILITIES] = options.probabilities
    given = Files({"image": options.inputs}, targets, options.preview)
    is_folder = is_for_a_folder(given, options.output, options.suffix)
    _check_kinds(given, options.output, is_folder)
    # The GPU opens while the model and the first case are read.
    with opening_default_device():
        segmenter = Segmenter(options)
        reader, model = segmenter.reader, segmenter.trained.files
        work = Work(segmenter.read, segmenter.run, _check_formats, model, options, reader.parts_of)
        if is_folder:
            suffixes = {LABELS: checked_suffix(options.suffix), PROBABILITIES: ARCHIVE}
            cases = cases_in(given, suffixes, reader.by_case)
            reader.check_orientations([files.read[0] for files in cases])
            work.on_cases(cases)
        else:
            work.on_case(given)


class Segmenter:
    """A trained nnU-Net with the command's options, which reads and segments cases."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, orient = options, options.orient
        if orient is not None:
            orient = STORED if orient.lower() == STORED else check_orientation(orient)
        folds = options.folds and ",".join(options.folds).split(",")
        trained = self.trained = Trained.read(
            options.folder, folds, options.checkpoint, options.trust_trainer
        )
        trained.checked_step(options.step)
        self.reader = Reader(
            trained.configuration.reader,
            trained.dataset.channels,
            trained.configuration.typical_spacing,
            options.spacing,
            orient,
            options.axes,
            check_max_gib(options.max_gib),
        )
        passes = 1 if options.no_mirror else 2 ** len(trained.mirror)
        mirroring = f"mirrored {passes} ways" if passes > 1 else "not mirrored"
        say(f"loaded {trained.folder}: {trained}, {mirroring}")

    @cached_property
    def _net(self) -> NnUNet:
        return NnUNet._of(self.trained, self._options.precision, default_device())

    def read(self, files: Files) -> Channels:
        """Read the channels of a case. This needs no GPU."""
        return self.reader.read(self.reader.in_order(files.read))

    def run(self, files: Files, case: Channels, replacer: Replacer) -> None:
        """Segment a case, write its labels and any other files, and report the labels' volumes."""
        source, (target, *others) = case.source, files.targets.values()
        for note in source.notes:
            say(note)
        self._check_targets(files, source, replacer)
        results = self._net.predict(
            source.array[0],
            case.spacing,
            mirror=not self._options.no_mirror,
            step=self._options.step,
            probabilities=bool(others),
            progress=sys.stderr.isatty(),
        )
        labels = _on_the_scan((results[0] if others else results)[np.newaxis], source)
        measured, names = (
            replace(labels, geometry=case.geometry, spacing=()),
            self.trained.dataset.labels,
        )
        volumes = in_background("counter", lambda: [*named_volumes(measured, names)])
        writers = {target: outputs.writer(target, labels, source)}
        for path in others:
            writers[path] = (
                partial(npy.write_archive, probabilities=results[1])
                if _is_archive(path)
                else outputs.writer(path, _on_the_scan(results[1], source), source)
            )
        if files.preview:
            writers[files.preview] = outputs.writer(
                files.preview, outputs.preview_of(labels, source), source
            )
        replacer.write(writers)
        for path in files.written[1:]:
            say(f"wrote {path}")
        say(described("wrote", target, outputs.as_stored(target, labels, source)))
        for line in volumes.result():
            say(line)

    def _check_targets(self, files: Files, source: Input, replacer: Replacer) -> None:
        """Refuse before the run a result that its file cannot hold, or that replaces a scan."""

        def check(path: Path, channels: int, zero: np.generic, highest: int | None) -> Image:
            blank = np.broadcast_to(zero, (channels, *source.array.shape[2:]))
            image = _on_the_scan(blank, source)
            if not _is_archive(path):
                outputs.check_writable(path, image, source)
            # Unlike in `run`, labels are not narrowed, so the format must hold their type.
            if not _is_archive(path) and formats.kind_of(path) == "pictures":
                with error_prefix(str(path)):
                    formats.writer_of(path).check(path, image)
            replacer.check(path, lambda: blank, source, highest)
            return image

        dataset = self.trained.dataset
        highest = max(dataset.regions or [dataset.classes - 1])
        labels = check(files.targets[LABELS], 1, np.min_scalar_type(highest).type(0), highest)
        if probabilities := files.targets.get(PROBABILITIES):
            check(probabilities, dataset.classes, np.float32(0), None)
        if files.preview:
            replacer.check(files.preview, lambda: outputs.preview_of(labels, source).array, source)


def _check_kinds(given: Files, output: str, is_folder: bool) -> None:
    """Refuse a folder where a file is expected, and a file where a folder is."""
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
    """Turn a result on nnU-Net's (C, z, y, x) into an Image with the scan's axes and geometry."""
    assert source.image is not None
    array = source.turn.undo(result[np.newaxis])
    return replace(source.image, array=array, has_channel_axis=result.dtype.kind == "f")


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ARCHIVE
