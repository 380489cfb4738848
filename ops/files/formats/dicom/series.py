"""Lists the series of a DICOM export, and chooses one of them."""

import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ....core.tensor_info import is_integer
from ....core.vocabulary import invalid, setting
from ...descriptions import logger
from ..modules import module_of
from .entries import (
    MARK,
    MARK_START,
    SUFFIXES,
    Entry,
    Opener,
    entries_in,
    is_export,
    root_of,
    starts_as_dicom,
)
from .frames import SLICED, Frame, Instance
from .volumes import Layout, by_plane, layout_of

# The most slices in one direction that a localiser without its mark is taken to have.
LOCALIZER_SLICES = 9
MAX_NAME = 100
# The least cosine between the normals of slices that count as parallel.
PARALLEL = 0.99

# The files of a series, each with its frames.
Group = list[tuple[Instance, list[Frame]]]


@dataclass(frozen=True, eq=False)
class Series:
    """One series of an export.

    Attributes:
        source: What messages call it.
        files: Its files, with any localiser that was passed over.
        layout: Its volumes, or None if it forms none.
        fault: Why it forms none.
        is_localizer: Whether it holds only localisers.
    """

    source: str
    files: Sequence[Instance]
    layout: Layout | None
    fault: str = ""
    is_localizer: bool = False

    @property
    def first(self) -> Instance:
        """A file that tells its number, description and modality."""
        return self.layout.frames[0][0].file if self.layout else self.files[0]

    @property
    def is_flat(self) -> bool:
        """Whether it is a single slice or picture."""
        return self.layout is not None and self.layout.size[2] == 1

    @property
    def parts(self) -> list[Path]:
        """The files on the disk that hold it."""
        return [*dict.fromkeys(file.entry.path for file in self.files)]

    def __str__(self) -> str:
        return self.source


class Export(NamedTuple):
    """The contents of a folder, a zip or a file.

    Attributes:
        others: The files that are no DICOM images.
        passed: How many localisers and second copies were left out of the series, by kind.
    """

    series: list[Series]
    others: list[Entry]
    passed: Counter[str]

    def scans(self) -> list[Series]:
        """Return the series that are scans, and not localisers or what is exported beside scans.

        Beside a volume, that is a dose, a segmentation, a screen capture, or a single slice in a
        direction that no volume has.
        """
        series = [each for each in self.series if not each.is_localizer]
        deep = [each for each in series if not each.is_flat]
        if not (volumes := [each for each in deep if not _is_by_product(each)] or deep):
            return series
        normals = [_normal_of(each) for each in volumes]
        flat = (each for each in series if each.is_flat and not each.first.is_derived_object)
        parallel = [x for x in flat if np.abs(np.dot(normals, _normal_of(x))).max() > PARALLEL]
        return [each for each in series if each in volumes or each in parallel]

    def report(self, path: Path, used: Collection[Series]) -> None:
        """Log what was passed over, if `used` are the series that run."""
        counts = self.passed + Counter({"files that are no images": len(self.others)})
        for each in self.series:
            counts["localisers" if each.is_localizer else "other series"] += each not in used
        if passed := [f"{kind}: {count:,}" for kind, count in sorted(counts.items()) if count]:
            logger.info("passed over in %s: %s", path, ", ".join(passed))


def export_at(path: Path, max_gib: float, skipped: Collection[Path] = ()) -> Export:
    """Read the headers of all DICOM files at or below a path, except those in `skipped`."""
    root, export = root_of(path), Export([], [], Counter())
    groups: dict[object, Group] = defaultdict(list)
    damaged = []
    for entry, file, frames in _headers(entries_in(root, max_gib, skipped)):
        if file is None:
            export.others.append(entry)
        elif file.fault and not file.series:
            damaged.append(file)
        elif frames and file.modality not in SLICED and not frames[0].position:  # a picture
            groups[entry].append((file, frames))
        else:
            groups[file.series or entry.name.parent, file.patient].append((file, frames))
    found = [each for group in groups.values() for each in _without_copies(group, export.passed)]
    # A file that is too damaged to name its series may be a slice of any in its folder.
    by_folder = defaultdict(list)
    for group in found:
        for folder in {file.entry.name.parent for file, _ in group}:
            by_folder[folder].append(group)
    for file in damaged:
        if not (near := by_folder[file.entry.name.parent]):
            near.append([])
            found += near
        for group in near:
            group.append((file, []))
    for group in sorted(found, key=_listed_order):
        number, home = group[0][0].number, root / _home([file for file, _ in group])
        source = f"{home}" + ("" if number is None else f" (series {number})")
        source = source if len(found) > 1 else str(root)
        export.series.append(_series(source, group, export.passed, is_export(path)))
    return export


