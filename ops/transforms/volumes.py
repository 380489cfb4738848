"""Computes on one channel of a scan, which stays on the host and visits the device in slabs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ..core.arrays import Array, Arrays
from ..core.device import Device, default_device
from ..core.op import Op
from ..core.plan import PlanBuilder
from ..core.splitting import Box, broadcast_box
from ..core.tensor_info import Infos, TensorInfo
from ..host.evaluate import Call, evaluate
from ..host.sources import info_of
from ..kernels.elementwise import ElementwiseOp
from ..kernels.expression import SRC, Expression, where
from ..kernels.formulas import converted
from ..kernels.reduction import reduced_shape
from ..kernels.statistics import ReduceOp
from ..kernels.windows import Sampling
from ..layers.windowed import ResampleOp

MASK = Expression.input("mask", bool)
BOUNDS = "lowest", "highest"


class Volume:
    """One 3D channel on the host, with an optional mask.

    Its methods take Expressions of its voxels, built from `value` and, if it has a mask, `MASK`.
    """

    def __init__(self, array: Array, device: Device | None, mask: Array | None = None) -> None:
        self.array, self.device, self._mask = array, device or default_device(), mask
        stored = Expression.input("src", array.dtype)
        self.value = stored.as_kind("f")

    def projection(self, function: str, value: Expression, axis: int) -> Array:
        """Return the "max" or the "mean" of `value` along an axis, which is kept with size 1."""
        inputs = self._inputs(value)
        dst = TensorInfo(reduced_shape(self.array.shape, [axis], keepdim=True), np.float32)
        op = ReduceOp(_infos(inputs), dst, function, (axis,), value, name="Project")
        return self._run(op, inputs)

    def extremes(self, value: Expression, across: int | None = None) -> tuple[Array, Array]:
        """Return the minimum and maximum of `value`: overall, or per slice `across` an axis."""
        axes = tuple(axis for axis in range(3) if axis != across)
        longest = max(axes, key=self.array.shape.__getitem__)
        negated, highest = (
            self.projection("max", value * sign, longest).max(axes, keepdims=True)
            for sign in (-1, 1)
        )
        return -negated, highest

    def mean(self, value: Expression) -> float:
        """Return the mean of `value`, within the mask if there is one. An empty mask gives 0."""
        share = 1.0
        if self._mask is not None:
            value, share = where(MASK, value, 0), np.count_nonzero(self._mask) / self._mask.size
        means = self.projection("mean", value, int(np.argmax(self.array.shape)))
        return float(means.mean(dtype=np.float64)) / (share or 1)

    def nonzero(self) -> Array:
        """Return the mask of the voxels that are nonzero or lie within the volume's own mask."""
        value = self.value.as_kind("?")
        return self._where(value if self._mask is None else value | MASK)

    def among(self, labels: Sequence[int]) -> Array:
        """Return the mask of the voxels that have one of the `labels`."""
        value = Expression.constant(False, "?")
        # Neighbouring labels are tested as one range, which keeps the formula short.
        for _, pairs in groupby(enumerate(sorted(labels)), lambda pair: pair[1] - pair[0]):
            run = [label for _, label in pairs]
            value |= (self.value > run[0] - 0.5) & (self.value < run[-1] + 0.5)
        return self._where(value)

    def _where(self, value: Expression) -> Array:
        inputs, dst = self._inputs(value), TensorInfo(self.array.shape, bool)
        return self._run(ElementwiseOp(_infos(inputs), dst, value, name="Mask"), inputs)

    def resampled(
        self, value: Expression, samplings: Sequence[Sampling], bounds: Sequence[Array], out: Array
    ) -> None:
        """Resample `value` into `out`, and clip it to any `bounds`.

        `bounds` is empty, or holds the lowest and the highest values, which broadcast to `out`.
        If that has integers, the values are cut towards zero.
        """
        inputs = self._inputs(value) | dict(zip(BOUNDS, bounds, strict=False))
        op = PrepareOp(
            _infos(inputs), info_of(out), "weigh", 0, tuple(samplings), value=value, name="Resample"
        )
        self._run(op, inputs, out)

    def _inputs(self, value: Expression) -> Arrays:
        if self._mask is not None and "mask" in value.inputs:
            return {"src": self.array, "mask": self._mask}
        return {"src": self.array}

    def _run(self, op: Op, inputs: Arrays, out: Array | None = None) -> Array:
        return np.asarray(evaluate(Call(op, inputs, self.device, out)))


def update(array: Array, formula: Expression, other: Array, device: Device) -> None:
    """Replace an array by a formula of it, "src", and of "other", a slab at a time."""
    inputs = {"src": array, "other": other}
    op = ElementwiseOp(_infos(inputs), info_of(array), formula, name="Update")
    evaluate(Call(op, inputs, device, array))


def _infos(arrays: Arrays) -> Infos:
    return {name: info_of(array) for name, array in arrays.items()}


@dataclass(frozen=True, kw_only=True)
class PrepareOp(ResampleOp):
    """An Op that resamples an Expression of src and any mask, and clips it to any `BOUNDS`."""

    value: Expression

    @property
    def tensors(self) -> Infos:
        """The arrays that must each fit a GPU buffer, with float32 copies of src and dst."""
        shapes = {"values": self.inputs["src"].shape, "resampled": self.dst.shape}
        return {**super().tensors, **{n: TensorInfo(x, np.float32) for n, x in shapes.items()}}

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the Expression into scratch, then its resampling, then any clipping."""
        info = self.tensors["values"]
        values = builder.scratch("values", info.nbytes).name
        builder.run(ElementwiseOp(self.inputs, info, self.value), dst=values)
        floats = self.tensors["resampled"]
        resampling = ResampleOp({"src": info}, floats, self.function, 0, self.windows)
        if "lowest" not in self.inputs and floats == self.dst:
            builder.run(resampling, src=values)
            return
        resampled = builder.scratch("resampled", floats.nbytes).name
        builder.run(resampling, src=values, dst=resampled)
        clipped = SRC.clip(*map(Expression.input, BOUNDS)) if "lowest" in self.inputs else SRC
        result = converted(clipped, self.dst.dtype)
        builder.run(ElementwiseOp({**self.inputs, "src": floats}, self.dst, result), src=resampled)

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the box of each input that a box of dst reads. The mask's is the same as src's."""
        source = super().sources(box)["src"]
        return {
            name: broadcast_box(box, info.shape) if name in BOUNDS else source
            for name, info in self.inputs.items()
        }
