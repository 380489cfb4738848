"""A convolution in parts. Each part is a convolution with padding of its own."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ..core.checks import speaking_for
from ..core.device import Device
from ..core.splitting import ceil_div
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..host.sources import Source, as_tensor, info_of
from ..host.stencil import Data, Stencil
from ..host.windows import Margins, Window, clip, padded_window
from .check import Infos
from .geometry import Axis
from .operators import Convolution
from .problem import ConvProblem


class ConvStencil(Stencil):
    def __init__(
        self,
        operator: type[Convolution[Any]],
        src: TensorInfo,
        operands: Mapping[str, Source],
        info: Any,
    ) -> None:
        self.operator, self.src, self.operands, self.info = operator, src, operands, info
        self.subject = operator.__name__
        with speaking_for(self.subject):
            infos = {name: info_of(data) for name, data in operands.items()}
            self.problem = problem = _check(operator, {"src": src, **infos}, info)
        rank = len(src.shape)
        self.dst = problem.dst
        self.whole_axes = (1 if problem.channels_first else rank - 1,)
        self.spatial_axes = [axis for axis in range(1, rank) if axis not in self.whole_axes]
        self.work_per_output = math.prod(problem.kernel) * problem.channels

    def _axis(self, axis: int) -> Axis:
        """The batch is like an axis with a kernel of one."""
        if axis == 0:
            return Axis(self.problem.batch, self.problem.batch)
        return self.problem.axis(self.spatial_axes.index(axis) - len(self.spatial_axes))

    def window(self, axis: int, start: int, end: int) -> Window:
        if axis in self.whole_axes:
            return Window(((0, self.src.shape[axis]),))
        return self._spatial_window(self._axis(axis), start, end)

    def _spatial_window(self, along: Axis, start: int, end: int) -> Window:
        first, last = (index * along.stride - along.padding for index in (start, end - 1))
        return padded_window("constant", along.src_size, first, last + along.extent)

    def reach(self, axis: int, outputs: int) -> int:
        size = self.src.shape[axis]
        return (
            size if axis in self.whole_axes else min(size, self._inputs(self._axis(axis), outputs))
        )

    def _inputs(self, along: Axis, outputs: int) -> int:
        return (outputs - 1) * along.stride + along.extent

    def outputs_for(self, axis: int, inputs: int) -> int:
        return ceil_div(inputs, self._axis(axis).stride)

    def with_margins(self, src: TensorInfo, margins: Sequence[Margins]) -> Self:
        info = self._info_with([margins[axis] for axis in self.spatial_axes])
        return type(self)(self.operator, src, self.operands, info)

    def _info_with(self, margins: Sequence[Margins]) -> Any:
        return dataclasses.replace(self.info, padding=margins, rounding="floor")

    def run(self, src: Data, dst: Tensor | None, device: Device) -> Tensor:
        inputs = {"src": src, **self.operands}
        if dst is not None:
            return self.operator._apply({**inputs, "dst": dst}, self.info, device)
        tensors = {name: as_tensor(data, device) for name, data in inputs.items()}
        return self.operator._run_once(self.problem, tensors, device)


class TransposedStencil(ConvStencil):
    """Here the margins are what is cut off dst, and a negative one after is output padding."""

    def _spatial_window(self, along: Axis, start: int, end: int) -> Window:
        size, stride = along.src_size, along.stride
        start, end = start + along.padding, end + along.padding
        low = clip((start - along.extent + 1) // stride, 0, size - 1)
        high = clip(ceil_div(end, stride), low + 1, size)
        after = (high - 1) * stride + along.extent - end
        return Window(((low, high),), (start - low * stride, after))

    def _inputs(self, along: Axis, outputs: int) -> int:
        return ceil_div(outputs + along.extent - 2, along.stride) + 1

    def outputs_for(self, axis: int, inputs: int) -> int:
        return inputs * self._axis(axis).stride

    def _info_with(self, margins: Sequence[Margins]) -> Any:
        return dataclasses.replace(
            self.info,
            padding=[(before, max(after, 0)) for before, after in margins],
            output_padding=[max(-after, 0) for _, after in margins],
        )


def _check(operator: type[Convolution[Any]], infos: Infos, info: Any) -> ConvProblem:
    """The check is much of a small call's time, so it is remembered where equal means alike."""
    options = vars(info)
    are_plain = all(each is None or type(each) in (int, str, bool) for each in options.values())
    if are_plain and not any(each.quantization for each in infos.values()):
        return _remembered_check(operator, tuple(infos.items()), **options)
    return operator._check(infos, info)


@functools.lru_cache(256, typed=True)
def _remembered_check(
    operator: type[Convolution[Any]], infos: tuple[tuple[str, TensorInfo], ...], **options: Any
) -> ConvProblem:
    return operator._check(dict(infos), operator._OPTIONS(**options))
