"""The exceptions of the whole library."""


class Error(Exception):
    """The base class of the exceptions that wgpu-ops defines."""


class ValidationError(Error, ValueError):
    """An invalid argument, or a fault that a kernel found in the data. It is also a ValueError.

    After an invalid argument, nothing was run and nothing was changed. A fault in the data, such as
    an index out of range, is raised when a result that depends on it is read.
    """


class DeviceError(Error):
    """A failure to find a suitable adapter or compile a kernel, or a failure of the device."""


class OutOfMemoryError(DeviceError):
    """A failure to allocate memory on the device, or memory on the host for a result.

    Cached buffers have already been freed. The device and its tensors still work, or else raise
    DeviceLostError. A software adapter raises this when a buffer would leave under 512 MiB of the
    host's memory, because lavapipe crashes when it finds none.
    """


class DeviceLostError(DeviceError):
    """A use of a device that was lost or closed. Its tensors are gone, so open a new Device."""


def without_advice(error: DeviceError) -> str:
    """Return the message of the DeviceError that `error` adds advice to, or else its own."""
    return str(error.__cause__ if isinstance(error.__cause__, DeviceError) else error)
