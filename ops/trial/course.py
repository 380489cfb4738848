"""Runs a GPU's trial: checks its matrix units' answers, and times them beside plain kernels."""

import importlib.util

from wgpu_backend.discovery import adapters, twin_of
from wgpu_backend.errors import DeviceError, OutOfMemoryError, without_advice
from wgpu_backend.threads import in_background

from ..core.device import Device
from ..core.verdicts.verdict import Verdict
from . import race
from .answers import wrong_kernels
from .layers import CHANNELS, STEM_CHANNELS, Entry, layer, matrix_kernels, plain_kernels

# The type and input channels of the layers on which matrix units are checked. The first is raced.
CHECKED = ("float16", CHANNELS), ("float16", STEM_CHANNELS), ("float32", CHANNELS)
MESSAGE_LENGTH = 200


def try_out(index: int, with_dawn: bool) -> Verdict:
    """Return the verdict on wgpu's adapter `index`. A faulty driver may end the process instead."""
    adapters("wgpu")  # before Dawn's, which must not load the drivers at the same time
    # The two runtimes open their devices and compile side by side.
    on_dawn = in_background("trial", lambda: _matrix_entries(index) if with_dawn else None)
    try:
        device = Device(index, runtime="wgpu")
    except DeviceError as error:
        return Verdict(fault=f"could not open the GPU: {_brief(error)}", is_provisional=True)
    try:
        entries = {
            "float16": _plain_entry(device, "float16", CHANNELS, "light", "heavy", "chosen"),
            "float32": _plain_entry(device, "float32", CHANNELS, "chosen"),
        }
        fault, takes_float32 = "", False
        try:
            if found := on_dawn.result():
                dawn, checked = found
                takes_float32 = ("float32", CHANNELS) in checked
                pairs = [
                    (units, entries["float16"] if key == CHECKED[0] else _plain_entry(device, *key))
                    for key, units in checked.items()
                ]
                if wrong := next(wrong_kernels(pairs, dawn), None):
                    fault = f"got a wrong answer from {wrong}"
                elif CHECKED[0] in checked:
                    entries["matrix"] = checked[CHECKED[0]]
        except OutOfMemoryError:
            raise
        except DeviceError as error:
            fault = f"failed on Dawn: {_brief(error)}"
        kernels = {f"{n} {role}": k for n, x in entries.items() for role, k in x.kernels.items()}
        verdict = race.judged(race.timed(entries), kernels, takes_float32)
    except OutOfMemoryError:
        return Verdict(fault="found the GPU's memory full", is_provisional=True)
    return verdict.with_fault(fault) if fault else verdict


def _plain_entry(device: Device, dtype: str, channels: int, *roles: str) -> Entry:
    """Start compiling plain kernels for a layer: those in `roles`, or else the light one."""
    kernels = plain_kernels(device._target, dtype)
    chosen = {role: kernels[role] for role in roles or ["light"] if role in kernels}
    return Entry(layer(dtype, device.adapter.kind, channels), chosen, device)


def _matrix_entries(index: int) -> tuple[Device, dict[tuple[str, int], Entry]] | None:
    """Open wgpu's adapter `index` through Dawn, and start compiling for any matrix units."""
    if not importlib.util.find_spec("wgpudawn") or (twin := twin_of(index, "wgpu", "dawn")) is None:
        return None
    if "subgroup-matrix" not in adapters("dawn")[twin].features:
        return None
    device, entries = Device(twin, runtime="dawn"), {}
    if device._target.matrix_shape is None:
        return None
    for dtype, channels in CHECKED:
        if kernels := matrix_kernels(device._target, dtype, channels):
            entries[dtype, channels] = Entry(
                layer(dtype, device.adapter.kind, channels), kernels, device
            )
    return device, entries


def _brief(error: DeviceError) -> str:
    """Return an error's message on one line, without the library's advice."""
    return " ".join(without_advice(error).split())[:MESSAGE_LENGTH].removesuffix(".")
