"""`Op`, the internal form of every operator, with its `Checker` and its compiled `Instance`."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from wgpu_backend.errors import ValidationError
from wgpu_backend.memory import Buffer

from .device import Device
from .faults import NO_REPORTS, merged
from .plan import FAULTS, Band, Plan, PlanBuilder, Step, Target
from .program import Commands, Program
from .splitting import Box, Region, Shape, slices_of
from .tensor import Storage, Tensor, allocate, check_fits, storages_of
from .tensor_info import Infos, TensorInfo

Storages = Mapping[str, Storage]


class Instance:
    """A compiled Op with its packed weights. Use it under the device's lock.

    It packs them itself whenever they have changed, unless it is given them as `packed`.
    """

    def __init__(
        self,
        name: str,
        infos: Infos,
        program: Program,
        device: Device,
        packed: dict[str, Buffer] | None = None,
    ) -> None:
        self.name, self.infos, self.program, self.device = name, infos, program, device
        program.compiled()
        self.packed = program.allocate(program.plan.packed) if packed is None else packed
        self._fault_log = device._fault_log if program.finds_faults else None
        log = {FAULTS.name: self._fault_log.buffer} if self._fault_log else {}
        self._own_buffers = self.packed | log
        self._packed_from = program.plan.packed_from if packed is None else set()
        self._packed_versions: list[int] | None = None

    @property
    def only_enqueues(self) -> bool:
        """Whether a run only enqueues its commands, with no weights to repack and no profile."""
        return not self._packed_from and self.device._profile is None

    def bind(self, storages: Storages) -> Commands:
        """Return the commands of one run on these storages.

        Scratch that is not among them is borrowed from the buffer pool and returned at once.
        Commands that use such scratch are valid only until the next allocation.
        """
        buffers = self._buffers(storages)
        if scratch := self.program.plan.scratch:
            buffers |= self.program.allocate({n: scratch[n] for n in scratch if n not in storages})
        return self.program.bind_again(buffers)

    def run(self, storages: Storages, commands: Commands | None = None) -> None:
        """Enqueue a run, and give dst the fault reports of the inputs and of the run itself."""
        reports = [x.reports for name, x in storages.items() if x.reports and name != "dst"]
        if self._fault_log:
            self._fault_log.start()
        self.enqueue(storages, commands)
        if self._fault_log:
            reports.append(self._fault_log.report())
        storages["dst"].reports = merged(reports) if reports else NO_REPORTS

    def enqueue(
        self,
        storages: Storages,
        commands: Commands | None = None,
        after_each: Callable[[Step], object] | None = None,
    ) -> None:
        """Enqueue the plan's steps, first repacking the weights if they have changed.

        Args:
            storages: The operands and dst, by name.
            commands: The result of an earlier `bind`, to avoid binding again.
            after_each: A function to call with each step once that step is enqueued.
        """
        profile = self.device._profile
        record = self._record if profile is None else profile._recorder(self.name, self.infos)
        if self._packed_from:
            self._pack(storages, record)
        storages["dst"].mark_changed()
        steps, commands = self.program.plan.steps, commands or self.bind(storages)
        if after_each is None:
            record(steps, commands)
            return
        for step, command in zip(steps, commands, strict=True):
            record([step], [command])
            after_each(step)

    def _pack(self, storages: Storages, record: Callable[[list[Step], Commands], None]) -> None:
        versions = [storages[name].version for name in self._packed_from]
        if versions != self._packed_versions:
            self._packed_versions = None  # in case packing is interrupted
            commands = self.program.bind(self._buffers(storages), packing=True)
            record(self.program.plan.packing, commands)
            self._packed_versions = versions

    def _record(self, _: Sequence[Step], commands: Commands) -> None:
        self.device._manager.record(filter(None, commands))

    def _buffers(self, storages: Storages) -> dict[str, Buffer]:
        buffers = self._own_buffers.copy()
        for name, storage in storages.items():
            buffers[name] = storage.buffer
        return buffers


@dataclass(frozen=True)
class Op(ABC):
    """A checked operator on tensors of known shapes. It holds no data, and equal Ops share a plan.

    A subclass adds its options as hashable fields and implements `plan`. To be streamed in slabs,
    it also implements `sources`.

    Attributes:
        inputs: The operands' TensorInfos, by name. Optional operands that were left out are absent.
        dst: The result's TensorInfo.
        name: The operator's name in errors and profiles. The `Checker` fills it in.
        bands: In a graph, the Band of each input or result that lies within a concatenation.
    """

    inputs: Infos = field(hash=False)
    dst: TensorInfo
    name: str = field(default="", kw_only=True)
    bands: tuple[tuple[str, Band], ...] = field(default=(), kw_only=True)

    # The inputs that dst may share its memory with.
    may_overwrite: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def plan(self, builder: PlanBuilder) -> None:
        """Add the steps that compute dst to `builder`. This is never called for an empty dst."""

    def sources(self, box: Box) -> Mapping[str, Region]:
        """Return the region of each input that is needed to compute a box of dst.

        An input that is left out of the result is read whole.
        """
        raise NotImplementedError(f"{self.name} runs only whole, or cuts itself.")

    def part(self, box: Box) -> Self:
        """Return the Op that computes a box of dst from the regions that `sources` gives."""
        inputs = {name: _cut(self.inputs[name], part) for name, part in self.sources(box).items()}
        return replace(self, inputs={**self.inputs, **inputs}, dst=_cut(self.dst, box))

    @property
    def whole_axes(self) -> Shape:
        """The axes of dst that cannot be cut: every part covers them in full."""
        return ()

    @property
    def work_per_output(self) -> int:
        """The multiply-adds per element of dst, used to keep the steps of a progress bar short."""
        return 1

    def outputs_for(self, block: Shape) -> Shape:
        """Return the shape of the block of dst that corresponds to a block of the first input."""
        return block if len(block) == len(self.dst.shape) else (1,) * len(self.dst.shape)

    def takes_band(self, name: str, width: int) -> bool:
        """Return whether the input or dst `name` may lie in a band of `width` elements.

        An Op that says yes must locate the tensor with `PlanBuilder.memory`.
        """
        return False

    @property
    def results(self) -> Infos:
        """The results' TensorInfos, by name. Only an Op in a graph may have more than dst."""
        return {"dst": self.dst}

    @property
    def tensors(self) -> Infos:
        """All tensors that must each fit a buffer: the inputs, then dst, then any other results."""
        return {**self.inputs, **self.results}

    def check_size(self, device: Device | None) -> None:
        """Refuse tensors that are too large for the device's buffers. Parts of the Op may fit."""
        if device is not None:
            for name, info in self.tensors.items():
                check_fits(name, info, device)

    def check_aliasing(self, tensors: Mapping[str, Tensor]) -> None:
        """Refuse a dst that is read-only, or shares memory with an input not in `may_overwrite`."""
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
        """Return a copy of this Op with another name."""
        return replace(self, name=name)

    def plan_for(self, target: Target) -> Plan:
        """Return the plan for a target device. It has no steps if dst is empty."""
        builder = PlanBuilder(target, self.bands)
        if self.dst.nbytes:
            self.plan(builder)
        return builder.plan

    def program(self, device: Device) -> Program:
        """Return this Op's Program from the device's cache, or make it. Hold the device's lock."""
        manager, target = device._manager, device._target
        return device._programs.get(self, lambda: Program(manager, self.plan_for(target)))

    def compile(self, device: Device) -> Instance:
        """Compile this Op for a device, and return an Instance that is ready to run."""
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
    """Return the TensorInfo of a region of a tensor."""
    axes = zip(info.shape, region, strict=True)
    shape = [sum(len(range(size)[each]) for each in slices_of(part)) for size, part in axes]
    return TensorInfo(shape, info.dtype, info.quantization)


@dataclass(frozen=True)
class Checker:
    """An operator's name, with the function that checks its arguments and makes its Op.

    `check` takes the operands' TensorInfos and the options. It returns the Op, or raises
    ValidationError.
    """

    name: str
    check: Callable[[Infos, Any], Op]

    def __call__(self, inputs: Infos, options: object) -> Op:
        """Check the operands and options, and return the Op with this checker's name."""
        return self.check(inputs, options).named(self.name)


def checker(name: str) -> Callable[[Callable[[Infos, Any], Op]], Checker]:
    """Return a decorator that makes a Checker from a function of (TensorInfos, options)."""
    return functools.partial(Checker, name)
