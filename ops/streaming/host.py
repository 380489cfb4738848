"""Reads and writes boxes of host arrays, wherever they are stored."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wgpu_backend.errors import OutOfMemoryError, ValidationError
from wgpu_backend.limits import VECTOR_BYTES

from ..arrays import as_array, as_bytes
from ..device import Device
from ..planning.splitting import Shape
from ..tensor import Tensor
from ..tensor_info import TensorInfo

Box = tuple[slice, ...]


class Sliceable(Protocol):
    """An array of NumPy, Zarr, HDF5 or Dask."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, box: Any, /) -> Any: ...


Source = Tensor | Sliceable


def is_dask(data: object) -> bool:
    return type(data).__module__.startswith("dask.array")


def is_stored(data: object) -> bool:
    """Whether `data` is like a Zarr array or HDF5 dataset, which is read only when sliced."""
    has_type = isinstance(getattr(data, "dtype", None), np.dtype)
    return has_type and hasattr(data, "chunks") and not hasattr(data, "__array_ufunc__")


def as_source(name: str, data: Any, python_dtype: DTypeLike | None = None) -> Source:
    """Like `as_array`, but leaves in place what may be too large to load."""
    if is_dask(data) and any(map(math.isnan, data.shape)):
        raise ValidationError(f"{name} has chunks of unknown size. Call compute_chunk_sizes().")
    is_kept = isinstance(data, Tensor) or is_stored(data) or is_dask(data)
    return data if is_kept else as_array(name, data, python_dtype)


def info_of(source: Source) -> TensorInfo:
    return source.info if isinstance(source, Tensor) else TensorInfo(source.shape, source.dtype)


def loaded(name: str, source: Source) -> Tensor | NDArray[Any]:
    if isinstance(source, Tensor | np.ndarray):
        return source
    return read(name, source, (slice(None),) * len(source.shape))


def read(name: str, source: Sliceable, box: Box) -> NDArray[Any]:
    part = source[box]
    return as_array(name, part.compute() if is_dask(part) else part)


def box_at(corner: Shape, size: Shape) -> Box:
    return tuple(slice(start, start + n) for start, n in zip(corner, size, strict=True))


def is_dense(array: object) -> bool:
    """Whether transfers can use the array's own memory."""
    return isinstance(array, np.ndarray) and array.flags.c_contiguous and array.dtype.isnative


def store(tensor: Tensor, out: Any, box: Box = ()) -> None:
    if isinstance(out, np.ndarray) and is_dense(part := view(np.asarray(out), box)):
        tensor.device._manager.download(tensor._storage.buffer, as_bytes(part))
    else:
        out[box or ...] = tensor.numpy()


def view(array: NDArray[Any], box: Box) -> NDArray[Any]:
    """An empty index alone would turn a 0-d array into a scalar."""
    return array[box] if box else array


def new_result(info: TensorInfo) -> NDArray[Any]:
    try:
        return np.empty(info.shape, info.dtype)
    except MemoryError:
        raise OutOfMemoryError(
            f"The host has no room for a result of shape {info.shape}, {info.nbytes:,} bytes. "
            "Pass a numpy.memmap as out=."
        ) from None


def deliver(result: Tensor, out: Any, *, as_tensor: bool) -> Any:
    """Return what a function should, for a result that was computed whole."""
    if out is None:
        return result if as_tensor else result.numpy()
    if not isinstance(out, Tensor):
        store(result, out)
    return out


def slab_bytes(device: Device) -> int:
    """Several slabs are under way at once, and only a discrete GPU has memory of its own."""
    return within_buffer(2**25 if device.adapter.kind == "discrete" else 2**24, device)


def within_buffer(size: int, device: Device) -> int:
    return min(size, device._manager.limits.max_buffer_size // VECTOR_BYTES * VECTOR_BYTES)


def check_out(out: Any, result: TensorInfo, inputs: Mapping[str, object]) -> None:
    if out is None:
        return
    if not isinstance(out, Tensor | np.ndarray) and not is_stored(out):
        raise ValidationError(
            f"out is of type {type(out).__name__}; expected a NumPy array, a memmap, "
            "a Zarr array, an HDF5 dataset or a Tensor."
        )
    if (tuple(out.shape), out.dtype.newbyteorder("=")) != (result.shape, result.dtype):
        raise ValidationError(
            f"out is {out.dtype.name} of shape {out.shape}, but the result is {result.dtype} "
            f"of shape {result.shape}."
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValidationError("out is read-only. Open a memmap with mode 'w+' or 'r+'.")
    for name, data in inputs.items():
        if _shares_storage(out, data):
            raise ValidationError(
                f"out shares its memory or file with {name}, which would be overwritten while "
                "it is read. Use another array for out."
            )


def _shares_storage(one: object, other: object) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return _map_one_file(_root_of(one), _root_of(other)) or bool(np.shares_memory(one, other))
    return is_stored(one) and type(one) is type(other) and bool(one == other)


def _root_of(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _map_one_file(one: Any, other: Any) -> bool:
    """Two maps of the same bytes have different addresses, which NumPy goes by."""
    files = [getattr(each, "filename", None) for each in (one, other)]
    if one is other or None in files:
        return False
    overlap = one.offset < other.offset + other.nbytes and other.offset < one.offset + one.nbytes
    return bool(overlap) and len({os.path.realpath(str(file)) for file in files}) == 1


@contextmanager
def progress_bar(subject: str, total: int, is_shown: bool) -> Iterator[Callable[[], object]]:
    """Yield the function that counts one step."""
    if not is_shown:
        yield lambda: None
        return
    from tqdm import tqdm  # which is slow to import

    with tqdm(desc=subject, total=total, unit="slab") as bar:
        yield bar.update
