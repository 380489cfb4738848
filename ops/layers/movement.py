"""Concatenating, slicing and permuting, which move elements of any type bit for bit."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import VECTOR_BYTES

from ..core.checks import check_info, error_prefix, require, unexpected
from ..core.device import Device
from ..core.op import Op, checker
from ..core.operator import Operand, Operator, Unary
from ..core.plan import Band, PlanBuilder
from ..core.splitting import Box, Shape, ceil_div, dense_strides, dot
from ..core.tensor_info import Infos, TensorInfo, has_channel_scales
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.strided import Placement, plan_move
from .checks import check_dim, check_dims

Slices = slice | EllipsisType | Sequence[slice | EllipsisType]


@dataclass(frozen=True)
class ConcatOp(Op):
    """An Op that joins its inputs, in order, along `axis`."""

    axis: int
    placed: tuple[str, ...] = ()  # In a graph, inputs whose producers write straight into dst.

    def _starts(self) -> Iterator[tuple[tuple[str, TensorInfo], int]]:
        """Pair each input's name and info with the position along `axis` at which it starts."""
        sizes = (info.shape[self.axis] for _, info in self.inputs.items())
        return zip(self.inputs.items(), itertools.accumulate(sizes, initial=0), strict=False)

    def plan(self, builder: PlanBuilder) -> None:
        """Copy each input to its place in dst, except those that are `placed` there already."""
        strides = dense_strides(self.dst.shape)
        for (name, info), start in self._starts():
            if name in self.placed:
                continue
            source = Placement(name, info, dense_strides(info.shape))
            destination = Placement("dst", self.dst, strides, start * strides[self.axis])
            builder.add(*plan_move(info.shape, source, destination, builder.limits))

    def bands_of_inputs(self) -> dict[str, Band]:
        """Return the band of dst that each input occupies, for those that can have one.

        dst must be floats joined along its last axis, and a band must be aligned to whole vectors.
        """
        dst, vector = self.dst, VECTOR_BYTES // self.dst.dtype.itemsize
        if self.axis < len(dst.shape) - 1 or dst.dtype.kind != "f" or not dst.nbytes:
            return {}
        bands = {n: Band(info.shape[-1], at, dst.shape[-1]) for (n, info), at in self._starts()}
        return {n: band for n, band in bands.items() if band.width and not math.gcd(*band) % vector}

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the part of each input that lies in a box of dst, which may be empty."""
        before, (part, *after) = box[: self.axis], box[self.axis :]
        return {
            name: (*before, slice(max(part.start - start, 0), max(part.stop - start, 0)), *after)
            for (name, _), start in self._starts()
        }


@dataclass(frozen=True)
class StridedSliceOp(Op):
    """An Op that slices and permutes: axis i of dst takes `ranges[i]` of src's axis `axes[i]`."""

    axes: Shape
    ranges: tuple[range, ...]

    @classmethod
    def of(cls, infos: Infos, axes: Sequence[int], ranges: Sequence[range]) -> Self:
        """Build the Op, and infer dst from the lengths of the ranges."""
        src = infos["src"]
        dst = TensorInfo([*map(len, ranges)], src.dtype, src.quantization)
        return cls(infos, dst, tuple(axes), tuple(ranges))

    @property
    def source(self) -> Placement:
        """Where the elements of dst lie in src."""
        src = self.inputs["src"]
        strides = [dense_strides(src.shape)[axis] for axis in self.axes]
        steps = tuple(r.step * stride for r, stride in zip(self.ranges, strides, strict=True))
        return Placement("src", src, steps, dot([r.start for r in self.ranges], strides))

    def plan(self, builder: PlanBuilder) -> None:
        """Plan one strided copy from src to a dense dst."""
        destination = Placement("dst", self.dst, dense_strides(self.dst.shape))
        builder.add(*plan_move(self.dst.shape, self.source, destination, builder.limits))

    def outputs_for(self, block: Shape) -> Shape:
        """Return the size of a block of src after it is permuted and divided by the steps."""
        axes = zip(self.axes, self.ranges, strict=True)
        return tuple(ceil_div(block[axis], abs(taken.step)) for axis, taken in axes)

    def _taken(self, box: Box) -> list[range]:
        return [whole[part] for whole, part in zip(self.ranges, box, strict=True)]

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the bounding box of the elements of src that a box of dst takes."""
        taken = self._taken(box)
        ends = {axis: sorted((r[0], r[-1])) for axis, r in zip(self.axes, taken, strict=True)}
        return {"src": tuple(slice(low, high + 1) for _, (low, high) in sorted(ends.items()))}

    def part(self, box: Box) -> Self:
        """Return the Op for a box of dst, with its ranges relative to the part of src it reads."""
        ranges = tuple(range(abs(r[-1] - r[0]) + 1)[:: r.step] for r in self._taken(box))
        return dataclasses.replace(super().part(box), ranges=ranges)


def _check_src(infos: Infos, name: str = "src") -> TensorInfo:
    require(infos, name)
    if has_channel_scales(infos[name]):
        raise ValidationError(f"{name} has a scale for each channel; expected one, or none.")
    return infos[name]


@dataclass(frozen=True)
class CatInfo:
    """The options of `Cat`.

    Attributes:
        dim: The axis along which the tensors are joined.
    """

    dim: int = 0


@dataclass(frozen=True)
class SliceInfo:
    """The options of `Slice`.

    Attributes:
        slices: A slice for each axis, as `numpy.s_[:, 1:-1, ..., ::-2]` makes them. Axes that are
            left out are taken whole.
    """

    slices: Slices


@dataclass(frozen=True)
class PermuteInfo:
    """The options of `Permute`.

    Attributes:
        dims: The new order of the axes: axis i of dst is axis `dims[i]` of src.
    """

    dims: Sequence[int]


@checker("Cat")
def check_cat(infos: Infos, options: object) -> Op:
    """Check that the tensors differ only in size along the joined axis, and return the Op."""
    info, first = check_info(options, CatInfo), _check_src(infos, "tensors[0]")
    axis = check_dim(info.dim, first.shape)

    def resized(each: TensorInfo, size: int) -> TensorInfo:
        shape = (*each.shape[:axis], size, *each.shape[axis + 1 :])
        return TensorInfo(shape, each.dtype, each.quantization)

    for name, each in infos.items():
        if len(each.shape) != len(first.shape) or resized(each, 0) != resized(first, 0):
            raise ValidationError(
                f"{name} is {each}, but tensors[0] is {first}. Only axis {axis} may differ."
            )
    total = sum(each.shape[axis] for each in infos.values())
    return ConcatOp(infos, resized(first, total), axis)


class Cat(Operator, checker=check_cat):
    """An operator that joins tensors of one type along an axis.

    It corresponds to ACL's `CLConcatenateLayer`. In `run(tensors=...)`, an entry of None keeps the
    configured Tensor.
    """

    def configure(self, tensors: Sequence[Operand], dst: Operand | None, info: CatInfo) -> None:
        """Check the arguments, compile the operator and bind the Tensors for `run`.

        An input given as a `TensorInfo` is left unbound, and `run` then takes its Tensor.

        Args:
            tensors: A list or tuple of the inputs, which differ only in size along the joined axis.
            dst: The Tensor for the result, or its `TensorInfo`, or None to have it inferred.
            info: The axis to join along.

        Raises:
            ValidationError: The arguments are invalid. The message is the one that `validate`
                gives.
        """
        self._configure(locals())

    @classmethod
    def _operands(cls, arguments: Mapping[str, Any], op: Op | None = None) -> dict[str, object]:
        """Expand `tensors` into one operand for each entry. A run skips entries of None."""
        operands = super()._operands(arguments)
        tensors: Any = operands.pop("tensors", None)
        if op is None:
            return numbered(tensors) | operands
        if tensors is None:
            return operands
        given = numbered(tensors, may_lack=True)
        if len(tensors) != len(op.inputs):
            raise ValidationError(f"tensors has {len(tensors)} entries, unlike in configure().")
        return given | operands


def numbered(tensors: Sequence[Any], *, may_lack: bool = False) -> dict[str, Any]:
    """Name the entries of a list "tensors[0]", "tensors[1]" and so on.

    An entry of None is an error, or is left out if `may_lack` is set.
    """
    if not isinstance(tensors, list | tuple) or not tensors:
        arrived = "empty" if isinstance(tensors, list | tuple) else f"a {type(tensors).__name__}"
        raise ValidationError(f"tensors is {arrived}; expected a list of at least one.")
    named = {f"tensors[{index}]": each for index, each in enumerate(tensors)}
    given = {name: each for name, each in named.items() if each is not None}
    if not may_lack:
        require(given, *named)
    return given


@checker("Slice")
def check_slice(infos: Infos, options: object) -> Op:
    """Check the slices against src's shape, and return the Op that copies the selection."""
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
    return StridedSliceOp.of(infos, range(len(shape)), ranges)


