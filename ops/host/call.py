"""The entry point that operator functions share: checks their arguments and runs their Op."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.arrays import is_untyped
from ..core.checks import error_prefix
from ..core.device import Device, check_device, default_device
from ..core.op import Checker
from ..core.tensor import Tensor, common_device, tensors_among
from .evaluate import Call, evaluate
from .out import check_no_overlap, check_out
from .progress import Progress, cancellable, check_progress
from .remembering import checked, run_on_tensors
from .sources import Source, as_source, info_of, is_dask

# Chooses the dtype of an input that is a Python number or list. It takes the input's name, its
# value, and the dtypes of the inputs that have one. A result of None leaves the choice to NumPy.
ListType = Callable[[str, object, Mapping[str, np.dtype[Any]]], DTypeLike | None]


def like_arrays(name: str, data: object, types: Mapping[str, np.dtype[Any]]) -> DTypeLike:
    """Return the dtype for a Python list or number: the first typed input's, or else float32."""
    return next(iter(types.values()), np.dtype(np.float32))


def in_float32(*_: object) -> DTypeLike:
    """Return float32 as the dtype for every Python list or number. This is a ListType."""
    return np.float32


@cancellable
def call(
    checker: Checker,
    given: Mapping[str, Any],
    options: object,
    out: Any,
    progress: Progress,
    device: Device | None,
    *,
    list_type: ListType | None = like_arrays,
    returns: Literal["like first array", "like src", "tensor"] = "like first array",
    run: Callable[[Call], Any] = evaluate,
    always_run: bool = False,
) -> Any:
    """Check a function's arguments, and run its Op whole, in slabs or lazily.

    Args:
        checker: The operator's Checker, which makes the Op.
        given: The operands by name, src first, as the user gave them. None means left out.
        options: The operator's options, which are passed to the checker.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.
        list_type: The function that chooses a dtype for operands that are Python lists or numbers,
            or None to leave that to NumPy.
        returns: The kind of result if there is no `out`. "like first array" gives a Tensor if the
            first operand that has a dtype is one, and otherwise an array. "like src" follows the
            first operand, and keeps a Dask array lazy. "tensor" always gives a Tensor.
        run: A replacement for `evaluate`, for an Op that streams large arrays in its own way.
        always_run: Whether `run` is needed even if all the operands are Tensors.

    Returns:
        `out`, or else a new result of the kind that `returns` chooses.
    """
    is_plain = out is None and progress is False and device is None and not always_run
    if is_plain and (result := run_on_tensors(checker, given, options)) is not None:
        return result
    with error_prefix(checker.name):
        inputs = _as_sources({n: data for n, data in given.items() if data is not None}, list_type)
        op = checked(checker, {name: info_of(data) for name, data in inputs.items()}, options)
        progress, device = check_progress(progress), check_device(device)
        leading = (x for x in given.values() if returns == "like src" or not _is_python(x))
        first = next(leading, None)
        if returns == "like src" and is_dask(first):
            if out is not None or progress:
                raise ValidationError(
                    "src is a Dask array, so nothing runs yet. Instead of out= and progress=, "
                    "use Dask's store() and progress bars on the result."
                )
            from .lazy import lazily  # Dask is optional.

            return lazily(op, inputs, device)
        if out is not None:
            check_out(out, op.dst)
            for name, data in inputs.items():
                if not (name in op.may_overwrite and out is given[name]):
                    check_no_overlap(out, name, data)
        device = common_device(tensors_among({**inputs, "out": out}), device) or default_device()
        as_tensor = isinstance(first, Tensor) or (returns == "tensor" and out is None)
        return run(Call(op, inputs, device, out, progress, as_tensor))


def _is_python(data: object) -> bool:
    """Return whether `data` is a Python number or list, which has no dtype.

    A NumPy float64 scalar, such as `numpy.sqrt(2)`, counts too, since it is a Python float.
    """
    return is_untyped(data) or isinstance(data, float)


def _as_sources(given: Mapping[str, Any], list_type: ListType | None) -> dict[str, Source]:
    typed = {name: as_source(name, data) for name, data in given.items() if not _is_python(data)}
    types = {name: data.dtype for name, data in typed.items()}

    def of_python(name: str, data: Any) -> Source:
        data = float(data) if isinstance(data, float) else data
        return as_source(name, data, list_type(name, data, types) if list_type else None)

    return {n: typed[n] if n in typed else of_python(n, data) for n, data in given.items()}
