"""The `wgpu-ops` command."""

import argparse
import sys
from collections.abc import Sequence

from wgpu_backend.adapter import choose_adapter
from wgpu_backend.limits import choose_limits

from . import Error, __version__, adapters


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="wgpu-ops", description="GPU operators on WebGPU.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, title="commands")
    info = commands.add_parser("info", help="list the adapters, with their features and limits")
    info.set_defaults(command=print_info)
    try:
        parser.parse_args(arguments).command()
    except Error as error:
        sys.exit(f"wgpu-ops: {error}")


def print_info() -> None:
    found = adapters()
    default = choose_adapter(found, None)
    lines = [f"wgpu-ops {__version__}"]
    for index, adapter in enumerate(found):
        limits = choose_limits(adapter, None).by_name()
        lines += [
            "",
            f"{index}: {adapter}{', the default' if index == default else ''}",
            f"  driver: {adapter.driver}",
            f"  features: {', '.join(sorted(adapter.features)) or 'none'}",
            "  limits:",
            *(f"    {name:<40}{value:>16,}" for name, value in limits.items()),
        ]
    sys.stdout.write("\n".join(lines) + "\n")
