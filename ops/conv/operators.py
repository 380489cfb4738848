"""The convolution operators, with ACL's validate / configure / run."""

from typing import Generic, TypeVar

from ..core.checks import Status
from ..core.device import Device
from ..core.operator import Operand, Operator
from ..core.tensor import Tensor
from .check import check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from .info import ConvInfo, ConvTransposeInfo

Options = TypeVar("Options", ConvInfo, ConvTransposeInfo)


class Convolution(Operator, Generic[Options]):
    _READS_DST = True

    @classmethod
    def validate(
        cls,
        src: Operand,
        weights: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: Options | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones.

        This needs no device. Given one, or Tensors, it checks that device's limits too.
        """
        operands = {"src": src, "weights": weights, "bias": bias, "dst": dst}
        return cls._validate(operands, info, device)

    def configure(
        self,
        src: Operand,
        weights: Operand,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: Options | None = None,
    ) -> None:
        """Plan and compile once, for any number of runs.

        Tensors are bound, and may be filled before or after this call. For an input that is given
        as a TensorInfo, `run` takes the tensor. A `dst` of None is inferred.

        Raises:
            ValidationError: With the message that `validate` gives.
        """
        self._configure({"src": src, "weights": weights, "bias": bias, "dst": dst}, info)

    def run(
        self,
        *,
        src: Tensor | None = None,
        weights: Tensor | None = None,
        bias: Tensor | None = None,
        dst: Tensor | None = None,
    ) -> Tensor:
        """Enqueue the convolution and return `dst`, which each run overwrites, without waiting.

        A tensor given here replaces the configured one for this call, and needs an equal `info`.
        """
        return self._run({"src": src, "weights": weights, "bias": bias, "dst": dst})


class DirectConv2d(Convolution[ConvInfo]):
    """2D cross-correlation, bias and activation: ACL's `CLDirectConvolutionLayer`.

    By default `src` is (N, H, W, C), `weights` (kh, kw, C, O) and `bias` (O,). See `ConvInfo`.
    """

    _CHECKER = check_conv2d


class DirectConv3d(Convolution[ConvInfo]):
    """3D cross-correlation, bias and activation: ACL's `CLConv3D`.

    By default `src` is (N, D, H, W, C), `weights` (kd, kh, kw, C, O) and `bias` (O,).
    See `ConvInfo`.
    """

    _CHECKER = check_conv3d


class ConvTranspose2d(Convolution[ConvTransposeInfo]):
    """2D transposed convolution, bias and activation, as in PyTorch.

    By default `src` is (N, H, W, C) and `weights` (kh, kw, O, C). See `ConvTransposeInfo`.
    """

    _CHECKER = check_transposed2d


class ConvTranspose3d(Convolution[ConvTransposeInfo]):
    """3D transposed convolution, bias and activation, as in PyTorch.

    By default `src` is (N, D, H, W, C) and `weights` (kd, kh, kw, O, C). See `ConvTransposeInfo`.
    """

    _CHECKER = check_transposed3d
