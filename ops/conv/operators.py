"""The convolution operators, with ACL's validate / configure / run."""

from typing import Generic, TypeVar

from ..core.operator import Operand, Operator
from .check import check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from .info import ConvInfo, ConvTransposeInfo

Options = TypeVar("Options", ConvInfo, ConvTransposeInfo)


class Convolution(Operator, Generic[Options]):
    """The base class of the convolution operators, which gives them `configure`."""

    _reads_dst = True

    def configure(
        self,
        src: Operand,
        weights: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: Options | None = None,
    ) -> None:
        """Plan and compile the convolution once, for any number of runs.

        Tensors are bound, and may be filled before or after this call. If an input is given as a
        TensorInfo, pass its tensor to `run`.

        Args:
            src: The batch of images or volumes.
            weights: The filters.
            bias: One value for each output channel, or None for no bias.
            dst: The result. If it is None, its shape and type are inferred.
            info: The options, or None for the defaults.

        Raises:
            ValidationError: If `validate` would refuse these arguments. The message is the same.
        """
        self._configure(locals())


class DirectConv2d(Convolution[ConvInfo], checker=check_conv2d):
    """2D cross-correlation, bias and activation: ACL's `CLDirectConvolutionLayer`.

    By default `src` is (N, H, W, C), `weights` (kh, kw, C, O) and `bias` (O,). See `ConvInfo`.

    Example:
        >>> src = ops.Tensor.from_numpy(np.ones((1, 4, 4, 1), np.float32))
        >>> weights = ops.Tensor.from_numpy(np.ones((2, 2, 1, 1), np.float32))
        >>> conv = ops.DirectConv2d()
        >>> conv.configure(src, weights, info=ops.ConvInfo(stride=2))
        >>> conv.run().numpy()[0, :, :, 0].tolist()
        [[4.0, 4.0], [4.0, 4.0]]
    """


class DirectConv3d(Convolution[ConvInfo], checker=check_conv3d):
    """3D cross-correlation, bias and activation: ACL's `CLConv3D`.

    By default `src` is (N, D, H, W, C), `weights` (kd, kh, kw, C, O) and `bias` (O,).
    See `ConvInfo`.
    """


class ConvTranspose2d(Convolution[ConvTransposeInfo], checker=check_transposed2d):
    """2D transposed convolution, bias and activation, as in PyTorch.

    By default `src` is (N, H, W, C) and `weights` (kh, kw, O, C). See `ConvTransposeInfo`.
    """


class ConvTranspose3d(Convolution[ConvTransposeInfo], checker=check_transposed3d):
    """3D transposed convolution, bias and activation, as in PyTorch.

    By default `src` is (N, D, H, W, C) and `weights` (kd, kh, kw, O, C). See `ConvTransposeInfo`.
    """
