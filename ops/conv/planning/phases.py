"""Rewriting of a transposed convolution as ordinary ones, so that no inserted zero is multiplied.

A phase is the set of outputs with the same remainder modulo the stride. Only some taps reach those
outputs, and these taps, reversed, are the kernel of a convolution with stride 1.

Each phase is a dispatch, so stride 2 in 3D takes eight. Where the kernel equals the stride, as in a
U-Net, phases share a dispatch as far as the layout of the weights allows.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from wgpu_backend.limits import Limits

from ...core.splitting import Shape, dense_strides, dot, span
from ..problem import ConvProblem


class AxisPhase(NamedTuple):
    """One phase along one axis: the outputs that it fills, and the taps that reach them."""

    first_output: int
    outputs: int
    last_tap: int
    tap_step: int
    taps: int
    dilation: int
    padding: int


def phases(problem: ConvProblem, limits: Limits) -> Iterator[ConvProblem]:
    """Yield the ordinary convolutions to run, in order. An ordinary one yields only itself."""
    if not problem.is_transposed:
        yield problem
        return
    ordinary = problem.changed(is_transposed=False, stride=(1, 1, 1))
    axes = [list(_phases_of_axis(problem, axis)) for axis in range(3)]
    if tuple(sum(phase.outputs for phase in axis) for axis in axes) != problem.dst_size:
        # Some outputs meet no tap, and get only the bias.
        yield ordinary.changed(channels=0, kernel=(1, 1, 1), dilation=(1, 1, 1))
    tap_strides, other_strides = problem.weight_strides[:3], problem.weight_strides[3:]
    joined = _joined_phases(problem, axes, limits)
    if math.prod(joined) > 1:
        ordinary = ordinary.changed(groups=math.prod(joined), joined_phases=joined)
        other_strides = (other_strides[0], tap_strides[2], other_strides[2])
        axes = [axis[:1] if count > 1 else axis for axis, count in zip(axes, joined, strict=True)]
    for phase in itertools.product(*axes):
        first, outputs, last_tap, tap_step, taps, dilation, padding = zip(*phase, strict=True)
        backwards = (-step * stride for step, stride in zip(tap_step, tap_strides, strict=True))
        yield ordinary.changed(
            dst_size=outputs,
            kernel=taps,
            dilation=dilation,
            padding=padding,
            weight_strides=(*backwards, *other_strides),
            weight_start=dot(last_tap, tap_strides),
            dst_start=dot(first, dense_strides(problem.dst_size)),
            dst_steps=problem.stride,
            full_dst_size=problem.dst_size,
        )


def _joined_phases(problem: ConvProblem, axes: list[list[AxisPhase]], limits: Limits) -> Shape:
    """Return how many phases along each axis run together, as the groups of one convolution.

    They must read the same pixels, as they do when the kernel is as large as the stride, and their
    taps must be evenly spaced in the weights.
    """
    joined = [1, 1, 1]
    if problem.groups > 1 or problem.columns % 4:
        return tuple(joined)
    pixel_bytes = problem.columns * problem.dst.dtype.itemsize
    for axis in reversed(range(3)):
        wider = [*joined[:axis], len(axes[axis]), *joined[axis + 1 :]]
        is_even = problem.weight_strides[axis] == problem.weight_strides[2] * math.prod(joined)
        nbytes = span(wider, dense_strides(problem.dst_size)) * pixel_bytes
        if is_even and _follow_each_other(axes[axis]) and nbytes <= limits.binding_bytes // 4:
            joined = wider
    return tuple(joined)


def _follow_each_other(phases: list[AxisPhase]) -> bool:
    """Return whether there are several phases, each one output and one tap after the last."""
    return len(phases) > 1 and all(
        after == before._replace(first_output=before.first_output + 1, last_tap=before.last_tap + 1)
        for before, after in itertools.pairwise(phases)
    )


def _phases_of_axis(problem: ConvProblem, axis: int) -> Iterator[AxisPhase]:
    """Yield the phases of one axis that have both outputs and taps.

    Input i and tap k meet at output i * stride + k * dilation - padding.
    """
    stride, dilation, padding = problem.stride[axis], problem.dilation[axis], problem.padding[axis]
    shared = math.gcd(stride, dilation)
    for first_tap in range(min(problem.kernel[axis], stride // shared)):
        taps = range(first_tap, problem.kernel[axis], stride // shared)
        inputs_before, first_output = divmod(taps[-1] * dilation - padding, stride)
        if outputs := len(range(first_output, problem.dst_size[axis], stride)):
            spacing = dilation // shared if len(taps) > 1 else 1
            yield AxisPhase(
                first_output, outputs, taps[-1], taps.step, len(taps), spacing, inputs_before
            )
