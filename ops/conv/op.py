"""The Op that plans, tunes and splits a convolution."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..core.arrays import Array
from ..core.device import Device
from ..core.op import Op
from ..core.plan import PlanBuilder, Target
from ..core.program import Program
from ..core.splitting import Box, Shape, ceil_div, whole_box
from ..kernels.windows import Window
from ..padding.windows import clip
from .planning.convolution import can_fuse, plan_convolution
from .planning.kernel import Kernel
from .problem import ConvProblem, spatial_fields
from .tuning.choose import choose_kernel
from .tuning.nearby import kernel_for_nearby_sizes
from .tuning.tuner import winner_for


@dataclass(frozen=True)
class ConvOp(ConvProblem):
    """A checked convolution. Each of its parts is a smaller convolution with adjusted padding."""

    kernel_choice: Kernel | None = None  # None lets `choose_kernel` decide.
    has_free_size: bool = False  # Whether its network may well run at other sizes too.

    other_bindings = 2  # dst, and either the sums that a split reduction carries, or moments

    def plan(self, builder: PlanBuilder) -> None:
        """Add the convolution's steps, using `kernel_choice` for each phase that it suits."""
        plan_convolution(builder, self, self._kernel_for)

    def program(self, device: Device) -> Program:
        """Return the compiled plan, with the tuned kernel if the device has one."""
        return Op.program(self.tuned(device), device)

    def can_run_on(self, device: Device) -> bool:
        """Return whether the kernel chosen on `device` can fuse the prologue and the moments."""
        return _can_fuse(self.tuned(device), device._target)

    def takes_band(self, name: str, width: int) -> bool:
        """Return whether src or dst may be a band of `width` channels of a concatenation."""
        # Epilogue operands of several axes are addressed like dst, so dst must then be dense.
        has_operands = any(len(info.shape) > 1 for info in self.operands.values())
        is_own = name == "src" or (name == "dst" and not (has_operands or self.dst_is_planar))
        return is_own and self.is_channels_last and self.tensors[name].shape[-1] == width

    def _kernel_for(self, phase: ConvProblem, target: Target) -> Kernel:
        if self.kernel_choice is not None and self.kernel_choice.suits(phase, target.limits):
            return self.kernel_choice
        shared = kernel_for_nearby_sizes(phase, target) if self.has_free_size else None
        return shared or choose_kernel(phase, target)

    def tuned(self, device: Device) -> Self:
        """Return this Op with the kernel that the tuner has chosen, if it has tuned this layer."""
        # Tune without the epilogue, which could magnify a correct kernel's rounding errors.
        plain = self.changed(has_free_size=False).alone()

        def candidate(kernel: Kernel | None) -> Program:
            plan = plain.changed(kernel_choice=kernel).plan_for(device._target)
            return Program(device._manager, plan)

        if (winner := winner_for(plain, device, candidate)) is None:
            return self
        # A built-in winner was timed with this size's own kernel.
        return self.changed(kernel_choice=winner.kernel, has_free_size=False)

    @property
    def whole_axes(self) -> Shape:
        """The channel axis of dst, which is never split."""
        return (1 if self.channels_first else len(self.dst.shape) - 1,)

    @property
    def work_per_output(self) -> int:
        """The multiply-adds for one output: taps times the input channels of a group."""
        return math.prod(self.kernel) * self.channels

    def outputs_for(self, block: Shape) -> Shape:
        """Return the size in dst of a block of src, by scaling it with the strides."""
        sizes = list(block)
        for index, axis in self._spatial_axes():
            size, stride = block[axis], self.stride[index]
            sizes[axis] = size * stride if self.is_transposed else ceil_div(size, stride)
        return tuple(sizes)

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the boxes of src and of the epilogue's operands that a box of dst reads."""
        src = [box[0], *whole_box(self.src.shape[1:])]
        for index, axis in self._spatial_axes():
            src[axis], _ = self._cut(self.window(index), box[axis])
        return {"src": tuple(src), **self.operand_sources(box)}

    def part(self, box: Box) -> Self:
        """Return the convolution that computes one box of dst, with its padding adjusted."""
        part, windows = super().part(box), [Window()] * 3
        for index, axis in self._spatial_axes():
            _, windows[index] = self._cut(self.window(index), box[axis])
        return part.changed(batch=part.dst.shape[0], **spatial_fields(windows))

    def _cut(self, window: Window, outputs: slice) -> tuple[slice, Window]:
        """Return the slice of src that `outputs` read on one axis, and the Window for it."""
        if not self.is_transposed:
            return window.cut(outputs)
        start, end = outputs.start + window.padding, outputs.stop + window.padding
        size, stride = window.src_size, window.stride
        low = clip((start - window.extent + 1) // stride, 0, size - 1)
        high = clip(ceil_div(end, stride), low + 1, size)
        padding = start - low * stride
        cut = replace(window, src_size=high - low, dst_size=end - start, padding=padding)
        return slice(low, high), cut

    def _spatial_axes(self) -> Iterator[tuple[int, int]]:
        """Yield each spatial axis's index in (depth, height, width) and in the tensors."""
        axes = [axis for axis in range(1, len(self.dst.shape)) if axis not in self.whole_axes]
        return enumerate(axes, 3 - len(axes))

    @property
    def is_channels_last(self) -> bool:
        """Whether the channels are the last axis of src and dst."""
        return not self.channels_first

    def weight_factors(self, scale: Array) -> tuple[str, Array]:
        """Return "weights", and `scale` (one per output channel) broadcast to their shape."""
        factors = np.empty(self.weights.shape, scale.dtype)
        shape = (*self.kernel, self.channels, self.groups, self.columns)
        strides = [stride * factors.itemsize for stride in self.weight_strides]
        as_strided(factors, shape, strides)[...] = scale.reshape(self.groups, self.columns)
        return "weights", factors


@functools.lru_cache(1024)  # Folds, and the parts of a task, repeat each other's layers.
def _can_fuse(op: ConvOp, target: Target) -> bool:
    return can_fuse(op, op._kernel_for, target)
