"""The `wgpu-ops` command."""

import argparse
import importlib
import logging
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from wgpu_backend.adapter import choose_adapter
from wgpu_backend.limits import choose_limits
from wgpu_backend.manager import choose_runtime

from . import Error, __version__, adapters, tune
from .model import command

BENCHMARK_LAYERS = "c[23]_*"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="wgpu-ops", description="GPU operators on WebGPU.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, title="commands")
    info = commands.add_parser("info", help="list the adapters, with their features and limits")
    info.set_defaults(command=print_info)
    bench = commands.add_parser("bench", help="check and time the benchmark's workloads")
    bench.add_argument("names", nargs="*", metavar="NAME", help="such as c2_56 or 'pad*'")
    bench.set_defaults(command=run_benchmark)
    tuner = commands.add_parser("tune", help="find the fastest kernels for a script's layers")
    tuner.add_argument("script", nargs="?", help="by default, the benchmark's layers are tuned")
    tuner.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    tuner.set_defaults(command=run_tuner)
    command.declare(commands.add_parser("run", help="run an ONNX model on a file"))
    options = vars(
        parser.parse_args(command.joined(sys.argv[1:] if arguments is None else arguments))
    )
    try:
        options.pop("command")(**options)
    except Error as error:
        sys.exit(f"wgpu-ops: {error}")


def run_benchmark(names: Sequence[str]) -> None:
    benchmark = importlib.import_module(".benchmarks.__main__", __package__)
    benchmark.main(["--peers", "--only", *(names or [BENCHMARK_LAYERS])])


def run_tuner(script: str | None, arguments: Sequence[str]) -> None:
    if script is not None and not Path(script).is_file():
        sys.exit(f"wgpu-ops: there is no script {script}.")
    logger = logging.getLogger("wgpu_ops")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    with tune():
        if script is None:
            run_benchmark([])
        else:
            # As if Python had been given the script.
            sys.argv = [script, *arguments]
            sys.path.insert(0, str(Path(script).resolve().parent))
            runpy.run_path(script, run_name="__main__")


def print_info() -> None:
    found = adapters()
    default = choose_adapter(found, None, choose_runtime(None))
    lines = [f"wgpu-ops {__version__}"]
    for index, adapter in enumerate(found):
        limits = choose_limits(adapter, None).by_name()
        lines += [
            "",
            f"{index}: {adapter}{', the default' if index == default else ''}",
            f"  runtime: {adapter.runtime}",
            f"  driver: {adapter.driver}",
            f"  features: {', '.join(sorted(adapter.features)) or 'none'}",
            "  limits:",
            *(f"    {name:<40}{value:>16,}" for name, value in limits.items()),
        ]
    sys.stdout.write("\n".join(lines) + "\n")
