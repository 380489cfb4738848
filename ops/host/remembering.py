"""Remembers recent calls, since checking and setting up are most of a small call's time."""

import dataclasses
import functools
import operator
import struct
import weakref
from collections.abc import Hashable, Mapping
from types import EllipsisType, NoneType

from ..core.checks import error_prefix
from ..core.device import Device
from ..core.op import Checker, Instance, Op
from ..core.program import IS_TUNING
from ..core.tensor import Storage, Tensor, view_of
from ..core.tensor_info import Infos, TensorInfo

MAX_CALLS = 256
# A longer list is data, and not worth comparing.
MAX_ITEMS = 16
# A remembered call keeps its packed weights, so it may have only few.
MAX_PACKED_BYTES = 2**19
_LAYOUT = operator.attrgetter("shape", "dtype")
_PLAIN = frozenset({NoneType, EllipsisType, int, str, bool})


@dataclasses.dataclass(frozen=True)
class _Options:
    """A call's options, which compare by their `key`."""

    key: Hashable
    given: object = dataclasses.field(compare=False)


def checked(checker: Checker, infos: Infos, options: object) -> Op:
    """Return the checked Op, from an earlier call if that is sure to have had the same meaning."""
    # Quantisations that differ in their axis compare equal.
    if any(info.quantization for info in infos.values()):
        return checker(infos, options)
    try:
        key = _key_of(options)
    except TypeError:
        return checker(infos, options)
    return _remembered(checker, tuple(infos.items()), _Options(key, options))


def run_on_tensors(checker: Checker, given: Mapping[str, object], options: object) -> Tensor | None:
    """Run a call on the Instance that an equal call has compiled, and return its result.

    Return None for a call that is not cached: one with operands other than unquantised Tensors of
    one device, with options that have no key, with large weights, or inside `tune()`.
    """
    infos, storages = {}, {}
    for name, operand in given.items():
        if type(operand) is Tensor and operand._info.quantization is None:
            infos[name], storages[name] = operand._info, operand._storage
        elif operand is not None:
            return None
    devices = {storage.device for storage in storages.values()}
    if len(devices) != 1 or IS_TUNING.get():
        return None
    try:
        key = checker.name, checker.check, _key_of(options), *infos, *map(_LAYOUT, infos.values())
    except TypeError:
        return None
    (device,) = devices
    with device._manager.lock:
        instance = device._calls.get(key, lambda: _set_up(checker, infos, options, device))
        if instance is None:
            return None
        dst = instance.infos["dst"]
        storages["dst"] = Storage(device, device._manager.allocate(dst.nbytes))
        instance.run(storages)
    return view_of(storages["dst"], dst)


def _set_up(checker: Checker, infos: Infos, options: object, device: Device) -> Instance | None:
    """Check and compile a call, or return None if its packed weights are too large to keep."""
    with error_prefix(checker.name):
        op = checked(checker, infos, options)
        op.check_size(device)
        program = op.program(device)
        if sum(program.plan.packed.values()) > MAX_PACKED_BYTES:
            return None
        # Weakly, since the device keeps the Instance, and must go when its user drops it.
        return Instance(op.name, op.tensors, program, weakref.proxy(device))


@functools.lru_cache(MAX_CALLS)
def _remembered(
    checker: Checker, infos: tuple[tuple[str, TensorInfo], ...], options: _Options
) -> Op:
    return checker(dict(infos), options.given)


def _key_of(value: object) -> Hashable:
    """Return a key that tells 1 from 1.0 and True, and 0.0 from -0.0, or raise TypeError."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        return struct.pack("d", value)
    if isinstance(value, tuple | list) and len(value) <= MAX_ITEMS:
        return kind, *map(_key_of, value)
    if isinstance(value, slice):
        return kind, *map(_key_of, (value.start, value.stop, value.step))
    if dataclasses.is_dataclass(kind):
        return kind, *map(_key_of, vars(value).values())
    raise TypeError("It may change, or be large.")
