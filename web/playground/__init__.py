"""The page's Python side. worker.js imports each module as it is needed, and calls `handle`."""

import gc
import sys
from collections.abc import Callable
from typing import Any

import wgpu_ops as ops

from .console import Console, NoInput
from .replies import Reply, reason_for


def handle(request: Callable[..., Reply], send: Callable[..., None], *arguments: Any) -> Reply:
    """Call `request` with `arguments`, and return its reply, or {"error": ...} if it raises.

    Whatever is printed meanwhile goes to the page through `send`.
    """
    sys.stdin = NoInput()
    sys.stdout = sys.stderr = Console(send)
    try:
        return request(*arguments)
    except Exception as error:
        return {"error": reason_for(error)}
    finally:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        gc.collect()  # Cycles may hold most of the memory that there is.


def open_device() -> Reply:
    """Open the default device, and return its adapter's name and whether it is software."""
    adapter = ops.default_device().adapter
    return {"name": adapter.name, "isSoftware": adapter.kind == "software"}
