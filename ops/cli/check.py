"""`wgpu-ops check`: tests the adapter against NumPy, and prints a report without personal data."""

import importlib
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from wgpu_backend.adapter import choose_adapter
from wgpu_backend.discovery import choose_runtime
from wgpu_backend.errors import DeviceError, without_advice

from .. import __version__
from ..conv.functions import conv2d
from ..core.device import Device, default_device
from ..core.tensor import Tensor
from ..core.verdicts.choice import adapters, see_to_trial, verdict_on
from ..files.formats.modules import needing
from . import check_cases as cases
from .check_cases import CheckCase

FAULTS_SHOWN = 5
MESSAGE_LENGTH = 600
PLEA = "Please paste this report into a bug report."


def run_check(package: Path | None = None) -> None:
    """Check the chosen adapter, or a package on it. Print the report, and exit on a failure."""
    if package:
        _check_package(package)
        return
    # Not `Device()`, which would pass over a GPU that does not open.
    index = choose_adapter(adapters(), None, runtime := choose_runtime(None)) or 0
    see_to_trial(index, runtime, waits=True)
    adapter = adapters()[index]
    print(f"wgpu-ops {__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    print(f"{platform.system()} on {platform.machine()}")
    print(f"{adapter}, driver {adapter.driver}, through {adapter.runtime}")
    if verdict := verdict_on(adapter):
        print(f"Verdict: {_without_folders(str(verdict))}")
    try:
        device, bare = Device(adapter), Device(adapter, features=[])
    except DeviceError as error:
        print(f"It does not open: {_described(error)}")
        sys.exit(f"\nWRONG. {PLEA}")
    print(f"Features: {', '.join(sorted(device.features)) or 'none'}\n")
    groups: dict[str, Iterable[CheckCase]] = {
        "Convolution": cases.convolutions(device, ("float32", "float16", "int8")),
        "Convolution as chosen": cases.chosen_convolutions(device),
        "Pad": cases.pads(device),
        "Scatter": cases.scatters(device),
        "Connected components": cases.components(device),
        "Other layers": cases.layers(device),
        "Windows and resampling": cases.windows(device),
        "NaN and infinity": cases.special_values(device),
        "Rounding": cases.rounding(device),
    }
    if device.features:
        groups["Convolution without features"] = cases.convolutions(bare, ("float16",))
        groups["Scatter without features"] = cases.scatters(bare)
    if "timestamp-query" in device.features:
        groups["Profiler"] = [CheckCase("valid times", lambda: _has_valid_times(device), True)]
    wrong = sum(_report(title, [*group]) for title, group in groups.items())
    try:
        print("", *_timings(device), sep="\n")
    except DeviceError as error:
        print(f"The timings failed: {_described(error)}")
        wrong += 1
    if wrong:
        sys.exit(f"\nWRONG: {wrong}. {PLEA}")
    print("\nAll is right.")


def _check_package(path: Path) -> None:
    """Run a bioimage.io package's own test, and print how each output compares."""
    with needing("A bioimage.io package", "microscopy"):
        from ..bioimageio.testing import outcomes_of

    outcomes = outcomes_of(path, device := default_device())
    print(f"{path} on {device.adapter}", *outcomes, sep="\n")
    if not all(each.is_right for each in outcomes):
        sys.exit("\nWRONG. If `wgpu-ops check` alone is right, the package may be at fault.")
    print("\nAll is right.")


def _report(title: str, group: list[CheckCase]) -> int:
    """Run a group of checks, print its summary, and return the number that failed."""
    faults = [f"  {case.name}: {fault}" for case in group if (fault := fault_of(case))]
    summary = f"{title:<30}{len(group) - len(faults):>3} of {len(group)} right"
    print(summary, *faults[:FAULTS_SHOWN], sep="\n", flush=True)
    return len(faults)


def fault_of(case: CheckCase) -> str | None:
    """Run a check, and return a description of what is wrong, or None if it passes."""
    try:
        actual = np.asarray(case.compute()).astype(np.float64)
    except DeviceError as error:
        return _described(error)
    expected = np.asarray(case.expected, np.float64)
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, not {expected.shape}"
    allowed = case.tolerance * np.abs(expected[np.isfinite(expected)]).max()
    is_wrong = ~np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    if not is_wrong.any():
        return None
    return (
        f"{is_wrong.sum()} of {is_wrong.size} values differ, such as {actual[is_wrong][0]:.7g} "
        f"for {expected[is_wrong][0]:.7g}"
    )


def _described(error: DeviceError) -> str:
    """Return an error's message without the library's advice, and with folder names removed."""
    return _without_folders(without_advice(error))


def _without_folders(text: str) -> str:
    """Shorten a message, and remove the user's folders, which shader compilers name."""
    for folder in Path.cwd(), Path(tempfile.gettempdir()), Path.home():
        text = text.replace(str(folder), "...") if folder.name else text
    # Any other absolute path, whose folders may have spaces.
    text = re.sub(r"(\b[A-Za-z]:|(?<![\w.]))[\\/]([^\\/:\n]+[\\/])+", ".../", text)
    return " ".join(text.split())[:MESSAGE_LENGTH]


def _has_valid_times(device: Device) -> bool:
    with device.profile() as profile:
        next(cases.scatters(device)).compute()
    return all(0 <= step.seconds < 60 for run in profile.operators for step in run.steps)


def _timings(device: Device) -> list[str]:
    timing = importlib.import_module("..benchmarks.timing", __package__)

    def rate(amount: float, action: Callable[[], object]) -> float:
        """Time `action`, and return its rate in billions of `amount`'s unit per second."""
        return float(amount / timing.seconds_per_call(action, device.synchronize) / 1e9)

    batch = 1 if device.adapter.kind == "software" else 32
    lines = []
    for dtype in "float32", "float16":
        src, weights = (
            Tensor.from_numpy(cases.random(*shape).astype(dtype), device=device)
            for shape in [(batch, 56, 56, 64), (3, 3, 64, 64)]
        )
        speed = rate(2 * batch * 56**2 * 9 * 64**2, partial(conv2d, src, weights, padding=1))
        lines.append(f"Convolution in {dtype}: {speed:,.1f} GFLOP/s")
    array = np.ones(2**24, np.float32)
    tensor = Tensor.from_numpy(array, device=device)
    up, down = (rate(array.nbytes, each) for each in (partial(tensor.write, array), tensor.numpy))
    return [*lines, f"Upload: {up:.1f} GB/s. Download: {down:.1f} GB/s"]
