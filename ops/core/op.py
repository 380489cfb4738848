"""The one form of an operator inside the library, and the checker that makes it."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from wgpu_backend.errors import ValidationError

from .builder import PlanBuilder
from .device import Device
from .instance import Instance
from .plan import Plan, Target
from .program import Program
from .splitting import Band, Box, Region, Shape, slices_of
from .tensor import Tensor, allocate, check_fits, storages_of
from .tensor_info import Infos, TensorInfo


@dataclass(frozen=True)
class Op(ABC):
    """A checked operator on tensors of known shapes. It holds no data, and equal Ops share a plan.

    A subclass adds its options as hashable fields, and gives `plan` and, to be streamed, `sources`.

    Attributes:
        inputs: The operands, by name. Optional ones that were left out are absent.
        dst: The result.
        name: What errors and profiles call it. The `Checker` fills it in.
        bands: In a graph, where those of its tensors lie that are part of a concatenation.
    """

    inputs: Infos = field(hash=False)
    dst: TensorInfo
    name: str = field(default="", kw_only=True)
    bands: tuple[tuple[str, Band], ...] = field(default=(), kw_only=True)

    # The inputs that dst may share its memory with.
    may_overwrite: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def plan(self, builder: PlanBuilder) -> None:
        """Add the steps that compute dst, which is not empty."""

    def sources(self, box: Box) -> Mapping[str, Region]:
        """Return what a box of dst reads of each input. One that is left out is read whole."""
        raise NotImplementedError(f"{self.name} runs only whole, or cuts itself.")

    def part(self, box: Box) -> Self:
        """Return the Op that turns those sources into that box."""
        inputs = {name: _cut(self.inputs[name], part) for name, part in self.sources(box).items()}
        return replace(self, inputs={**self.inputs, **inputs}, dst=_cut(self.dst, box))

    @property
    def whole_axes(self) -> Shape:
        """The axes of dst that a part must span."""
        return ()

    @property
    def work_per_output(self) -> int:
        """In multiply-adds. It keeps the steps of a progress bar short."""
        return 1

    def outputs_for(self, block: Shape) -> Shape:
        """Return the size of the block of dst that a block of the first input stands for."""
        return block if len(block) == len(self.dst.shape) else (1,) * len(self.dst.shape)

    def takes_band(self, name: str, width: int) -> bool:
        """Whether an input or dst may lie in such a band. `PlanBuilder.memory` then finds it."""
        return False

    @property
    def results(self) -> Infos:
        """Only an Op of a graph may have more than dst."""
        return {"dst": self.dst}

    @property
    def tensors(self) -> Infos:
        """Everything that must fit a buffer: the inputs, then dst, then any other results."""
        return {**self.inputs, **self.results}

    def check_size(self, device: Device | None) -> None:
        """Refuse what is too large for one run. Its parts may still pass."""
        if device is not None:
            for name, info in self.tensors.items():
                check_fits(name, info, device)

    def check_aliasing(self, tensors: Mapping[str, Tensor]) -> None:
        if "dst" not in tensors:
            return
        (written := tensors["dst"]._storage).check_writable("dst")
        for name, tensor in tensors.items():
            if tensor._storage is written and name not in ("dst", *self.may_overwrite):
                raise ValidationError(
                    f"dst shares its memory with {name}, which would be overwritten while it is "
                    "read. Use another tensor for dst."
                )

    def named(self, name: str) -> Self:
        return replace(self, name=name)

    def plan_for(self, target: Target) -> Plan:
        builder = PlanBuilder(target, self.bands)
        if self.dst.nbytes:
            self.plan(builder)
        return builder.plan

    def program(self, device: Device) -> Program:
        """Return the compiled plan. Call it under the device's lock."""
        return device._programs.get(
            self, lambda: Program(device._manager, self.plan_for(device._target))
        )

    def compile(self, device: Device) -> Instance:
        with device._manager.lock:
            return Instance(self.name, self.tensors, self.program(device), device)

    def run(self, tensors: Mapping[str, Tensor], device: Device) -> Tensor:
        """Run once and return dst, which is allocated if it is not among the tensors."""
        self.check_aliasing(tensors)
        instance = self.compile(device)
        tensors = tensors if "dst" in tensors else {"dst": allocate(self.dst, device), **tensors}
        with device._manager.lock:
            instance.run(storages_of(tensors))
        return tensors["dst"]


def _cut(info: TensorInfo, region: Region) -> TensorInfo:
    shape = [
        sum(len(range(size)[each]) for each in slices_of(part))
        for size, part in zip(info.shape, region, strict=True)
    ]
    return TensorInfo(shape, info.dtype, info.quantization)


@dataclass(frozen=True)
class Checker:
    """An operator's name and its contract. `check` raises ValidationError, or returns the Op."""

    name: str
    check: Callable[[Infos, Any], Op]

    def __call__(self, inputs: Infos, options: object) -> Op:
        return self.check(inputs, options).named(self.name)


def checker(name: str) -> Callable[[Callable[[Infos, Any], Op]], Checker]:
    """Decorates a function from the operands' TensorInfos and the options to an Op."""
    return functools.partial(Checker, name)
