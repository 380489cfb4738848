"""Asks the Vulkan loader for the size of a card's memory, which WebGPU does not report.

wgpu's own `budget_for_device_creation` is no substitute. It holds each buffer against every heap,
so it refuses large ones on a card without a resizable BAR, which has a second heap of 256 MiB.
"""

import ctypes
import struct
import sys
from typing import Any

# From vulkan_core.h.
_SUCCESS, _INSTANCE_CREATE_INFO, _DEVICE_LOCAL = 0, 1, 0x1
_IDS = struct.Struct("8x2I")  # vendorID and deviceID, in VkPhysicalDeviceProperties
_HEAP_COUNT = struct.Struct("260xI")  # in VkPhysicalDeviceMemoryProperties, before the heaps
_HEAP = struct.Struct("QI4x")  # size and flags
_MAX_CARDS = 64
_Structure = ctypes.c_uint64 * 256  # larger than any of those structures


def memory_size(vendor: int, chip: int) -> int | None:
    """Return the bytes of memory on the card with these PCI IDs, or None if Vulkan lacks it.

    If several cards have the IDs, this is the size of the largest.
    """
    try:
        library = _load()
    except OSError:
        return None
    instance, cards = ctypes.c_void_p(), (ctypes.c_void_p * _MAX_CARDS)()
    info, count = _Structure(_INSTANCE_CREATE_INFO), ctypes.c_uint32(_MAX_CARDS)
    if library.vkCreateInstance(info, None, ctypes.byref(instance)) != _SUCCESS:
        return None
    try:
        if library.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), cards) != _SUCCESS:
            return None
        found = map(ctypes.c_void_p, cards[: count.value])
        own = [card for card in found if _ids(library, card) == (vendor, chip)]
        return max((size for card in own for size in _local_heaps(library, card)), default=None)
    finally:
        library.vkDestroyInstance(instance, None)


def _load() -> Any:
    if sys.platform == "win32":
        return ctypes.WinDLL("vulkan-1.dll")
    return ctypes.CDLL("libvulkan.so.1")


def _ids(library: Any, card: ctypes.c_void_p) -> tuple[int, ...]:
    library.vkGetPhysicalDeviceProperties(card, properties := _Structure())
    return _IDS.unpack_from(properties)


def _local_heaps(library: Any, card: ctypes.c_void_p) -> list[int]:
    library.vkGetPhysicalDeviceMemoryProperties(card, properties := _Structure())
    (count,) = _HEAP_COUNT.unpack_from(properties)
    heaps = bytes(properties)[_HEAP_COUNT.size :][: count * _HEAP.size]
    return [size for size, flags in _HEAP.iter_unpack(heaps) if flags & _DEVICE_LOCAL]
