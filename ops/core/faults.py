"""Reports faults that kernels find in data, such as a bad index, when an affected result is read.

Checking after every run would mean waiting for the device. Instead, a run that can find a fault
attaches a `Report` to its result. Everything computed from that result inherits the report, which
is checked when any of those tensors is read.
"""

from collections.abc import Callable, Iterable

import numpy as np

from wgpu_backend import commands
from wgpu_backend.errors import ValidationError
from wgpu_backend.manager import DeviceManager
from wgpu_backend.memory import Buffer

from .arrays import Array, Float16OverflowError
from .plan import FAULTS, Fault
from .templates import plain_wgsl

TAKE = "take_faults.wgsl"
# A chain of Tensors that is never read waits for the device once it has more reports than this.
MAX_UNREAD_REPORTS = 64

MESSAGES = {
    Fault.OVERFLOW: (
        "An int64 in this result, or in one that it comes from, did not fit the 32 bits that the "
        "device computes in. Keep integers within ±2,147,483,647, or use floats."
    ),
    Fault.BAD_INDEX: (
        "An index that this result depends on is out of range. An axis of n elements takes "
        "indices from -n to n - 1."
    ),
    Fault.NAN_SCORES: (
        "Some scores are NaN, so they give no labels. The cause is NaN or infinity in the input or "
        "the weights, or a division by zero in the network. Replace such values in the input, as "
        "numpy.nan_to_num does, or else check the model."
    ),
    Fault.FLOAT16_SCORES: (
        "Some scores are NaN or infinite, so they give no labels. The likely cause is a value past "
        "float16's 65,504: set precision to float32. Otherwise it is NaN in the input or weights."
    ),
}


class Report:
    """The faults that one run found. They stay on the device until they are needed."""

    def __init__(self, manager: DeviceManager, buffer: Buffer) -> None:
        self._manager, self._buffer = manager, buffer
        self._download: Callable[[Array], None] | None = None
        self.found: Fault | None = None

    def prefetch(self) -> None:
        """Start the download now, so that `read` will not wait for later work."""
        with self._manager.lock:
            if self.found is None and self._download is None:
                self._download = self._manager.start_download(self._buffer, FAULTS.size)

    def read(self) -> Fault:
        """Wait for the run to finish, and return the faults that it found."""
        with self._manager.lock:
            self.prefetch()
            # A download that Ctrl-C interrupts cannot be finished, so the next one starts anew.
            download, self._download = self._download, None
            if download is not None:
                download(words := np.empty(FAULTS.size, np.uint8))
                self.found = Fault(int(words.view(np.uint32)[0]))
        assert self.found is not None
        return self.found


Reports = frozenset[Report]
NO_REPORTS: Reports = frozenset()


class FaultLog:
    """The buffer in which a device's kernels record faults.

    Hold the device's lock from `start` until `report`.
    """

    def __init__(self, manager: DeviceManager) -> None:
        self._manager, self.buffer = manager, manager.allocate(FAULTS.size)
        accesses: tuple[commands.Access, ...] = "read_write", "read_write"
        self._take = manager.pipeline(TAKE, plain_wgsl(TAKE), accesses)
        self._is_clear = False

    def start(self) -> None:
        """Clear the faults of any earlier run that was cut short before its report."""
        if not self._is_clear:
            self._manager.record([(commands.Clear(self.buffer.handle, 0, FAULTS.size), 0)])
        self._is_clear = False

    def report(self) -> Reports:
        """Return a set of one Report, which takes the faults recorded since `start`."""
        own = self._manager.allocate(FAULTS.size)
        ranges = (self.buffer.handle, 0, FAULTS.size), (own.handle, 0, FAULTS.size)
        group = self._manager.bind_group(self._take.layout, ranges)
        self._manager.record([(commands.Dispatch(self._take.handle, group, (1, 1, 1)), 0)])
        self._is_clear = True
        return frozenset([Report(self._manager, own)])


def merged(sets: Iterable[Reports]) -> Reports:
    """Return the union of sets of reports, without the reports already known to be clean.

    Beyond MAX_UNREAD_REPORTS, this waits for the device and keeps one report for each outcome.
    """
    if not (reports := NO_REPORTS.union(*sets)):
        return reports
    if len(reports) > MAX_UNREAD_REPORTS:
        one_of_each = {report.read(): report for report in reports}
        reports = frozenset(one_of_each.values())
    return frozenset(report for report in reports if report.found != Fault.NONE)


def raise_faults(reports: Reports) -> None:
    """Raise a ValidationError for the first kind of fault that any of the runs found."""
    if found := [fault for report in reports for fault in report.read()]:
        kind = Float16OverflowError if min(found) == Fault.FLOAT16_SCORES else ValidationError
        raise kind(MESSAGES[min(found)])
