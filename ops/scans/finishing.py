"""Turns a tile's sums into scores or labels."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from wgpu_backend.limits import Limits

from ..conv.check import check_conv2d
from ..conv.info import ConvInfo
from ..conv.op import ConvOp
from ..conv.tuning.choose import choose_kernel
from ..core.arrays import Arrays
from ..core.op import Op
from ..core.plan import Fault, PlanBuilder
from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo
from ..graph.graph import Graph, Ref
from ..graph.labels import check_labels
from ..kernels.elementwise import RESULT, ElementwiseOp
from ..kernels.expression import SRC, Expression
from ..kernels.windows import Sampling
from ..layers.movement import PermuteInfo, check_permute
from ..layers.reductions import check_softmax
from ..layers.resampling import labelling, sampling
from ..layers.windowed import ResampleOp

# The head's kernel is chosen for this many voxels, whatever the tile, so that tiles round alike.
TYPICAL_VOXELS = 2**16


class Features(NamedTuple):
    """The tensor that is blended for an output, and the layer that turns it into scores.

    Attributes:
        ref: The tensor to blend.
        head: The weights and bias of a 1 × 1 convolution to apply after blending. It is empty if
            `ref` holds the scores themselves.
    """

    ref: Ref
    head: Arrays


def features_of(graph: Graph, scores: Ref, limits: Limits) -> Features:
    """Choose what to blend for an output: its scores, or the input of its last convolution.

    A final 1 × 1 convolution commutes with blending. If it adds channels, it is deferred until
    after blending, which keeps the sums smaller.
    """
    node = next((node for node in graph.nodes if node.dst.slot is scores.slot), None)
    if node is None or not isinstance(op := node.op, ConvOp):
        return Features(scores, {})
    given = {name: ref.data for name, ref in node.inputs.items() if ref.data is not None}
    is_linear = op.epilogue == RESULT and not op.requantization and op.src.dtype.kind == "f"
    is_plain = op.is_pointwise and op.is_channels_last and op.groups == 1 and not op.is_transposed
    widens = op.channels < op.columns == scores.info.shape[-1]
    is_constant = given.keys() == node.inputs.keys() - {"src"}
    fits_in_float32 = 4 * op.channels * op.columns <= limits.max_buffer_size
    if not (is_linear and is_plain and widens and is_constant and fits_in_float32):
        return Features(scores, {})
    head = {name: np.ascontiguousarray(data, np.float32) for name, data in given.items()}
    _, _, _, channel_stride, _, column_stride = np.multiply(op.weight_strides, 4)
    strides = (0, 0, channel_stride, column_stride)
    head["weights"] = as_strided(head["weights"], (1, 1, op.channels, op.columns), strides)
    return Features(node.inputs["src"].viewed((*scores.info.shape[:-1], op.channels)), head)


@dataclass(frozen=True)
class FinishOp(Op):
    """An Op that turns a tile's weighted sums into its scores or labels.

    It divides the sums, src, by the summed weights, `totals`, and applies the head, if there is
    one: a 1 × 1 convolution with `weights` and `bias`.

    Attributes:
        samplings: How each spatial axis is resampled, if the scores go to another grid.
        score_fault: The fault to record for a NaN score. If there is one, dst holds labels.
            Otherwise it holds scores, channels first.
        regions: The label of each channel, if the channels are regions, which may overlap.
        as_probabilities: Whether scores pass through a softmax or, for regions, a sigmoid.
        capacity: The voxels of a whole tile, so that all tiles reuse the same scratch buffers.
        dst_capacity: The voxels of a whole tile's result, for the same reason.
    """

    samplings: tuple[Sampling, ...]
    score_fault: Fault
    regions: Shape
    as_probabilities: bool
    capacity: int
    dst_capacity: int

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the division and the head, and then the labelling or the conversion of scores."""
        inputs = self.inputs
        samples, *size, channels = inputs["src"].shape
        buffer, info = "src", TensorInfo((1, samples * math.prod(size), 1, channels), np.float32)

        def run(op: Op, purpose: str, capacity: int) -> None:
            nonlocal buffer, info
            per_voxel = op.dst.shape[-1] * op.dst.dtype.itemsize
            scratch = builder.scratch(purpose, capacity, per_voxel).name
            builder.run(op, src=buffer, dst=scratch)
            buffer, info = scratch, op.dst

        totals = TensorInfo((*info.shape[:-1], 1), np.float32)
        mean = SRC / Expression.input("totals")
        run(ElementwiseOp({"src": info, "totals": totals}, info, mean), "means", self.capacity)
        if "weights" in inputs:
            typical = self._head(TensorInfo((1, TYPICAL_VOXELS, 1, channels), np.float32))
            kernel = choose_kernel(typical, builder.target)
            run(replace(self._head(info), kernel_choice=kernel), "scores", self.capacity)
        classes = info.shape[-1]
        info = TensorInfo((samples, *size, classes), np.float32)
        if fault := self.score_fault:
            if self.samplings or self.regions:
                samplings = self.samplings or [sampling(n, n, 0) for n in size]
                op: Op = labelling(info, samplings, self.dst.dtype, self.regions, fault)
            else:
                op = check_labels({"src": info}, ("argmax", len(size) + 1, fault))
            builder.run(op, src=buffer)
            return
        scores = TensorInfo((samples, *self.dst.shape[2:], classes), self.dst.dtype)
        if self.samplings:
            resample = ResampleOp({"src": info}, scores, "weigh", 1, self.samplings)
            run(resample, "result", self.dst_capacity)
        elif scores != info:
            run(ElementwiseOp({"src": info}, scores, SRC), "result", self.dst_capacity)
        if self.as_probabilities:
            sigmoid = ElementwiseOp({"src": scores}, scores, SRC.sigmoid())
            softmax = check_softmax({"src": scores}, None)
            run(sigmoid if self.regions else softmax, "probabilities", self.dst_capacity)
        builder.run(check_permute({"src": scores}, PermuteInfo((0, 4, 1, 2, 3))), src=buffer)

    def _head(self, src: TensorInfo) -> ConvOp:
        given = {name: self.inputs[name] for name in ("weights", "bias") if name in self.inputs}
        op = check_conv2d({"src": src, **given}, ConvInfo())
        assert isinstance(op, ConvOp)
        return op
