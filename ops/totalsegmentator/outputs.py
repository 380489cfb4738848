"""Names and writes the files that TotalSegmentator's command makes of its labels."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_background

from ..core.checks import error_prefix
from ..core.vocabulary import setting
from ..files import formats
from ..files.labels import labels_in
from ..files.masks import Masks
from ..files.orientation import Reorientation
from ..files.stack import Stack
from ..pipeline.prediction import Writer
from .reader import CONVERTED

NIFTI, SEG, RTSTRUCT = "nifti", "dicom_seg", "dicom_rtstruct"
# What follows the name of each type's file, if a run writes several.
ENDINGS = {NIFTI: ".nii.gz", SEG: "_seg.dcm", RTSTRUCT: "_rtstruct.dcm"}
MODULES = {SEG: "dicom.seg", RTSTRUCT: "dicom.rtstruct"}


@dataclass(frozen=True)
class Outputs:
    """Where the labels of one run go.

    Attributes:
        folder: The folder of the masks, the statistics and the preview.
        files: The one file of all labels, by its type. Without any, each class gets a mask.
    """

    folder: Path
    files: Mapping[str, Path]

    @classmethod
    def at(cls, given: str, types: Sequence[str], ml: bool, task: str) -> "Outputs":
        """Return the outputs that `-o` stands for, given `--output_type` and `--ml`."""
        output, (first, *others) = Path(given), dict.fromkeys(types)
        has_no_name = given.endswith(("/", os.sep)) or output.name in ("", "..")
        is_folder = has_no_name or output.is_dir()
        if others or (first != NIFTI and is_folder):
            stem = f"{task}_segmentation" if is_folder else output.name.partition(".")[0]
            folder = output if is_folder else output.parent
            return cls(folder, {kind: folder / (stem + ENDINGS[kind]) for kind in types})
        if first == NIFTI and not ml:
            return cls(output, {})
        if output.name in ("", ".."):
            raise ValidationError(f"with {setting('ml', True)}, the output must name a file.")
        # nibabel and rt-utils add these suffixes, and 3D Slicer counts on the first.
        if first == NIFTI and not output.suffix:
            output = output.with_suffix(".nii")
        if first == RTSTRUCT and output.suffix != ".dcm":
            output = output.with_name(f"{output.name}.dcm")
        return cls(output.parent, {first: output})

    def path_of(self, name: str) -> Path:
        """Return the path of the mask of a class."""
        return self.folder / f"{name}.nii.gz"

    def check(self, labels: Stack) -> None:
        """Refuse a type of file that cannot hold labels on this grid."""
        for kind, path in self.files.items():
            if kind != NIFTI and labels.header.format != "dicom":
                raise ValidationError(f"{setting('output_type', kind)} needs DICOM as the input.")
            writer = formats.writer_of(path) if kind == NIFTI else formats.module_of(MODULES[kind])
            with error_prefix(str(path)):
                writer.check(path, labels)

    def writers(self, labels: Stack, names: Mapping[int, str]) -> dict[Path, Writer]:
        """Return the function that writes each file of labels. DICOM omits the empty classes."""
        if not self.files:
            return self.mask_writers(labels, {name: [label] for label, name in names.items()})
        writers: dict[Path, Writer] = {}
        for kind, path in self.files.items():
            if kind == NIFTI:
                writers[path] = partial(formats.write, image=_named(as_converted(labels), names))
            else:
                found = {label: names[label] for label in labels_in(labels.array) if label}
                found = found or dict([min(names.items())])  # A DICOM object needs one class.
                write = formats.module_of(MODULES[kind]).write
                writers[path] = partial(write, image=_named(labels, found))
        return writers

    def mask_writers(
        self, labels: Stack, regions: Mapping[str, Collection[int]]
    ) -> dict[Path, Writer]:
        """Start to compress a mask of each region's labels, and return each file's writer."""
        masks = Masks(as_converted(labels))
        return {
            self.path_of(name): partial(_write, in_background("writer", partial(masks.as_nifti, x)))
            for name, x in regions.items()
        }


def write_json(path: Path, contents: object) -> None:
    """Write a JSON file."""
    path.write_text(json.dumps(contents, indent=4), "utf-8")


def as_converted(image: Stack) -> Stack:
    """Reorient an image from DICOM to LAS, as TotalSegmentator does. Others are unchanged."""
    if image.header.format != "dicom" or not (image.geometry and image.orientation):
        return image
    turn = Reorientation.between(image.orientation, CONVERTED)
    geometry = image.geometry.reoriented(turn, image.size)
    return replace(image, array=turn.apply(image.array)).with_geometry(geometry)


def _named(labels: Stack, names: Mapping[int, str]) -> Stack:
    return replace(labels, header=labels.header._replace(labels=names))


def _write(contents: Future[bytes], path: Path) -> None:
    path.write_bytes(contents.result())
