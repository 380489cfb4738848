"""What the queue carries to the runtime."""

from typing import Any, Literal, NamedTuple, TypeAlias

# An object of the runtime's own: only `native` or `browser` looks inside one.
Handle: TypeAlias = Any

Access = Literal["uniform", "read", "read_write"]
Purpose = Literal["device", "upload", "download", "timestamps"]
Grid = tuple[int, int, int]
BufferRange = tuple[Handle, int, int]  # buffer, offset, size


class Pipeline(NamedTuple):
    handle: Handle
    layout: Handle


class Dispatch(NamedTuple):
    pipeline: Handle
    bind_group: Handle
    grid: Grid


class Copy(NamedTuple):
    source: Handle
    source_offset: int
    destination: Handle
    destination_offset: int
    size: int


class Clear(NamedTuple):
    buffer: Handle
    offset: int
    size: int


Untimed = Dispatch | Copy | Clear


class Timed(NamedTuple):
    """A command between two timestamps, which go to `first_query` and the one after it."""

    command: Untimed
    queries: Handle
    first_query: int
    marker: Dispatch | None  # For a copy or a clear: what runs before and after it, and is timed.


class Resolve(NamedTuple):
    """Copies the first timestamps into a buffer."""

    queries: Handle
    timestamps: int
    buffer: Handle


Command = Untimed | Timed | Resolve
