"""Tells the user, once for each cause, what runs in PyTorch instead of on the device."""

import logging
import re

logger = logging.getLogger("wgpu_ops")
_said: set[str] = set()


def left_to_pytorch(subject: str, reason: str) -> None:
    """Say that `subject` runs in PyTorch, and why."""
    say(f"wgpu-ops leaves {subject} to PyTorch: {reason}")


def say(note: str) -> None:
    """Log a note, unless one that differs at most in its sizes has been logged since `forget`."""
    if (cause := re.sub(r"\b\d+\b", "", note)) not in _said:
        _said.add(cause)
        logger.warning("%s", note)


def forget() -> None:
    """Let every note be logged again."""
    _said.clear()
