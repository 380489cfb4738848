"""Resamples labels: each voxel gets the label whose mask interpolates highest there."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.device import Device, default_device
from ..core.plan import PlanBuilder
from ..host.evaluate import Call, evaluate
from ..host.sources import info_of
from ..kernels.elementwise import ElementwiseOp
from ..kernels.expression import SRC, Expression, where
from ..kernels.windows import Sampling
from .volumes import MASK, PrepareOp

# The label of the voxels outside the mask, and the mark of those whose vote is too close to call.
OUTSIDE, TIED = -1, -2
# Interpolated masks that differ by less than this are tied. It exceeds float32's rounding.
MARGIN = 1e-5


@dataclass(frozen=True, eq=False)
class Vote:
    """The resampling of a volume of labels, over the same extent.

    Attributes:
        labels: The labels, which are not negative.
        mask: The voxels that keep their label. The others count as `OUTSIDE`.
        samplings: How each axis is resampled: linearly, or by its nearest voxel.
        prefers_nearest: Whether a tie goes to the nearest voxel's label if that is among the tied.
            Any other goes to the lowest label.
    """

    labels: Array
    mask: Array
    samplings: Sequence[Sampling]
    prefers_nearest: bool

    def fill(self, out: Array, device: Device | None) -> None:
        """Write the resampled labels to an array of float32."""
        inputs = {"src": self.labels, "mask": self.mask}
        infos = {name: info_of(array) for name, array in inputs.items()}
        op = VoteOp(
            *(infos, info_of(out), "weigh", 0, tuple(self.samplings)),
            value=where(MASK, Expression.input("src", self.labels.dtype).as_kind("f"), OUTSIDE),
            highest=int(self.labels.max()),
            name="Resample",
        )
        evaluate(Call(op, inputs, device or default_device(), out))
        for number, plane in enumerate(out):
            if (tied := np.nonzero(plane == TIED))[0].size:
                plane[tied] = self._settled((np.full_like(tied[0], number), *tied))

    def _settled(self, voxels: Sequence[Array]) -> Array:
        """Return the labels of some voxels of the result, in SciPy's own arithmetic.

        Labels often tie, at halves and thirds. The last bit of a float64 then decides.
        """
        taps, nearest = [], []
        for sampling, outputs in zip(self.samplings, voxels, strict=True):
            size, resized = sampling.src_size, sampling.dst_size
            position = ((outputs + 0.5) * (size / resized) - 0.5).clip(0, size - 1)
            position = position if sampling.taps > 1 else sampling.samples["first"][outputs]
            below = np.floor(position).astype(np.intp)
            weight = 1.0 - (position - below)
            taps.append([(below, weight), (np.minimum(below + 1, size - 1), 1 - weight)])
            nearest.append(np.floor(position + 0.5).astype(np.intp))
        corners = [[*zip(*corner, strict=True)] for corner in itertools.product(*taps)]
        labels = np.array([self._at(indices) for indices, _ in corners])
        shares = np.zeros(labels.shape)
        for own, (_, (first, second, third)) in zip(labels, corners, strict=True):
            shares += (labels == own) * (first * second * third)
        is_best, closest = shares == shares.max(0), self._at(nearest)
        lowest = np.where(is_best, labels, labels.max()).min(0)
        closest_wins = (is_best & (labels == closest)).any(0) & self.prefers_nearest
        return np.where(closest_wins, closest, lowest)

    def _at(self, indices: Sequence[Array]) -> Array:
        return np.where(self.mask[*indices], self.labels[*indices].astype(np.int32), OUTSIDE)


@dataclass(frozen=True, kw_only=True)
class VoteOp(PrepareOp):
    """An Op that resamples an Expression of labels, from `OUTSIDE` to `highest`, and marks ties."""

    highest: int

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the labels one after another, keeping the winner so far and its share."""
        own, dst = self.tensors["values"], self.dst
        values = builder.scratch("values", own.nbytes).name
        builder.run(ElementwiseOp(self.inputs, own, self.value), dst=values)
        buffers = dict.fromkeys(
            ("share", "best", "winner"), builder.scratch("share", dst.nbytes).name
        )
        infos = dict.fromkeys(buffers, dst)
        share, best, winner = map(Expression.input, buffers)
        for label in range(OUTSIDE, self.highest + 1):
            mask = SRC.equal(label).as_kind("f")
            op = PrepareOp({"src": own}, dst, "weigh", 0, self.windows, value=mask)
            builder.run(op, src=values, dst=buffers["share"])
            lead = share + 1 if label == OUTSIDE else share - best
            formulas = {
                "best": share.maximum(best),
                "winner": where(lead > MARGIN, label, where(lead > -MARGIN, TIED, winner)),
            }
            # A dispatch cannot write the buffer that it reads, so two of each take turns.
            kept = {n: builder.scratch(f"{n} {label % 2}", dst.nbytes).name for n in formulas}
            kept |= {"winner": "dst"} if label == self.highest else {}
            for name, formula in formulas.items():
                builder.run(ElementwiseOp(infos, dst, formula), **buffers, dst=kept[name])
            buffers |= kept
