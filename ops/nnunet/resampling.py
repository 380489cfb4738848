"""The resampling of images to the network's spacing, and of its scores back to the image's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.splitting import Shape
from ..kernels.windows import Sampling
from ..layers.resampling import sampling
from .fields import Fields

Spacing = Sequence[float]

WITH_SKIMAGE, WITH_TORCH = "resample_data_or_seg_to_shape", "resample_torch_fornnunet"
NOT_AT_ALL = "no_resampling_hack"
ANISOTROPY = 3


@dataclass(frozen=True)
class Resampler:
    """One of nnU-Net's resampling functions, with its options.

    Attributes:
        function: The function's name in the plans.
        order: The order of the spline.
        order_z: The order along the coarsest axis, if that axis is resampled separately.
        separates_z: Whether the coarsest axis is resampled separately. None decides by
            `anisotropy`.
        anisotropy: The ratio of the coarsest spacing to the finest above which it is separate.
    """

    function: str
    order: int = 1
    order_z: int = 0
    separates_z: bool | None = None
    anisotropy: float = ANISOTROPY

    @classmethod
    def of(
        cls, configuration: Fields, key: str, orders: Shape, is_for_labels: bool = False
    ) -> Self:
        """Read the resampling function at `key` and its options, allowing only these `orders`."""
        function = configuration.choice(key, (WITH_SKIMAGE, WITH_TORCH, NOT_AT_ALL))
        options = configuration.child(f"{key}_kwargs", {})
        options.with_values({"is_seg": False} | options.values).choice("is_seg", [is_for_labels])
        shared = "is_seg", "force_separate_z", "separate_z_anisotropy_threshold"
        # These are the defaults of nnU-Net's two functions, though its planners always set it.
        default = False if function == WITH_SKIMAGE else None
        separates_z = options.choice("force_separate_z", (None, True, False), default)
        anisotropy = options.number("separate_z_anisotropy_threshold", 0, ANISOTROPY)
        if function != WITH_SKIMAGE:
            ignored = "num_threads", "device", "memefficient_seg_resampling"
            options.only(*shared, "mode", "aniso_axis_mode", *ignored)
            options.choice("mode", ["linear"], None)
            if is_for_labels:
                options.choice("memefficient_seg_resampling", [False], False)
            options.choice("aniso_axis_mode", ["nearest-exact"], None)
            return cls(function, separates_z=separates_z, anisotropy=anisotropy)
        options.only(*shared, "order", "order_z")
        order = options.with_values({"order": 3} | options.values).choice("order", orders)
        order_z = options.choice("order_z", (0,) if is_for_labels else orders, 0)
        return cls(function, int(order), int(order_z), separates_z, anisotropy)

    def size_for(self, size: Shape, spacing: Spacing, target: Spacing) -> Shape:
        """Return the size of an image after resampling from `spacing` to `target`."""
        if self.function == NOT_AT_ALL:
            return size
        # In nnU-Net's order of operations, since at a tie the last bit decides.
        axes = zip(spacing, target, size, strict=True)
        return tuple(round(own / new * n) for own, new, n in axes)

    def separate_axis(self, spacing: Spacing, target: Spacing) -> int | None:
        """Return the coarse axis that is resampled separately, or None if there is none.

        It is looked for in `spacing` first, and then in `target`.
        """
        for each in spacing, target:
            is_anisotropic = max(each) / min(each) > self.anisotropy
            if is_anisotropic if self.separates_z is None else self.separates_z:
                coarsest = [axis for axis, step in enumerate(each) if step == max(each)]
                return coarsest[0] if len(coarsest) == 1 else None
        return None

    def samplings(self, size: Shape, resized: Shape, separate: int | None) -> tuple[Sampling, ...]:
        """Return each axis's Sampling from `size` to `resized`, with `order_z` along `separate`."""
        return tuple(
            self._along_z(*pair) if axis == separate else sampling(*pair, self.order)
            for axis, pair in enumerate(zip(size, resized, strict=True))
        )

    def _along_z(self, size: int, resized: int) -> Sampling:
        if self.function == WITH_SKIMAGE:
            return sampling(size, resized, self.order_z)
        # PyTorch works in float32, and so breaks some ties the other way.
        centres = (np.arange(resized) + 0.5) * float(np.float32(size / resized))
        return Sampling.at(np.floor(centres.astype(np.float32)), size)
