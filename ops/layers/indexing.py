"""Choosing elements by their positions: `gather`, and a Tensor's basic indexing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import without_memory
from ..core.checks import require
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import PlanBuilder
from ..core.splitting import Box, dense_strides, with_axis
from ..core.tensor import Tensor
from ..core.tensor_info import Infos, TensorInfo, has_channel_scales, is_integer
from ..host.call import call
from ..host.evaluate import Call, evaluate
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.access import Mode
from ..kernels.gather import GatherOp, check_not_empty
from .checks import check_computed, check_dim
from .elementwise import infer_list_type
from .movement import strided_slice


@dataclass(frozen=True)
class GatherElementsOp(Op):
    """The Op of `gather`: `index` has dst's shape, and holds positions along `axis` of src."""

    axis: int

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the gather kernel, with one index for each element of dst."""
        src = self.inputs["src"]
        strides = dense_strides(src.shape)
        op = GatherOp(
            {"src": src, "indices": self.inputs["index"]},
            self.dst,
            tuple(0 if axis == self.axis else stride for axis, stride in enumerate(strides)),
            dense_strides(self.dst.shape),
            (Mode(src.shape[self.axis], strides[self.axis]),),
        )
        builder.run(op, indices="index")

    def sources(self, box: Box) -> dict[str, Box]:
        """Return what a box of dst reads: that box of `index`, and of src the whole of `axis`."""
        return {"src": with_axis(box, self.axis, slice(None)), "index": box}


@checker("Gather")
def check_gather(infos: Infos, dim: object) -> Op:
    """Check the operands and the axis of `gather`, and return its Op."""
    require(infos, "src", "index")
    src, index = infos["src"], infos["index"]
    axis = check_dim(dim, src.shape)
    if index.dtype.kind not in "iu":
        raise ValidationError(f"index is {index.dtype}; expected integers.")
    check_computed("index", index)
    if has_channel_scales(src):
        raise ValidationError("src has a scale for each channel; expected one, or none.")
    pairs = enumerate(zip(index.shape, src.shape, strict=False))
    if len(index.shape) != len(src.shape) or any(n > size for a, (n, size) in pairs if a != axis):
        raise ValidationError(
            f"index has shape {index.shape}; expected as many axes as src {src.shape}, and none "
            f"longer but axis {axis}."
        )
    check_not_empty(src.shape, index.shape)
    return GatherElementsOp(infos, TensorInfo(index.shape, src.dtype, src.quantization), axis)


def gather(
    src: Data,
    dim: int,
    index: Data,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the elements of `src` that `index` selects along `dim`, as `torch.gather` does.

    Args:
        src: An array or Tensor of any type, whose elements are copied bit for bit.
        dim: The axis that the indices run along.
        index: Integers, with as many axes as `src`, and no longer than it along any axis but `dim`.
            A negative index counts from the end.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The result, of index's shape and src's type. This is `out` if given, a Tensor if the first
        array operand is one, and otherwise a NumPy array.

    Raises:
        ValidationError: A shape, a type or `dim` is invalid, or an index is out of range. An index
            out of range is reported at once if `index` is an array, and otherwise when the result
            is read.

    Example:
        >>> ops.gather(np.float32([[1, 2], [3, 4]]), 1, [[1], [0]]).tolist()
        [[2.0], [3.0]]
    """
    operands = {"src": src, "index": index}
    return call(
        check_gather, operands, dim, out, progress, device, list_type=infer_list_type, run=_gather
    )


def _gather(call: Call) -> Any:
    """Run a gather, after checking the range of the indices if they are a NumPy array."""
    op, index = call.op, call.inputs["index"]
    assert isinstance(op, GatherElementsOp)
    if isinstance(index, np.ndarray) and index.size:
        size = op.inputs["src"].shape[op.axis]
        for extreme in int(index.max()), int(index.min()):
            if not -size <= extreme < size:
                raise ValidationError(
                    f"index holds {extreme}, which is out of range for axis {op.axis} of size "
                    f"{size}."
                )
    return evaluate(call)


def indexed(tensor: Tensor, key: Any) -> Tensor:
    """Return `tensor[key]` as a read-only copy, for a key of integers, slices, None and `...`."""
    parts = key if isinstance(key, tuple) else (key,)
    if not all(is_integer(x) or x is None or x is ... or isinstance(x, slice) for x in parts):
        raise ValidationError(
            "Tensor: an index takes integers, slices, None and ... For arrays of positions use "
            "gather(), and for a mask where()."
        )
    shape = without_memory(tensor.shape)[parts].shape  # NumPy's rules and its IndexError apply.
    slices = [
        slice(int(x), int(x) + 1 or None) if is_integer(x) else x for x in parts if x is not None
    ]
    result: Tensor = strided_slice(tensor, slices)
    result._storage.is_selection = True
    return result if result.shape == shape else result.reshape(shape)
