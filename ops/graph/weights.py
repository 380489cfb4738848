"""Uploads and packs a network's constants, once for all the sizes that it is compiled for."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from wgpu_backend.memory import Buffer

from ..core.arrays import Array, converted
from ..core.checks import error_prefix
from ..core.device import Device
from ..core.op import Instance
from ..core.plan import Dispatch, Step
from ..core.program import Program
from ..core.tensor import Storage
from ..host.sources import upload
from .graph import Node, Ref, Slot

Shared = TypeVar("Shared")


class _Packed(dict[str, Buffer]):
    """The buffers of a layer's packed weights, in a dict that allows weak references."""


class Weights:
    """Uploads and packs one network's constants. Use it under the device's lock.

    Args:
        device: The device to upload to.
        lasting: Arrays that never change. What is made from a view of one is shared for as long
            as any executable uses it. Other constants are uploaded for each executable.
    """

    def __init__(self, device: Device, lasting: Iterable[Array] = ()) -> None:
        self.device = device
        # Held here, so that no other array can take the address of one.
        self._lasting = {id(owner): owner for owner in map(_owner_of, lasting)}
        self._shared: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    def instance(
        self, node: Node, program: Program, computed: Mapping[Slot, Storage]
    ) -> tuple[Instance, dict[str, Storage]]:
        """Return a node's Instance with its constant weights packed, and the constants it reads.

        `computed` has the constants that earlier nodes have left on the device.
        """
        plan, inputs = program.plan, node.inputs
        names = {
            n for n, ref in inputs.items() if ref.slot in computed or ref.slot.data is not None
        }

        @functools.cache
        def on_device(name: str) -> Storage:
            ref = inputs[name]
            return computed.get(ref.slot) or self._uploaded(ref, name, node.label)

        def pack() -> _Packed:
            packed = _Packed(program.allocate(plan.packed))
            sources = {name: on_device(name).buffer for name in plan.packed_from}
            self.device._manager.record(filter(None, program.bind(packed | sources, packing=True)))
            return packed

        packed = None
        if plan.packed_from and plan.packed_from <= names:
            sources = [self._identity(inputs[name]) for name in sorted(plan.packed_from)]
            method = *plan.packed.items(), *plan.constants, *map(_frozen, plan.packing)
            packed = self._once((*sources, *method) if all(sources) else None, pack)
            dispatches = (step for step in plan.steps if isinstance(step, Dispatch))
            names -= plan.packed_from - {
                r.name for each in dispatches for r in each.ranges.values()
            }
        instance = Instance(node.op.name, node.op.tensors, program, self.device, packed)
        return instance, {name: on_device(name) for name in inputs if name in names}

    def _uploaded(self, ref: Ref, name: str, label: str) -> Storage:
        def create() -> Storage:
            assert ref.slot.data is not None
            with error_prefix(label):
                data = converted(f"its {name}", ref.slot.data, ref.info.dtype)
            return upload(data, self.device)._storage

        return self._once(self._identity(ref), create)

    def _identity(self, ref: Ref) -> Hashable:
        """Return a constant's cache key, or None unless it is a view of a `lasting` array."""
        if (data := ref.slot.data) is None or id(_owner_of(data)) not in self._lasting:
            return None
        return data.ctypes.data, data.shape, data.strides, data.dtype, ref.info.dtype

    def _once(self, key: Hashable, create: Callable[[], Shared]) -> Shared:
        """Return the buffers cached under `key`, or create them. A key of None skips the cache."""
        if key is None:
            return create()
        shared: Shared | None = self._shared.get(key)
        if shared is None:
            shared = self._shared[key] = create()
        return shared


def _owner_of(array: Array) -> Array:
    """Return the array that another is a view of, or else the array itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _frozen(step: Step) -> Hashable:
    if not isinstance(step, Dispatch):
        return step
    return step.shader, step.grid, *step.ranges.items(), *step.params.items()
