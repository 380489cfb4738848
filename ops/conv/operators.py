"""The convolution operators, with ACL's validate / configure / run."""

from typing import ClassVar, Generic, TypeVar

from ..core.checks import check_info
from ..core.device import Device
from ..core.operator import Operand, Operator
from ..core.plan import Plan, Target
from ..core.program import Program
from ..core.status import Status
from ..core.tensor import Tensor
from .check import Infos, check_convolution
from .info import ConvInfo, ConvTransposeInfo
from .planning.convolution import plan_convolution
from .problem import ConvProblem
from .tuning.choose import choose_kernel
from .tuning.tuner import program_for, tuned_kernel

Options = TypeVar("Options", ConvInfo, ConvTransposeInfo)


class Convolution(Operator[ConvProblem], Generic[Options]):
    _AXES: ClassVar[str]
    _OPTIONS: ClassVar[type[ConvInfo | ConvTransposeInfo]] = ConvInfo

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

    @classmethod
    def _check(cls, infos: Infos, options: object) -> ConvProblem:
        return check_convolution(cls._AXES, infos, check_info(options, cls._OPTIONS))

    @staticmethod
    def _plan(problem: ConvProblem, target: Target) -> Plan:
        return plan_convolution(problem, target, choose_kernel)

    @classmethod
    def _program(cls, problem: ConvProblem, device: Device) -> Program:
        kernel = tuned_kernel(problem, device)
        if kernel is None:
            return super()._program(problem, device)
        return device._programs.get((problem, kernel), lambda: program_for(kernel, problem, device))


class DirectConv2d(Convolution[ConvInfo]):
    """2D cross-correlation, bias and activation: ACL's `CLDirectConvolutionLayer`.

    By default `src` is (N, H, W, C), `weights` (kh, kw, C, O) and `bias` (O,). See `ConvInfo`.
    """

    _AXES = "HW"


class DirectConv3d(Convolution[ConvInfo]):
    """3D cross-correlation, bias and activation: ACL's `CLConv3D`.

    By default `src` is (N, D, H, W, C), `weights` (kd, kh, kw, C, O) and `bias` (O,).
    See `ConvInfo`.
    """

    _AXES = "DHW"


class ConvTranspose2d(Convolution[ConvTransposeInfo]):
    """2D transposed convolution, bias and activation, as in PyTorch.

    By default `src` is (N, H, W, C) and `weights` (kh, kw, O, C). See `ConvTransposeInfo`.
    """

    _AXES = "HW"
    _OPTIONS = ConvTransposeInfo


class ConvTranspose3d(Convolution[ConvTransposeInfo]):
    """3D transposed convolution, bias and activation, as in PyTorch.

    By default `src` is (N, D, H, W, C) and `weights` (kd, kh, kw, O, C). See `ConvTransposeInfo`.
    """

    _AXES = "DHW"
    _OPTIONS = ConvTransposeInfo
