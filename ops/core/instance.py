"""Runs a compiled Op. Every run passes through here, to repack weights and to be profiled."""

from collections.abc import Callable, Mapping, Sequence

from wgpu_backend.memory import Buffer

from .device import Device
from .faults import merged
from .plan import FAULTS, Dispatch, Step
from .program import Commands, Program
from .tensor import Storage
from .tensor_info import Infos

Storages = Mapping[str, Storage]


class Instance:
    """A compiled Op with its own packed weights. Use it under the device's lock."""

    def __init__(self, name: str, infos: Infos, program: Program, device: Device) -> None:
        self.name, self.infos, self.program, self.device = name, infos, program, device
        program.compiled()
        self.packed = program.allocate(program.plan.packed)
        self._fault_log = device._fault_log if program.finds_faults else None
        self._packed_from = program.plan.packed_from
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
        scratch = {n: size for n, size in self.program.plan.scratch.items() if n not in storages}
        return self.program.bind(self._buffers(storages) | self.program.allocate(scratch))

    def run(self, storages: Storages, commands: Commands | None = None) -> None:
        """Enqueue a run, and give dst the fault reports of the inputs and of the run itself."""
        reports = [each.reports for name, each in storages.items() if name != "dst"]
        if self._fault_log:
            self._fault_log.start()
        self.enqueue(storages, commands)
        if self._fault_log:
            reports.append(self._fault_log.report())
        storages["dst"].reports = merged(reports)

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

    def pack_constants(self, constants: Storages) -> dict[str, Storage]:
        """Pack the weights once and for all, if they are all among `constants`.

        Returns:
            The constants that runs still read. Those needed only for packing are left out.
        """
        if not self._packed_from <= constants.keys():
            return dict(constants)
        self._pack(constants, self._record)
        dispatches = (step for step in self.program.plan.steps if isinstance(step, Dispatch))
        unread = self._packed_from - {r.name for step in dispatches for r in step.ranges.values()}
        self._packed_from = set()
        return {name: storage for name, storage in constants.items() if name not in unread}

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
        log = {FAULTS.name: self._fault_log.buffer} if self._fault_log else {}
        return {name: storage.buffer for name, storage in storages.items()} | self.packed | log
