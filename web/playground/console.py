"""Python's standard streams, while it works for the page."""

import io
import re
from collections.abc import Callable
from typing import NoReturn

MAX_PRINTED = 40_000
# As tqdm draws one: "Model:  50%|#####     | 4/8 [00:03<00:03,  1.2window/s]".
BAR = re.compile(r"\r.*\| (\d+)/(\d+) \[[\d:]+<([\d:?]+),")


class Console(io.TextIOBase):
    """Sends text as it comes, since Stop leaves no time to. Bars become the page's own."""

    def __init__(self, send: Callable[..., None]) -> None:
        self._send, self._is_after_bar, self.text = send, False, ""

    def isatty(self) -> bool:
        return True  # Or the commands would draw no bar.

    def write(self, text: str) -> int:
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
    def read(self, size: int | None = -1) -> NoReturn:
        raise EOFError("this page cannot ask for input. Write the value into the code.")

    readline = read
