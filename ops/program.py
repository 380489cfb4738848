"""Turns a plan into commands. This is the only part of an operator that touches the device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wgpu_backend import commands
from wgpu_backend.limits import WORK_PER_BYTE
from wgpu_backend.manager import DeviceManager
from wgpu_backend.memory import Buffer

from .planning.steps import Clear, Dispatch, Plan, Range, Step
from .templates import render


class CompiledDispatch(NamedTuple):
    pipeline: commands.Pipeline
    params: Buffer
    ranges: tuple[Range, ...]  # for the slots from 1 on: slot 0 is always the params
    grid: commands.Grid
    work: int


class Program:
    """A plan with its shaders compiled. It holds no tensor, so operators can share it."""

    def __init__(self, manager: DeviceManager, plan: Plan) -> None:
        self.plan = plan
        self._manager = manager
        self._packing = [self._compile(step) for step in plan.packing]
        self._steps = [self._compile(step) for step in plan.steps]

    def allocate(self, sizes: Mapping[str, int]) -> dict[str, Buffer]:
        return {name: self._manager.allocate(size) for name, size in sizes.items()}

    def pack(self, buffers: Mapping[str, Buffer]) -> None:
        self._enqueue(self._packing, buffers)

    def run(self, buffers: Mapping[str, Buffer]) -> None:
        # Scratch goes back to the pool on return, so the layers of a network share it.
        self._enqueue(self._steps, {**buffers, **self.allocate(self.plan.scratch)})

    def _compile(self, step: Step) -> CompiledDispatch | Clear:
        if not isinstance(step, Dispatch):
            return step
        source = render(step.shader)
        accesses = tuple(source.bindings.values())
        pipeline = self._manager.pipeline(step.shader.template, source.wgsl, accesses)
        packed = np.frombuffer(source.pack(step.params), np.uint8)
        params = self._manager.allocate(len(packed))
        self._manager.upload(params, packed)
        ranges = tuple(step.ranges[name] for name in list(source.bindings)[1:])
        return CompiledDispatch(pipeline, params, ranges, step.grid, step.work)

    def _enqueue(
        self, steps: Sequence[CompiledDispatch | Clear], buffers: Mapping[str, Buffer]
    ) -> None:
        manager = self._manager
        with manager.lock:
            for step in steps:
                if isinstance(step, Clear):
                    name, offset, size = step.range
                    clear = commands.Clear(buffers[name].handle, offset, size)
                    manager.queue.record(clear, size * WORK_PER_BYTE)
                    continue
                bound = (
                    (step.params.handle, 0, step.params.size),
                    *[(buffers[name].handle, offset, size) for name, offset, size in step.ranges],
                )
                group = manager.bind_group(step.pipeline.layout, bound)
                dispatch = commands.Dispatch(step.pipeline.handle, group, step.grid)
                manager.queue.record(dispatch, step.work)
