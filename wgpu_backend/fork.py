"""Keeps a forked child away from the driver, whose threads stayed behind in the parent."""

import os
from collections.abc import Callable

from .errors import DeviceError

_is_forked = False


def watch(abandon_runtime: Callable[[], None]) -> None:
    """Call once the driver is loaded. A child that was forked before then is free to use it."""

    def in_child() -> None:
        global _is_forked
        _is_forked = True
        abandon_runtime()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


def refuse_child() -> None:
    """Call before taking a lock: the thread that holds it may not exist in this process."""
    if _is_forked:
        raise DeviceError(
            "This process was forked from one that had used a GPU, and drivers don't survive that. "
            "Start it with multiprocessing.get_context('spawn')."
        )
