"""`wgpu-ops bench`: times wgpu-ops on the benchmark's workloads, without other libraries."""

import importlib
from collections.abc import Sequence

BENCHMARK_LAYERS = "c[23]_*"


def run_benchmark(names: Sequence[str]) -> None:
    """Time the workloads that match the patterns in `names`, by default the convolutions."""
    benchmark = importlib.import_module("..benchmarks.command", __package__)
    benchmark.run(["--peers", "--only", *(names or [BENCHMARK_LAYERS])])
