"""Writes the results of a case over earlier results, and over no other file.

A file with a record is known. One without, such as the result of another machine or an older
release, is judged by its contents.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from wgpu_backend.errors import Error, ValidationError

from ..core.arrays import Array
from ..core.checks import speaking_for
from ..files import drafts, formats, npy
from . import records
from .inputs import Input

Writer = Callable[[Path], None]

# No format holds an image in fewer bytes.
LEAST_IMAGE_BYTES = 32
# No scan has so few grey levels.
FEW_LABELS = 16
# Of the labelled voxels, the share that equals its neighbours. A scan's noise keeps it far lower.
LEAST_SMOOTHNESS = 0.8
# By how much, of their deviation, two runs of one command may differ on different GPUs.
SAME_RESULT = 0.01
REMEDY = "Choose another name, or replace it with --overwrite."


class Replacer:
    """Guards the files that one case is to write.

    Args:
        jobs: For each file, the digest of all that it depends on.
        overwrites: The user allows any file to be replaced.
    """

    def __init__(self, jobs: Mapping[Path, str], overwrites: bool) -> None:
        self._jobs, self._overwrites = jobs, overwrites
        self._in_doubt: set[Path] = set()

    def is_done(self, path: Path) -> bool:
        """Return whether this job has written the file. The user may have corrected it since."""
        record = records.recall(path)
        if record is None or record.job != self._jobs[path] or not path.is_file():
            return False
        return _is_unchanged(path, record) or _values_of(path) is not None

    def check(
        self, path: Path, blank: Callable[[], Array], scan: Input, highest_label: int | None = None
    ) -> None:
        """Refuse, before the run, to replace a file that is no earlier result.

        Args:
            blank: Returns an array with the shape of the new result.
            highest_label: The most that the new result can hold, if it is labels.
        """
        if self._overwrites or not path.is_file() or path.stat().st_size < LEAST_IMAGE_BYTES:
            return
        record = records.recall(path)
        if (record and _is_unchanged(path, record)) or npy.is_archive_of_probabilities(path):
            return
        old = _values_of(path)
        if record and old is None:
            return  # The result has been damaged.
        with speaking_for(str(path)):
            if record:
                raise ValidationError(f"it has been changed since wgpu-ops wrote it. {REMEDY}")
            if old is None:
                raise _not_a_result()
            has_same_shape = _sizes_of(old) == _sizes_of(blank())
            if _are_labels(old, (highest_label or 0) if has_same_shape else 0):
                return
            if highest_label is not None or not has_same_shape:
                raise _not_a_result()
        # Only its values can tell the result of a filter from another scan of the same size.
        own = scan.array if scan.image is None else scan.image.array
        if _sizes_of(old) in (_sizes_of(own), scan.image and _sizes_of(own[:, 0])):
            self._in_doubt.add(path)

    def write(self, writers: Mapping[Path, Writer]) -> None:
        """Write all of the files or none, and record them."""
        drafts.write_all(
            {
                path: partial(_write_if_alike, write, path) if path in self._in_doubt else write
                for path, write in writers.items()
            }
        )
        for path in writers:
            records.remember(path, self._jobs[path])


def _not_a_result() -> ValidationError:
    return ValidationError(f"it exists, and may be a scan rather than an earlier result. {REMEDY}")


def _is_unchanged(path: Path, record: records.Record) -> bool:
    with suppress(OSError):
        return records.contents_of(path) == record.contents
    return False


def _values_of(path: Path) -> Array | None:
    """Return the array in a file, or None if it cannot be read."""
    try:
        array = formats.read(path).array
    except Error:
        return None
    is_grey_webp = formats.suffix_of(path) == ".webp" and np.all(array == array[..., :1])
    return array[..., :1] if is_grey_webp else array  # WebP stores grey as three colours.


def _sizes_of(array: Array) -> list[int]:
    """Return what every format keeps of a shape."""
    return sorted(size for size in array.shape if size != 1)


def _are_labels(array: Array, highest_label: int) -> bool:
    """Return whether an array is of a type that labels are written in, and looks like them."""
    is_label_type = array.dtype.kind == "u" or array.dtype.str == ">i4"  # as MGZ holds large ones
    if not is_label_type or array.min(initial=0) < 0:
        return False
    # Bytes span the labels of any large model, so those must be smooth.
    if array.max(initial=0) <= max(FEW_LABELS, highest_label if highest_label < 255 else 0):
        return True
    labelled = np.count_nonzero(array)
    lines = [np.moveaxis(array, axis, 0) for axis, size in enumerate(array.shape) if size > 1]
    changes = sum(np.count_nonzero((line[1:] != line[:-1]) & (line[1:] != 0)) for line in lines)
    return bool(changes <= (1 - LEAST_SMOOTHNESS) * len(lines) * labelled)


def _write_if_alike(write: Writer, path: Path, draft: Path) -> None:
    write(draft)
    old, new = _values_of(path), _values_of(draft)
    if old is None or new is None or old.size != new.size:
        raise _not_a_result()
    old, new = (
        np.nan_to_num(each.astype(np.float32).ravel(), posinf=0, neginf=0) for each in (old, new)
    )
    if np.sqrt(np.mean(np.square(old - new, dtype=np.float64))) > SAME_RESULT * new.std():
        raise _not_a_result()
