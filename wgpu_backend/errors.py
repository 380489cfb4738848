"""The exceptions of the whole library."""


class Error(Exception):
    """The base of every exception that wgpu-ops raises."""


class ValidationError(Error, ValueError):
    """The arguments break a contract. Nothing was run and nothing was changed."""


class DeviceError(Error):
    """There is no suitable adapter, or the device failed."""


class OutOfMemoryError(DeviceError):
    """The device could not allocate memory."""


class DeviceLostError(DeviceError):
    """The device is gone, with every tensor on it."""
