"""Writes the files that nnU-Net leaves beside its labels, and says which a finished case has."""

import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wgpu_backend.errors import Error

from ...core.arrays import Array
from ...core.device import Device
from ...files import drafts
from ...files.formats import npy
from ...pipeline.prediction import ARCHIVE, PROBABILITIES, Writer
from ..configuration import Configuration
from ..predictor import LABELS, outputs_for
from ..reader import FOR_STACKS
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
        properties = [Path(stem + PROPERTIES)] if self.has_probabilities else []
        return all(path.is_file() for path in (*self.targets(stem).values(), *properties))

    def companions(
        self, stem: str, image: Array, properties: Mapping[str, Any], device: Device
    ) -> dict[Path, Writer]:
        """Return the writers of a case's `.pkl`, and of a TIFF stack's spacing, if it has them."""
        writers: dict[Path, Writer] = {}
        if self.has_probabilities:
            stored = {**properties, **crop_properties(image, self.configuration, device)}
            writers[Path(stem + PROPERTIES)] = _bytes_writer(pickle.dumps(stored))
        if self.configuration.reader == FOR_STACKS:
            beside = self.targets(stem)[LABELS].with_suffix(".json")
            writers[beside] = _json_writer({"spacing": [*map(float, properties["spacing"])]})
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
        writers[targets[LABELS]] = image_of(
            outputs[LABELS][0], properties, self.configuration.reader
        ).save
        if self.has_probabilities:
            archive = partial(npy.write_archive, probabilities=outputs[PROBABILITIES])
            writers[targets[PROBABILITIES]] = archive
        drafts.write_all(writers)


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


def _json_writer(values: object) -> Writer:
    def plain(value: Any) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return _bytes_writer(json.dumps(values, indent=4, default=plain).encode())


def _bytes_writer(data: bytes) -> Writer:
    def write(path: Path) -> None:
        path.write_bytes(data)

    return write
