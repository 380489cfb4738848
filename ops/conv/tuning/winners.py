"""The file that keeps an adapter's tuned choices."""

import logging

from wgpu_backend.adapter import Adapter

from ...core.cache_folder import cache_folder, file_name, read_json, when_free, write_json

VERSION = 1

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
        self.path = cache_folder() / file_name(f"tuning {adapter.name} {adapter.backend}{runtime}")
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
            kernels = read_json(self.path, self._header).get("winners")
        except FileNotFoundError:
            return {}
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
                when_free(lambda: self.path.replace(self.path.with_suffix(".old")))
                kernels = {}
            write_json(self.path, {**self._header, "winners": kernels | {key: kernel}})
