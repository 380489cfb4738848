"""The file that keeps an adapter's tuned choices."""

import json
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from wgpu_backend.adapter import Adapter

from ...core.cache_folder import cache_folder

VERSION = 1
RETRIES = 200 if os.name == "nt" else 0
SECONDS_BETWEEN_RETRIES = 0.01

Result = TypeVar("Result")

logger = logging.getLogger("wgpu_ops")


class Winners:
    """The tuned kernels of one adapter, which are saved in a JSON file.

    Attributes:
        path: The file, in the cache folder.
        kernels: The kernel's name for each convolution's key: the file's contents when this object
            was made, and the choices added since.
    """

    def __init__(self, adapter: Adapter) -> None:
        runtime = " dawn" if adapter.runtime == "dawn" else ""
        name = re.sub(r"\W+", "-", f"{adapter.name} {adapter.backend}{runtime}")
        self.path = cache_folder() / f"tuning-{name}.json"
        self._header = {"version": VERSION, "adapter": str(adapter), "driver": adapter.driver}
        try:
            self.kernels = self._read()
        except (OSError, ValueError) as error:
            message = "wgpu-ops ignores %s: %s. Tune again, or delete the file."
            logger.warning(message, self.path, error)
            self.kernels = {}

    def add(self, key: str, kernel: str) -> None:
        """Record and save the winning kernel for a key. A failure to save is only logged."""
        self.kernels[key] = kernel
        try:
            self._save(key, kernel)
        except OSError as error:
            logger.warning("wgpu-ops could not save a tuned choice in %s: %s", self.path, error)

    def _read(self) -> dict[str, str]:
        try:
            stored = json.loads(_when_free(self.path.read_bytes))
        except FileNotFoundError:
            return {}
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if not isinstance(stored, dict):
            raise ValueError("it holds no JSON object")
        for field, expected in self._header.items():
            if stored.get(field) != expected:
                raise ValueError(f"its {field} is {stored.get(field)!r}, not {expected!r}")
        kernels = stored.get("winners")
        if not isinstance(kernels, dict) or not all(type(k) is str for k in kernels.values()):
            raise ValueError("its winners are not a table of names")
        return kernels

    def _save(self, key: str, kernel: str) -> None:
        """Merge one choice into the file, under a lock, and replace the file atomically.

        Other processes may have added to the file, and may be reading it.
        """
        import filelock  # which is slow to import

        self.path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.path.with_suffix(".lock")):
            try:
                kernels = self._read()
            except ValueError:
                _when_free(lambda: self.path.replace(self.path.with_suffix(".old")))
                kernels = {}
            contents = json.dumps({**self._header, "winners": kernels | {key: kernel}}, indent=1)
            draft = self.path.with_suffix(".new")
            draft.write_text(contents, encoding="utf-8")
            _when_free(lambda: draft.replace(self.path))


def _when_free(action: Callable[[], Result]) -> Result:
    """Call `action`, retrying on Windows while the file is in use.

    Windows refuses to replace a file that is being read, and to read one that is being replaced.
    """
    for _ in range(RETRIES):
        with suppress(PermissionError):
            return action()
        time.sleep(SECONDS_BETWEEN_RETRIES)
    return action()
