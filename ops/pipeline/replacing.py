"""Writes the results of a case, replacing earlier results but no other file.

An earlier result is recognised by its record (see `records.py`). A file without a record, such as a
result from another machine or an older release, is judged by its contents.
"""

import enum
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wgpu_backend.errors import Error, ValidationError

from ..core.arrays import Array
from ..core.vocabulary import setting
from ..files import drafts, formats
from ..files.formats import npy
from ..streaming.blocks import in_memory, is_lazy
from ..transforms.sample import Scan
from . import records
from .prediction import Prediction, Writer

# No format holds an image in fewer bytes.
LEAST_IMAGE_BYTES = 32
# No scan has so few grey levels.
FEW_LABELS = 16
# The least fraction of labelled voxels that equal their neighbours. Noise keeps a scan far lower.
LEAST_SMOOTHNESS = 0.8
# How much one command's results may differ between GPUs, as a fraction of their standard deviation.
SAME_RESULT = 0.01
MAY_BE_A_SCAN = "it exists, and may be a scan rather than an earlier result."
IS_UNKNOWN = "it exists, and is not known to be an earlier result."
HAS_CHANGED = "it has been changed since wgpu-ops wrote it."
MAY_BE_CORRECTED = "it differs from the new result, and may have been corrected."


class Verdict(enum.Enum):
    """What to do with an existing file: replace it, replace it only if alike, or keep it."""

    REPLACE = enum.auto()
    IF_ALIKE = enum.auto()
    KEEP = enum.auto()


class Condition(NamedTuple):
    """By how much a file may differ from the result that replaces it, and the error otherwise."""

    tolerance: float
    refusal: str


class Replacer:
    """A guard that writes the files of one case, and refuses to replace scans or corrections.

    Args:
        jobs: For each file to write, the digest of everything that its contents depend on.
        overwrites: Whether any file may be replaced, or None if the user has no such option.
        keeps_done: Whether the user expects finished results to stay, in which case they may hold
            corrections.
    """

    def __init__(self, jobs: Mapping[Path, str], overwrites: bool | None, keeps_done: bool) -> None:
        self._jobs, self._overwrites, self._keeps_done = jobs, overwrites, keeps_done
        # The files that are replaced only if the new result turns out like them.
        self._conditions: dict[Path, Condition] = {}

    def is_done(self, path: Path) -> bool:
        """Return whether the same job has already written the file, even if it was edited since."""
        record = records.recall(path)
        if record is None or record.job != self._jobs[path] or not path.exists():
            return False
        # An OME-Zarr that has lost chunks reads without an error, so it must be unchanged.
        is_readable = not (path.is_dir() or formats.is_dicom(path))
        return _is_unchanged(path, record) or (is_readable and _values_of(path) is not None)

    def check_recorded(self, path: Path) -> None:
        """Refuse to replace a table, DICOM or a folder, unless its record shows it unchanged."""
        is_filled = (
            drafts.files_in(path) if path.is_dir() else path.is_file() and path.stat().st_size
        )
        if self._overwrites or not is_filled:
            return
        if not ((record := records.recall(path)) and _is_unchanged(path, record)):
            raise self._refusal(f"{path}: {HAS_CHANGED if record else IS_UNKNOWN}")

    def check(self, path: Path, placeholder: Prediction, is_preview: bool = False) -> None:
        """Refuse, before the run, to replace a file that cannot be an earlier result.

        `placeholder` has the shape and type of the output that is to be written or previewed.
        """
        record = records.recall(path)
        # Two exports may have their patients in folders of the same name, such as DICOM/S1.
        series = {
            records.series_in(job) for job in (self._jobs[path], record.job if record else "")
        }
        if len(series - {""}) > 1 and path.exists() and not self._overwrites:
            raise self._refusal(f"{path}: it is the result of another DICOM series.")
        if path.suffix.lower() in (".dcm", ".zarr"):
            self.check_recorded(path)
            return
        if self._overwrites or not path.is_file() or path.stat().st_size < LEAST_IMAGE_BYTES:
            return
        if (record and _is_unchanged(path, record)) or npy.is_archive_of_probabilities(path):
            return
        if (old := _values_of(path)) is None:
            if record:  # The result has been damaged.
                return
            raise self._refusal(f"{path}: {MAY_BE_A_SCAN}")
        new = placeholder.preview().array if is_preview else placeholder.array
        scan = placeholder.scan
        highest_label = None if is_preview else placeholder.info.highest_label
        if formats.suffix_of(path) == ".webp" and old.size == 3 * new.size:
            old = old[..., :1]  # WebP stores grey as three colours.
        has_same_shape = _sizes_of(old) == _sizes_of(new)
        if record and not has_same_shape:
            raise self._refusal(f"{path}: {HAS_CHANGED}")
        verdict = Verdict.IF_ALIKE if record else _judge(path, old, new, scan, highest_label)
        if verdict is Verdict.KEEP:
            raise self._refusal(f"{path}: {MAY_BE_A_SCAN}")
        if record or (
            self._keeps_done and new.dtype.kind != "f" and _are_labels(old, highest_label or 0)
        ):
            self._conditions[path] = Condition(0, HAS_CHANGED if record else MAY_BE_CORRECTED)
        elif verdict is Verdict.IF_ALIKE:
            self._conditions[path] = Condition(SAME_RESULT, MAY_BE_A_SCAN)

    def write(self, writers: Mapping[Path, Writer]) -> None:
        """Write all of the files or none, and record them."""
        drafts.write_all(
            {path: partial(self._draft, path, write) for path, write in writers.items()}
        )
        for path in writers:
            records.remember(path, self._jobs[path])

    def _draft(self, path: Path, write: Writer, draft: Path) -> None:
        write(draft)
        condition = self._conditions.get(path)
        if condition and not _are_alike(path, draft, condition.tolerance):
            raise self._refusal(condition.refusal)

    def _refusal(self, reason: str) -> ValidationError:
        has_option = self._overwrites is not None
        remedy = f"replace it with {setting('overwrite', True)}" if has_option else "move it away"
        return ValidationError(f"{reason} Choose another name, or {remedy}.")


