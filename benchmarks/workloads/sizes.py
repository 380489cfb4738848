"""A network's first result at an input size that it has not had before."""

import dataclasses
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from ..timing import seconds_for
from .networks import Network


@dataclass(frozen=True)
class NewSizes:
    """A network that has run at its own size, and is then given each of `sizes` once."""

    name: str
    network: Network
    sizes: tuple[tuple[int, ...], ...]

    operator: ClassVar[str] = "new_sizes"
    rate_unit: ClassVar[str] = "sizes/s"
    amount: ClassVar[float] = 1

    def seconds_of(self, run: Callable[[Any], Any], tolerance: float) -> float:
        """Return the median time of `run`, from a host array to a host array, and check it."""
        run(self.network.array())

        def first_result(size: tuple[int, ...]) -> float:
            sized = dataclasses.replace(self.network, shape=(*self.network.shape[:2], *size))
            src, results = sized.array(), []
            seconds = seconds_for(lambda: results.append(run(src)))
            sized.check(results[0], tolerance)
            return seconds

        return statistics.median(map(first_result, self.sizes))


NEW_SIZES = NewSizes(
    "new_sizes",
    Network("net_unet3d", (1, 1, 64, 64, 64), "unet3d"),
    ((48, 80, 96), (96, 64, 48), (80, 112, 64), (32, 96, 128), (112, 48, 80)),
)
