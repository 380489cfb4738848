"""Keeps a forked child away from the driver, whose threads stayed behind in the parent."""

import os
from collections.abc import Callable

from .errors import DeviceError

_is_forked = False


def watch(abandon_runtime: Callable[[], None]) -> None:
    """Make any child that is forked from now on call `abandon_runtime` and refuse to use a GPU.

    Call this once the driver is loaded. A child that was forked before then is free to use a GPU.
    """

    def in_child() -> None:
        global _is_forked
        _is_forked = True
        abandon_runtime()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


def raise_if_forked() -> None:
    """Raise DeviceError if this process was forked after the driver was loaded.

    Call this before taking a lock, since the thread that holds the lock may not exist in the child.
    """
    if _is_forked:
        raise DeviceError(
            "This process was forked from one that had used a GPU, and drivers don't survive that. "
            "Start it with multiprocessing.get_context('spawn')."
        )
