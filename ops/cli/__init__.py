"""The `wgpu-ops` command."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from wgpu_backend.adapter import ADAPTER_VARIABLE, choose_adapter
from wgpu_backend.discovery import adapters, choose_runtime
from wgpu_backend.errors import Error

from .. import __version__
from ..core.vocabulary import Flags, using_vocabulary
from ..files.claims import DEFAULT_MAX_GIB
from . import nnunet_predict, run, segment, totalsegmentator
from .bench import run_benchmark
from .check import run_check
from .info import print_info
from .series import print_series
from .shims import write_shims
from .tune import run_tuner


class _Ended(KeyboardInterrupt):
    """An interrupt by SIGTERM or SIGHUP. Its argument is the signal's number."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `wgpu-ops` command with `arguments`, which default to those of the process."""
    # Under pythonw, and in a frozen program without a console, both streams are None.
    with redirect_stdout(sys.stdout or io.StringIO()), redirect_stderr(sys.stderr or io.StringIO()):
        _run_command(sys.argv[1:] if arguments is None else arguments)


def parser(
    kind: type[argparse.ArgumentParser] = argparse.ArgumentParser,
) -> argparse.ArgumentParser:
    """Return the parser of the command line, as an instance of `kind`."""
    whole = kind(prog="wgpu-ops", description="GPU operators on WebGPU.")
    whole.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = whole.add_subparsers(required=True, title="commands")
    info = commands.add_parser("info", help="list the adapters, with their features and limits")
    info.set_defaults(command=print_info)
    check = commands.add_parser("check", help="test the adapter against NumPy, and print a report")
    check.add_argument(
        "package", nargs="?", type=Path, help="a bioimage.io package, whose own test runs instead"
    )
    check.set_defaults(command=run_check)
    bench = commands.add_parser("bench", help="check and time the benchmark's workloads")
    bench.add_argument(
        "names", nargs="*", metavar="NAME", help="workloads, such as c2_56 or 'pad*'"
    )
    bench.set_defaults(command=run_benchmark)
    tuner = commands.add_parser("tune", help="find the fastest kernels for a script's layers")
    tuner.add_argument("script", nargs="?", help="by default, the benchmark's layers are tuned")
    tuner.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's arguments")
    tuner.set_defaults(command=run_tuner)
    series = commands.add_parser("series", help="list the series of DICOM, a TIFF or an OME-Zarr")
    series.add_argument("path", type=Path, metavar="EXPORT", help="a folder, zip, DICOMDIR or file")
    series.add_argument(
        "--max-gib",
        type=float,
        default=DEFAULT_MAX_GIB,
        metavar="N",
        help="refuse a zip of more GiB",
    )
    series.set_defaults(command=print_series)
    run.declare(
        runner := commands.add_parser("run", help="run an ONNX model or a bioimage.io package")
    )
    segment.declare(segmenter := commands.add_parser("segment", help="run a trained nnU-Net"))
    total = commands.add_parser("totalsegmentator", help="take the place of TotalSegmentator")
    totalsegmentator.declare(total)
    predictor = commands.add_parser("nnunet-predict", help="take the place of nnUNetv2_predict")
    nnunet_predict.declare(predictor)
    shims = commands.add_parser("shims", help="write TotalSegmentator and nnUNetv2_predict")
    shims.add_argument("folder", type=Path, metavar="FOLDER", help="where the executables go")
    shims.add_argument("--overwrite", action="store_true", help="replace the programs' own")
    shims.set_defaults(command=write_shims)
    for command in check, bench, tuner, runner, segmenter, total, predictor:
        command.add_argument("--adapter", help="the GPU: its number in `info`, or part of its name")
    return whole


def parse(
    arguments: Sequence[str], kind: type[argparse.ArgumentParser] = argparse.ArgumentParser
) -> dict[str, Any]:
    """Return a command line's options by name. "command" is the function that takes the others."""
    return vars(parser(kind).parse_args(run.with_negatives_joined(arguments)))


def _run_command(arguments: Sequence[str]) -> None:
    options = parse(arguments)
    is_a_job = (
        "inputs" in options or "package" in options
    )  # The script that `tune` runs has keywords.
    try:
        if adapter := options.pop("adapter", None):
            os.environ[ADAPTER_VARIABLE] = adapter  # so that a tuned script's devices follow it too
            choose_adapter(adapters(), None, choose_runtime(None))  # which refuses a wrong one now
        vocabulary = using_vocabulary(Flags()) if is_a_job else nullcontext()
        tuning = nullcontext() if options["command"] is run_tuner else _in_a_hurry(arguments)
        with _ending_cleanly(), tuning, vocabulary:
            options.pop("command")(**options)
    except Error as error:
        sys.exit(f"wgpu-ops: {error}")
    except MemoryError as error:
        sys.exit(f"wgpu-ops: there is not enough memory. {error}")
    except BrokenPipeError:  # as in `wgpu-ops check | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes again
        sys.exit(1)
    except KeyboardInterrupt as interrupt:
        print("wgpu-ops: interrupted.", file=sys.stderr)
        number = interrupt.args[0] if isinstance(interrupt, _Ended) else signal.SIGINT
        sys.exit(128 + number)  # as shells report a signal


def _import_nibabel_alone() -> None:
    """Import nibabel without pydicom, which takes 0.2 s and only parses NIfTI's extensions."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]  # Its import then fails.
        try:
            with suppress(ImportError):  # The reader says what to install.
                import nibabel  # noqa: F401
        finally:
            del sys.modules["pydicom"]


@contextmanager
def _in_a_hurry(arguments: Sequence[str]) -> Iterator[None]:
    """Tune the interpreter for a short process, in which threads read while others import."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    # A thread that decompresses needs the GIL after each chunk, and would wait 5 ms for it.
    sys.setswitchinterval(2e-4)
    # The garbage collector need not search the modules again and again, or anything at exit.
    gc.freeze()
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        if any(".nii" in each for each in arguments):
            _import_nibabel_alone()
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind as Ctrl-C does, which removes any draft."""

    def interrupt(number: int, _: object) -> None:
        raise _Ended(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays ignored.
    numbers = [each for each in numbers if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
