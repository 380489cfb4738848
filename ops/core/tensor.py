"""Tensors on a device."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence, Sized
from numbers import Number
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import buffer_size
from wgpu_backend.memory import Buffer

from .arrays import as_array, as_bytes, without_memory
from .checks import error_prefix
from .device import Device, check_device, default_device
from .faults import NO_REPORTS, raise_faults
from .tensor_info import Quantization, TensorInfo, along, scale_axis

FOR_WEIGHTS = (
    "Weights must fit one buffer: store them in float16 (for a Model, precision='float16'), split "
    "the layer's output channels, or use an adapter with larger buffers."
)
FOR_DATA = "The functions take a larger host array, if no Tensor has to hold it or its result."

_versions = itertools.count()


class Storage:
    """The device memory that a tensor shares with its views.

    Attributes:
        device: The device that holds the buffer.
        buffer: The buffer with the tensor's elements.
        version: A number that changes with every write, and is unique across all storages.
        reports: The fault reports of the runs that computed the contents.
        is_selection: Whether this is a copy made by indexing a Tensor. It is then read-only,
            because a write would not reach the original.
    """

    def __init__(self, device: Device, buffer: Buffer) -> None:
        self.device = device
        self.buffer = buffer
        self.reports = NO_REPORTS
        self.is_selection = False
        self.mark_changed()

    def mark_changed(self) -> None:
        """Take a new version, so that weights packed from the old contents are packed again."""
        self.version = next(_versions)

    def write(self, contents: NDArray[np.uint8]) -> None:
        """Upload new contents, and drop the fault reports of the old ones."""
        with self.device._manager.lock:
            self.mark_changed()
            self.device._manager.upload(self.buffer, contents)
            self.reports = NO_REPORTS

    def read(self, contents: NDArray[np.uint8]) -> None:
        """Wait and download into `contents`. Raise ValidationError if a fault affects the data."""
        with self.device._manager.lock:
            raise_faults(self.reports)
            self.device._manager.download(self.buffer, contents)

    def check_writable(self, name: str) -> None:
        """Refuse a write to a copy made by indexing. The error calls the tensor `name`."""
        if self.is_selection:
            raise ValidationError(
                f"{name} comes from indexing a Tensor, which makes a copy, so that Tensor would "
                "not change. To change part of it, use scatter() or where(). For a copy that can "
                "be written, call selection.astype(selection.dtype)."
            )


def _is_foreign_data(operand: object) -> bool:
    """Return whether an operand is a number or container that neither Tensor nor NumPy handles."""
    if isinstance(operand, int | float | np.generic | str) or hasattr(operand, "__array_ufunc__"):
        return False
    return isinstance(operand, Number | Sized)


@functools.cache
def _operate() -> Callable[..., Tensor]:
    """Return the function behind a Tensor's operators, which is imported only once it is needed."""
    from ..layers.elementwise import operate

    return operate


def _operator(symbol: str, is_reflected: bool = False) -> Callable[..., Any]:
    """Return the Tensor method for an operator symbol, such as `__add__` for "+".

    The method takes Tensors and plain numbers. It leaves NumPy's arrays and scalars to NumPy.
    """

    def method(self: Tensor, *others: Any) -> Any:
        for other in others:
            if isinstance(other, (Tensor, int, float)) and not isinstance(other, np.generic):
                continue
            if _is_foreign_data(other):  # Or else == would silently compare identities.
                raise TypeError(
                    f"Tensor {symbol} takes a Tensor, an int or a float, not a "
                    f"{type(other).__name__}. Tensor.from_numpy makes one."
                )
            return NotImplemented
        operands = (*others, self) if is_reflected else (self, *others)
        return _operate()(symbol, *operands)

    return method


