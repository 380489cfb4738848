"""Replacements for Python's standard streams while it handles a request from the page."""

import io
import time
from collections.abc import Callable
from typing import NoReturn

from .replies import StoppedError

MAX_PRINTED = 40_000


class Console(io.TextIOBase):
    """An output stream that forwards text to the page, and can show progress there.

    Text is sent as it comes, since the Stop button leaves no time to flush it.
    """

    def __init__(self, send: Callable[..., bool]) -> None:
        self._send, self._start, self.text = send, 0.0, ""

    def write(self, text: str) -> int:
        """Send text to the page, up to `MAX_PRINTED` in all."""
        if text and (room := MAX_PRINTED - len(self.text)) > 0:
            new = text if len(text) < room else f"{text[:room]}\n… and more, which is not shown."
            self._send("print", new)
            self.text += new
        return len(text)

    def show_stage(self, text: str) -> None:
        """Say what is being done now, in place of any progress."""
        self._send("stage", text)

    def show_progress(self, done: int, total: int) -> None:
        """Send the steps that are done, their total and the time left. It suits `progress=`.

        Raises:
            StoppedError: If `send` answers that the visitor has pressed Stop.
        """
        left = ""
        if done:
            seconds = round((time.monotonic() - self._start) * (total - done) / done)
            left = f"{seconds // 60}:{seconds % 60:02}"
        else:
            self._start = time.monotonic()
        if self._send("steps", done, total, left):
            raise StoppedError


class NoInput(io.TextIOBase):
    """A standard input that refuses to be read, since the page cannot prompt."""

    def read(self, size: int | None = -1) -> NoReturn:
        """Raise EOFError, with advice for the visitor."""
        raise EOFError("this page cannot ask for input. Write the value into the code.")

    readline = read
