"""`wgpu-ops bench`: our column of the benchmark."""

import importlib
from collections.abc import Sequence

BENCHMARK_LAYERS = "c[23]_*"


def run_benchmark(names: Sequence[str]) -> None:
    benchmark = importlib.import_module("..benchmarks.command", __package__)
    benchmark.run(["--peers", "--only", *(names or [BENCHMARK_LAYERS])])
