"""Writes commands into a command encoder that has wgpu-py's methods."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from ..commands import Clear, Command, Copy, Dispatch, Handle, Resolve, Timed

Wrapper = Callable[[Handle], Handle]


def encode(encoder: Handle, commands: Iterable[Command], wrap: Wrapper | None = None) -> None:
    """Write commands into an encoder. Consecutive dispatches share one compute pass.

    `wrap` turns that pass into a faster one with the same methods.
    """
    for is_pass, run in groupby(commands, lambda command: isinstance(command, Dispatch)):
        if is_pass:
            _encode_pass(encoder, run, wrap)
            continue
        for command in run:
            match command:
                case Copy():
                    encoder.copy_buffer_to_buffer(*command)
                case Clear():
                    encoder.clear_buffer(*command)
                case Timed():
                    _encode_timed(encoder, command)
                case Resolve(queries, timestamps, buffer):
                    encoder.resolve_query_set(queries, 0, timestamps, buffer, 0)


def _encode_pass(
    encoder: Handle, dispatches: Iterable[Any], wrap: Wrapper | None = None, **options: object
) -> None:
    compute_pass = encoder.begin_compute_pass(**options)
    compute_pass = wrap(compute_pass) if wrap else compute_pass
    set_pipeline = set_bind_group = None
    for pipeline, bind_group, grid in dispatches:
        if pipeline is not set_pipeline:
            compute_pass.set_pipeline(set_pipeline := pipeline)
        if bind_group is not set_bind_group:
            compute_pass.set_bind_group(0, set_bind_group := bind_group)
        compute_pass.dispatch_workgroups(*grid)
    compute_pass.end()


def _encode_timed(encoder: Handle, timed: Timed) -> None:
    def ending_at(query: int) -> dict[str, object]:
        return {"query_set": timed.queries, "end_of_pass_write_index": query}

    start, end = timed.first_query, timed.first_query + 1
    if timed.marker is None:
        both = {"beginning_of_pass_write_index": start, **ending_at(end)}
        _encode_pass(encoder, [timed.command], timestamp_writes=both)
    else:
        _encode_pass(encoder, [timed.marker], timestamp_writes=ending_at(start))
        encode(encoder, [timed.command])
        _encode_pass(encoder, [timed.marker], timestamp_writes=ending_at(end))
