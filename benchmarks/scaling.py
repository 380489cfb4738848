"""Measures time and peak device memory at two sizes, and the cost of splitting a plan."""

from collections.abc import Callable
from typing import NamedTuple

import wgpu_ops as ops

from . import ours
from .workloads.base import Workload
from .workloads.conv import Conv, TransposedConv
from .workloads.pad import Pad
from .workloads.scatter import Scatter

FACTOR = 10
# WebGPU's default. Each workload's largest tensor grows from about 40 MiB to over three of these.
SMALL_BINDING = 2**27

Sized = Callable[[int], Workload]
SIZED: list[Sized] = [
    lambda n: Conv("size_conv2d", 1, (320 * n, 512), 64, 64),
    lambda n: Conv("size_conv3d", 1, (20 * n, 128, 128), 32, 32),
    lambda n: TransposedConv("size_transposed", 1, (20 * n, 32, 32), 128, 64, 2, stride=2),
    lambda n: Pad("size_pad", (160 * n, 1, 256, 256), "float32", "reflect"),
    lambda n: Scatter("size_scatter_updates", 5 * 2**15 * n, (2**18, 64), deterministic=True),
    lambda n: Scatter("size_scatter_dst", 5 * 2**15 * n, (5 * 2**15 * n, 64), deterministic=True),
]


class Cost(NamedTuple):
    """The time and peak device memory of a workload."""

    seconds: float
    peak_bytes: int


class Scaling(NamedTuple):
    """A workload's cost when small, when `FACTOR` times as large, and when large and split."""

    name: str
    small: Cost
    large: Cost
    split: Cost | None  # None if the adapter's own binding limit is already that small

    @property
    def time_growth(self) -> float:
        """The large workload's time over the small one's."""
        return self.large.seconds / self.small.seconds

    @property
    def memory_growth(self) -> float:
        """The large workload's peak memory over the small one's."""
        return self.large.peak_bytes / self.small.peak_bytes

    @property
    def split_cost(self) -> float | None:
        """The large workload's time when split over its time when whole, if both were measured."""
        return None if self.split is None else self.split.seconds / self.large.seconds


def measure_scaling(sized: Sized, binding: int = SMALL_BINDING) -> Scaling:
    """Measure a workload at both sizes, and at the larger with bindings of `binding` bytes."""
    limit = "max-storage-buffer-binding-size"
    can_split = ops.default_device().limits[limit] > binding
    split = _cost(sized(FACTOR), {limit: binding}) if can_split else None
    return Scaling(sized(1).name, _cost(sized(1), {}), _cost(sized(FACTOR), {}), split)


def _cost(workload: Workload, limits: dict[str, int]) -> Cost:
    with ops.Device(limits=limits) as device:
        seconds = getattr(ours, workload.operator)(workload, device)
        return Cost(seconds, device._manager.pool.peak_lent_bytes)
