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

    An axis has `(size + before + after - (dilation * (kernel - 1) + 1)) / stride + 1` outputs,
    rounded as `rounding` says. As in ACL, "ceil" keeps a last window even if it lies wholly outside
    the input. It has no effect with "same". A kernel larger than the padded input is refused, and
    `dst` may not share memory with an input.

    For a depthwise convolution, set `groups` to the C input channels. Any multiple M of C outputs
    works: reshape Keras's (kh, kw, C, M) weights to (kh, kw, 1, C * M).

    Channels last is fastest. Most float layers also read and write channels first in place. These
    transpose `src` or `dst` through scratch memory of its size instead: 8-bit and transposed
    layers, float16 without "shader-f16" or on matrix units, tensors beyond one binding, and a
    Winograd `dst` of up to 128 MiB.

    A NaN or infinity in `src` spoils only the outputs whose window holds it. One in `weights` is
    multiplied by the padding's zeros too.

    In 8 bits, padding counts as the zero point. Sums are int32 and wrap on overflow. They are
    scaled as in ACL, by a rounding product with a fixed-point multiplier and then a rounding shift.
    That can differ by one level from rounding once, as an ONNX model does. "relu" and the two
    bounded activations clamp the levels, also as in ACL. The others act on the real-valued sum, to
    within one level.

    Attributes:
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros around `src`: a number, a number or a (before, after) pair for each axis,
            "valid" (none) or "same". With "same" the output size is ceil(size / stride), and if the
            total padding is odd, the extra zero goes after.
        dilation: The distance between taps: one number, or one for each spatial axis.
        groups: The number of independent groups that the input and output channels are split into.
            The weights' I axis counts the input channels of one group.
        rounding: "floor" drops a last window that overhangs the padded input. "ceil" keeps it, with
            zeros beyond the edge.
        activation: A name such as "relu" or "gelu", or an `Activation`, to apply after the bias.
        layout: The axes of `src` and `dst`: "NHWC" (the default) or "NCHW" in 2D, "NDHWC" (the
            default) or "NCDHW" in 3D.
        weights_layout: The axes of `weights`: O (output channels), I (input channels) and the
            spatial axes in any order, such as "OHWI". The default is "HWIO" or "DHWIO" for channels
            last, and "OIHW" or "OIDHW" for channels first.
        dst_quantization: The scale and zero point of an 8-bit result. It may be left out if a
            quantised `dst` is given.
        fast_math: Permit Winograd's method for kernels of 3 × 3 or 5 × 5 in height and width, and a
            relative error of 1e-4 instead of 1e-5. A NaN, an infinity or a value far larger than
            its neighbours may then also spoil outputs near the windows that contain it.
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

    An axis has `(size - 1) * stride - before - after + dilation * (kernel - 1) + 1 +
    output_padding` outputs. Quantised tensors are not supported.

    Attributes:
        stride: The distance in `dst` between neighbouring elements of `src`: one number, or one for
            each spatial axis.
        padding: How much is cropped from `dst`: a number, a number or a (before, after) pair for
            each axis, "valid" (nothing) or "same" (the output size is size * stride).
        output_padding: Extra outputs at the end of each axis, fewer than the stride or the
            dilation.
        dilation: The distance between taps: one number, or one for each spatial axis.
        groups: The number of independent groups that the channels are split into. The weights' I
            axis counts all input channels, and their O axis the output channels of one group.
        activation: A name such as "relu" or "gelu", or an `Activation`, to apply after the bias.
        layout: The axes of `src` and `dst`: "NHWC" (the default) or "NCHW" in 2D, "NDHWC" (the
            default) or "NCDHW" in 3D.
        weights_layout: The axes of `weights`, in any order. The default is Keras's "HWOI" or
            "DHWOI" for channels last, and PyTorch's "IOHW" or "IODHW" for channels first.
        fast_math: Permit Winograd's method and a relative error of 1e-4, as in `ConvInfo`.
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
