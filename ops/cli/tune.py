"""`wgpu-ops tune`: runs a script inside `tune()`."""

import logging
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from ..conv.tuning.tuner import tune
from .bench import run_benchmark


def run_tuner(script: str | None, arguments: Sequence[str]) -> None:
    """Tune the convolutions of a script run with `arguments`, or by default of the benchmark."""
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
