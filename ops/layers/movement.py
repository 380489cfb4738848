"""Concatenating, slicing and permuting, which move elements of any type bit for bit."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Self

from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import check_info, require, speaking_for
from ..core.device import Device
from ..core.operator import Infos, Operand, Unary
from ..core.plan import Plan, Target
from ..core.splitting import Box, Shape, dense_strides, dot
from ..core.status import Status
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo, has_channel_scales
from ..kernels.strided_copy import Placement, plan_move
from .base import Data, Layer, LayerProblem, check_dim, check_dims, operands_of
from .calling import call

Slices = slice | EllipsisType | Sequence[slice | EllipsisType]


@dataclass(frozen=True)
class Joining(LayerProblem):
    axis: int

    def _starts(self) -> Iterator[tuple[tuple[str, TensorInfo], int]]:
        sizes = (info.shape[self.axis] for _, info in self.operands)
        return zip(self.operands, itertools.accumulate(sizes, initial=0), strict=False)

    def plan(self, target: Target) -> Plan:
        strides, steps = dense_strides(self.dst.shape), []
        for (name, info), start in self._starts():
            source = Placement(name, info, dense_strides(info.shape))
            destination = Placement("dst", self.dst, strides, start * strides[self.axis])
            steps += plan_move(info.shape, source, destination, target.limits)
        return Plan(steps)

    def sources(self, box: Box) -> dict[str, Box]:
        before, (part, *after) = box[: self.axis], box[self.axis :]
        return {
            name: (*before, slice(max(part.start - start, 0), max(part.stop - start, 0)), *after)
            for (name, _), start in self._starts()
        }


@dataclass(frozen=True)
class Gathering(LayerProblem):
    """Axis i of dst takes `ranges[i]` of axis `axes[i]` of src."""

    axes: Shape
    ranges: tuple[range, ...]

    @classmethod
    def of(cls, infos: Infos, axes: Sequence[int], ranges: Sequence[range]) -> Self:
        src = infos["src"]
        dst = TensorInfo([*map(len, ranges)], src.dtype, src.quantization)
        return cls(operands_of(infos), dst, tuple(axes), tuple(ranges))

    def plan(self, target: Target) -> Plan:
        src, shape = self.inputs["src"], self.dst.shape
        strides = [dense_strides(src.shape)[axis] for axis in self.axes]
        steps = tuple(r.step * stride for r, stride in zip(self.ranges, strides, strict=True))
        source = Placement("src", src, steps, dot([r.start for r in self.ranges], strides))
        destination = Placement("dst", self.dst, dense_strides(shape))
        return Plan(plan_move(shape, source, destination, target.limits))

    def _taken(self, box: Box) -> list[range]:
        return [whole[part] for whole, part in zip(self.ranges, box, strict=True)]

    def sources(self, box: Box) -> dict[str, Box]:
        ends = {
            axis: sorted((r[0], r[-1])) for axis, r in zip(self.axes, self._taken(box), strict=True)
        }
        return {"src": tuple(slice(low, high + 1) for _, (low, high) in sorted(ends.items()))}

    def part(self, box: Box) -> Self:
        ranges = tuple(range(abs(r[-1] - r[0]) + 1)[:: r.step] for r in self._taken(box))
        return dataclasses.replace(super().part(box), ranges=ranges)


def _check_src(infos: Infos, name: str = "src") -> TensorInfo:
    require(infos, name)
    if has_channel_scales(infos[name]):
        raise ValidationError(f"{name} has a scale for each channel; expected one, or none.")
    return infos[name]


@dataclass(frozen=True)
class CatInfo:
    """The axis along which tensors are joined."""

    dim: int = 0


@dataclass(frozen=True)
class SliceInfo:
    """A slice for each axis, as `numpy.s_[:, 1:-1, ..., ::-2]` makes them."""

    slices: Slices


@dataclass(frozen=True)
class PermuteInfo:
    """For each axis of dst, the axis of src that it is."""

    dims: Sequence[int]


class Mover(Layer):
    @staticmethod
    def _python_dtype(data: object, beside: DTypeLike | None) -> DTypeLike | None:
        return beside


class Cat(Mover):
    """Joins tensors of one type along an axis: ACL's `CLConcatenateLayer`."""

    @classmethod
    def validate(
        cls,
        tensors: Sequence[Operand],
        dst: Operand | None,
        info: CatInfo,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        try:
            return cls._validate({**numbered(tensors), "dst": dst}, info, device)
        except ValidationError as error:
            return Status(str(error))

    def configure(self, tensors: Sequence[Operand], dst: Operand | None, info: CatInfo) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({**numbered(tensors), "dst": dst}, info)

    def run(
        self, *, tensors: Sequence[Tensor | None] | None = None, dst: Tensor | None = None
    ) -> Tensor:
        """Enqueue the work and return `dst`. `tensors` replaces those that are not None, once."""
        given = {} if tensors is None else numbered(tensors, may_lack=True)
        if tensors and self._configuration and len(tensors) != len(self._configuration.infos) - 1:
            raise ValidationError(
                f"Cat: tensors has {len(tensors)} entries, unlike in configure()."
            )
        return self._run({**given, "dst": dst})

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        info, first = check_info(options, CatInfo), _check_src(infos, "tensors[0]")
        axis, operands = check_dim(info.dim, first.shape), operands_of(infos)

        def resized(each: TensorInfo, size: int) -> TensorInfo:
            shape = (*each.shape[:axis], size, *each.shape[axis + 1 :])
            return TensorInfo(shape, each.dtype, each.quantization)

        for name, each in operands:
            if len(each.shape) != len(first.shape) or resized(each, 0) != resized(first, 0):
                raise ValidationError(
                    f"{name} is {each}, but tensors[0] is {first}. Only axis {axis} may differ."
                )
        total = sum(each.shape[axis] for _, each in operands)
        return Joining(operands, resized(first, total), axis)


def numbered(tensors: Sequence[Any], *, may_lack: bool = False) -> dict[str, Any]:
    with speaking_for(Cat.__name__):
        if not isinstance(tensors, list | tuple) or not tensors:
            arrived = (
                "empty" if isinstance(tensors, list | tuple) else f"a {type(tensors).__name__}"
            )
            raise ValidationError(f"tensors is {arrived}; expected a list of at least one.")
        named = {f"tensors[{index}]": each for index, each in enumerate(tensors)}
        given = {name: each for name, each in named.items() if each is not None}
        if not may_lack:
            require(given, *named)
    return given


class Slice(Mover, Unary[LayerProblem, SliceInfo]):
    """Copies out what NumPy's slices select, with any steps: ACL's `CLStridedSlice`."""

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        given, shape = check_info(options, SliceInfo).slices, _check_src(infos).shape
        parts: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        gap = next((index for index, part in enumerate(parts) if part is ...), len(parts))
        head, tail = parts[:gap], parts[gap + 1 :]
        parts = head + [slice(None)] * (len(shape) - len(head + tail)) + tail
        try:
            ranges = [range(*part.indices(n)) for n, part in zip(shape, parts, strict=True)]
        except (AttributeError, TypeError, ValueError):
            raise ValidationError(
                f"slices is {given!r}; expected up to {len(shape)} slices of integers, with steps "
                "other than 0, such as numpy.s_[1:2, ..., ::-1]."
            ) from None
        return Gathering.of(infos, range(len(shape)), ranges)


class Permute(Mover, Unary[LayerProblem, PermuteInfo]):
    """Reorders the axes, as `numpy.transpose`: ACL's `CLPermute`."""

    @classmethod
    def _check(cls, infos: Infos, options: object) -> LayerProblem:
        dims, shape = check_info(options, PermuteInfo).dims, _check_src(infos).shape
        axes = check_dims(dims, shape, "dims")
        if len(axes) != len(shape):
            raise ValidationError(f"dims is {dims!r}; expected all {len(shape)} axes of {shape}.")
        return Gathering.of(infos, axes, [range(shape[axis]) for axis in axes])


def cat(
    tensors: Sequence[Data], dim: int = 0, *, out: Any = None, device: Device | None = None
) -> Any:
    """Join arrays or Tensors of one type along `dim`."""
    return call(Cat, numbered(tensors), CatInfo(dim), out, device)


def strided_slice(
    src: Data, slices: Slices, *, out: Any = None, device: Device | None = None
) -> Any:
    """Return a copy of `src[slices]`, for slices such as `numpy.s_[:, 1:-1, ..., ::-2]`."""
    return call(Slice, {"src": src}, SliceInfo(slices), out, device)


def permute(
    src: Data, dims: Sequence[int], *, out: Any = None, device: Device | None = None
) -> Any:
    """Return a copy with the axes in the order `dims`."""
    return call(Permute, {"src": src}, PermuteInfo(dims), out, device)
