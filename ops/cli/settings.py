"""The options of `wgpu-ops run`, checked as far as they can be without a file."""

import argparse
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from wgpu_backend.errors import ValidationError

from ..core.splitting import Shape
from ..files.claims import check_max_gib
from ..files.orientation import check_orientation
from ..files.scaling import Scaling, numbers_in
from ..nnunet.configuration import is_spacing


@dataclass(frozen=True)
class Settings:
    """The checked options of `wgpu-ops run`, each under its name on the command line.

    None means that an option was left out. An empty `resize` or `mirror` means that the option was
    given without numbers.

    Attributes:
        scaling: The combination of `--scale`, `--mean` and `--std`.
        expects_probabilities: Whether `--threshold` was given without a value. Its default of 0.5
            suits only scores from 0 to 1.
    """

    axes: str | None
    scan_spacing: Sequence[float] | None
    max_gib: float
    nan: float | None
    scaling: Scaling
    orient: str | None
    spacing: tuple[float, ...] | None
    resize: Shape | None
    pad_to: int | None
    window: Shape | None
    overlap: float
    mirror: Shape | None
    argmax: bool
    sigmoid: bool
    threshold: float | None
    expects_probabilities: bool

    @classmethod
    def of(cls, given: argparse.Namespace) -> Self:
        """Check the parsed command line, and build the settings from it."""
        spacing = None if given.spacing is None else numbers_in(_split(given.spacing))
        resize = _integers("--resize", given.resize, "sizes such as 224,224")
        threshold = 0.5 if given.threshold is True else given.threshold
        for is_wrong, fault in (
            (given.window is None and given.overlap is not None, "--overlap needs --window."),
            (given.argmax and given.threshold is not None, "give --argmax or --threshold."),
            (spacing is not None and resize is not None, "give --spacing or --resize."),
            (
                spacing is not None and min(spacing, default=0) < 1e-9,
                "--spacing takes millimetres.",
            ),
            (0 in (resize or ()), "--resize cannot be 0."),
            (given.pad_to is not None and given.pad_to < 1, "--pad-to must be at least 1."),
            (not math.isfinite(given.nan or 0), "--nan must be a finite number."),
            (not math.isfinite(threshold or 0), "--threshold must be a finite number."),
            (
                given.sigmoid and threshold is not None and not 0 < threshold < 1,
                "after --sigmoid, --threshold must lie between 0 and 1.",
            ),
            (
                not all(map(is_spacing, given.scan_spacing or ())),
                "--scan-spacing takes millimetres.",
            ),
        ):
            if is_wrong:
                raise ValidationError(fault)
        return cls(
            axes=given.axes,
            scan_spacing=given.scan_spacing,
            max_gib=check_max_gib(given.max_gib),
            nan=given.nan,
            scaling=Scaling.parse(given.scale, _split(given.mean), _split(given.std)),
            orient=None if given.orient is None else check_orientation(given.orient),
            spacing=spacing,
            resize=resize,
            pad_to=given.pad_to,
            window=_integers("--window", given.window, "sizes such as 128,128,128") or None,
            overlap=0.25 if given.overlap is None else given.overlap,
            mirror=_integers("--mirror", given.mirror, "spatial axes such as 0,2"),
            argmax=given.argmax,
            sigmoid=given.sigmoid,
            threshold=threshold,
            expects_probabilities=given.threshold is True,
        )

    @property
    def changes_grid(self) -> bool:
        """Whether any option reorients, resamples or pads the input."""
        return any(
            each is not None for each in (self.orient, self.spacing, self.resize, self.pad_to)
        )

    @property
    def needs_channels_first(self) -> bool:
        """Whether any option assumes that the channels are on axis 1."""
        for_channels = self.argmax or self.scaling.mean or self.scaling.std or self.axes
        return bool(for_channels or self.window or self.changes_grid or self.mirror is not None)


def _split(words: Sequence[str] | None) -> list[str]:
    return re.findall(r"[^,x\s]+", " ".join(words or ()))


def _integers(option: str, words: Sequence[str] | None, expected: str) -> Shape | None:
    if not all(map(str.isdecimal, _split(words))):
        raise ValidationError(f"{option} is {','.join(_split(words))}; expected {expected}.")
    return None if words is None else tuple(map(int, _split(words)))
