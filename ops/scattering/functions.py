"""Scatter in one call, with NumPy's conveniences."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgpu_backend.errors import ValidationError

from ..core.arrays import converted, is_untyped
from ..core.checks import flag, speaking_for
from ..core.device import Device, check_device, default_device
from ..core.operator import common_device, tensors_among
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..host.out import check_out
from ..host.sources import (
    Source,
    as_source,
    check_all_fit,
    deliver,
    info_of,
    loaded,
    new_result,
    slab_bytes,
)
from .check import check_scatter
from .indices import StackedAxes, read_indices, refuse_out_of_range
from .info import ScatterInfo
from .operators import Scatter
from .stream import ScatterStream


def scatter(
    src: Tensor | ArrayLike | None,
    updates: Tensor | ArrayLike,
    indices: Tensor | ArrayLike | tuple[ArrayLike, ...],
    function: str = "update",
    *,
    shape: int | Sequence[int] | None = None,
    negative: str = "skip",
    deterministic: bool = True,
    skip_invalid: bool = False,
    out: Any = None,
    progress: bool = False,
    device: Device | None = None,
) -> Any:
    """Return a copy of `src` with the updates applied one after another, as `numpy.add.at` does.

    Args:
        src: float32, float16, or an integer type of up to 32 bits. None starts from zeros.
        updates: (B...) + src.shape[K:], of the type of `src`, or a scalar.
        indices: (B..., K) of any integer type, (B,) for K = 1, or a tuple of K arrays as in NumPy.
        function: "update", "add", "sub", "mul", "max" or "min".
        shape: Of the result, when `src` is None.
        negative: "skip" treats a negative index as out of range. "wrap" counts it from the end.
        deterministic: False lets float32 add and sub take any order and grouping, for speed.
        skip_invalid: Skip tuples that are out of range instead of raising. Those in a Tensor are
            always skipped, since checking them would mean waiting for the device.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill. It may be `src`.
        progress: Show a bar while host arrays, which may have any size, are worked through.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new Tensor if `src` is one (`updates`, when `src` is None), or an array.
    """
    info = ScatterInfo(function, src is None, negative, deterministic)
    with speaking_for(Scatter.__name__):
        inputs = _read_values(src, updates)
        inputs["indices"] = read_indices(indices)
        if isinstance(indices, tuple) and len(inputs["indices"].shape) == 1:
            # One tuple of plain numbers, which must not be read as so many tuples of one.
            for name in ("indices", "updates"):
                if block := inputs[name].shape:
                    inputs[name] = loaded(name, inputs[name]).reshape((1, *block))
        infos = {name: info_of(data) for name, data in inputs.items()}
        dst = _describe_result(infos, shape)
        problem = check_scatter({**infos, "dst": dst}, info)
        check_out(out, dst, _read_during(inputs, is_in_place=out is src))
        progress, skip_invalid = flag("progress", progress), flag("skip_invalid", skip_invalid)
        tensors = tensors_among({**inputs, "out": out})
        device = common_device(tensors, check_device(device)) or default_device()
        is_large = max(each.nbytes for each in (dst, *infos.values())) > slab_bytes(device)
        in_parts = (progress or is_large) and dst.nbytes > 0 and tensors.keys() <= {"src", "out"}
        if not in_parts:
            check_all_fit({**infos, "dst": dst}, device)
        elif not tensors and out is None:
            out = new_result(dst)
        # Last, since this reads all the indices.
        if not skip_invalid and not isinstance(inputs["indices"], Tensor):
            refuse_out_of_range(inputs["indices"], problem)
    if in_parts:
        return ScatterStream(inputs, problem, info, device).run(out, progress)
    operands = {name: loaded(name, data) for name, data in inputs.items()}
    result = Scatter._apply({**operands, "dst": tensors.get("out", dst)}, info, device)
    return deliver(result, out, as_tensor=isinstance(updates if src is None else src, Tensor))


def _read_during(inputs: dict[str, Source], *, is_in_place: bool) -> Iterator[tuple[str, object]]:
    """The arrays that must not change while the result is written."""
    for name, data in inputs.items():
        if isinstance(data, StackedAxes):
            yield from ((name, axis) for axis in data.axes)
        elif name != "src" or not is_in_place:
            yield name, data


def _read_values(src: object, updates: object) -> dict[str, Source]:
    """Python's lists and numbers take the type of the other operand, or else a 32-bit one."""
    given = {"updates": updates} if src is None else {"src": src, "updates": updates}
    read = {name: as_source(name, data) for name, data in given.items()}
    untyped = [name for name, data in given.items() if is_untyped(data)]
    typed = [data.dtype.newbyteorder("=") for name, data in read.items() if name not in untyped]
    has_floats = any(data.dtype.kind in "fc" for data in read.values())
    dtype = typed[0] if typed else np.dtype(np.float32 if has_floats else np.int32)
    return read | {name: converted(name, np.asarray(read[name]), dtype) for name in untyped}


def _describe_result(infos: dict[str, TensorInfo], shape: int | Sequence[int] | None) -> TensorInfo:
    if shape is None:
        if "src" not in infos:
            raise ValidationError("src is None, so the shape is unknown. Give shape=.")
        return infos["src"]
    dst = TensorInfo(shape, infos["updates"].dtype)
    if "src" in infos and infos["src"].shape != dst.shape:
        raise ValidationError(f"shape is {dst.shape}, but src has {infos['src'].shape}. Omit it.")
    return dst
