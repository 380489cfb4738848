"""Turns a transposed convolution into ordinary ones, so that no inserted zero is multiplied.

The outputs with one remainder modulo the stride are a phase. Only some taps reach them, and those,
reversed, are the kernel of a convolution with stride 1.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..planning.splitting import dense_strides, dot
from .problem import ConvProblem


class AxisPhase(NamedTuple):
    first_output: int
    outputs: int
    last_tap: int
    tap_step: int
    taps: int
    dilation: int
    padding: int


def phases(problem: ConvProblem) -> Iterator[ConvProblem]:
    """Yield the ordinary convolutions to run, in order."""
    if not problem.is_transposed:
        yield problem
        return
    ordinary = dataclasses.replace(problem, is_transposed=False, stride=(1, 1, 1))
    axes = [list(_phases_of_axis(problem, axis)) for axis in range(3)]
    if tuple(sum(phase.outputs for phase in axis) for axis in axes) != problem.dst_size:
        # Some outputs meet no tap, and get only the bias.
        yield dataclasses.replace(ordinary, channels=0, kernel=(1, 1, 1), dilation=(1, 1, 1))
    tap_strides, other_strides = problem.weight_strides[:3], problem.weight_strides[3:]
    if _can_join(problem, axes[2]):
        # They differ only in their taps, so they run together as the groups of one convolution.
        ordinary = dataclasses.replace(ordinary, groups=len(axes[2]), groups_are_phases=True)
        other_strides = (other_strides[0], tap_strides[2], other_strides[2])
        axes[2] = axes[2][:1]
    for phase in itertools.product(*axes):
        first, outputs, last_tap, tap_step, taps, dilation, padding = zip(*phase, strict=True)
        backwards = (-step * stride for step, stride in zip(tap_step, tap_strides, strict=True))
        yield dataclasses.replace(
            ordinary,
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


def _can_join(problem: ConvProblem, phases: list[AxisPhase]) -> bool:
    """Whether the phases along the width read the same pixels, for neighbouring outputs."""
    has_whole_quads = problem.columns % 4 == 0
    return (
        len(phases) > 1
        and problem.groups == 1
        and has_whole_quads
        and all(
            phase
            == phases[0]._replace(
                first_output=phases[0].first_output + index, last_tap=phases[0].last_tap + index
            )
            for index, phase in enumerate(phases)
        )
    )


def _phases_of_axis(problem: ConvProblem, axis: int) -> Iterator[AxisPhase]:
    """Input i and tap k meet at output i * stride + k * dilation - padding."""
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
