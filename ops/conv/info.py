"""The options of a convolution."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..tensor_info import Quantization

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


@dataclass(frozen=True, kw_only=True)
class ConvInfo:
    """The options of a convolution. They are checked by `validate` and `configure`, not here.

    Attributes:
        stride: One number, or one for each spatial axis.
        padding: Zeros around `src`: a number, a number or a (before, after) pair for each axis,
            "valid" (none) or "same" (the output is ceil(size / stride); an odd one goes after).
        dilation: The distance between taps: one number, or one for each spatial axis.
        groups: Must be 1.
        rounding: "floor" drops a last window that overhangs the padded input. "ceil" keeps it,
            with zeros beyond the edge.
        activation: None, "identity" or "relu", applied after the bias.
        layout: Of `src` and `dst`: "NHWC" (the default) or "NCHW" in 2D, "NDHWC" (the default)
            or "NCDHW" in 3D.
        weights_layout: Any order of O, I and the spatial axes, such as "OHWI". The default is
            "HWIO" or "DHWIO" for channels last, and "OIHW" or "OIDHW" for channels first.
        dst_quantization: Must be None, as the result is float32.
        fast_math: Permits a relative error of 1e-4 instead of 1e-5. No kernel makes use of it.
    """

    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    rounding: str = "floor"
    activation: str | None = None
    layout: str | None = None
    weights_layout: str | None = None
    dst_quantization: Quantization | None = None
    fast_math: bool = False
