"""nnU-Net's five ways to normalise a channel."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..kernels.expression import Expression, where
from ..transforms.volumes import MASK, Volume
from .fields import Fields, is_list

CT, Z_SCORE, RESCALE = "CTNormalization", "ZScoreNormalization", "RescaleTo01Normalization"
RGB, NONE = "RGBTo01Normalization", "NoNormalization"
SCHEMES = CT, Z_SCORE, RESCALE, RGB, NONE
LEAST_DIVISOR = 1e-8


@dataclass(frozen=True)
class Normalization:
    """The intensity normalisation of one channel.

    Attributes:
        scheme: The name of nnU-Net's class for it.
        is_masked: Whether a z-score ignores the zeros around the body, and leaves them unchanged.
        window: For a CT, the training set's 0.5th and 99.5th percentiles, mean and standard
            deviation.
    """

    scheme: str
    is_masked: bool = False
    window: tuple[float, ...] = ()

    @classmethod
    def for_channels(cls, plans: Fields, configuration: Fields, count: int) -> tuple[Self, ...]:
        """Read the normalisation of each of `count` channels from the plans."""
        each_channel = f"for each of the {count} channel(s) in dataset.json"
        schemes = configuration.get(
            "normalization_schemes",
            lambda x: is_list(x, count, SCHEMES.__contains__),
            f"one {each_channel}, from {', '.join(SCHEMES)}",
        )
        masks = configuration.get(
            "use_mask_for_norm",
            lambda x: is_list(x, count, (True, False, None).__contains__),
            f"true or false {each_channel}",
        )
        return tuple(
            cls(scheme, scheme == Z_SCORE and bool(mask), _window(plans, n) if scheme == CT else ())
            for n, (scheme, mask) in enumerate(zip(schemes, masks, strict=True))
        )

    def of(self, channel: Volume) -> Expression:
        """Return the Expression that normalises a cropped channel, computing any statistics.

        The channel must have a mask if `is_masked` is set.
        """
        x = channel.value
        if self.scheme == NONE:
            return x
        if self.scheme == CT:
            lowest, highest, mean, deviation = self.window
            return (x.clip(lowest, highest) - mean) / max(deviation, LEAST_DIVISOR)
        lowest, highest = (float(each.item()) for each in channel.extremes(x))
        if self.scheme == RESCALE:
            return (x - lowest) / max(highest - lowest, LEAST_DIVISOR)
        if self.scheme == RGB:
            if lowest < 0 or highest > 255:
                raise ValidationError(
                    f"its values run from {lowest:g} to {highest:g}, but the model takes colours "
                    "from 0 to 255."
                )
            return x / 255
        # Rounding must not move the mean of equal values, or their z-score would be 1.
        mean = float(np.clip(channel.mean(x), lowest, highest))
        variance = channel.mean((x - mean).square())
        score = (x - mean) / max(variance**0.5, LEAST_DIVISOR)
        return where(MASK, score, x) if self.is_masked else score


def _window(plans: Fields, channel: int) -> tuple[float, ...]:
    # The first releases called it "by modality".
    key = "foreground_intensity_properties_by_modality"
    key = key if key in plans else "foreground_intensity_properties_per_channel"
    given = plans.child(key).child(str(channel))
    return tuple(map(given.number, ("percentile_00_5", "percentile_99_5", "mean", "std")))
