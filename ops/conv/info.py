"""The options of a convolution."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.tensor_info import Quantization
from ..kernels.activation import Activation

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
        groups: Splits the input and output channels into independent groups. The weights' I is
            then the input channels of one.
        rounding: "floor" drops a last window that overhangs the padded input. "ceil" keeps it,
            with zeros beyond the edge.
        activation: Applied after the bias: a name such as "relu" or "gelu", or an `Activation`.
        layout: Of `src` and `dst`: "NHWC" (the default) or "NCHW" in 2D, "NDHWC" (the default)
            or "NCDHW" in 3D.
        weights_layout: Any order of O, I and the spatial axes, such as "OHWI". The default is
            "HWIO" or "DHWIO" for channels last, and "OIHW" or "OIDHW" for channels first.
        dst_quantization: Of an 8-bit result, unless `dst` brings its own.
        fast_math: Permits Winograd's method for kernels of 3 × 3 or 5 × 5 in height and width, and
            a relative error of 1e-4 instead of 1e-5. A NaN, an infinity or a value far larger than
            its neighbours may then spoil outputs near its windows too.
    """

    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    rounding: str = "floor"
    activation: str | Activation | None = None
    layout: str | None = None
    weights_layout: str | None = None
    dst_quantization: Quantization | None = None
    fast_math: bool = False


@dataclass(frozen=True, kw_only=True)
class ConvTransposeInfo:
    """The options of a transposed convolution, with PyTorch's meanings.

    Attributes:
        stride: The distance in `dst` between neighbours of `src`.
        padding: What is cut off `dst`, in the forms of `ConvInfo`. "same" gives size * stride.
        output_padding: More outputs at the end of each axis; fewer than the stride or dilation.
        groups: The weights' I is all input channels, and their O the output channels of one group.
        weights_layout: The default is Keras's "HWOI" or "DHWOI" for channels last, and PyTorch's
            "IOHW" or "IODHW" for channels first.

    The others are as in `ConvInfo`.
    """

    stride: PerAxis = 1
    padding: Padding = 0
    output_padding: PerAxis = 0
    dilation: PerAxis = 1
    groups: int = 1
    activation: str | Activation | None = None
    layout: str | None = None
    weights_layout: str | None = None
    fast_math: bool = False
