"""A convolution as an Op. Each of its parts is a convolution with padding of its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..core.arrays import Array
from ..core.builder import PlanBuilder
from ..core.device import Device
from ..core.op import Op
from ..core.plan import Target
from ..core.program import Program
from ..core.splitting import Box, Shape, ceil_div, whole_box
from ..kernels.windows import Window
from ..padding.windows import clip
from .planning.convolution import can_fuse, plan_convolution
from .planning.kernel import Kernel
from .problem import ConvProblem, spatial_fields
from .tuning.choose import choose_kernel
from .tuning.tuner import tuned_kernel


@dataclass(frozen=True)
class ConvOp(ConvProblem):
    kernel_choice: Kernel | None = None  # None leaves it to the built-in rule.

    other_bindings = 2  # dst, and either the sums that a split reduction carries, or moments

    def plan(self, builder: PlanBuilder) -> None:
        plan_convolution(builder, self, self._kernel_for)

    def program(self, device: Device) -> Program:
        return Op.program(self._tuned(device), device)

    def can_run_on(self, device: Device) -> bool:
        """Whether the kernel that it gets there takes its prologue, and gathers what it asks."""
        return can_fuse(self, self._tuned(device)._kernel_for, device._target)

    def takes_band(self, name: str, width: int) -> bool:
        # Operands are bound as dst is.
        has_operands = any(len(info.shape) > 1 for info in self.operands.values())
        is_own = name == "src" or (name == "dst" and not has_operands)
        return is_own and self.is_channels_last and self.tensors[name].shape[-1] == width

    def _kernel_for(self, phase: ConvProblem, target: Target) -> Kernel:
        if self.kernel_choice is not None and self.kernel_choice.suits(phase, target.limits):
            return self.kernel_choice
        return choose_kernel(phase, target)

    def _tuned(self, device: Device) -> Self:
        # An epilogue could blow up the rounding errors of a right kernel.
        plain = self.alone()

        def candidate(kernel: Kernel | None) -> Program:
            plan = replace(plain, kernel_choice=kernel).plan_for(device._target)
            return Program(device._manager, plan)

        kernel = tuned_kernel(plain, device, candidate)
        return replace(self, kernel_choice=kernel) if kernel else self

    @property
    def whole_axes(self) -> Shape:
        return (1 if self.channels_first else len(self.dst.shape) - 1,)

    @property
    def work_per_output(self) -> int:
        return math.prod(self.kernel) * self.channels

    def outputs_for(self, block: Shape) -> Shape:
        sizes = list(block)
        for index, axis in self._spatial_axes():
            stride = self.stride[index]
            sizes[axis] = (
                block[axis] * stride if self.is_transposed else ceil_div(block[axis], stride)
            )
        return tuple(sizes)

    def sources(self, box: Box) -> dict[str, Box]:
        src = [box[0], *whole_box(self.src.shape[1:])]
        for index, axis in self._spatial_axes():
            src[axis], _ = self._cut(self.window(index), box[axis])
        return {"src": tuple(src), **self.operand_sources(box)}

    def part(self, box: Box) -> Self:
        part, windows = super().part(box), [Window()] * 3
        for index, axis in self._spatial_axes():
            _, windows[index] = self._cut(self.window(index), box[axis])
        return replace(part, batch=part.dst.shape[0], **spatial_fields(windows))

    def _cut(self, window: Window, outputs: slice) -> tuple[slice, Window]:
        if not self.is_transposed:
            return window.cut(outputs)
        start, end = outputs.start + window.padding, outputs.stop + window.padding
        size, stride = window.src_size, window.stride
        low = clip((start - window.extent + 1) // stride, 0, size - 1)
        high = clip(ceil_div(end, stride), low + 1, size)
        padding = start - low * stride
        return slice(low, high), replace(
            window, src_size=high - low, dst_size=end - start, padding=padding
        )

    def _spatial_axes(self) -> Iterator[tuple[int, int]]:
        """Yield each one's index among depth, height and width, and among the tensors' axes."""
        axes = [axis for axis in range(1, len(self.dst.shape)) if axis not in self.whole_axes]
        return enumerate(axes, 3 - len(axes))

    @property
    def is_channels_last(self) -> bool:
        return not self.channels_first

    def weight_factors(self, scale: Array) -> tuple[str, Array]:
        factors = np.empty(self.weights.shape, scale.dtype)
        shape = (*self.kernel, self.channels, self.groups, self.columns)
        strides = [stride * factors.itemsize for stride in self.weight_strides]
        as_strided(factors, shape, strides)[...] = scale.reshape(self.groups, self.columns)
        return "weights", factors
