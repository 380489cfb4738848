"""The options of a Model, and of one of its runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import flag, one_of, unexpected
from ..core.splitting import Shape
from ..core.tensor_info import is_integer, is_real
from ..core.vocabulary import invalid
from ..host.progress import Progress
from ..layers.checks import FLOATS
from ..scans.outputs import Grid
from ..scans.windows import Halo, spatial_axes

DEFAULT_MAX_FOLDED_GIB = 1


class LoadOptions(NamedTuple):
    """The options of `Model.load`."""

    precision: str | None = None
    fast_math: bool = False
    max_folded_gib: float = DEFAULT_MAX_FOLDED_GIB

    def checked(self) -> "LoadOptions":
        """Return the options in canonical form, or raise ValidationError if one is invalid."""
        if not is_real(limit := self.max_folded_gib, 0, math.inf):
            raise invalid("max_folded_gib", limit, "a number of at least 0")
        precision = None if self.precision is None else one_of("precision", self.precision, FLOATS)
        return LoadOptions(precision, flag("fast_math", self.fast_math), float(limit))

    @property
    def device_precision(self) -> str:
        """The type of the floats on the device."""
        return self.precision or "float32"


@dataclass(frozen=True)
class RunOptions:
    """The options of `Model.run`. Options that depend on the scan are checked once it is known.

    Attributes:
        in_turns: Whether the samples are slices or frames, which run one at a time if there are no
            windows.
        grids: For each output whose scores are resampled before labelling, the target grid.
        halo: The margins by which windows overlap, in place of `overlap`.
    """

    window: int | Sequence[int] | None = None
    overlap: float = 0.25
    mirror: int | Sequence[int] | None = None
    argmax: bool = False
    memory_budget: int | None = None
    on_device: bool = False
    progress: Progress = False
    in_turns: bool = False
    grids: Mapping[str, Grid] | None = None
    halo: Halo | None = None

    def __post_init__(self) -> None:
        for name in "argmax", "on_device":
            flag(name, getattr(self, name))
        budget = self.memory_budget
        if budget is not None and (isinstance(budget, bool) or not is_real(budget, 1, 2**63)):
            raise unexpected("memory_budget", budget, "a number of bytes, such as 2**32")

    @property
    def has_windows(self) -> bool:
        """Whether the run uses windows. Mirroring or resampling alone uses one, the whole scan."""
        return self.window is not None or bool(self._mirror() or self.grids)

    @property
    def budget(self) -> int | None:
        """The memory budget in whole bytes, or None for the default."""
        return None if self.memory_budget is None else int(self.memory_budget)

    def checked_overlap(self) -> float:
        """Return the overlap, or raise ValidationError if it is not in [0, 1)."""
        if not is_real(self.overlap, 0, 1) or self.overlap == 1:
            raise invalid("overlap", self.overlap, "at least 0 and less than 1")
        return float(self.overlap)

    def mirrored_axes(self, rank: int) -> Shape:
        """Check the axes to mirror, and return them numbered as `Windows` numbers its axes."""
        axes = self._mirror()
        if not all(is_integer(a) and 0 <= a < rank for a in axes) or len(set(axes)) < len(axes):
            expected = f"different spatial axes, counted from 0: some of {tuple(range(rank))}"
            raise invalid("mirror", self.mirror, expected)
        return tuple(sorted(spatial_axes(rank)[axis] for axis in axes))

    def _mirror(self) -> Sequence[Any]:
        given: Any = self.mirror.tolist() if isinstance(self.mirror, np.ndarray) else self.mirror
        if given is None:
            return ()
        return given if isinstance(given, list | tuple | range) else (given,)
