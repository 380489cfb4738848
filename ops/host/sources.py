"""Reads and writes boxes of host arrays, wherever they are stored."""

import functools
import itertools
import math
from collections.abc import Collection
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from wgpu_backend.errors import OutOfMemoryError, ValidationError
from wgpu_backend.limits import VECTOR_BYTES

from ..core.arrays import Array, as_array, as_bytes, converted, is_dense
from ..core.device import Device
from ..core.splitting import Box, Region, Shape, slices_of
from ..core.tensor import Tensor, allocate
from ..core.tensor_info import TensorInfo

# A storage library decodes the chunks of one read all at once, so larger ones are read singly.
LARGE_CHUNK_BYTES = 2**22


class Sliceable(Protocol):
    """An array that can be read by slicing: a NumPy, Zarr or Dask array, or an HDF5 dataset."""

    @property
    def shape(self) -> Shape:
        """The size of each axis."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""

    def __getitem__(self, box: Any, /) -> Any: ...


Source = Tensor | Sliceable
Data = Tensor | ArrayLike


def is_dask(data: object) -> bool:
    """Return whether `data` is a Dask array, without importing Dask."""
    return type(data).__module__.startswith("dask.array")


def is_stored(data: object) -> bool:
    """Return whether `data` is like a Zarr array or HDF5 dataset: read only when it is sliced."""
    has_type = isinstance(getattr(data, "dtype", None), np.dtype)
    # Arrays that compute, such as Dask's and xarray's, have chunks too, and cannot be stored into.
    return has_type and hasattr(data, "chunks") and not hasattr(data, "__array_ufunc__")


def chunk_of(data: Any) -> Shape | None:
    """Return the shape of an array's chunks, or None if it has none.

    A chunk is decoded or computed whole, however little of it is read.
    """
    if is_dask(data):
        return tuple(max(size, 1) for size in data.chunksize)
    return tuple(data.chunks) if is_stored(data) and data.chunks else None


def as_source(name: str, data: Any, python_dtype: DTypeLike | None = None) -> Source:
    """Return `data` as an input, like `as_array`, but without loading what may be too large.

    Tensors, stored arrays, Dask arrays and xarray's wrappers of Dask arrays are returned unchanged.
    """
    if is_dask(data) and any(map(math.isnan, data.shape)):
        raise ValidationError(f"{name} has chunks of unknown size. Call compute_chunk_sizes().")
    wraps_dask = hasattr(data, "dims") and is_dask(getattr(data, "chunks", None) and data.data)
    is_kept = isinstance(data, Tensor) or is_stored(data) or is_dask(data) or wraps_dask
    return data if is_kept else as_array(name, data, python_dtype)


def in_type(name: str, data: Any, kept: Collection[str], dtype: np.dtype[Any]) -> Source:
    """Return `data` as an input, like `as_source`, converting it to `dtype` as it is read.

    Tensors, complex numbers and arrays whose dtype is named in `kept` are not converted.
    """
    source: Any = as_source(name, data, dtype)
    if isinstance(source, Tensor) or source.dtype.name in kept or source.dtype.kind == "c":
        return source  # type: ignore[no-any-return]
    return source.astype(dtype) if is_dask(source) else _Converted(name, source, dtype)


class _Converted:
    """A view that converts each box as it is read, for an array too large to convert whole."""

    def __init__(self, name: str, source: Sliceable, dtype: np.dtype[Any]) -> None:
        self._name, self._source = name, source
        self.shape, self.dtype, self.chunks = source.shape, dtype, chunk_of(source)

    def __getitem__(self, box: Box) -> Array:
        return converted(self._name, read(self._name, self._source, box), self.dtype)


def info_of(source: Source) -> TensorInfo:
    """Return the TensorInfo of a Tensor or a host array."""
    return source.info if isinstance(source, Tensor) else _info(tuple(source.shape), source.dtype)


# Cached, or a small call would spend much of its time repeating TensorInfo's checks.
_info = functools.lru_cache(256)(TensorInfo)


def upload(array: Array, device: Device) -> Tensor:
    """Copy an already checked array to a new Tensor, skipping the checks of `Tensor.from_numpy`."""
    tensor = allocate(info_of(array), device)
    tensor._storage.write(as_bytes(array))
    return tensor


def loaded(name: str, source: Source) -> Tensor | NDArray[Any]:
    """Read a stored or lazy array into memory. A Tensor or a NumPy array is returned unchanged."""
    if isinstance(source, Tensor | np.ndarray):
        return source
    return read(name, source, (slice(None),) * len(source.shape))


def read(name: str, source: Sliceable, box: Box) -> NDArray[Any]:
    """Read a box of a host array as a NumPy array. `name` is the array's name in errors."""
    chunk = chunk_of(source) if is_stored(source) else None
    if chunk and math.prod(chunk) * source.dtype.itemsize > LARGE_CHUNK_BYTES:
        return _read_singly(source, box + (slice(None),) * (len(chunk) - len(box)), chunk)
    part = source[box]
    if isinstance(part, np.ndarray | np.generic):
        return as_array(name, part)
    return as_declared(name, as_array(name, part.compute() if is_dask(part) else part), part)


