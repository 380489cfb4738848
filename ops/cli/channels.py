"""Reads the channel files of a case as the reader class named in an nnU-Net's plans would."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import error_prefix, one_of
from ..files import formats
from ..files.axes import NetworkInput, arranged
from ..files.geometry import Geometry
from ..files.image import Image
from ..files.orientation import Reorientation
from ..files.parts import parts_of
from ..nnunet.configuration import is_spacing
from ..scans.network import format_shape
from .folders import one_by_one
from .inputs import Input, common_image
from .reports import described
from .spacings import FLAT, spacing_in, stated_spacing

FOR_PICTURES, FOR_STACKS = "NaturalImage2DIO", "Tiff3DIO"
READERS = (
    *("NibabelIO", "NibabelIOWithReorient", "SimpleITKIO", "SimpleITKIOWithReorient"),
    *(FOR_PICTURES, FOR_STACKS),
)
# nnU-Net's z, y and x are a scan's axes in reverse.
REVERSED = Reorientation((2, 1, 0))
REORIENTED, STORED = "RAS", "stored"
ASK_ORIENTATION = (
    "This model's reader does not turn scans, and it gives wrong labels for any that are oriented "
    "unlike its training set. Say how that was oriented, as in --orient RAS or --orient LPS, or "
    "give --orient stored to take each scan as it is."
)
NUMBERED = re.compile(r"(.*)_([0-9]{4})")


class Channels(NamedTuple):
    """The channels of one case, ready for nnU-Net.

    Attributes:
        source: The stacked channels. Its `array` is reoriented to nnU-Net's axes.
        spacing: The spacing along nnU-Net's axes.
        geometry: The geometry by which the volumes of labels are measured.
    """

    source: Input
    spacing: Sequence[float]
    geometry: Geometry | None


def _case_and_channel(path: Path) -> tuple[str, int | None]:
    """Split a name such as case_0001.nii.gz into its case, and its channel number or None."""
    stem, _ = formats.stem_and_result_suffix(path)
    match = NUMBERED.fullmatch(stem)
    return (match[1], int(match[2])) if match and not path.is_dir() else (stem, None)


@dataclass(frozen=True)
class Reader:
    """A reader of cases for one nnU-Net model.

    Attributes:
        name: The name of the nnU-Net reader class to imitate, one of `READERS`.
        channels: The names of the model's channels.
        planned_spacing: The typical spacing of the training set.
        spacing, orient, axes, max_gib: The command's options of the same names.
    """

    name: str
    channels: Sequence[str]
    planned_spacing: Sequence[float]
    spacing: Sequence[float] | None
    orient: str | None
    axes: str | None
    max_gib: float

    def __post_init__(self) -> None:
        one_of("the image_reader_writer in plans.json", self.name, READERS)
        if not all(map(is_spacing, self.spacing or ())):
            raise ValidationError("--spacing takes positive numbers.")
        if self._reorients and self.orient not in (None, STORED, REORIENTED):
            raise ValidationError(
                f"--orient is {self.orient}, but this model's reader turned its training set to "
                f"{REORIENTED}. Leave out --orient."
            )

    def parts_of(self, scan: Path) -> list[Path]:
        """Return every file that is read for a scan."""
        return [*parts_of(scan), *([_spacing_file(scan)] if self.name == FOR_STACKS else [])]

    def check_orientations(self, scans: Sequence[Path]) -> None:
        """Refuse a cohort in several orientations, of which only one can suit the model."""
        if self._reorients or self.orient:
            return
        examples = {formats.orientation_of(scan): scan for scan in reversed(scans)}
        if len(found := [f"{code} in {scan}" for code, scan in examples.items() if code]) > 1:
            raise ValidationError(
                f"the scans are oriented differently: {', '.join(found)}. {ASK_ORIENTATION}"
            )

    def by_case(self, scans: Sequence[Path]) -> list[tuple[str, Sequence[Path]]]:
        """Group files such as case_0000.nii.gz and case_0001.nii.gz into named cases.

        A file without a channel number is a case by itself.
        """
        groups = defaultdict(list)
        for scan in scans:
            stem, number = _case_and_channel(scan)
            groups[stem, scan if number is None else formats.suffix_of(scan)].append(scan)
        cases: list[tuple[str, Sequence[Path]]] = []
        for (stem, _), paths in groups.items():
            # For a model of one channel, numbers without a 0 among them count patients.
            has_first = any(_case_and_channel(path)[1] == 0 for path in paths)
            cases += [(stem, paths)] if has_first or self.channels[1:] else one_by_one(paths)
        return cases

    def in_order(self, paths: Sequence[Path]) -> Sequence[Path]:
        """Sort a case's files by channel number, and check that none is missing.

        Files without numbers keep their order. A single file may hold all the channels.
        """
        count = len(self.channels)
        cases, numbers = zip(*map(_case_and_channel, paths), strict=True)
        if paths[1:] and None not in numbers:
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
        if len(paths) not in (1, count):
            raise ValidationError(f"there are {len(paths)} files for one case. {self._needs}")
        return paths

    def read(self, paths: Sequence[Path]) -> Channels:
        """Read a case's files, check that they share a grid, and stack them on nnU-Net's axes."""
        notes: list[str] = []
        images = [self._image(path, len(self.channels) // len(paths), notes) for path in paths]
        with error_prefix(", ".join(map(str, paths))):
            if len({(each.size, each.is_scan) for each in images}) > 1:
                sizes = " and ".join(format_shape(each.size) for each in images)
                raise ValidationError(
                    f"the channels lie on different grids, of {sizes}. Resample them to one."
                )
            like = common_image(images)
            turn = self._turn(like, max(paths, key=formats.is_dicom))
            spacings = [self._spacing(x, path, turn) for x, path in zip(images, paths, strict=True)]
            if not np.allclose(spacings, spacings[0], rtol=1e-3, atol=0):
                raise ValidationError("the channels lie on different grids: their spacings differ.")
        if self.name == FOR_STACKS and not (self.spacing or _spacing_file(paths[0]).is_file()):
            steps = " × ".join(f"{step:.4g}" for step in spacings[0])
            notes.append(f"There is no {_spacing_file(paths[0])}, so the spacing is {steps}.")
        if like.geometry and like.has_two_spacings:  # nnU-Net's readers go by pixdim.
            pixdim = [*like.spacing, *like.geometry.spacing[len(like.spacing) :]]
            like = like.with_spacing(pixdim, like.geometry.unit)
        measured = like.with_spacing(self.spacing, "mm") if self.spacing else like
        like = like if like.geometry and like.geometry.unit else measured
        array = np.concatenate([each.array for each in images], 1) if images[1:] else like.array
        source = Input(turn.apply(array), replace(like, array=array), 1, turn=turn, notes=notes)
        return Channels(source, spacings[0], measured.geometry)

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

    def _image(self, path: Path, channels: int, notes: list[str]) -> Image:
        """Read one file that must hold `channels` channels, and add its description to `notes`."""
        stored = formats.read(path, self.max_gib, as_stored=self.name in (FOR_PICTURES, FOR_STACKS))
        is_tiff = formats.kind_of(path) == "tiffs"
        if self.name == FOR_STACKS and is_tiff and (stored.array.ndim, channels) == (3, 1):
            stored = replace(stored, axes="ZYX", guesses_axes=False, has_alpha=False)
        spatial_axes = [
            n
            for n, name in zip(stored.array.shape, stored.axes, strict=True)
            if n > 1 and name != "C"
        ]
        rank = 2 if self.name == FOR_PICTURES or len(spatial_axes) < 3 else 3
        with error_prefix(str(path)):
            try:
                image = arranged(stored, NetworkInput(rank, channels), self.axes)
            except ValidationError as error:
                raise ValidationError(f"{error} {self._needs}") from None
            if image.array.size > stored.array.size:  # Grey was repeated as three colours.
                raise ValidationError(f"it has 1 channel, of {channels}. {self._needs}")
            if image.frames > 1:
                raise ValidationError(f"it holds {image.frames} volumes. {self._needs}")
        notes.append(described("read", path, image))
        return image

    def _turn(self, image: Image, path: Path) -> Reorientation:
        """Return the reorientation to nnU-Net's axes and the training set's orientation."""
        wanted = REORIENTED if self._reorients else self.orient
        own = image.geometry and image.geometry.orientation
        if wanted is None and formats.is_dicom(path):
            raise ValidationError(f"DICOM has no order of axes of its own. {ASK_ORIENTATION}")
        if wanted in (None, STORED) or (self.orient == STORED and not own):
            return REVERSED if image.is_scan else Reorientation(image.axis_order)
        if not own:
            raise ValidationError(
                f"it does not say how it is oriented, but this model needs its scans turned to "
                f"{wanted}. If it is stored so, give --orient stored."
            )
        if self._is_itk and formats.module_of("nifti").has_two_orientations(image):
            raise ValidationError(
                "its qform and its sform point different ways, and ITK may go by either. Make them "
                "agree."
            )
        assert wanted is not None
        return Reorientation.between(own, wanted[::-1])

    def _spacing(self, image: Image, path: Path, turn: Reorientation) -> list[float]:
        """Return the spacing of a channel along nnU-Net's z, y and x."""
        if self.spacing is None and self.name == FOR_PICTURES:
            return [FLAT, 1, 1]
        if self.spacing is None and self.name == FOR_STACKS:
            if (beside := _spacing_file(path)).is_file():
                return spacing_in(beside)
            if set(self.planned_spacing) == {1}:  # Its training set had no such files either.
                return [1, 1, 1]
        # Among nnU-Net's readers, only ITK's converts units, and only for NIfTI. A TIFF's unit can
        # match the plans only if the model was trained on TIFF stacks.
        heeds_unit = self._is_itk and formats.kind_of(path) == "nifti"
        may_keep_unit = not heeds_unit if image.is_scan else self.name == FOR_STACKS
        steps = self.spacing or stated_spacing(image, self.planned_spacing, may_keep_unit)
        return [steps[axis] for axis in turn.axes]


def _spacing_file(channel: Path) -> Path:
    return channel.with_name(f"{_case_and_channel(channel)[0]}.json")
