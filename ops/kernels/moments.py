"""The mean and variance of an instance or group norm, computed as a step of their own."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..core.builder import PlanBuilder
from ..core.op import Op
from ..core.tensor_info import Infos, TensorInfo
from .reduction import Plane, plan_reduction


@dataclass(frozen=True)
class MomentsOp(Op):
    """An Op that computes the mean and variance of each group of channels of each sample.

    src has its channels last. The mean goes to dst, and the variance to a second result.
    """

    @property
    def results(self) -> Infos:
        """The two results: the mean, which is dst, and the variance."""
        return {"dst": self.dst, "variance": self.dst}

    def plan(self, builder: PlanBuilder) -> None:
        """Plan one reduction that fills both results."""
        plan_moments(builder, self.inputs["src"], self.dst, mean="dst")


def plan_moments(
    builder: PlanBuilder,
    src: TensorInfo,
    result: TensorInfo,
    mean: str = "mean",
    states: Mapping[str, Plane] | None = None,
) -> None:
    """Plan the mean and variance of each group of channels of each sample.

    They go to the buffers `mean` and "variance", which `result` describes. With `states`, the
    reduction merges those partial moments instead of reading src.
    """
    (samples, *size, channels), groups = src.shape, result.shape[-1]
    grouped = TensorInfo((samples, math.prod(size), groups, channels // groups), src.dtype)
    into = {"mean": mean, "variance": "variance"}
    plan_reduction(builder, "moments", grouped, (1, 3), states=states, into=into)
