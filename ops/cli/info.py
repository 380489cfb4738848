"""`wgpu-ops info`: lists the adapters."""

import sys

from wgpu_backend.adapter import Adapter, choose_adapter
from wgpu_backend.discovery import choose_runtime
from wgpu_backend.errors import DeviceError
from wgpu_backend.limits import choose_limits

from .. import __version__
from ..core.verdicts.choice import adapters, as_wgpu_sees, verdict_on
from ..core.verdicts.verdict import VerdictFile


def print_info() -> None:
    """Print each adapter with its driver, verdict, features and limits, and mark the default."""
    found = adapters()
    try:
        default, complaint = choose_adapter(found, None, choose_runtime(None)) or 0, None
    except DeviceError as error:
        if not found:
            raise
        default, complaint = -1, error  # Raised after the list, which helps to fix it.
    lines = [f"wgpu-ops {__version__}"]
    for index, adapter in enumerate(found):
        limits = choose_limits(adapter, None).by_name()
        lines += [
            "",
            f"{index}: {adapter}{', the default' if index == default else ''}",
            f"  runtime: {adapter.runtime}",
            f"  driver: {adapter.driver}",
            *_verdict_lines(adapter),
            f"  features: {', '.join(sorted(adapter.features)) or 'none'}",
            "  limits:",
            *(f"    {name:<40}{value:>16,}" for name, value in limits.items()),
        ]
    sys.stdout.write("\n".join(lines) + "\n")
    if complaint:
        raise complaint


def _verdict_lines(adapter: Adapter) -> list[str]:
    if (own := as_wgpu_sees(adapter)) is None:
        return []
    if (verdict := verdict_on(adapter)) is None:
        return ["  verdict: none yet; `wgpu-ops check` runs the trial"]
    return [
        f"  verdict: {verdict}",
        f"    to run the trial again, delete {VerdictFile.of(own).path}",
    ]
