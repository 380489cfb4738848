"""Defers Ctrl-C until a moment at which it does no harm."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .internals import get_signal_handler, set_signal_handler


@contextmanager
def holding_back_interrupts() -> Iterator[None]:
    """Defer Ctrl-C until the block ends. This has no effect outside the main thread."""
    handler = get_signal_handler(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    set_signal_handler(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        set_signal_handler(signal.SIGINT, handler)
        if held:
            handler(*held[0])
