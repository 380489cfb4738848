"""Turns a plan into commands. This is the only part of an operator that touches the device."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wgpu_backend import commands
from wgpu_backend.commands import Batch
from wgpu_backend.limits import WORK_PER_BYTE
from wgpu_backend.manager import DeviceManager
from wgpu_backend.memory import Buffer

from .plan import Clear, Copy, Dispatch, Plan, Range, Step
from .templates import render


class CompiledDispatch(NamedTuple):
    pipeline: commands.Pipeline
    params: Buffer
    ranges: tuple[Range, ...]  # for the slots from 1 on: slot 0 is always the params
    grid: commands.Grid
    work: int


CompiledStep = CompiledDispatch | Clear | Copy
# Takes the commands of each step in place of the queue, to time them.
Recorder = Callable[[Step, Batch], None]


class Program:
    """A plan with its shaders compiled. It holds no tensor, so operators can share it."""

    def __init__(self, manager: DeviceManager, plan: Plan) -> None:
        self.plan = plan
        self._manager = manager
        self._constants = {name: self._upload(data) for name, data in plan.constants.items()}
        self._packing = [self._compile(step) for step in plan.packing]
        self._steps = [self._compile(step) for step in plan.steps]

    def allocate(self, sizes: Mapping[str, int]) -> dict[str, Buffer]:
        return {name: self._manager.allocate(size) for name, size in sizes.items()}

    def pack(self, buffers: Mapping[str, Buffer], recorder: Recorder | None = None) -> None:
        self._record(self.plan.packing, self._packing, buffers, recorder)

    def run(self, buffers: Mapping[str, Buffer], recorder: Recorder | None = None) -> Batch | None:
        """Enqueue the steps. Return them, if they can be recorded again for the same buffers."""
        # Scratch goes back to the pool on return, so the layers of a network share it.
        scratch = self.allocate(self.plan.scratch)
        batch = self._record(self.plan.steps, self._steps, {**buffers, **scratch}, recorder)
        return None if scratch else batch

    def bind(self, buffers: Mapping[str, Buffer], *, repacks: bool) -> Batch:
        """Return the commands of a run, for a caller that brings the scratch too."""
        return self._bind([*self._packing * repacks, *self._steps], buffers)

    def _record(
        self,
        planned: Sequence[Step],
        compiled: Sequence[CompiledStep],
        buffers: Mapping[str, Buffer],
        recorder: Recorder | None,
    ) -> Batch | None:
        if recorder is None:
            self._manager.record(batch := self._bind(compiled, buffers))
            return batch
        for step, compiled_step in zip(planned, compiled, strict=True):
            recorder(step, self._bind([compiled_step], buffers))
        return None

    def _upload(self, data: bytes) -> Buffer:
        buffer = self._manager.allocate(len(data))
        self._manager.upload(buffer, np.frombuffer(data, np.uint8))
        return buffer

    def _compile(self, step: Step) -> CompiledStep:
        if not isinstance(step, Dispatch):
            return step
        source = render(step.shader)
        accesses = tuple(source.bindings.values())
        pipeline = self._manager.pipeline(step.shader.template, source.wgsl, accesses)
        params = self._upload(source.pack(step.params))
        ranges = tuple(step.ranges[name] for name in source.operands)
        return CompiledDispatch(pipeline, params, ranges, step.grid, step.work)

    def _bind(self, steps: Sequence[CompiledStep], given: Mapping[str, Buffer]) -> Batch:
        buffers = {**given, **self._constants}
        batch: list[tuple[commands.Untimed, int]] = []
        for step in steps:
            if isinstance(step, CompiledDispatch):
                bound = (
                    (step.params.handle, 0, step.params.size),
                    *[
                        (buffers[n].handle, buffers[n].offset + at, size)
                        for n, at, size in step.ranges
                    ],
                )
                group = self._manager.bind_group(step.pipeline.layout, bound)
                batch.append((commands.Dispatch(step.pipeline.handle, group, step.grid), step.work))
                continue
            name, offset, size = step.range
            place, work = (
                (buffers[name].handle, buffers[name].offset + offset),
                size * WORK_PER_BYTE,
            )
            if isinstance(step, Clear):
                batch.append((commands.Clear(*place, size), work))
            elif (to := buffers[step.destination]) is not buffers[name]:
                batch.append((commands.Copy(*place, to.handle, to.offset + offset, size), work))
        return batch
