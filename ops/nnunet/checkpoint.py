"""Reads a PyTorch checkpoint without PyTorch.

A checkpoint is a zip of a pickle and of one file for each storage. The functions that the pickle
names are never imported: each name gets a stand-in, which only records its arguments.
"""

import functools
import io
import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, Arrays
from ..core.checks import one_line
from ..core.splitting import Shape
from ..core.tensor_info import is_integer

# A bfloat16 is the upper half of a float32.
STORAGE_TYPES = {
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": "<u2",
    "torch.DoubleStorage": "<f8",
    "torch.LongStorage": "<i8",
}
# What torch.compile and DataParallel put before the names of the weights.
WRAPPERS = re.compile(r"^(_orig_mod\.|module\.)+")
# The pickled number that starts a file in the format from before PyTorch 1.6.
LEGACY_MARK = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
SAFETENSORS = (
    "Only the .pth checkpoints that nnU-Net saves can run. Ask the model's author for one."
)


class Checkpoint(NamedTuple):
    """What prediction needs from a checkpoint. `mirror` has the axes that may be flipped."""

    weights: Arrays
    configuration: str
    trainer: str
    mirror: Shape


class StandIn:
    """An inert substitute for any class or function that a pickle names, and for what it makes."""

    name: str
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> "StandIn":
        """Keep the arguments that the pickle passes, without running what it names."""
        self = super().__new__(cls)
        self.arguments, self.entries = arguments, {}
        return self

    def __call__(self, *_: Any) -> "StandIn":
        """Ignore a call that the pickle makes on this object."""
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def _ignore(self, _: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[StandIn]:
        return type("StandIn", (StandIn,), {"name": f"{module}.{name}"})

    def persistent_load(self, storage: Any) -> Any:
        """Return a storage's ID unchanged: ("storage", class, file name, device, length)."""
        return storage


def unpickled(data: bytes) -> Any:
    """Read a pickle with a StandIn for each name in it, so that nothing is imported or called."""
    return _Unpickler(io.BytesIO(data)).load()


def read_checkpoint(path: Path) -> Checkpoint:
    """Read an nnU-Net v2 checkpoint, or raise ValidationError if it is damaged or is not one."""
    try:
        _refuse_other_formats(path)
        with zipfile.ZipFile(path) as archive:
            return _checkpoint_in(archive)
    except ValidationError as error:
        raise ValidationError(f"{path} is no checkpoint of nnU-Net v2: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # A damaged zip or pickle can raise almost anything.
        if isinstance(error, OSError) and error.strerror:
            raise ValidationError(f"{path} cannot be read: {error.strerror}.") from None
        raise ValidationError(
            f"{path} is cut short or damaged, or is no checkpoint ({one_line(error)}). It has "
            f"{path.stat().st_size:,} bytes. Download or unzip it again."
        ) from None


def _refuse_other_formats(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(32)
    if LEGACY_MARK in start:
        raise ValidationError(
            "it is in PyTorch's older format, and not a zip. Convert it in PyTorch, with "
            "torch.save(torch.load(path, weights_only=False), path)."
        )
    if start[8:10] == b'{"':
        raise ValidationError(f"it is in the safetensors format. {SAFETENSORS}")


def _checkpoint_in(archive: zipfile.ZipFile) -> Checkpoint:
    folder = archive.namelist()[0].partition("/")[0]

    @functools.cache  # Most tensors have several names.
    def read(name: str) -> bytes:
        return archive.read(f"{folder}/{name}")

    if f"{folder}/byteorder" in archive.namelist() and read("byteorder") != b"little":
        raise ValidationError("it was saved on a big-endian machine.")
    stored = unpickled(read("data.pkl"))
    weights = _entries(_entry(stored, "network_weights"))
    trainer = _entry(stored, "trainer_name")
    configuration = _entry(_entry(stored, "init_args"), "configuration")
    mirror = _entries(stored).get("inference_allowed_mirroring_axes") or ()
    if not all(isinstance(each, str) for each in (trainer, configuration, *weights)):
        raise ValidationError("its trainer, configuration and weights are not all named by text.")
    if not (isinstance(mirror, tuple | list) and all(map(is_integer, mirror))):
        raise ValidationError("its inference_allowed_mirroring_axes are not plain integers.")
    arrays = {WRAPPERS.sub("", n): _array_of(n, tensor, read) for n, tensor in weights.items()}
    return Checkpoint(arrays, configuration, trainer, tuple(mirror))


def _entries(stored: object) -> dict[Any, Any]:
    return stored.entries if isinstance(stored, StandIn) else stored if type(stored) is dict else {}


def _entry(stored: object, key: str) -> Any:
    if key not in _entries(stored):
        raise ValidationError(f"it has no {key!r}.")
    return _entries(stored)[key]


def _array_of(name: str, tensor: Any, read: Callable[[str], bytes]) -> Array:
    """Rebuild a pickled tensor as an array, from its storage's file in the archive."""
    if getattr(tensor, "name", None) == "torch._utils._rebuild_parameter":
        tensor = tensor.arguments[0]
    if getattr(tensor, "name", None) != "torch._utils._rebuild_tensor_v2":
        raise ValidationError(f"its weight {name!r} is no plain tensor.")
    (_, storage, file, *_), offset, shape, strides, *_ = tensor.arguments
    if storage.name not in STORAGE_TYPES:
        raise ValidationError(f"its weight {name!r} is a {storage.name!r}; expected floats.")
    values = np.frombuffer(read(f"data/{file}"), STORAGE_TYPES[storage.name])
    if values.dtype == np.uint16:
        values = (values.astype(np.uint32) << 16).view(np.float32)
    # This constructor refuses a tensor that would reach outside its storage.
    steps = [int(each) * values.itemsize for each in strides]
    return np.ndarray(shape, values.dtype, values, int(offset) * values.itemsize, steps)
