"""Remembers recent calls, since checking and setting up are most of a small call's time."""

import dataclasses
import functools
import struct
import weakref
from collections.abc import Hashable, Mapping
from types import EllipsisType, NoneType

import numpy as np

from ..core.checks import error_prefix
from ..core.device import Device
from ..core.op import Checker, Instance, Op
from ..core.program import IS_TUNING
from ..core.tensor import Storage, Tensor, view_of
from ..core.tensor_info import Infos, Quantization, TensorInfo

MAX_CALLS = 256
# A longer list is data, and not worth comparing.
MAX_ITEMS = 16
# A remembered call keeps its packed weights, so it may have only few.
MAX_PACKED_BYTES = 2**19
_PLAIN = frozenset({NoneType, EllipsisType, int, str})


@dataclasses.dataclass(frozen=True)
class _Options:
    """A call's options, which compare by their `key`."""

    key: Hashable
    given: object = dataclasses.field(compare=False)


def checked(checker: Checker, infos: Infos, options: object) -> Op:
    """Return the checked Op, from an earlier call if that is sure to have had the same meaning."""
    try:
        key = _key_of(options), *(_key_of(info.quantization) for info in infos.values())
    except TypeError:
        return checker(infos, options)
    return _remembered(checker, tuple(infos.items()), _Options(key, options))


def run_on_tensors(checker: Checker, given: Mapping[str, object], options: object) -> Tensor | None:
    """Run a call on the Instance that an equal call has compiled, and return its result.

    Return None for a call that is not cached: one with operands other than Tensors of one device,
    with options that have no key, with large weights, or inside `tune()`.
    """
    infos, storages, device = {}, {}, None
    try:
        key = [checker.name, checker.check, _key_of(options)]
        for name, operand in given.items():
            if operand is None:
                continue
            if type(operand) is not Tensor or device not in (None, operand._storage.device):
                return None
            info = infos[name] = operand._info
            storages[name], device = operand._storage, operand._storage.device
            key += name, info.shape, info.dtype, info.quantization and _key_of(info.quantization)
    except TypeError:
        return None
    if device is None or IS_TUNING.get():
        return None
    with device._manager.lock:
        instance = device._calls.get(tuple(key), lambda: _set_up(checker, infos, options, device))
        if instance is None:
            return None
        dst = instance.infos["dst"]
        storages["dst"] = Storage(device, device._manager.allocate(dst.nbytes))
        instance.run(storages)
    return view_of(storages["dst"], dst)


def run_on_tensor(checker: Checker, src: Tensor, options: object) -> Tensor:
    """Run an operator of one operand, through the cache if it can."""
    if (result := run_on_tensors(checker, {"src": src}, options)) is not None:
        return result
    with error_prefix(checker.name):
        op = checker({"src": src.info}, options)
    return op.run({"src": src}, src.device)


def _set_up(checker: Checker, infos: Infos, options: object, device: Device) -> Instance | None:
    """Check and compile a call for the cache, or return None if its weights are too large."""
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
        return value
    if isinstance(value, (tuple, list)) and len(value) <= MAX_ITEMS:
        return kind, *map(_key_of, value)
    if kind is float:
        return struct.pack("d", value)
    if kind is bool or isinstance(value, (np.dtype, type)):
        return kind, value
    if isinstance(value, dict) and len(value) <= MAX_ITEMS:
        return kind, *map(_key_of, value.items())
    if isinstance(value, Quantization):  # Those that differ in their axis compare equal.
        return value, value.axis, isinstance(value.scale, float)
    if isinstance(value, slice):
        return kind, *map(_key_of, (value.start, value.stop, value.step))
    if dataclasses.is_dataclass(kind):
        return kind, *map(_key_of, vars(value).values())
    raise TypeError("It may change, or be large.")
