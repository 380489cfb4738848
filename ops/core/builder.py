"""Collects the steps and buffers of a plan, from one Op or from several."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol, Self

from .plan import Clear, Copy, Dispatch, Plan, Range, Step, Target
from .splitting import DENSE, Band, Memory
from .tensor_info import Infos, TensorInfo


class Plannable(Protocol):
    @property
    def inputs(self) -> Infos: ...

    def plan(self, builder: "PlanBuilder") -> None: ...


class PlanBuilder:
    """What `Op.plan` adds to. Steps refer to buffers by name.

    An Op calls its operands by their own names and its result "dst", even when another Op runs it.
    `scratch`, `packed` and `constant` hand out further names.
    """

    def __init__(self, target: Target, bands: Iterable[tuple[str, Band]] = ()) -> None:
        self.target, self.limits = target, target.limits
        self.plan, self._bands = Plan(), dict(bands)
        self._steps = self.plan.steps
        self._buffers: dict[str, str] = {}  # for the operands of an Op that another one runs
        self._depth = 0

    def add(self, *steps: Step) -> None:
        self._steps.extend(map(self._in_plan, steps) if self._buffers else steps)

    def run(self, op: Plannable, **buffers: str) -> None:
        """Add the steps of another Op. An operand that is not given keeps its name, as does dst."""
        inner = copy.copy(self)
        inner._buffers = {n: self._resolve(buffers.get(n, n)) for n in (*op.inputs, "dst")}
        inner._depth += 1
        op.plan(inner)

    def memory(self, name: str, info: TensorInfo, width: int = 1) -> Memory:
        """Return that of a tensor which may lie in a band, in loads of `width` elements."""
        band = self._bands.get(self._resolve(name), DENSE)
        return Memory.of(name, info, self.limits, width).widened_to(band.in_loads_of(width))

    def scratch(self, purpose: str, length: int, itemsize: int = 1) -> Memory:
        """Return a buffer that lasts for one run. Asking for a purpose again reuses its buffer."""
        memory = Memory(f"{purpose} {self._depth}", length, itemsize, self.limits)
        self.plan.scratch[memory.name] = max(memory.nbytes, self.plan.scratch.get(memory.name, 0))
        return memory

    def packed(self, length: int, itemsize: int = 1) -> Memory:
        """On a builder from `packing`: return a new buffer for its steps to fill."""
        sizes = self.plan.packed if self._steps is self.plan.packing else self.plan.scratch
        number = len(self.plan.packed) + len(self.plan.scratch)
        memory = Memory(f"packed {number}", length, itemsize, self.limits)
        sizes[memory.name] = memory.nbytes
        return memory

    def packing(self, source: str) -> Self:
        """Return a builder for steps that need to run only when `source` has changed."""
        source = self._resolve(source)
        if source in self.plan.scratch:  # which changes in the middle of every run
            return self
        if source not in self.plan.packed:
            self.plan.packed_from.add(source)
        packer = copy.copy(self)
        packer._steps = self.plan.packing
        return packer

    def constant(self, data: bytes) -> Range:
        name = self.plan.constants.setdefault(data, f"constant {len(self.plan.constants)}")
        return Range(name, 0, len(data))

    def _resolve(self, name: str) -> str:
        return self._buffers.get(name, name)

    def _in_plan(self, step: Step) -> Step:
        """Return the step with the names that the whole plan has for its buffers."""

        def resolved(part: Range) -> Range:
            return part._replace(name=self._resolve(part.name))

        if isinstance(step, Dispatch):
            return replace(step, ranges={key: resolved(part) for key, part in step.ranges.items()})
        if isinstance(step, Copy):
            return Copy(resolved(step.range), self._resolve(step.destination))
        return Clear(resolved(step.range))
