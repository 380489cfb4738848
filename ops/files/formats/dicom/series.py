"""Lists the series of a DICOM export, and chooses one of them."""

import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import numpy as np

from ....core.tensor_info import is_integer
from ....core.vocabulary import invalid, setting
from ...descriptions import logger
from ..modules import module_of
from .copies import Group, digest_of, without_copies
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
from .volumes import LEAST_SLICES, Layout, by_plane, layout_of, separate_scans

# The most slices in one direction that a localiser without its mark is taken to have.
LOCALIZER_SLICES = 9
MAX_NAME = 100
# The least cosine between the normals of slices that count as parallel, and as leaning.
PARALLEL, LEANING = 0.99, 0.6


@dataclass(frozen=True, eq=False)
class Series:
    """One series of an export.

    Attributes:
        source: What messages call it.
        files: Its files, with any localiser that was passed over.
        layout: Its volumes, or None if it forms none.
        fault: Why it forms none.
        is_localizer: Whether it holds only localisers.
        subseries: Which of the separate scans in its DICOM series it is, from 1, or else 0.
    """

    source: str
    files: Sequence[Instance]
    layout: Layout | None
    fault: str = ""
    is_localizer: bool = False
    subseries: int = 0

    @property
    def number(self) -> str:
        """The number that chooses it, such as "3", or "3.2" for a subseries. It may have none."""
        number = self.first.number
        return "" if number is None else f"{number}{self._ending}"

    @property
    def uid(self) -> str:
        """The UID that chooses it, which ends as its number does."""
        return self.first.series + self._ending

    @property
    def _ending(self) -> str:
        return f".{self.subseries}" if self.subseries else ""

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
        kept = {*volumes, *parallel}
        return [each for each in series if each in kept]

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
    found = [each for group in groups.values() for each in without_copies(group, export.passed)]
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
        export.series.extend(_series(source, group, export.passed, is_export(path)))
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
        names = path.name, *(str(each.name) for each in export.others)
        if any(re.search(r"\.zarr\b|zarr\.json$", name) for name in names):
            raise ValueError("it holds a Zarr. Unzip it if need be, and give that folder itself.")
        raise ValueError(f"it holds 0 DICOM series of images, in {len(export.others):,} file(s).")
    if fitting:
        cause = f"it holds {len(fitting)} DICOM series" + ("" if wanted is None else f" {wanted}")
        if len({each.uid for each in fitting}) < len(fitting):
            cause += f". Give the folder or the file of one, such as {fitting[0]}"
        else:
            has_numbers = len({each.number for each in fitting} - {""}) == len(fitting)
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
    """Return the series that have this number or UID, with all of their subseries."""
    return [x for x in series if wanted in (x.first.number, x.first.series, x.number, x.uid)]


def format_series(series: Sequence[Series], names: Sequence[str] = ()) -> str:
    """Return a table of series, with any `names` of their results, and UIDs if numbers repeat."""
    rows = [["series", "description", "modality", "size", "spacing in mm", "result", "UID", ""]]
    has_uids = len({each.number for each in series} - {""}) < len(series)
    for index, each in enumerate(series):
        size = spacing = ""
        file, remark = each.first, "localiser" if each.is_localizer else each.fault
        if layout := each.layout:
            counts = [len(layout.frames)] if len(layout.frames) > 1 else []
            size = " × ".join(map(str, (*layout.size, *counts)))
            steps = layout.geometry.spacing[: 3 if layout.has_depth else 2]
            spacing = " × ".join(f"{n:.4g}" for n in steps) if layout.geometry.unit else "unknown"
        uid = each.uid if has_uids and re.fullmatch(r"[\w.-]+", each.uid) else ""
        name = names[index] if names else ""
        rows.append(
            [each.number, file.description, file.modality, size, spacing, name, uid, remark]
        )
    columns = [each for n, each in enumerate(zip(*rows, strict=True)) if n < 5 or any(each[1:])]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def result_names(root: Path, export: Export, taken: Iterable[str] = ()) -> list[str]:
    """Return a name for the result of each series, which differs from the others and from `taken`.

    A scan that has a folder or a file to itself is named after that. Any other series also gets its
    number and a digest of its UID. No other tag goes into a name.
    """
    homes, scans = [_home(each.files) for each in export.series], {*export.scans()}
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
            identity = ascii((each.uid, str(each.files[0].entry.name)))
            digest = hashlib.sha256(identity.encode()).hexdigest()
            names[index] += f"_{each.number.replace('.', '-') or 0}_{digest[:12]}"
    return names


def _headers(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Instance | None, list[Frame]]]:
    """Yield each entry with its description and frames, or with None if it is no DICOM image."""
    with Opener() as opener:
        for entry in entries:
            with opener.open(entry) as file:
                yield entry, *_header(entry, file)