def gather(name: str, source: Sliceable, region: Region, outer: Box = ()) -> Array:
    """Read a region of a host array, joining the slices along each axis.

    `outer` is for the recursion: it holds the slices chosen for the leading axes.
    """
    if len(outer) == len(region):
        return read(name, source, outer)
    parts = [gather(name, source, region, (*outer, each)) for each in slices_of(region[len(outer)])]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=len(outer))


def as_declared(name: str, array: NDArray[Any], declared: Sliceable | TensorInfo) -> NDArray[Any]:
    """Return a computed array, refusing it if its shape or dtype is not the declared one.

    Plans are made from a lazy array's declared shape and dtype, which nothing else verifies.
    """
    if (array.shape, array.dtype.name) != (tuple(declared.shape), declared.dtype.name):
        raise ValidationError(
            f"{name} computed to {array.dtype.name} of shape {array.shape} where it declared "
            f"{declared.dtype.name} of shape {tuple(declared.shape)}. Correct the dtype= or "
            "chunks= that it was made with."
        )
    return array


def _read_singly(source: Sliceable, box: Box, chunk: Shape) -> NDArray[Any]:
    """Read a box of a stored array one chunk at a time."""
    ranges = [range(size)[part] for size, part in zip(source.shape, box, strict=True)]
    array = np.empty([*map(len, ranges)], source.dtype)
    cuts = [
        itertools.pairwise([along.start, *along[-along.start % step or step :: step], along.stop])
        for along, step in zip(ranges, chunk, strict=True)
    ]
    for ends in itertools.product(*cuts):
        shifted = np.subtract(ends, [[along.start] for along in ranges], dtype=np.int64)
        part = source[tuple(itertools.starmap(slice, ends))]
        array[tuple(itertools.starmap(slice, shifted))] = part
    return array


def store(tensor: Tensor, out: Any, box: Box = ()) -> None:
    """Download a tensor into a box of the host array `out`, by default into all of it."""
    if isinstance(out, np.ndarray) and is_dense(part := view(np.asarray(out), box)):
        tensor._storage.read(as_bytes(part))
    else:
        out[box or ...] = tensor.numpy()


def view(array: NDArray[Any], box: Box) -> NDArray[Any]:
    """Return a view of a box of an array, even a 0-d one, which `array[()]` would make a scalar."""
    return array[box] if box else array


def new_result(info: TensorInfo) -> NDArray[Any]:
    """Allocate an uninitialised host array for a result, or raise OutOfMemoryError."""
    try:
        return np.empty(info.shape, info.dtype)
    except (MemoryError, ValueError):  # ValueError is for sizes that NumPy cannot address.
        raise OutOfMemoryError(
            f"The host has no room for a result of shape {info.shape}, {info.nbytes:,} bytes. "
            "Pass a numpy.memmap as out=."
        ) from None


def slab_bytes(device: Device) -> int:
    """Return the target size in bytes of each tensor of a slab on this device.

    Several slabs are in flight at once, so only a discrete GPU, with its own memory, gets large
    ones.
    """
    return within_buffer(2**26 if device.adapter.kind == "discrete" else 2**24, device)


def within_buffer(size: int, device: Device) -> int:
    """Return `size`, capped at the device's largest buffer in whole vectors."""
    return min(size, device._manager.limits.max_buffer_size // VECTOR_BYTES * VECTOR_BYTES)
