"""Compiles a plan's shaders, and binds its steps to buffers as commands for the queue."""

import operator
from collections.abc import Mapping
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from wgpu_backend import commands
from wgpu_backend.limits import WORK_PER_BYTE
from wgpu_backend.manager import DeviceManager
from wgpu_backend.memory import Buffer

from .plan import FAULTS, Clear, Copy, Dispatch, Plan, Range, Shader, Step
from .templates import render

# Inside `tune()`, an Op may get another program than it had before.
IS_TUNING = ContextVar("is_tuning", default=False)
_HANDLE, _OFFSET = operator.attrgetter("handle"), operator.attrgetter("offset")


class CompiledDispatch(NamedTuple):
    """A Dispatch with its pipeline compiled and its params uploaded."""

    pipeline: commands.ComputePipeline
    params: Buffer
    ranges: tuple[Range, ...]  # for the slots from 1 on: slot 0 is always the params
    grid: commands.Grid
    work: int


CompiledStep = CompiledDispatch | Clear | Copy
# A command for the queue, with its cost in multiply-adds.
Command = tuple[commands.Untimed, int]
# One for each step, or None for a step that has nothing to do.
Commands = list[Command | None]


class Program:
    """A plan with its shaders compiled. It holds no tensor, so operators can share it.

    The constructor only starts the compiler, so that the shaders of many programs compile in
    parallel. `compiled` waits for it.
    """

    def __init__(self, manager: DeviceManager, plan: Plan) -> None:
        self.plan = plan
        self._manager = manager
        self._constants = {name: self._upload(data) for data, name in plan.constants.items()}
        self._constant_handles = tuple(map(_HANDLE, self._constants.values()))
        self._identity = object()  # A cache key that does not keep the constants alive.
        self._compiled: tuple[list[CompiledStep], list[CompiledStep]] | None = None
        dispatches = [step for step in (*plan.packing, *plan.steps) if isinstance(step, Dispatch)]
        self.finds_faults = any(FAULTS in step.ranges.values() for step in dispatches)
        for shader in dict.fromkeys(step.shader for step in dispatches):
            manager.start_pipeline(*self._source_of(shader))

    def compiled(self) -> tuple[list[CompiledStep], list[CompiledStep]]:
        """Wait for the compiler, and return the compiled packing steps and run steps."""
        if self._compiled is None:
            packing = [self._compile(step) for step in self.plan.packing]
            self._compiled = packing, [self._compile(step) for step in self.plan.steps]
        return self._compiled

    def allocate(self, sizes: Mapping[str, int]) -> dict[str, Buffer]:
        """Allocate a buffer for each name in `sizes`, of that many bytes."""
        return {name: self._manager.allocate(size) for name, size in sizes.items()}

    def bind(self, buffers: Mapping[str, Buffer], *, packing: bool = False) -> Commands:
        """Return the commands for the plan's steps, or for its `packing`, on these buffers."""
        buffers = {**buffers, **self._constants}
        return [self._bind(step, buffers) for step in self.compiled()[0 if packing else 1]]

    def bind_again(self, buffers: Mapping[str, Buffer]) -> Commands:
        """Return the commands that `bind` gave for the same buffers, as in a loop, or bind anew."""
        key = self._identity, *buffers, *map(_OFFSET, buffers.values())
        handles = *map(_HANDLE, buffers.values()), *self._constant_handles
        return self._manager.bound(key, handles, lambda: self.bind(buffers))

    def _upload(self, data: bytes) -> Buffer:
        buffer = self._manager.allocate(len(data))
        self._manager.upload(buffer, np.frombuffer(data, np.uint8))
        return buffer

    def _source_of(self, shader: Shader) -> tuple[str, str, tuple[commands.Access, ...]]:
        source = render(shader, self._manager.adapter._converts_to_nearest)
        return shader.template, source.wgsl, tuple(source.bindings.values())

    def _compile(self, step: Step) -> CompiledStep:
        if not isinstance(step, Dispatch):
            return step
        source = render(step.shader, self._manager.adapter._converts_to_nearest)
        pipeline = self._manager.pipeline(*self._source_of(step.shader))
        params = self._upload(source.pack(step.params))
        ranges = tuple(step.ranges[name] for name in source.operands)
        return CompiledDispatch(pipeline, params, ranges, step.grid, step.work)

    def _bind(self, step: CompiledStep, buffers: Mapping[str, Buffer]) -> Command | None:
        if isinstance(step, CompiledDispatch):
            own = [(buffers[n].handle, buffers[n].offset + at, size) for n, at, size in step.ranges]
            bound = ((step.params.handle, 0, step.params.size), *own)
            group = self._manager.bind_group(step.pipeline.layout, bound)
            return commands.Dispatch(step.pipeline.handle, group, step.grid), step.work
        name, offset, size = step.range
        place, work = (buffers[name].handle, buffers[name].offset + offset), size * WORK_PER_BYTE
        if isinstance(step, Clear):
            return commands.Clear(*place, size), work
        if (to := buffers[step.destination]) is buffers[name]:
            return None
        return commands.Copy(*place, to.handle, to.offset + offset, size), work
