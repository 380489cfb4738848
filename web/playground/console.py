"""Replacements for Python's standard streams while it handles a request from the page."""

import io
import re
from collections.abc import Callable
from typing import NoReturn

MAX_PRINTED = 40_000
# As tqdm draws one: "Model:  50%|#####     | 4/8 [00:03<00:03,  1.2window/s]".
BAR = re.compile(r"\r.*\| (\d+)/(\d+) \[[\d:]+<([\d:?]+),")


class Console(io.TextIOBase):
    """An output stream that forwards text and progress bars to the page.

    Text is sent as it comes, since the Stop button leaves no time to flush it.
    """

    def __init__(self, send: Callable[..., None]) -> None:
        self._send, self._is_after_bar, self.text = send, False, ""

    def isatty(self) -> bool:
        """Claim to be a terminal, so that the commands draw progress bars."""
        return True

    def write(self, text: str) -> int:
        """Send a tqdm bar to the page as progress, and other text as output up to `MAX_PRINTED`."""
        if bar := BAR.match(text):
            self._send("steps", int(bar[1]), int(bar[2]), bar[3].strip("?"))
            self._is_after_bar = True
        elif text and len(self.text) < MAX_PRINTED:
            new = text.removeprefix("\n") if self._is_after_bar else text
            if len(self.text + new) >= MAX_PRINTED:
                new = f"{new[: MAX_PRINTED - len(self.text)]}\n… and more, which is not shown."
            self._send("print", new)
            self._is_after_bar, self.text = False, self.text + new
        return len(text)


class NoInput(io.TextIOBase):
    """A standard input that refuses to be read, since the page cannot prompt."""

    def read(self, size: int | None = -1) -> NoReturn:
        """Raise EOFError, with advice for the visitor."""
        raise EOFError("this page cannot ask for input. Write the value into the code.")

    readline = read
