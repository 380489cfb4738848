"""What all operators share: validate, configure and run, around a checker and a planner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from wgpu_backend.commands import Batch
from wgpu_backend.errors import ValidationError
from wgpu_backend.memory import Buffer

from .checks import speaking_for
from .device import Device, check_device, default_device
from .plan import Plan, Target
from .program import Program
from .status import Status
from .tensor import Tensor, allocate, check_fits
from .tensor_info import TensorInfo, scale_axes

Operand = Tensor | TensorInfo
Infos = Mapping[str, TensorInfo]


class Checked(Protocol):
    """A checker's result: frozen, hashable, and all that the planner needs to know."""

    @property
    def dst(self) -> TensorInfo: ...

    def __hash__(self) -> int: ...


Problem = TypeVar("Problem", bound=Checked)
Options = TypeVar("Options")


@dataclass
class _Configuration:
    device: Device
    program: Program
    infos: Infos
    bound: dict[str, Tensor]
    packed: dict[str, Buffer]
    packed_versions: list[int] | None = None
    # The commands of a run on the bound tensors.
    batch: Batch | None = None

    def buffers(self, tensors: Mapping[str, Tensor]) -> dict[str, Buffer]:
        return {name: tensor._storage.buffer for name, tensor in tensors.items()} | self.packed