def chosen_series(path: Path, max_gib: float, wanted: int | str | None) -> Series:
    """Return the one scan at a path, or the series with the number or UID `wanted`.

    Raises ValueError, with a list of the series if there are any, unless just one fits.
    """
    export = export_at(path, max_gib)
    fitting = export.scans() if wanted is None else matching(export.series, wanted)
    fitting = _distinct(fitting)
    if len(fitting) == 1:
        export.report(path, fitting)
        return fitting[0]
    if not export.series:
        raise ValueError(f"it holds 0 DICOM series of images, in {len(export.others):,} file(s).")
    if fitting:
        cause = f"it holds {len(fitting)} DICOM series" + ("" if wanted is None else f" {wanted}")
        if len({each.first.series for each in fitting}) < len(fitting):
            cause += f". Give the folder or the file of one, such as {fitting[0]}"
        else:
            has_numbers = len({each.first.number for each in fitting} - {None}) == len(fitting)
            key = "number" if has_numbers else "UID"
            cause += f". Choose one with {setting('series')}, by its {key}"
    elif wanted is None:
        cause = "it holds only localisers, which form no volume"
    else:
        cause = f"it has no series {wanted}"
    raise ValueError(f"{cause}:\n{format_series(export.series)}")


def check_series(given: object) -> int | str | None:
    """Return the option `series`: a series' number, its UID, or None."""
    if is_integer(given) or re.fullmatch(r"-?\d{1,12}", str(given)):
        return int(str(given))
    if not isinstance(given, str | None):
        raise invalid("series", given, "a series' number or UID")
    return given


def matching(series: Iterable[Series], wanted: int | str) -> list[Series]:
    """Return the series that have this number or UID."""
    return [each for each in series if wanted in (each.first.number, each.first.series)]


def format_series(series: Sequence[Series], names: Sequence[str] = ()) -> str:
    """Return a table of series, with any `names` of their results, and UIDs if numbers repeat."""
    rows = [["series", "description", "modality", "size", "spacing in mm", "result", "UID", ""]]
    has_uids = len({each.first.number for each in series} - {None}) < len(series)
    for index, each in enumerate(series):
        size = spacing = ""
        file, remark = each.first, "localiser" if each.is_localizer else each.fault
        if layout := each.layout:
            counts = [len(layout.frames)] if len(layout.frames) > 1 else []
            size = " × ".join(map(str, (*layout.size, *counts)))
            steps = layout.geometry.spacing[: 3 if layout.has_depth else 2]
            spacing = " × ".join(f"{n:.4g}" for n in steps) if layout.geometry.unit else "unknown"
        uid = file.series if has_uids and re.fullmatch(r"[\w.-]+", file.series) else ""
        number, name = (
            "" if file.number is None else str(file.number),
            names[index] if names else "",
        )
        rows.append([number, file.description, file.modality, size, spacing, name, uid, remark])
    columns = [each for n, each in enumerate(zip(*rows, strict=True)) if n < 5 or any(each[1:])]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def result_names(root: Path, export: Export, taken: Iterable[str] = ()) -> list[str]:
    """Return a name for the result of each series, which differs from the others and from `taken`.

    A scan that has a folder or a file to itself is named after that. Any other series also gets its
    number and a digest of its UID. No other tag goes into a name.
    """
    homes, scans = [_home(each.files) for each in export.series], export.scans()
    names = []
    for home in homes:
        parts = home.with_suffix("").parts if home.suffix.lower() in SUFFIXES else home.parts
        name = "_".join(parts) or (root.resolve().name if root.is_dir() else root.stem)
        names.append(re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name).lstrip(". ")[-MAX_NAME:] or "scan")
    uses = Counter(
        x.casefold() for x, each in zip(names, export.series, strict=True) if each in scans
    )
    uses.update(name.casefold() for name in taken)
    for index, each in enumerate(export.series):
        if uses[names[index].casefold()] > 1 or each not in scans:
            digest = hashlib.sha256(
                ascii((each.first.series, str(each.files[0].entry.name))).encode()
            ).hexdigest()
            names[index] += f"_{each.first.number or 0}_{digest[:12]}"
    return names


def _headers(entries: Iterable[Entry]) -> list[tuple[Entry, Instance | None, list[Frame]]]:
    """Parse the entries that are DICOM. pydicom is needed only if there are any."""
    found: list[tuple[Entry, Instance | None, list[Frame]]] = []
    with Opener() as opener:
        for entry in entries:
            with opener.open(entry) as file:
                if starts_as_dicom(file) or entry.name.suffix.lower() in SUFFIXES:
                    with (tags := module_of("dicom.tags")).quietly():
                        instance, frames = tags.frames_in(entry, file)
                    # A file that only happens to start as DICOM does is no damaged slice.
                    file.seek(MARK_START)
                    is_marked = (
                        file.read(len(MARK)) == MARK or entry.name.suffix.lower() in SUFFIXES
                    )
                    is_index = entry.name.name.upper() in ("DICOMDIR", "DIRFILE")
                    is_slice = instance and (instance.series or (is_marked and not is_index))
                    found.append((entry, instance if frames or is_slice else None, frames))
                else:
                    found.append((entry, None, []))
    return found


