"""Reports an int64 that did not fit the 32 bits in which shaders compute."""

import numpy as np

from wgpu_backend.errors import ValidationError
from wgpu_backend.manager import DeviceManager

from .plan import OVERFLOWS


class Overflows:
    """A device's flag. Reading it would be a wait, so that is put off until there is one."""

    def __init__(self, manager: DeviceManager) -> None:
        self._manager, self.buffer = manager, manager.allocate(OVERFLOWS.size)
        self._clear()

    def check_at_next_wait(self) -> None:
        self._manager.after_next_wait.add(self._check)

    def _clear(self) -> None:
        self._manager.upload(self.buffer, np.zeros(OVERFLOWS.size, np.uint8))

    def _check(self) -> None:
        self._manager.download(self.buffer, flag := np.empty(OVERFLOWS.size, np.uint8))
        if flag.any():
            self._clear()
            raise ValidationError(
                "An int64 did not fit the 32 bits that the device computes in, so the results "
                "since its last wait are wrong. Keep integers within ±2,147,483,647, or use floats."
            )