class Operator(ABC, Generic[Problem]):
    """A subclass gives `_check` and `_plan`, and spells out or inherits the public methods."""

    # The inputs that `dst` may share its memory with.
    _MAY_OVERWRITE: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *, device: Device | None = None) -> None:
        with speaking_for(type(self).__name__):
            self._device = check_device(device)
        self._configuration: _Configuration | None = None

    @classmethod
    @abstractmethod
    def _check(cls, infos: Infos, options: Any) -> Problem:
        """Raise ValidationError or return the problem. Operands that were None are absent."""

    @staticmethod
    @abstractmethod
    def _plan(problem: Problem, target: Target) -> Plan: ...

    @classmethod
    def _program(cls, problem: Problem, device: Device) -> Program:
        return device._programs.get(
            problem, lambda: Program(device._manager, cls._plan(problem, device._target))
        )

    @classmethod
    def _validate(cls, operands: Mapping[str, object], options: object, device: object) -> Status:
        try:
            cls._examine(operands, options, device, needs_device=False)
        except ValidationError as error:
            return Status(str(error))
        return Status()

    @classmethod
    def _examine(
        cls, operands: Mapping[str, object], options: object, device: object, *, needs_device: bool
    ) -> tuple[Problem, Infos, Device | None]:
        """The one check behind `validate`, `configure` and the functions."""
        with speaking_for(cls.__name__):
            infos = {
                name: _describe(name, operand)
                for name, operand in operands.items()
                if operand is not None
            }
            problem = cls._check(infos, options)
            if infos.setdefault("dst", problem.dst) != problem.dst:
                raise ValidationError(
                    f"dst is {infos['dst']}, but the result is {problem.dst}. "
                    "Pass None to have it inferred."
                )
            tensors = tensors_among(operands)
            chosen = common_device(tensors, check_device(device))
            cls._check_aliasing(tensors)
            if chosen is None and needs_device:
                chosen = default_device()
            if chosen is not None:
                for name, info in infos.items():
                    check_fits(name, info, chosen)
            return problem, infos, chosen

    @classmethod
    def _check_aliasing(cls, tensors: Mapping[str, Tensor]) -> None:
        if "dst" not in tensors:
            return
        for name, tensor in tensors.items():
            is_shared = name != "dst" and tensor._storage is tensors["dst"]._storage
            if is_shared and name not in cls._MAY_OVERWRITE:
                raise ValidationError(
                    f"dst shares its memory with {name}, which would be overwritten while it is "
                    "read. Use another tensor for dst."
                )

    def _configure(self, operands: Mapping[str, object], options: object) -> _Configuration:
        problem, infos, device = self._examine(operands, options, self._device, needs_device=True)
        assert device is not None
        return self._install(problem, infos, tensors_among(operands), device)

    def _install(
        self, problem: Problem, infos: Infos, bound: dict[str, Tensor], device: Device
    ) -> _Configuration:
        with device._manager.lock:
            program = self._program(problem, device)
        packed = program.allocate(program.plan.packed)
        self._configuration = _Configuration(device, program, infos, bound, packed)
        return self._configuration

    def _run(self, replacements: Mapping[str, object]) -> Tensor:
        configuration = self._configuration
        if configuration is None:
            raise ValidationError(f"{type(self).__name__}: call configure() before run().")
        program, device = configuration.program, configuration.device
        with device._manager.lock:
            recorder = None
            if device._profile is not None:
                recorder = device._profile._recorder(type(self).__name__, configuration.infos)
            tensors = self._tensors_for_run(configuration, replacements)
            versions = [tensors[name]._storage.version for name in program.plan.packed_from]
            if versions != configuration.packed_versions:
                configuration.packed_versions = None  # in case packing is interrupted
                program.pack(configuration.buffers(tensors), recorder)
                configuration.packed_versions = versions
            tensors["dst"]._storage.mark_changed()
            if recorder or tensors is not configuration.bound:
                program.run(configuration.buffers(tensors), recorder)
            elif configuration.batch is None:
                configuration.batch = program.run(configuration.buffers(tensors))
            else:
                device._manager.record(configuration.batch)
        return tensors["dst"]

    def _tensors_for_run(
        self, configuration: _Configuration, replacements: Mapping[str, object]
    ) -> Mapping[str, Tensor]:
        given = {name: value for name, value in replacements.items() if value is not None}
        if not given and len(configuration.bound) == len(configuration.infos):
            return configuration.bound
        with speaking_for(type(self).__name__):
            tensors = dict(configuration.bound)
            for name, value in given.items():
                tensors[name] = _checked_replacement(name, value, configuration.infos.get(name))
            for name in configuration.infos:
                if name not in tensors and name != "dst":
                    raise ValidationError(
                        f"{name} was configured as a TensorInfo, so call run({name}=tensor)."
                    )
            common_device(tensors, configuration.device)
            if "dst" not in tensors:
                dst = allocate(configuration.infos["dst"], configuration.device)
                tensors["dst"] = configuration.bound["dst"] = dst
            self._check_aliasing(tensors)
        return tensors

    @classmethod
    def _apply(
        cls,
        inputs: Mapping[str, Operand | NDArray[Any] | None],
        options: object,
        device: Device | None,
    ) -> Tensor:
        """Run once into a fresh tensor. Arrays are uploaded only after everything is checked."""
        arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
        operator = cls(device=device)
        with speaking_for(cls.__name__):
            infos = {name: TensorInfo(array.shape, array.dtype) for name, array in arrays.items()}
        device = operator._configure({**inputs, **infos}, options).device
        return operator._run(
            {name: Tensor.from_numpy(array, device=device) for name, array in arrays.items()}
        )

    @classmethod
    def _run_once(cls, problem: Problem, inputs: Mapping[str, Tensor], device: Device) -> Tensor:
        """Run a problem that needs no check, such as a part of a checked one."""
        operator = cls(device=device)
        infos = {name: tensor.info for name, tensor in inputs.items()} | {"dst": problem.dst}
        operator._install(problem, infos, dict(inputs), device)
        return operator._run({})


class Unary(Operator[Problem], Generic[Problem, Options]):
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


def _describe(name: str, operand: object) -> TensorInfo:
    if isinstance(operand, Tensor):
        return operand.info
    if isinstance(operand, TensorInfo):
        return operand
    raise ValidationError(
        f"{name} is of type {type(operand).__name__}; expected a Tensor or a TensorInfo. "
        "Tensor.from_numpy makes one from an array."
    )


def tensors_among(operands: Mapping[str, object]) -> dict[str, Tensor]:
    return {name: operand for name, operand in operands.items() if isinstance(operand, Tensor)}


def common_device(tensors: Mapping[str, Tensor], device: Device | None) -> Device | None:
    owner = "the operator"
    for name, tensor in tensors.items():
        if device is None:
            device, owner = tensor.device, name
        elif tensor.device is not device:
            raise ValidationError(
                f"{name} is on another device than {owner}. "
                f"Copy it over with Tensor.from_numpy({name}.numpy(), device=...)."
            )
    return device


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