class Tensor:
    """A dense row-major array on a device. Make one with `from_numpy` or `empty`.

    With Tensors and plain Python numbers, `+ - * / // % **`, comparisons, `& | ^ ~` and `abs`
    broadcast and give a Tensor, without waiting for the device. `@` multiplies two Tensors. With a
    NumPy array or scalar, they give NumPy's result on the host. Indexing gives a read-only copy.

    These operators take float32, float16, bool, and all integers but uint32 and uint64. Types
    combine as in PyTorch: a float wins over an integer, and a Python number gives only its kind. An
    int64 is computed in 32 bits, and one that does not fit is an error. `x += 1` binds `x` to a new
    Tensor; to write in place, pass `out=` to a function. As in NumPy, `if` reads a Tensor of one
    element and refuses any other. The hash is by identity.

    The memory is released when the last reference is dropped. Work that is still queued keeps what
    it needs.

    Example:
        >>> x = ops.Tensor.from_numpy(np.float32([[1, 2], [3, 4]]))
        >>> (2 * x[0] + 1).numpy().tolist()
        [3.0, 5.0]
    """

    __slots__ = ("__weakref__", "_info", "_storage")
    _info: TensorInfo
    _storage: Storage

    def __init__(self, *args: NoReturn, **kwargs: NoReturn) -> None:
        raise TypeError("Make a Tensor with Tensor.from_numpy(array) or Tensor.empty(info).")

    @classmethod
    def from_numpy(
        cls,
        array: ArrayLike,
        quantization: Quantization | None = None,
        device: Device | None = None,
    ) -> Tensor:
        """Upload a copy of an array, keeping its dtype.

        Args:
            array: The data, as anything that NumPy can read as an array of numbers.
            quantization: The scale and zero point, if the integers stand for real numbers.
            device: The device to upload to. The default is `default_device()`.

        Returns:
            A new Tensor with the array's shape and dtype.

        Raises:
            ValidationError: If `array` is not numeric, has masked elements, has more than 8 axes,
                exceeds the device's largest buffer, or does not suit `quantization`.
            OutOfMemoryError: If the device has no room for it.

        Example:
            >>> ops.Tensor.from_numpy(np.zeros((2, 3), np.float32)).shape
            (2, 3)
        """
        with error_prefix("Tensor.from_numpy"):
            data = as_array("array", array)
            tensor = allocate(TensorInfo(data.shape, data.dtype, quantization), device)
        tensor.write(data)
        return tensor

    @classmethod
    def empty(cls, info: TensorInfo, device: Device | None = None) -> Tensor:
        """Allocate a tensor whose contents are unspecified.

        Args:
            info: The shape, dtype and quantisation.
            device: The device to allocate on. The default is `default_device()`.

        Returns:
            A new Tensor.

        Raises:
            ValidationError: If `info` is not a TensorInfo, or exceeds the device's largest buffer.
            OutOfMemoryError: If the device has no room for it.
        """
        with error_prefix("Tensor.empty"):
            if not isinstance(info, TensorInfo):
                raise ValidationError(f"info is {info!r}; expected a TensorInfo(shape, dtype).")
            return allocate(info, device)

    @property
    def info(self) -> TensorInfo:
        """The shape, dtype and quantisation, as a TensorInfo."""
        return self._info

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis, in NumPy order."""
        return self._info.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
        return self._info.dtype

    @property
    def device(self) -> Device:
        """The device that holds the tensor."""
        return self._storage.device

    def write(self, array: ArrayLike) -> None:
        """Replace the contents with those of an array. Earlier calls still see the old contents.

        Args:
            array: Data of the tensor's shape and dtype. It may be reused once this returns.

        Raises:
            ValidationError: If the shape or dtype differs, or the tensor came from indexing.
        """
        with error_prefix("Tensor.write"):
            self._storage.check_writable("the tensor")
            data = as_array("array", array, self.dtype)
            if data.shape != self.shape:
                raise ValidationError(f"array has shape {data.shape}; expected {self.shape}.")
            if data.dtype.newbyteorder("=") != self.dtype:
                raise ValidationError(
                    f"array is {data.dtype.name}; expected {self.dtype}. "
                    f"Cast it with .astype('{self.dtype}')."
                )
        self._storage.write(as_bytes(data))

    def numpy(self) -> NDArray[Any]:
        """Wait for earlier calls, and download the contents.

        Returns:
            A new NumPy array of the tensor's shape and dtype.

        Raises:
            ValidationError: If the contents depend on an int64 overflow, an index that was out of
                range, or labels taken from NaN scores.
            DeviceLostError: If the device was lost or closed.
        """
        array = np.empty(self.shape, self.dtype)
        self._storage.read(as_bytes(array))
        return array

    def reshape(self, shape: int | Sequence[int]) -> Tensor:
        """Return a view of the same memory with another shape.

        Args:
            shape: The new shape. One size may be -1, as in NumPy.

        Returns:
            A Tensor that shares this one's memory.

        Raises:
            ValidationError: If the number of elements differs, or the new shape loses the axis
                of per-channel scales.

        Example:
            >>> ops.Tensor.from_numpy(np.zeros(6, np.float32)).reshape((2, -1)).shape
            (2, 3)
        """
        with error_prefix("Tensor.reshape"):
            try:
                sizes = without_memory(self.shape).reshape(shape).shape
            except (TypeError, ValueError) as error:
                raise ValidationError(f"{self.shape} cannot become {shape!r}: {error}") from None
            quantization = _quantization_for(sizes, self._info)
            return view_of(self._storage, TensorInfo(sizes, self.dtype, quantization))

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Copy the tensor on the device, converting it to `dtype`.

        Args:
            dtype: The tensor's current dtype, a float of up to 32 bits, an integer, or bool.

        Returns:
            A new Tensor of the same shape.

        Raises:
            ValidationError: If the device cannot convert between the two dtypes.

        Example:
            >>> ops.Tensor.from_numpy(np.int32([1, 2])).astype("float32").numpy().tolist()
            [1.0, 2.0]
        """
        from ..layers.elementwise import cast

        return cast(self, dtype)

    def __getitem__(self, key: Any) -> Tensor:
        """Return a read-only copy of the elements that integers, slices, None and ... select."""
        from ..layers.indexing import indexed

        return indexed(self, key)

    # Otherwise Python would iterate through __getitem__, with one dispatch for each element.
    __iter__ = None

    __add__, __radd__ = _operator("+"), _operator("+", is_reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", is_reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", is_reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", is_reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", is_reflected=True)
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")
    __xor__ = __rxor__ = _operator("^")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_operator, ("==", "!="))
    __hash__ = object.__hash__  # By identity, so that a Tensor can be a key, as in PyTorch.
    __neg__, __abs__, __invert__ = map(_operator, ("negative", "abs", "~"))

    def __matmul__(self, other: object) -> Any:
        from ..layers.matmul import matmul

        return matmul(self, other) if isinstance(other, Tensor) else NotImplemented

    def __bool__(self) -> bool:
        """Wait, and return whether the only element is not zero, as NumPy does."""
        if math.prod(self.shape) != 1:
            raise ValidationError(
                f"The truth value of a Tensor of shape {self.shape} is ambiguous. Use amax() for "
                "any element, amin() for all, or `is not None` for an optional Tensor."
            )
        return bool(self.numpy())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValidationError(
                "A Tensor lives on its device, and cannot be read without a copy."
            )
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Tensor lives on its device. Pickle or copy its .numpy() instead.")

    def __repr__(self) -> str:
        return f"<Tensor {self.shape} {self.dtype} on {self.device.adapter.name}>"


