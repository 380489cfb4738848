"""Reads the channel files of a case as the reader class named in an nnU-Net's plans would."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import error_prefix, one_of
from ..core.vocabulary import option, setting
from ..files import formats
from ..files.axes import NetworkInput, arranged
from ..files.formats.dicom.series import Series
from ..files.orientation import Reorientation, check_orientation
from ..files.stack import Stack
from ..pipeline.reading import Reader, joined, with_read_notes
from ..scans.network import format_shape
from ..transforms.axes import Transpose
from ..transforms.sample import Sample, Scan
from .spacings import FLAT, spacing_in, stated_spacing

FOR_PICTURES, FOR_STACKS = "NaturalImage2DIO", "Tiff3DIO"
READERS = (
    *("NibabelIO", "NibabelIOWithReorient", "SimpleITKIO", "SimpleITKIOWithReorient"),
    *(FOR_PICTURES, FOR_STACKS),
)
# nnU-Net's z, y and x are a scan's axes in reverse.
REVERSED = Reorientation((2, 1, 0))
REORIENTED, STORED = "RAS", "stored"
# DICOM's modality, by how a dataset's name for a channel starts.
MODALITIES = {"CT": r"ct\b", "MR": r"mri?\b|t[12]|flair|adc|dwi", "PT": r"pet\b|suv"}
NUMBERED = re.compile(r"(.*)_([0-9]{4})")


def _case_and_channel(path: Path) -> tuple[str, int | None]:
    """Split a name such as case_0001.nii.gz into its case, and its channel number or None."""
    stem, _ = formats.stem_and_result_suffix(path)
    match = NUMBERED.fullmatch(stem)
    return (match[1], int(match[2])) if match and not path.is_dir() else (stem, None)


@dataclass(frozen=True)
class NnUNetReader(Reader):
    """A reader of cases for one nnU-Net model.

    Attributes:
        name: The name of the nnU-Net reader class to imitate, one of `READERS`.
        channels: The names of the model's channels.
        planned_spacing: The typical spacing of the training set.
        spacing: The scan's spacing in millimetres, if it is to replace the file's.
        orient: How the user says that the training set was oriented, or `STORED`, or None.
    """

    name: str
    channels: Sequence[str]
    planned_spacing: Sequence[float]
    spacing: Sequence[float]
    orient: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("the image_reader_writer in plans.json", self.name, READERS)
        if self._reorients and self.orient not in (None, STORED, REORIENTED):
            raise ValidationError(
                f"{option('orient')} is {self.orient}, but this model's reader turned its training "
                f"set to {REORIENTED}. Leave out {setting('orient')}."
            )

    def parts_of(self, scan: Path | Series) -> list[Path]:
        """Return every file that is read for a scan."""
        if self.name == FOR_STACKS and isinstance(scan, Path):
            return [*super().parts_of(scan), _spacing_file(scan)]
        return super().parts_of(scan)

    def why_unsuited(self, series: Series) -> str | None:
        """Pass over a series of another modality than the model's, or that is not one volume."""
        if len(self.channels) > 1:  # A file may be one of them, or hold them all.
            is_whole = len(series.files) == 1 or self.axes
            return None if is_whole else f"the model takes {len(self.channels)} channels"
        if series.is_flat and self.name != FOR_PICTURES:
            return "it is a single slice"
        if series.layout and len(series.layout.frames) > 1:
            return f"it holds {len(series.layout.frames)} volumes"
        return _other_modality(self.channels[0], series.first.modality)

    def cases_among(self, scans: Sequence[Path]) -> list[tuple[str, Sequence[Path]]]:
        """Group files such as case_0000.nii.gz and case_0001.nii.gz into named cases.

        A file without a channel number is a case by itself. A cohort in several orientations is
        refused, since only one of them can suit the model.
        """
        groups = defaultdict(list)
        for scan in scans:
            stem, number = _case_and_channel(scan)
            groups[stem, scan if number is None else formats.suffix_of(scan)].append(scan)
        cases: list[tuple[str, Sequence[Path]]] = []
        for (stem, _), paths in groups.items():
            # For a model of one channel, numbers without a 0 among them count patients.
            is_case = len(self.channels) > 1 or any(_case_and_channel(x)[1] == 0 for x in paths)
            cases += [(stem, paths)] if is_case else super().cases_among(paths)
        if not (self._reorients or self.orient):
            examples = {formats.orientation_of(paths[0]): paths[0] for _, paths in reversed(cases)}
            if len(found := [f"{code} in {scan}" for code, scan in examples.items() if code]) > 1:
                raise _asking_orientation(f"the scans are oriented differently: {', '.join(found)}")
        return cases

    def _in_order(self, paths: Sequence[Path]) -> Sequence[Path]:
        """Sort a case's files by channel number, and check that none is missing.

        Files without numbers keep their order.
        """
        count = len(self.channels)
        cases, numbers = zip(*map(_case_and_channel, paths), strict=True)
        if len(paths) > 1 and None not in numbers:
            if len(set(cases)) > 1 and numbers != (*range(count),):
                raise ValidationError(
                    f"the files are of different cases: {', '.join(dict.fromkeys(cases))}. Give "
                    "one case, or a folder of them."
                )
            if lacking := [number for number in range(count) if number not in numbers]:
                raise ValidationError(
                    f"the channel {self.channels[lacking[0]]!r} is missing: there is no "
                    f"{cases[0]}_{lacking[0]:04} beside {paths[0]}. {self._needs}"
                )
            paths = sorted(paths, key=lambda path: _case_and_channel(path)[1] or 0)
        return paths

    def read(self, sources: Sequence[Any]) -> Sample:
        """Read a case's channels, check that they share a grid, and put them on nnU-Net's axes.

        A single file may hold all the channels.
        """
        if all(isinstance(each, str | PathLike) for each in sources):
            sources = self._in_order([*map(Path, sources)])
        if len(sources) not in (1, len(self.channels)):
            raise ValidationError(f"there are {len(sources)} files for one case. {self._needs}")
        images = [self._image(each, len(self.channels) // len(sources)) for each in sources]
        scan = Scan(images[0], tuple(each.header for each in images), added_axes=1)
        with error_prefix(scan.name):
            if len({(each.size, each.is_medical) for each in images}) > 1:
                sizes = " and ".join(format_shape(each.size) for each in images)
                raise ValidationError(
                    f"the channels lie on different grids, of {sizes}, or only some are scans. "
                    "Resample them to one, in one format."
                )
            image = joined(images)
            turn = self._turn(image, any(each.format == "dicom" for each in scan.headers))
            spacings = [self._spacing(each, turn) for each in images]
            if not np.allclose(spacings, spacings[0], rtol=1e-3, atol=0):
                raise ValidationError("the channels lie on different grids: their spacings differ.")
        if image.geometry and image.has_two_spacings:  # nnU-Net's readers go by pixdim.
            pixdim = image.header.spacing
            pixdim += tuple(image.geometry.spacing[len(pixdim) :])
            image = image.with_spacing(pixdim, image.geometry.unit)
        measured = image.with_spacing(self.spacing, "mm") if self.spacing else image
        image = image if image.geometry and image.geometry.unit else measured
        scan = scan._replace(data=image, measuring_geometry=measured.geometry, archive_axes=turn)
        sample = replace(Transpose(turn).apply(Sample.of(scan)), spacing=tuple(spacings[0]))
        sample = with_read_notes(sample, ((each.header.name, each) for each in images))
        for channel, header in zip(self.channels, scan.headers, strict=False):
            if remark := _other_modality(channel, getattr(header.native, "modality", "")):
                sample = sample.with_note(f"{header.name}: {remark}, so the labels may be wrong.")
        beside = images[0].header.path and _spacing_file(Path(images[0].header.name))
        if self.name == FOR_STACKS and not (self.spacing or (beside and beside.is_file())):
            steps = " × ".join(f"{step:.4g}" for step in sample.spacing)
            return sample.with_note(f"There is no {beside or 'JSON'}, so the spacing is {steps}.")
        return sample

    @property
    def _reorients(self) -> bool:
        return self.name.endswith("WithReorient")

    @property
    def _is_itk(self) -> bool:
        return self.name.startswith("SimpleITK")

    @property
    def _needs(self) -> str:
        """A sentence for error messages that lists the files that the model takes."""
        names = ", ".join(f"{name!r} (_{number:04})" for number, name in enumerate(self.channels))
        return f"The model takes a file for each of its channels: {names}."

    def _image(self, source: Any, channels: int) -> Stack:
        """Read one file or image, which must hold `channels` channels."""
        stored = self._stored(source, self.name in (FOR_PICTURES, FOR_STACKS))
        is_tiff = stored.header.format == "tiffs"
        if self.name == FOR_STACKS and is_tiff and (stored.array.ndim, channels) == (3, 1):
            header = stored.header._replace(guesses_axes=False, has_alpha=False)
            stored = replace(stored, axes="ZYX", header=header)
        sizes = zip(stored.array.shape, stored.axes, strict=True)
        is_flat = self.name == FOR_PICTURES or sum(n > 1 and name != "C" for n, name in sizes) < 3
        with error_prefix(stored.header.name):
            try:
                image = arranged(stored, NetworkInput(2 if is_flat else 3, channels), self.axes)
            except ValidationError as error:
                raise ValidationError(f"{error} {self._needs}") from None
            if image.array.size > stored.array.size:  # Grey was repeated as three colours.
                raise ValidationError(f"it has 1 channel, of {channels}. {self._needs}")
            if image.frames > 1:
                raise ValidationError(f"it holds {image.frames} volumes. {self._needs}")
        return image

    def _turn(self, image: Stack, is_dicom: bool) -> Reorientation:
        """Return the reorientation to nnU-Net's axes and the training set's orientation."""
        wanted, own = REORIENTED if self._reorients else self.orient, image.orientation
        if wanted is None and is_dicom:
            raise _asking_orientation("DICOM has no order of axes of its own")
        if wanted is None or wanted == STORED or (self.orient == STORED and not own):
            return REVERSED if image.is_medical else Reorientation(image.axis_order)
        if not own:
            raise ValidationError(
                f"it does not say how it is oriented, but this model needs its scans turned to "
                f"{wanted}. If it is stored so, give {setting('orient', STORED)}."
            )
        if self._is_itk and formats.module_of("nifti").has_two_orientations(image):
            raise ValidationError(
                "its qform and its sform point different ways, and ITK may go by either. Make them "
                "agree."
            )
        return Reorientation.between(own, wanted[::-1])

    def _spacing(self, image: Stack, turn: Reorientation) -> list[float]:
        """Return the spacing of a channel along nnU-Net's z, y and x."""
        if not self.spacing and self.name == FOR_PICTURES:
            return [FLAT, 1, 1]
        if not self.spacing and self.name == FOR_STACKS:
            if image.header.path and (beside := _spacing_file(image.header.path)).is_file():
                return spacing_in(beside)
            if set(self.planned_spacing) == {1}:  # Its training set had no such files either.
                return [1, 1, 1]
        # Among nnU-Net's readers, only ITK's converts units, and only for NIfTI. A TIFF's unit can
        # match the plans only if the model was trained on TIFF stacks.
        heeds_unit = self._is_itk and image.header.format == "nifti"
        may_keep_unit = not heeds_unit if image.is_medical else self.name == FOR_STACKS
        steps = self.spacing or stated_spacing(image, self.planned_spacing, may_keep_unit)
        return [steps[axis] for axis in turn.axes]


def check_orient(given: object) -> str | None:
    """Return the option `orient` as `NnUNetReader` takes it."""
    if given is None:
        return None
    return STORED if str(given).lower() == STORED else check_orientation(given)


def _other_modality(channel: str, modality: str) -> str | None:
    """Return a remark if a channel's name shows that it is meant for another modality."""
    meant = (each for each, names in MODALITIES.items() if re.match(names, channel.lower()))
    if modality and (wanted := next(meant, modality)) != modality:
        return f"it is {modality}, and the model takes {wanted}"
    return None


def _asking_orientation(cause: str) -> ValidationError:
    return ValidationError(
        f"{cause}. This model's reader does not turn scans, and it gives wrong labels for any that "
        "are oriented unlike its training set. Say how that was oriented, as in "
        f"{setting('orient', 'RAS')} or {setting('orient', 'LPS')}, or give "
        f"{setting('orient', STORED)} to take each scan as it is."
    )


def _spacing_file(channel: Path) -> Path:
    return channel.with_name(f"{_case_and_channel(channel)[0]}.json")
