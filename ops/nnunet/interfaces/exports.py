"""Writes the files that nnU-Net leaves beside its labels, and says which a finished case has."""

import json
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wgpu_backend.errors import Error, ValidationError

from ...core.arrays import Array
from ...core.device import Device
from ...files import drafts
from ...files.formats import npy
from ...pipeline.prediction import ARCHIVE, PROBABILITIES, Writer
from ..configuration import Configuration
from ..predictor import LABELS, outputs_for
from ..reader import FOR_STACKS
from .locations import CaseFiles
from .properties import crop_properties, image_of

PROPERTIES = ".pkl"


@dataclass(frozen=True)
class Export:
    """The form in which the results of each case are written.

    Attributes:
        ending: What follows a case's stem in the name of its labels, such as ".nii.gz".
    """

    configuration: Configuration
    ending: str
    has_probabilities: bool

    def targets(self, stem: str) -> dict[str, Path]:
        """Return the file for each of the model's outputs."""
        endings = {LABELS: self.ending, PROBABILITIES: ARCHIVE}
        return {name: Path(stem + endings[name]) for name in outputs_for(self.has_probabilities)}

    def is_done(self, stem: str) -> bool:
        """Return whether a case has its results, from whichever program or model."""
        paths = [*self.targets(stem).values()]
        paths += [Path(stem + PROPERTIES)] if self.has_probabilities else []
        paths += [self._spacing_file(stem)] if self.configuration.reader == FOR_STACKS else []
        return all(path.is_file() for path in paths)

    def check_spares_scans(self, due: Sequence[CaseFiles], found: Sequence[CaseFiles]) -> None:
        """Refuse to run if a result would replace a scan, even of a case that is not `due`."""
        scans = {key for case in found for path in case.channels for key in drafts.identities(path)}
        for case in due:
            for path in self.targets(case.stem).values() if case.stem else ():
                if not scans.isdisjoint(drafts.identities(path)):
                    raise ValidationError(
                        f"{path} is already an input, so the result of {case.channels[0]} cannot "
                        "go there. Choose another folder or name for the results."
                    )

    def companions(
        self, stem: str, image: Array, properties: Mapping[str, Any], device: Device
    ) -> dict[Path, Writer]:
        """Return the writers of a case's `.pkl`, and of a TIFF stack's spacing, if it has them."""
        writers: dict[Path, Writer] = {}
        if self.has_probabilities:
            stored = {**properties, **crop_properties(image, self.configuration, device)}
            writers[Path(stem + PROPERTIES)] = _bytes_writer(pickle.dumps(stored))
        if self.configuration.reader == FOR_STACKS:
            beside, spacing = self._spacing_file(stem), [*map(float, properties["spacing"])]
            # In the scans' own folder this is the scan's file, which may hold more than a spacing.
            if _spacing_in(beside) != spacing:
                writers[beside] = _json_writer({"spacing": spacing})
        return writers

    def write(
        self,
        stem: str,
        outputs: Mapping[str, Array],
        image: Array,
        properties: Mapping[str, Any],
        device: Device,
    ) -> None:
        """Write all files for the outputs of an image that came as an array."""
        targets, writers = self.targets(stem), self.companions(stem, image, properties, device)
        labels = image_of(outputs[LABELS][0], properties, self.configuration.reader)
        writers[targets[LABELS]] = labels.save
        if self.has_probabilities:
            archive = partial(npy.write_archive, probabilities=outputs[PROBABILITIES])
            writers[targets[PROBABILITIES]] = archive
        drafts.write_all(writers)

    def _spacing_file(self, stem: str) -> Path:
        """Return the JSON file that holds the spacing of a case's labels, if they are a stack."""
        return self.targets(stem)[LABELS].with_suffix(".json")


def make_folder(folder: Path) -> None:
    """Create a folder for results, with its parents, unless it exists."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder} cannot be used for the results: {error.strerror}.") from None


def write_json_files(folder: Path, contents: Mapping[str, object]) -> None:
    """Write each value to the JSON file of its name in a folder. Paths become text."""
    make_folder(folder)
    drafts.write_all({folder / name: _json_writer(values) for name, values in contents.items()})


def _spacing_in(path: Path) -> object:
    """Return the "spacing" in a JSON file, or None if there is none to read."""
    try:
        return json.loads(path.read_bytes())["spacing"]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _json_writer(values: object) -> Writer:
    def plain(value: Any) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return _bytes_writer(json.dumps(values, indent=4, default=plain).encode())


def _bytes_writer(data: bytes) -> Writer:
    def write(path: Path) -> None:
        path.write_bytes(data)

    return write