def _judge(path: Path, old: Array, new: Array, scan: Scan, highest_label: int | None) -> Verdict:
    """Tell by its contents whether a file without a record is an earlier result like `new`."""
    has_same_shape = _sizes_of(old) == _sizes_of(new)
    own = scan.array
    is_small = not is_lazy(own) or own.nbytes <= old.nbytes * 8
    own = in_memory(own) if is_small else np.broadcast_to(np.float32(0), own.shape)
    if new.dtype.kind != "f" and _are_labels(old, highest_label or 0):
        if _are_labels(own, highest_label or 0):  # Then other scans may look like labels too.
            return Verdict.IF_ALIKE if has_same_shape else Verdict.KEEP
        if has_same_shape or (old.dtype == np.uint8 and old.max() <= (highest_label or 0)):
            return Verdict.REPLACE
    is_picture = formats.kind_of(path) == "pictures"
    has_same_kind = is_picture or (old.dtype.kind == "f") == (new.dtype.kind == "f")
    would_look_like_labels = highest_label is not None and highest_label < 255
    if not (has_same_shape and has_same_kind) or would_look_like_labels:
        return Verdict.KEEP
    # Only its values can tell the result of a filter from another scan or picture of its size.
    shapes_of_scans = [_sizes_of(own), *([_sizes_of(own[:, 0])] if scan.image else [])]
    is_unlike_a_scan = old.dtype.kind == "f" and _sizes_of(old) not in shapes_of_scans
    return Verdict.REPLACE if is_unlike_a_scan else Verdict.IF_ALIKE


def _is_unchanged(path: Path, record: records.Record) -> bool:
    with suppress(OSError):
        return records.contents_of(path) == record.contents
    return False


def _values_of(path: Path) -> Array | None:
    """Return the array in a file, or None if it cannot be read."""
    try:
        return formats.read(path).array
    except Error:
        return None


def _sizes_of(array: Array) -> list[int]:
    """Return the sorted sizes other than 1: the part of a shape that every format keeps."""
    return sorted(size for size in array.shape if size != 1)


def _is_label_type(array: Array) -> bool:
    return array.dtype.kind == "u" or array.dtype.str == ">i4"  # MGZ's type for large labels


def _are_labels(array: Array, highest_label: int) -> bool:
    """Return whether an array is of a type that labels are written in, and looks like them."""
    if not _is_label_type(array) or array.size == 0 or array.min() < 0:
        return False
    # Any scan of 8 bits fits the labels of a large model, so those must be smooth.
    if array.max() <= max(FEW_LABELS, highest_label if highest_label < 255 else 0):
        return True
    # A scan's background may be constant too, so only the rest counts.
    is_foreground = (array != 0) & (array != array.flat[0])
    axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    changes = sum(np.count_nonzero(is_foreground & (array != np.roll(array, 1, a))) for a in axes)
    return bool(changes <= (1 - LEAST_SMOOTHNESS) * len(axes) * np.count_nonzero(is_foreground))


def _are_alike(path: Path, draft: Path, tolerance: float) -> bool:
    """Return whether two files' RMS difference is within `tolerance` of the draft's deviation."""
    old, new = _values_of(path), _values_of(draft)
    if old is None or new is None or old.size != new.size:
        return False
    old, new = (np.nan_to_num(x.astype(np.float32).ravel(), posinf=0, neginf=0) for x in (old, new))
    return bool(np.sqrt(np.mean(np.square(old - new, dtype=np.float64))) <= tolerance * new.std())