def _header(entry: Entry, file: IO[bytes]) -> tuple[Instance | None, list[Frame]]:
    """Parse one entry. pydicom is imported only once a file looks like DICOM."""
    is_named = entry.name.suffix.lower() in SUFFIXES
    if not (is_named or starts_as_dicom(file)):
        return None, []
    with (tags := module_of("dicom.tags")).quietly():
        instance, frames = tags.frames_in(entry, file)
    if frames or (instance and instance.series):
        return instance, frames
    # A damaged index, or a file that only happens to start as DICOM does, is no damaged slice.
    file.seek(MARK_START)
    is_marked = is_named or file.read(len(MARK)) == MARK
    is_index = entry.name.name.upper() in ("DICOMDIR", "DIRFILE")
    return (instance if is_marked and not is_index else None), []


def _distinct(series: list[Series]) -> list[Series]:
    """Return the series without those whose files are, byte for byte, an earlier one's."""
    uses = Counter(each.uid for each in series)
    kept: dict[object, Series] = {}
    with Opener() as opener:
        for each in series:
            files = each.files if uses[each.uid] > 1 else ()
            kept.setdefault((each.uid, frozenset(digest_of(x, opener) for x in files)), each)
    return [*kept.values()]


def _series(source: str, group: Group, passed: Counter[str], is_export: bool) -> list[Series]:
    """Return a Series for the files of one DICOM series, or one for each scan that they hold.

    Localisers are left out, and are added to the count in `passed`.
    """
    files, frames = [file for file, _ in group], [frame for _, own in group for frame in own]
    if bad := next((file for file in files if file.fault), None):
        subject = f"its slice {bad.entry.name}" if is_export else "it"
        return [Series(source, files, None, f"{subject} {bad.fault}.")]
    unmarked = [frame for frame in frames if not frame.is_localizer]
    planes = _without_pictures(by_plane(unmarked or frames))
    passed["localisers"] += len(frames) - sum(map(len, planes))
    is_localizer = _looks_like_a_localizer(planes) or (not unmarked and is_export)
    if not is_localizer and (scans := separate_scans(planes)):
        return [
            Series(f"{source}, scan {n}", _files_of(layout), layout, subseries=n)
            for n, layout in enumerate(scans, 1)
        ]
    if len(planes) > 1:
        odd = "" if len(planes[-1]) > 1 else f", as {planes[-1][0].file.entry.name} has"
        fault = f"its slices have {len(planes)} different directions, sizes or spacings{odd}."
        return [Series(source, files, None, fault, is_localizer or not unmarked)]
    try:
        return [Series(source, files, layout_of(planes[0]), is_localizer=is_localizer)]
    except ValueError as error:
        return [Series(source, files, None, str(error), is_localizer)]


def _files_of(layout: Layout) -> list[Instance]:
    return [*dict.fromkeys(frame.file for volume in layout.frames for frame in volume)]


def _without_pictures(planes: list[list[Frame]]) -> list[list[Frame]]:
    """Drop the few single localiser images that a series has in other planes than its volume."""
    largest, *others = planes
    kept = [x for x in others if len(x) > 1 or not _is_unlike(x[0], largest[0], PARALLEL)]
    return [largest, *kept] if 2 * (len(others) - len(kept)) < len(largest) else planes


def _looks_like_a_localizer(planes: list[list[Frame]]) -> bool:
    """Return whether frames are a few slices in each of several directions."""
    largest, *others = planes
    is_balanced = len(largest) <= min(LOCALIZER_SLICES, 2 * sum(map(len, others)))
    # Stacks through the discs of a spine also have few slices, but lean only a little.
    least_cosine = LEANING if len(planes[-1]) >= LEAST_SLICES else PARALLEL
    return is_balanced and any(_is_unlike(x[0], largest[0], least_cosine) for x in others)


def _is_unlike(frame: Frame, other: Frame, least_cosine: float) -> bool:
    """Return whether two frames point different ways or, without directions, differ in size."""
    if not (frame.orientation and other.orientation):
        return frame.size != other.size or frame.file.is_derived_object
    return bool(abs(frame.normal @ other.normal) < least_cosine)


def _is_by_product(series: Series) -> bool:
    """Return whether a series is a dose, a segmentation, or screen captures that form no volume."""
    is_capture = series.first.is_derived_object and not series.layout
    return series.first.modality in ("RTDOSE", "SEG") or is_capture


def _normal_of(series: Series) -> np.ndarray:
    """Return the direction across a series' slices, or zeros if that is not known."""
    return series.layout.frames[0][0].normal if series.layout else np.zeros(3)


def _home(files: Sequence[Instance]) -> PurePosixPath:
    """Return the deepest folder that holds all of the files, or the only file."""
    paths = [file.entry.name.parts for file in files]
    pairs = zip(min(paths), max(paths), strict=False)
    return PurePosixPath(*(a for a, _ in itertools.takewhile(lambda x: x[0] == x[1], pairs)))


def _listed_order(group: Group) -> tuple[object, ...]:
    file = group[0][0]
    return file.entry.name.parts[:-2], file.number or 0, file.entry.name
