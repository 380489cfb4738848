"""Labels from scores, and the warning of those that come from NaN."""

import logging
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.device import Device
from ..core.op import Op, checker
from ..core.splitting import Shape
from ..core.tensor import Tensor
from ..core.tensor_info import Infos
from ..kernels.reduction import NAN_COUNT
from ..layers.reductions import ArgmaxInfo, check_argmax
from .builder import GraphBuilder, Value
from .graph import Ref


def stored_label_type(classes: int) -> np.dtype[Any]:
    """The narrowest that holds them. Shaders have no uint32, but int32 has the same bits."""
    return np.dtype("uint8" if classes <= 2**8 else "uint16" if classes <= 2**16 else "int32")


def unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


def check_scores(name: str, shape: Shape) -> None:
    if len(shape) < 2 or shape[1] < 2:
        raise ValidationError(
            f"argmax needs several channels on axis 1, but the output {name!r} has shape {shape}. "
            "Take the scores instead."
        )


@checker("Argmax")
def check_labels(infos: Infos, axis: int) -> Op:
    """An argmax into the narrowest type, which counts into its input `nans`."""
    dtype = stored_label_type(infos["src"].shape[axis])
    return check_argmax(infos, ArgmaxInfo(axis, keepdim=True, dtype=dtype))


def labels_of(build: GraphBuilder, scores: Value, axis: int) -> Value:
    """The axis stays, with size 1."""
    # It starts as a constant, but runs add to it. `Executable` watches it.
    nans = Ref.new(NAN_COUNT, np.zeros(NAN_COUNT.shape, NAN_COUNT.dtype))
    dst = build.call(check_labels, scores.stored_axis(axis), src=scores.ref, nans=nans)
    return Value(dst, scores.order)


class NanWatch:
    """Warns of the labels that kernels have counted in some tensors, once they can be read."""

    def __init__(self, counts: list[Tensor], is_float16: bool) -> None:
        self.counts, self._is_float16 = counts, is_float16

    @classmethod
    def on(cls, device: Device, is_float16: bool) -> "NanWatch":
        return cls([Tensor.from_numpy(np.zeros(1, NAN_COUNT.dtype), device=device)], is_float16)

    def check_at_next_wait(self) -> None:
        if self.counts:
            self.counts[0].device._manager.after_next_wait.add(self._check)

    def _check(self) -> None:
        if not (total := sum(count.numpy().item() for count in self.counts)):
            return
        for count in self.counts:
            count.write([0])
        cause = "NaN or infinity in the input, or in the weights."
        if self._is_float16:
            cause = f"a value past float16's 65,504, so set precision to float32; or else {cause}"
        logging.getLogger("wgpu_ops").warning(
            "wgpu-ops took %s labels from NaN scores, so they mean nothing. The likely cause is %s",
            *(f"{total:,}", cause),
        )
