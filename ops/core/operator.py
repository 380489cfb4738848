"""The shell that gives an Op ACL's validate, configure and run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from wgpu_backend.errors import ValidationError

from .checks import Status, speaking_for
from .device import Device, check_device, default_device
from .instance import Instance
from .op import Checker, Op
from .program import Commands
from .tensor import Tensor, allocate, common_device, tensors_among
from .tensor_info import TensorInfo, scale_axes

Operand = Tensor | TensorInfo
Options = TypeVar("Options")


@dataclass
class _Configuration:
    op: Op
    instance: Instance
    bound: dict[str, Tensor]
    # Those of a run on the bound tensors, if it needs no scratch.
    commands: Commands | None = None


class Operator:
    """A subclass names its checker, and spells out or inherits the three public methods."""

    _CHECKER: ClassVar[Checker]
    # Whether the checker gets a given dst too, to learn a shape or a scale from it.
    _READS_DST: ClassVar[bool] = False

    def __init__(self, *, device: Device | None = None) -> None:
        with speaking_for(type(self).__name__):
            self._device = check_device(device)
        self._configuration: _Configuration | None = None

    @classmethod
    def _validate(cls, operands: Mapping[str, object], options: object, device: object) -> Status:
        try:
            with speaking_for(cls.__name__):
                op, device = cls._check(operands, options, device)
                op.check_size(device)
        except ValidationError as error:
            return Status(str(error))
        return Status()

    def _configure(self, operands: Mapping[str, object], options: object) -> None:
        with speaking_for(type(self).__name__):
            op, device = self._check(operands, options, self._device)
            op.check_size(device := device or default_device())
        self._configuration = _Configuration(op, op.compile(device), tensors_among(operands))

    @classmethod
    def _check(
        cls, operands: Mapping[str, object], options: object, device: object
    ) -> tuple[Op, Device | None]:
        infos = {name: _describe(name, each) for name, each in operands.items() if each is not None}
        inputs = {name: info for name, info in infos.items() if name != "dst" or cls._READS_DST}
        op = Checker(cls.__name__, cls._CHECKER.check)(inputs, options)
        if infos.get("dst", op.dst) != op.dst:
            raise ValidationError(
                f"dst is {infos['dst']}, but the result is {op.dst}. Pass None to have it inferred."
            )
        tensors = tensors_among(operands)
        op.check_aliasing(tensors)
        return op, common_device(tensors, check_device(device))

    def _run(self, replacements: Mapping[str, object]) -> Tensor:
        configuration = self._configuration
        if configuration is None:
            raise ValidationError(f"{type(self).__name__}: call configure() before run().")
        instance = configuration.instance
        with instance.device._manager.lock:
            tensors = self._tensors_for_run(configuration, replacements)
            storages = {name: tensor._storage for name, tensor in tensors.items()}
            if tensors is configuration.bound and not instance.program.plan.scratch:
                configuration.commands = configuration.commands or instance.bind(storages)
                instance.run(storages, configuration.commands)
            else:
                instance.run(storages)
        return tensors["dst"]

    def _tensors_for_run(
        self, configuration: _Configuration, replacements: Mapping[str, object]
    ) -> Mapping[str, Tensor]:
        infos, device = configuration.instance.infos, configuration.instance.device
        given = {name: value for name, value in replacements.items() if value is not None}
        if not given and len(configuration.bound) == len(infos):
            return configuration.bound
        with speaking_for(type(self).__name__):
            tensors = dict(configuration.bound)
            for name, value in given.items():
                tensors[name] = _checked_replacement(name, value, infos.get(name))
            for name in configuration.op.inputs:
                if name not in tensors:
                    raise ValidationError(
                        f"{name} was configured as a TensorInfo, so call run({name}=tensor)."
                    )
            common_device(tensors, device)
            if "dst" not in tensors:
                tensors["dst"] = configuration.bound["dst"] = allocate(infos["dst"], device)
            configuration.op.check_aliasing(tensors)
        return tensors


class Unary(Operator, Generic[Options]):
    """An operator with one input."""

    @classmethod
    def validate(
        cls,
        src: Operand,
        dst: Operand | None = None,
        info: Options | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate({"src": src, "dst": dst}, info, device)

    def configure(
        self, src: Operand, dst: Operand | None = None, info: Options | None = None
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({"src": src, "dst": dst}, info)

    def run(self, *, src: Tensor | None = None, dst: Tensor | None = None) -> Tensor:
        """Enqueue the work and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "dst": dst})


class Weighted(Operator, Generic[Options]):
    """An operator with one input, a weight and a bias."""

    @classmethod
    def validate(
        cls,
        src: Operand,
        weight: Operand | None = None,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: Options | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate({"src": src, "weight": weight, "bias": bias, "dst": dst}, info, device)

    def configure(
        self,
        src: Operand,
        weight: Operand | None = None,
        bias: Operand | None = None,
        dst: Operand | None = None,
        info: Options | None = None,
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({"src": src, "weight": weight, "bias": bias, "dst": dst}, info)

    def run(
        self,
        *,
        src: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        dst: Tensor | None = None,
    ) -> Tensor:
        """Enqueue the work and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "weight": weight, "bias": bias, "dst": dst})


def _describe(name: str, operand: object) -> TensorInfo:
    if isinstance(operand, Tensor):
        return operand.info
    if isinstance(operand, TensorInfo):
        return operand
    raise ValidationError(
        f"{name} is of type {type(operand).__name__}; expected a Tensor or a TensorInfo. "
        "Tensor.from_numpy makes one from an array."
    )


def _checked_replacement(name: str, value: object, configured: TensorInfo | None) -> Tensor:
    if configured is None:
        raise ValidationError(f"run() got {name}, but configure() had none. Configure again.")
    if not isinstance(value, Tensor):
        raise ValidationError(
            f"{name} is of type {type(value).__name__}; run() takes Tensors. "
            "Tensor.from_numpy makes one from an array."
        )
    if value.info != configured or scale_axes(value.info) != scale_axes(configured):
        raise ValidationError(
            f"{name} is {value.info}, but was configured as {configured}. Configure again."
        )
    return value
