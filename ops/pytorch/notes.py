"""Tells the user, once for each cause, what runs in PyTorch instead of on the device."""

import logging

logger = logging.getLogger("wgpu_ops")
_said: set[str] = set()


def left_to_pytorch(subject: str, reason: str) -> None:
    """Log that `subject` runs in PyTorch, unless that has been said since `forget`."""
    if (note := f"wgpu-ops leaves {subject} to PyTorch: {reason}") not in _said:
        _said.add(note)
        logger.warning("%s", note)


def forget() -> None:
    """Let every note be logged again."""
    _said.clear()
