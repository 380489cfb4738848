"""The statistics of an instance or group norm, apart from the norm itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..core.builder import PlanBuilder
from ..core.op import Op
from ..core.tensor_info import Infos, TensorInfo
from .reduction import Plane, plan_reduction


@dataclass(frozen=True)
class MomentsOp(Op):
    """dst is the mean of each sample's groups of channels, which come last in src."""

    @property
    def results(self) -> Infos:
        return {"dst": self.dst, "variance": self.dst}

    def plan(self, builder: PlanBuilder) -> None:
        plan_moments(builder, self.inputs["src"], self.dst, mean="dst")


def plan_moments(
    builder: PlanBuilder,
    src: TensorInfo,
    result: TensorInfo,
    mean: str = "mean",
    states: Mapping[str, Plane] | None = None,
) -> None:
    """Fill `mean` and "variance" from src, or from the `states` of its parts."""
    (samples, *size, channels), groups = src.shape, result.shape[-1]
    grouped = TensorInfo((samples, math.prod(size), groups, channels // groups), src.dtype)
    into = {"mean": mean, "variance": "variance"}
    plan_reduction(builder, "moments", grouped, (1, 3), states=states, into=into)
