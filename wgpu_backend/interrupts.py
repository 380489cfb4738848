"""Puts Ctrl-C off until a moment at which it does no harm."""

# `signal` wraps this, and tries to make an enum of each handler: a tenth of a small call's time.
import _signal  # type: ignore[import-not-found]
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def holding_back_interrupts() -> Iterator[None]:
    handler = _signal.getsignal(_signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    _signal.signal(_signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if held:
            handler(*held[0])
