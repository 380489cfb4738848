"""The page's Python side. worker.js imports each module as it is needed, and calls `handle`."""

import gc
import logging
import sys
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any

import wgpu_ops as ops
from wgpu_ops.core.vocabulary import using_vocabulary
from wgpu_ops.files.descriptions import logger

from .console import Console, NoInput
from .controls import Controls
from .replies import Reply, StoppedError, reason_for


def handle(request: Callable[..., Reply], send: Callable[..., bool], *arguments: Any) -> Reply:
    """Call `request` with `arguments`, and return its reply with any warnings, or its error.

    Whatever is printed meanwhile goes to the page through `send`.
    """
    sys.stdin = NoInput()
    sys.stdout = sys.stderr = Console(send)
    warnings = BufferingHandler(sys.maxsize)
    warnings.setLevel(logging.WARNING)
    logger.addHandler(warnings)
    try:
        with using_vocabulary(Controls({})):
            reply = request(*arguments)
        return reply | {"warnings": [each.getMessage() for each in warnings.buffer]}
    except StoppedError:
        return {"error": "Stopped.", "isStopped": True}
    except Exception as error:
        return {"error": reason_for(error), "control": getattr(error, "control", None)}
    finally:
        logger.removeHandler(warnings)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        gc.collect()  # Cycles may hold most of the memory that there is.


def open_device() -> Reply:
    """Open the default device, and return its adapter's name and whether it is software."""
    adapter = ops.default_device().adapter
    return {"name": adapter.name, "isSoftware": adapter.kind == "software"}
