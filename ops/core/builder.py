"""Collects the steps and buffers of a plan, from one Op or from several."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol, Self

from .plan import Clear, Copy, Dispatch, Params, Plan, Range, Ranges, Shader, Step, Target
from .splitting import DENSE, Band, Memory, ceil_div, fold_grid
from .tensor_info import Infos, TensorInfo


class Plannable(Protocol):
    """The part of `Op` that `PlanBuilder.run` needs."""

    @property
    def inputs(self) -> Infos:
        """The operands' TensorInfos, by name."""

    def plan(self, builder: "PlanBuilder") -> None:
        """Add the steps that compute dst to `builder`."""


class PlanBuilder:
    """A plan under construction, to which `Op.plan` adds steps and buffers.

    Steps refer to buffers by name. An Op uses the names of its `inputs`, and "dst" for its result,
    even when another Op runs it: the builder translates them. `scratch`, `packed` and `constant`
    create further named buffers.
    """

    def __init__(self, target: Target, bands: Iterable[tuple[str, Band]] = ()) -> None:
        self.target, self.limits = target, target.limits
        self.plan, self._bands = Plan(), dict(bands)
        self._steps = self.plan.steps
        self._buffers: dict[str, str] = {}  # a nested Op's operand names -> the plan's names
        self._depth = 0

    def add(self, *steps: Step) -> None:
        """Append steps to the plan."""
        self._steps.extend(map(self._in_plan, steps) if self._buffers else steps)

    def dispatch(
        self, shader: Shader, ranges: Ranges, params: Params, count: int, work_each: int
    ) -> None:
        """Add a dispatch of `count` threads, for a shader that starts with `own_index`."""
        grid = fold_grid(ceil_div(count, self.limits.usual_threads), self.limits)
        self.add(Dispatch(shader, ranges, params | {"count": count}, grid, count * work_each))

    def run(self, op: Plannable, **buffers: str) -> None:
        """Add the steps of another Op, with `buffers` naming the buffers of its operands and dst.

        An operand or dst that is not in `buffers` uses the calling Op's buffer of the same name.
        """
        inner = copy.copy(self)
        inner._buffers = {n: self._resolve(buffers.get(n, n)) for n in (*op.inputs, "dst")}
        inner._depth += 1
        op.plan(inner)

    def memory(self, name: str, info: TensorInfo, width: int = 1) -> Memory:
        """Return the Memory of the tensor `name`, counted in loads of `width` elements.

        If the tensor lies in a band, the Memory covers the whole concatenation.
        """
        band = self._bands.get(self._resolve(name), DENSE)
        return Memory.of(name, info, self.limits, width).widened_to(band.in_loads_of(width))

    def scratch(self, purpose: str, length: int, itemsize: int = 1) -> Memory:
        """Return a buffer that lasts for one run.

        Requests with the same `purpose` share a buffer, but a nested Op never shares its caller's.
        """
        memory = Memory(f"{purpose} {self._depth}", length, itemsize, self.limits)
        self.plan.scratch[memory.name] = max(memory.nbytes, self.plan.scratch.get(memory.name, 0))
        return memory

    def packed(self, length: int, itemsize: int = 1) -> Memory:
        """Return a new buffer for packed weights. Call this on a builder from `packing`."""
        sizes = self.plan.packed if self._steps is self.plan.packing else self.plan.scratch
        number = len(self.plan.packed) + len(self.plan.scratch)
        memory = Memory(f"packed {number}", length, itemsize, self.limits)
        sizes[memory.name] = memory.nbytes
        return memory

    def packing(self, source: str) -> Self:
        """Return a builder for steps that need to run only when `source` has changed."""
        source = self._resolve(source)
        if source in self.plan.scratch:  # Scratch changes in every run, so pack in every run.
            return self
        if source not in self.plan.packed:
            self.plan.packed_from.add(source)
        packer = copy.copy(self)
        packer._steps = self.plan.packing
        return packer

    def constant(self, data: bytes) -> Range:
        """Return the range of a constant buffer that holds `data`. Equal data shares a buffer."""
        name = self.plan.constants.setdefault(data, f"constant {len(self.plan.constants)}")
        return Range(name, 0, len(data))

    def _resolve(self, name: str) -> str:
        return self._buffers.get(name, name)

    def _in_plan(self, step: Step) -> Step:
        """Return the step with the running Op's buffer names translated to those of the plan."""

        def resolved(part: Range) -> Range:
            return part._replace(name=self._resolve(part.name))

        if isinstance(step, Dispatch):
            return replace(step, ranges={key: resolved(part) for key, part in step.ranges.items()})
        if isinstance(step, Copy):
            return Copy(resolved(step.range), self._resolve(step.destination))
        return Clear(resolved(step.range))