def check_fits(name: str, info: TensorInfo, device: Device) -> None:
    """Refuse a tensor that exceeds the device's largest buffer. The error calls it `name`."""
    largest = device._manager.limits.max_buffer_size
    if buffer_size(info.nbytes) > largest:
        remedy = FOR_WEIGHTS if name == "weights" else FOR_DATA
        raise ValidationError(
            f"{name} of shape {info.shape} needs {buffer_size(info.nbytes):,} bytes, but this "
            f"device's max-buffer-size is {largest:,}. {remedy}"
        )


def allocate(info: TensorInfo, device: Device | None) -> Tensor:
    """Allocate a tensor with unspecified contents, on the default device if `device` is None."""
    device = check_device(device) or default_device()
    check_fits("A tensor", info, device)
    return view_of(Storage(device, device._manager.allocate(info.nbytes)), info)


def _quantization_for(shape: tuple[int, ...], info: TensorInfo) -> Quantization | None:
    """Return a tensor's quantisation after a reshape to `shape`, with the scales' axis updated."""
    if info.quantization is None:
        return None
    if (old := scale_axis(info)) is None:
        return Quantization(info.quantization.scale, info.quantization.zero_point)
    for axis, size in enumerate(shape):
        if size == info.shape[old] and math.prod(shape[axis:]) == math.prod(info.shape[old:]):
            return along(info.quantization, axis)
    raise ValidationError(f"axis {old} of {info.shape} has the scales, so {shape} must keep it.")


def view_of(storage: Storage, info: TensorInfo) -> Tensor:
    """Return a Tensor that interprets existing storage as `info`, without any check."""
    tensor = object.__new__(Tensor)
    tensor._info, tensor._storage = info, storage
    return tensor


def storages_of(tensors: Mapping[str, Tensor]) -> dict[str, Storage]:
    """Return each tensor's Storage, by name."""
    return {name: tensor._storage for name, tensor in tensors.items()}


def tensors_among(operands: Mapping[str, object]) -> dict[str, Tensor]:
    """Return the operands that are Tensors, by name."""
    return {name: operand for name, operand in operands.items() if isinstance(operand, Tensor)}


def common_device(tensors: Mapping[str, Tensor], device: Device | None) -> Device | None:
    """Return the device that the tensors and `device` share, refusing a mix of devices.

    The result is None if there are no tensors and `device` is None.
    """
    owner = "the operator"
    for name, tensor in tensors.items():
        if device is None:
            device, owner = tensor.device, name
        elif tensor.device is not device:
            raise ValidationError(
                f"{name} is on another device than {owner}. "
                f"Copy it over with Tensor.from_numpy({name}.numpy(), device=...)."
            )
    return device
