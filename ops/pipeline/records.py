"""Remembers which files the commands wrote, and from what, in the cache folder.

A record is JSON of version 1, named by the digest of its result's path. It holds only digests, so
no name of a scan or a patient.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.cache_folder import cache_folder
from ..files.drafts import files_in

VERSION = 1
# Reading a larger result again would slow its job, so it is identified by its size and date.
MAX_HASHED_BYTES = 2**28


class Record(NamedTuple):
    """The digests of the job that wrote a result, and of the contents that it wrote."""

    job: str
    contents: str


def digest_of(facts: object) -> str:
    """Return a digest of anything whose repr is the same in every process."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def job_of(facts: object, series: str | None) -> str:
    """Return the digest of a job, after that of its DICOM series if we have named its result."""
    return ("" if series is None else f"{digest_of(series)}:") + digest_of(facts)


def series_in(job: str) -> str:
    """Return the digest of a job's series, or "" if it has none."""
    return job.rpartition(":")[0]


def states_of(files: Iterable[Path]) -> list[tuple[int, ...]]:
    """Return the size and dates of each file, which change whenever it does."""
    states: list[tuple[int, ...]] = []
    paths = [*files]
    # Of a folder, only the first counts: the others are those that an OME-Zarr's image lies in.
    inside = files_in(paths[0]) if paths and paths[0].is_dir() else []
    for path in inside or paths:
        with suppress(OSError):  # Reading it will name the cause.
            status = path.stat()
            states.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return states


def contents_of(path: Path) -> str:
    """Return a digest that tells whether a result has changed."""
    if path.is_dir():
        states = ((file.relative_to(path).as_posix(), file.stat()) for file in files_in(path))
        return digest_of([(name, status.st_size, status.st_mtime_ns) for name, status in states])
    if (status := path.stat()).st_size > MAX_HASHED_BYTES:
        return digest_of((status.st_size, status.st_mtime_ns))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def recall(result: Path) -> Record | None:
    """Return the record of the last result that was written at a path, if there is one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(_file_for(result).read_bytes())
        if stored["version"] == VERSION:
            return Record(stored["job"], stored["contents"])
    return None


def remember(result: Path, job: str) -> None:
    """Record a result. Where the cache cannot be written, it is later judged by its contents."""
    path = _file_for(result)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        record = {"version": VERSION, **Record(job, contents_of(result))._asdict()}
        path.write_text(json.dumps(record), encoding="utf-8")


def _file_for(result: Path) -> Path:
    return cache_folder() / "results" / f"{digest_of(os.path.realpath(result))}.json"
