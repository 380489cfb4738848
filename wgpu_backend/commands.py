"""The commands that the queue submits to the runtime."""

from typing import Any, Literal, NamedTuple, TypeAlias

# An opaque WebGPU object, such as a buffer. Only the runtimes look inside one.
Handle: TypeAlias = Any

Access = Literal["uniform", "read", "read_write"]
Purpose = Literal["device", "upload", "download", "timestamps"]
Grid = tuple[int, int, int]
BufferRange = tuple[Handle, int, int]  # buffer, offset, size


class ComputePipeline(NamedTuple):
    """A compiled compute pipeline, with the layout of its bind group."""

    handle: Handle
    layout: Handle


class Dispatch(NamedTuple):
    """A command that runs a pipeline with a bind group over a grid of workgroups."""

    pipeline: Handle
    bind_group: Handle
    grid: Grid


class Tick(Dispatch):
    """A dispatch that advances the count of `tally.py`."""


class Copy(NamedTuple):
    """A command that copies `size` bytes from one buffer to another."""

    source: Handle
    source_offset: int
    destination: Handle
    destination_offset: int
    size: int


class Clear(NamedTuple):
    """A command that fills `size` bytes of a buffer with zeros."""

    buffer: Handle
    offset: int
    size: int


Untimed = Dispatch | Copy | Clear


class Timed(NamedTuple):
    """A command between two timestamps, which are written to `first_query` and the next query."""

    command: Untimed
    queries: Handle
    first_query: int
    marker: Dispatch | None  # A timed no-op that runs before and after a copy or a clear.


class Resolve(NamedTuple):
    """A command that copies the first `timestamps` entries of a query set into a buffer."""

    queries: Handle
    timestamps: int
    buffer: Handle


Command = Untimed | Timed | Resolve