class Slice(Unary[SliceInfo], checker=check_slice):
    """An operator that copies what NumPy's slices select, with the options of `SliceInfo`.

    Steps may be any integer but 0. It corresponds to ACL's `CLStridedSlice`.
    """


@checker("Permute")
def check_permute(infos: Infos, options: object) -> Op:
    """Check that `dims` names each axis of src once, and return the Op that reorders them."""
    dims, shape = check_info(options, PermuteInfo).dims, _check_src(infos).shape
    axes = check_dims(dims, shape, "dims")
    if len(axes) != len(shape):
        raise unexpected("dims", dims, f"all {len(shape)} axes of {shape}")
    return StridedSliceOp.of(infos, axes, [range(shape[axis]) for axis in axes])


class Permute(Unary[PermuteInfo], checker=check_permute):
    """An operator that reorders the axes as `numpy.transpose` does, by a `PermuteInfo`.

    It corresponds to ACL's `CLPermute`.
    """


def cat(
    tensors: Sequence[Data],
    dim: int = 0,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Join arrays or Tensors along an existing axis.

    Args:
        tensors: A list or tuple of arrays or Tensors of any one type, which differ only in size
            along `dim`.
        dim: The axis to join along.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The joined data. This is `out` if given, a Tensor if the first array operand is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: `tensors` is empty, its types or shapes do not match, or `dim` is out of
            range.

    Example:
        >>> ops.cat([np.int32([1, 2]), np.int32([3])]).tolist()
        [1, 2, 3]
    """
    with error_prefix(check_cat.name):
        operands = numbered(tensors)
    return call(check_cat, operands, CatInfo(dim), out, progress, device, list_type=_list_type)


def strided_slice(
    src: Data,
    slices: Slices,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return a copy of `src[slices]`.

    Args:
        src: An array or Tensor of any type.
        slices: A slice for each axis, such as `numpy.s_[:, 1:-1, ..., ::-2]`. Axes that are left
            out are taken whole.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The selected elements, with as many axes as `src`. This is `out` if given, a Tensor if `src`
        is one, and otherwise a NumPy array.

    Raises:
        ValidationError: There are more slices than axes, an entry is neither a slice nor `...`, or
            a step is 0.

    Example:
        >>> ops.strided_slice(np.int32([0, 1, 2, 3, 4]), np.s_[::-2]).tolist()
        [4, 2, 0]
    """
    info = SliceInfo(slices)
    return call(check_slice, {"src": src}, info, out, progress, device, list_type=None)


def permute(
    src: Data,
    dims: Sequence[int],
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return a copy of `src` with its axes reordered, as `numpy.transpose` orders them.

    Args:
        src: An array or Tensor of any type.
        dims: The new order of the axes: axis i of the result is axis `dims[i]` of `src`.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The reordered data. This is `out` if given, a Tensor if `src` is one, and otherwise a NumPy
        array.

    Raises:
        ValidationError: `dims` does not name each axis of `src` exactly once.

    Example:
        >>> ops.permute(np.zeros((2, 3, 4), np.float32), (2, 0, 1)).shape
        (4, 2, 3)
    """
    info = PermuteInfo(dims)
    return call(check_permute, {"src": src}, info, out, progress, device, list_type=None)


def _list_type(name: str, data: object, types: Mapping[str, np.dtype[Any]]) -> DTypeLike | None:
    """Choose the first array's type for a Python list, or NumPy's choice if there is no array.

    Python's integers then stay integers.
    """
    return next(iter(types.values()), None)
