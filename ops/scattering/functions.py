"""Scatter in one call, with NumPy's conveniences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wgpu_backend.errors import ValidationError

from ..arrays import as_array, converted, is_untyped
from ..checks import check_addressable, flag, speaking_for
from ..device import Device
from ..tensor import Tensor
from ..tensor_info import TensorInfo, is_integer
from .check import ScatterProblem, check_scatter
from .info import ScatterInfo
from .operators import Scatter

Data = Tensor | NDArray[Any]

# From here on, all indices are out of range alike.
HIGHEST_INDEX = 2**63 - 1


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
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        A new Tensor if `src` is one (or `updates`, when `src` is None). Otherwise a new array.
    """
    info = ScatterInfo(function, src is None, negative, deterministic)
    with speaking_for(Scatter.__name__):
        inputs = _read_values(src, updates)
        inputs["indices"] = _read_indices(indices)
        if isinstance(indices, tuple) and len(inputs["indices"].shape) == 1:
            # One tuple of plain numbers, which must not be read as so many tuples of one.
            inputs["indices"] = inputs["indices"].reshape((1, -1))
            if block := inputs["updates"].shape:
                inputs["updates"] = inputs["updates"].reshape((1, *block))
        infos = {name: TensorInfo(data.shape, data.dtype) for name, data in inputs.items()}
        dst = _describe_result(infos, shape)
        if not flag("skip_invalid", skip_invalid) and isinstance(inputs["indices"], np.ndarray):
            _refuse_out_of_range(inputs["indices"], check_scatter({**infos, "dst": dst}, info))
    result = Scatter._apply({**inputs, "dst": dst if src is None else None}, info, device)
    return result if isinstance(updates if src is None else src, Tensor) else result.numpy()


def _read_values(src: object, updates: object) -> dict[str, Data]:
    """Python's lists and numbers take the type of the other operand, or else a 32-bit one."""
    given = {"updates": updates} if src is None else {"src": src, "updates": updates}
    read = {
        name: data if isinstance(data, Tensor) else as_array(name, data)
        for name, data in given.items()
    }
    untyped = [name for name, data in given.items() if is_untyped(data)]
    typed = [data.dtype.newbyteorder("=") for name, data in read.items() if name not in untyped]
    has_floats = any(data.dtype.kind in "fc" for data in read.values())
    dtype = typed[0] if typed else np.dtype(np.float32 if has_floats else np.int32)
    return read | {name: converted(name, np.asarray(read[name]), dtype) for name in untyped}


def _read_indices(indices: object) -> Data:
    if isinstance(indices, Tensor):
        return indices
    if not isinstance(indices, tuple):
        return _read_integers(indices)
    if any(isinstance(axis, Tensor) for axis in indices):
        raise ValidationError("indices is a tuple with a Tensor in it. Pass one Tensor of (B, K).")
    axes = [_read_integers(axis) for axis in indices]
    if not axes or any(axis.dtype.kind not in "iu" for axis in axes):
        raise ValidationError(
            f"indices is a tuple of {[axis.dtype.name for axis in axes]}; expected integers for "
            "each axis. For a mask, pass numpy.nonzero(mask)."
        )
    if np.result_type(*axes).kind == "f":
        # No type holds both uint64 and a signed one.
        highest = np.uint64(HIGHEST_INDEX)
        axes = [np.minimum(a, highest).astype(np.int64) if a.dtype.kind == "u" else a for a in axes]
    shapes = [TensorInfo(axis.shape, axis.dtype).shape for axis in axes]
    try:
        batch = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValidationError(
            f"indices has arrays of shapes {shapes}, which don't match."
        ) from None
    check_addressable("indices", TensorInfo((*batch, len(axes)), np.result_type(*axes)))
    return np.stack(np.broadcast_arrays(*axes), axis=-1)


def _read_integers(indices: object) -> NDArray[Any]:
    array = as_array("indices", indices)
    if array.dtype.kind == "f" and is_untyped(indices):
        # NumPy makes floats of an empty list, and of one that mixes uint64 with signed integers.
        numbers = np.array(indices, object)
        if all(map(is_integer, numbers.flat)):
            return np.reshape(
                [min(int(n), HIGHEST_INDEX) for n in numbers.flat], array.shape
            ).astype(np.int64)
    return array


def _describe_result(infos: dict[str, TensorInfo], shape: int | Sequence[int] | None) -> TensorInfo:
    if shape is None:
        if "src" not in infos:
            raise ValidationError("src is None, so the shape is unknown. Give shape=.")
        return infos["src"]
    dst = TensorInfo(shape, infos["updates"].dtype)
    if "src" in infos and infos["src"].shape != dst.shape:
        raise ValidationError(f"shape is {dst.shape}, but src has {infos['src'].shape}. Omit it.")
    return dst


def _refuse_out_of_range(indices: NDArray[Any], problem: ScatterProblem) -> None:
    if indices.size == 0:
        return
    tuples = indices.reshape(-1, len(problem.indexed_shape))
    for axis, size in enumerate(problem.indexed_shape):
        lowest, highest = int(tuples[:, axis].min()), int(tuples[:, axis].max())
        if highest >= size or lowest < (-size if problem.wraps_negative else 0):
            culprit = highest if highest >= size else lowest
            wrap = "negative='wrap' to count from the end, or " if -size <= culprit < 0 else ""
            raise ValidationError(
                f"indices holds {culprit}, which is out of range for axis {axis} of size {size}. "
                f"Pass {wrap}skip_invalid=True to drop such updates."
            )
