"""The base of the operator classes, which wrap an Op in ACL's validate, configure and run."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from typing import Any, ClassVar, Generic, TypeVar

from wgpu_backend.errors import ValidationError

from .checks import Status, error_prefix
from .device import Device, check_device, default_device
from .op import Checker, Instance, Op, Storages
from .program import Commands
from .tensor import Tensor, allocate, common_device, storages_of, tensors_among
from .tensor_info import TensorInfo, scale_axes

Operand = Tensor | TensorInfo
Options = TypeVar("Options")


@dataclass
class _Configuration:
    op: Op
    instance: Instance
    bound: dict[str, Tensor]
    # Cached for runs on the bound tensors. The commands are kept only if they need no scratch.
    binding: tuple[Storages, Commands | None] | None = None


class Operator:
    """An operator that is checked, planned and compiled once, and then run many times.

    A subclass passes its `checker` as a class keyword, and defines `configure` with these
    parameters in order: the operands, `dst` and `info`.

    Args:
        device: By default that of the Tensors, or else `default_device()`.

    Raises:
        ValidationError: If `device` is neither a Device nor None.
    """

    configure: Callable[..., None]
    _checker: ClassVar[Checker]
    _signature: ClassVar[Signature]
    _operand_names: ClassVar[set[str]]
    # Whether a given dst is passed to the checker too, which takes a shape or a scale from it.
    _reads_dst: ClassVar[bool] = False

    def __init_subclass__(cls, checker: Checker | None = None) -> None:
        """Give `validate` and `run` the signatures that follow from that of `configure`."""
        super().__init_subclass__()
        if checker is None:
            return
        cls._checker, cls._signature = checker, signature(cls.configure)
        own, *operands, info = cls._signature.parameters.values()
        cls._operand_names = {each.name for each in operands}
        keyword = functools.partial(Parameter, kind=Parameter.KEYWORD_ONLY, default=None)
        device = keyword("device", annotation=Device | None)
        tensors = (keyword(each.name, annotation=Tensor | None) for each in operands)
        validate = _signed(cls, vars(Operator)["validate"].__func__, own, *operands, info, device)
        cls.validate = classmethod(validate)  # type: ignore[method-assign, assignment]
        cls.run = _signed(cls, Operator.run, own, *tensors)  # type: ignore[method-assign]

    def __init__(self, *, device: Device | None = None) -> None:
        with error_prefix(type(self).__name__):
            self._device = check_device(device)
        self._configuration: _Configuration | None = None

    @classmethod
    def validate(cls, *arguments: Any, device: Device | None = None, **keywords: Any) -> Status:
        """Check whether `configure` would accept these arguments, without raising if it would not.

        This needs no device. Given a device or Tensors, it checks that device's limits too.

        Args:
            *arguments: The positional arguments of `configure`. A TensorInfo can replace a Tensor.
            device: The device whose limits to check. By default that of the Tensors, if any.
            **keywords: The keyword arguments of `configure`.

        Returns:
            A Status, which is true if the configuration is valid. Otherwise its `message` says why.
        """
        bound = cls._signature.bind(cls, *arguments, **keywords)
        bound.apply_defaults()
        try:
            with error_prefix(cls.__name__):
                op, _, device = cls._check(bound.arguments, device)
                op.check_size(device)
        except ValidationError as error:
            return Status(str(error))
        return Status()

    def _configure(self, arguments: Mapping[str, Any]) -> None:
        with error_prefix(type(self).__name__):
            op, tensors, device = self._check(arguments, self._device)
            op.check_size(device := device or default_device())
        self._configuration = _Configuration(op, op.compile(device), tensors)

    def run(self, **tensors: Any) -> Tensor:
        """Enqueue the configured work and return its result, without waiting for the device.

        Args:
            **tensors: Tensors that replace the configured ones for this call, by their names in
                `configure`. Each needs the configured `info`. An input that was configured as a
                TensorInfo must be given here.

        Returns:
            The Tensor `dst`. Unless it is replaced, every run overwrites and returns the same one.

        Raises:
            ValidationError: If `configure` has not been called, an input is missing, or a
                replacement does not match the configuration.
            TypeError: If a keyword is not the name of an operand.
        """
        if tensors and (unknown := tensors.keys() - self._operand_names):
            raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
        configuration = self._configuration
        if configuration is None:
            raise ValidationError(f"{type(self).__name__}: call configure() before run().")
        instance, bound = configuration.instance, configuration.bound
        with instance.device._manager.lock:
            if tensors or len(bound) < len(instance.infos):
                operands = self._tensors_for_run(configuration, tensors)
                instance.run(storages_of(operands))
                return operands["dst"]
            if configuration.binding is None:
                storages, has_scratch = storages_of(bound), instance.program.plan.scratch
                configuration.binding = storages, None if has_scratch else instance.bind(storages)
            instance.run(*configuration.binding)
        return bound["dst"]

    @classmethod
    def _operands(cls, arguments: Mapping[str, Any], op: Op | None = None) -> dict[str, object]:
        """Return the operands given to `configure`, or to a run of `op`, by the Op's names."""
        return {n: x for n, x in arguments.items() if n in cls._operand_names and x is not None}

    @classmethod
    def _check(
        cls, arguments: Mapping[str, Any], device: object
    ) -> tuple[Op, dict[str, Tensor], Device | None]:
        operands = cls._operands({name: arguments[name] for name in cls._signature.parameters})
        infos = {name: _describe(name, operand) for name, operand in operands.items()}
        inputs = {name: info for name, info in infos.items() if name != "dst" or cls._reads_dst}
        op = Checker(cls.__name__, cls._checker.check)(inputs, arguments["info"])
        if infos.get("dst", op.dst) != op.dst:
            raise ValidationError(
                f"dst is {infos['dst']}, but the result is {op.dst}. Pass None to have it inferred."
            )
        op.check_aliasing(tensors := tensors_among(operands))
        return op, tensors, common_device(tensors, check_device(device))

    def _tensors_for_run(
        self, configuration: _Configuration, replacements: Mapping[str, object]
    ) -> Mapping[str, Tensor]:
        infos, device = configuration.instance.infos, configuration.instance.device
        with error_prefix(type(self).__name__):
            tensors = dict(configuration.bound)
            for name, value in self._operands(replacements, configuration.op).items():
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
    """An operator with one input, `src`."""

    def configure(
        self, src: Operand, dst: Operand | None = None, info: Options | None = None
    ) -> None:
        """Check the arguments, plan and compile the operator, and bind the Tensors for `run`.

        Args:
            src: The input Tensor, or its TensorInfo if `run` will be given the Tensor.
            dst: The Tensor to fill, or its TensorInfo. None infers it.
            info: The operator's options. None stands for the defaults, if every option has one.

        Raises:
            ValidationError: If the arguments are invalid, or a tensor is too large for the device.
        """
        self._configure(locals())


def _signed(cls: type, method: Callable[..., Any], *parameters: Parameter) -> Any:
    """Wrap `method` for the class `cls`, so that `help` and `inspect` show these parameters."""

    @functools.wraps(method)
    def own(*arguments: Any, **keywords: Any) -> Any:
        return method(*arguments, **keywords)

    own.__module__, own.__qualname__ = cls.__module__, f"{cls.__name__}.{method.__name__}"
    result = method.__annotations__["return"]
    own.__annotations__ = {each.name: each.annotation for each in parameters[1:]}
    own.__annotations__["return"] = result
    vars(own)["__signature__"] = Signature(parameters, return_annotation=result)
    return own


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