def _without_copies(group: Group, passed: Counter[str]) -> list[Group]:
    """Drop the files that a folder has twice, and part the folders if they repeat each other's.

    Those may be copies too, or other patients to whom an anonymiser has given the same UIDs.
    """
    by_folder: dict[PurePosixPath, dict[object, tuple[Instance, list[Frame]]]] = defaultdict(dict)
    for file, frames in group:
        # Some anonymisers give all slices one UID, so a copy must agree in more than that.
        identity = (file.sop_instance, *frames[0][1:]) if frames and file.sop_instance else file
        own = by_folder[file.entry.name.parent]
        passed["second copies"] += identity in own
        own.setdefault(identity, (file, frames))
    whole = {key: value for own in by_folder.values() for key, value in own.items()}
    parts = [[*own.values()] for own in by_folder.values()]
    if len(whole) == sum(map(len, parts)):
        return [[*whole.values()]]
    if any(len(part) < len(whole) for part in parts):  # They overlap, as two halves of a scan may.
        pairs = ((x[0], whole[key][0]) for own in by_folder.values() for key, x in own.items())
        if all(len(_digests(pair)) == 1 for pair in pairs if pair[0] is not pair[1]):
            passed["second copies"] += sum(map(len, parts)) - len(whole)
            return [[*whole.values()]]
    return parts


def _distinct(series: list[Series]) -> list[Series]:
    """Return the series without those whose files are, byte for byte, an earlier one's."""
    uses = Counter(each.first.series for each in series)
    keys = (_digests(each.files) if uses[each.first.series] > 1 else each for each in series[::-1])
    return [*dict(zip(keys, series[::-1], strict=True)).values()][::-1]


def _digests(files: Iterable[Instance]) -> frozenset[bytes]:
    digests = set()
    with Opener() as opener:
        for file in files:
            with opener.open(file.entry) as opened:
                digests.add(hashlib.sha256(opened.read()).digest())
    return frozenset(digests)


def _series(source: str, group: Group, passed: Counter[str], is_export: bool) -> Series:
    """Arrange the frames of one series, without its localisers, which are counted in `passed`."""
    files, frames = [file for file, _ in group], [frame for _, own in group for frame in own]
    if bad := next((file for file in files if file.fault), None):
        subject = f"its slice {bad.entry.name}" if is_export else "it"
        return Series(source, files, None, f"{subject} {bad.fault}.")
    unmarked = [frame for frame in frames if not frame.is_localizer]
    largest, *others = by_plane(unmarked or frames)
    # Scanners put a few pictures of where a volume lies among its slices.
    is_outnumbered = 2 * sum(map(len, others)) < len(largest)
    are_pictures = all(len(each) == 1 and _is_unlike(each[0], largest[0]) for each in others)
    if others and not (is_outnumbered and are_pictures):
        odd = "" if len(others[-1]) > 1 else f", as {others[-1][0].file.entry.name} has"
        fault = f"its slices have {1 + len(others)} different directions, sizes or spacings{odd}."
        is_crossed = any(_is_unlike(each[0], largest[0]) for each in others)
        is_localizer = is_crossed and not is_outnumbered and len(largest) <= LOCALIZER_SLICES
        return Series(source, files, None, fault, is_localizer or not unmarked)
    passed["localisers"] += len(frames) - len(largest)
    is_localizer = not unmarked and is_export
    try:
        return Series(source, files, layout_of(largest), is_localizer=is_localizer)
    except ValueError as error:
        return Series(source, files, None, str(error), is_localizer)


def _is_unlike(frame: Frame, other: Frame) -> bool:
    """Return whether two frames point different ways or, without directions, differ in size."""
    if not (frame.orientation and other.orientation):
        return frame.size != other.size or frame.file.is_derived_object
    normals = (
        np.cross(*np.reshape(each, (2, 3))) for each in (frame.orientation, other.orientation)
    )
    return bool(abs(np.dot(*normals)) < PARALLEL)


def _is_by_product(series: Series) -> bool:
    """Return whether a series is a dose, a segmentation, or screen captures that form no volume."""
    is_capture = series.first.is_derived_object and not series.layout
    return series.first.modality in ("RTDOSE", "SEG") or is_capture


def _normal_of(series: Series) -> np.ndarray:
    """Return the direction across a series' slices, or zeros if that is not known."""
    frame = series.layout.frames[0][0] if series.layout else None
    return np.cross(*np.reshape((frame and frame.orientation) or [0] * 6, (2, 3)))


def _home(files: Sequence[Instance]) -> PurePosixPath:
    """Return the deepest folder that holds all of the files, or the only file."""
    paths = [file.entry.name.parts for file in files]
    pairs = zip(min(paths), max(paths), strict=False)
    return PurePosixPath(*(a for a, _ in itertools.takewhile(lambda x: x[0] == x[1], pairs)))


def _listed_order(group: Group) -> tuple[object, ...]:
    file = group[0][0]
    return file.entry.name.parts[:-2], file.number or 0, file.entry.name
