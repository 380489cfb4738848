"""The tuner, which chooses a convolution's kernel by timing the likely candidates."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from wgpu_backend.adapter import Adapter

from ...core.device import Device
from ...core.program import IS_TUNING, Program
from ...core.verdicts.choice import as_wgpu_sees
from ..planning.kernel import Kernel
from ..planning.phases import phases
from ..problem import ConvProblem
from .choose import candidates, kernels_by_name
from .trial import Trial
from .winners import Winners, logger

# Stands for the built-in rule, which picks a kernel for each phase of a transposed convolution.
BUILT_IN = "built-in"
# A smaller gain may be noise.
LEAST_GAIN = 1.03
# An idle GPU lowers its clock, and raises it only under load, so the kernels take turns.
ROUNDS = 3

# Compiles the problem for a kernel, or for the built-in rule.
Compile = Callable[[Kernel | None], Program]

_winners: weakref.WeakKeyDictionary[Device, list[Winners]] = weakref.WeakKeyDictionary()


@contextmanager
def tune() -> Iterator[None]:
    """Tune each new convolution that this thread configures or calls inside a `with` block.

    The tuner times the likely kernels, rejects any whose result differs from a plain kernel's, and
    keeps the fastest if it beats the built-in choice by 3% or more. This takes seconds for each
    convolution. The winners are saved in the user's cache folder. From then on every process of
    this user applies them to the same layer, adapter and driver, even outside such a block.

    The candidates are the ten kernels that the built-in rule ranks first, and the other families
    that suit the layer. Tuning needs memory for a second set of the layer's tensors, and logs its
    times to the logger "wgpu_ops" at level INFO. A winner applies to layers of the same types,
    sizes, stride, dilation, groups and `fast_math`, under the same limits and features. An operator
    that is already configured keeps its kernel.

    The winners are in `tuning-<adapter>.json`, with another file for Dawn. It holds a `version`
    (1), the `adapter` and `driver` as `wgpu-ops info` prints them, and `winners`, which gives each
    layer the name of a kernel and its tile, or "built-in". Several processes may tune at once: each
    adds its winners under a lock, and replaces the file in one step. A file that is damaged, or is
    of another version or driver, is ignored with a warning, and the next tuning renames it to
    `.old`. Where Dawn has become the default, wgpu's winners still apply to each layer until it
    is tuned again.

    Returns:
        A context manager, which yields None.
    """
    token = IS_TUNING.set(True)
    try:
        yield
    finally:
        IS_TUNING.reset(token)


class Winner(NamedTuple):
    """The outcome of tuning a layer. Its kernel is None if the built-in rule's choice won."""

    kernel: Kernel | None


def winner_for(problem: ConvProblem, device: Device, compile_with: Compile) -> Winner | None:
    """Return the outcome of tuning a convolution, or None if it has not been tuned.

    Inside `tune()`, a convolution without a saved winner is tuned first. Call this under the
    device's lock.
    """
    if device not in _winners:
        _winners[device] = [*map(Winners, _adapters_of(device))]
    is_tuning = IS_TUNING.get()
    # Tuning passes over wgpu's winners, which never raced the matrix units.
    files = _winners[device][: 1 if is_tuning else None]
    if not (is_tuning or any(each.kernels for each in files)) or problem.dst.nbytes == 0:
        return None
    key = key_of(problem, device)
    winners = next((each for each in files if key in each.kernels), files[0])
    known = kernels_by_name(device._target.matrix_shape)
    if winners.kernels.get(key, BUILT_IN) not in (BUILT_IN, *known):
        unknown = winners.kernels.pop(key)
        logger.warning("wgpu-ops ignores the unknown kernel %s in %s.", unknown, winners.path)
    if key not in winners.kernels and is_tuning:
        winners.add(key, _fastest(problem, device, compile_with))
        device._calls.discard(lambda _: True)
    return Winner(known.get(winners.kernels[key])) if key in winners.kernels else None


def _adapters_of(device: Device) -> list[Adapter]:
    """Return a device's adapter, and then wgpu's if the trial has put Dawn in its place."""
    is_in_place = device.adapter.runtime == "dawn" and device._verdict.units_win
    replaced = as_wgpu_sees(device.adapter) if is_in_place else None
    return [device.adapter, *([replaced] if replaced else [])]


def key_of(problem: ConvProblem, device: Device) -> str:
    """Return a convolution's key in tuning files: everything that affects the fastest kernel.

    Saved files depend on this exact format.
    """
    sizes = {
        "src": (problem.batch, *problem.src_size, problem.groups * problem.channels),
        "dst": (*problem.outputs, problem.groups * problem.columns),
        "kernel": problem.kernel,
        "stride": problem.stride,
        "dilation": problem.dilation,
        "groups": (problem.groups,),
    }
    flags = {
        "transposed": problem.is_transposed,
        "channels-first": problem.channels_first,
        "fast-math": problem.fast_math,
    }
    words = [
        f"{problem.src.dtype}>{problem.dst.dtype}",
        *(f"{name}={'x'.join(map(str, numbers))}" for name, numbers in sizes.items()),
        *(word for word, is_set in flags.items() if is_set),
        *(f"{name.replace('_', '-')}={value}" for name, value in sorted(device._settings.limits)),
        *(f"no-{name}" for name in sorted(device.adapter.features - device.features)),
    ]
    return " ".join(words)


def _fastest(problem: ConvProblem, device: Device, compile_with: Compile) -> str:
    """Time the candidates that give the right result, and return the winner's name."""
    key, trial, target = key_of(problem, device), Trial(problem, device), device._target
    longest_phase = max(phases(problem, target.limits), key=lambda phase: phase.kernel)
    plain, *others = candidates(longest_phase, target)
    expected = trial.result_of(compile_with(plain))
    programs = {}
    for kernel in (None, plain, *others):
        name, program = str(kernel or BUILT_IN), compile_with(kernel)
        if trial.agrees(trial.result_of(program), expected):
            programs[name] = program
        else:
            logger.warning("wgpu-ops rejects the kernel %s for %s: its answer differs.", name, key)
    times = dict.fromkeys(programs, math.inf)
    for _ in range(ROUNDS):
        times = {name: min(times[name], trial.seconds_of(each)) for name, each in programs.items()}
    winner = min(times, key=lambda name: times[name] / (LEAST_GAIN if name == BUILT_IN else 1))
    listing = ", ".join(f"{name} {seconds * 1e3:.3g}" for name, seconds in times.items())
    logger.info("Tuned %s: %s wins. Milliseconds: %s", key, winner, listing)
    return winner
