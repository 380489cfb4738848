"""`python -m benchmarks`: runs the benchmark, and compares its times with the speed goals."""

from . import goals
from .command import run

if __name__ == "__main__":
    results, scalings = run()
    goals.print_goals(
        [
            *goals.job_goals(results),
            *goals.workload_goals(results),
            *goals.convolution_goals(results),
            *goals.call_goals(results),
            *goals.scaling_goals(scalings),
            *goals.host_goals(),
        ]
    )
