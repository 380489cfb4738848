"""Times the trial's kernels, and draws the verdict from their times."""

import statistics
from collections.abc import Mapping, Sequence

from ..conv.planning.kernel import Kernel, tile_of
from ..conv.tuning.choose import is_heavy
from ..conv.tuning.costs import microseconds
from ..core.plan import Slowness
from ..core.verdicts.verdict import Verdict
from .layers import Entry, layer

# An idle GPU lowers its clock, and raises it only under load, so the kernels take turns.
ROUNDS = 5
BATCH_SECONDS = 0.004
# If a kernel's median time is this many times its best, other work is probably sharing the GPU.
MOST_SPREAD = 1.3
# A smaller gain is not worth another runtime, or a narrower type.
LEAST_GAIN = 1.1
# The cost model is about this far off on the GPU that it was fitted to.
MODEL_ERROR = 1.5


def timed(entries: Mapping[str, Entry]) -> dict[str, list[float]]:
    """Return the seconds of each kernel in each round, by its entry's name and its role."""
    timers = {
        f"{name} {role}": entry.operands.timer(program, BATCH_SECONDS)
        for name, entry in entries.items()
        for role, program in entry.programs.items()
    }
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {name: [each[name] for each in rounds] for name in timers}


def judged(
    rounds: Mapping[str, Sequence[float]], kernels: Mapping[str, Kernel], units_take_float32: bool
) -> Verdict:
    """Return the verdict of a race.

    Args:
        rounds: The seconds of "float32 chosen", of "float16" with "light", "heavy" and "chosen",
            and of any "matrix" kernels, which run in float16.
        kernels: The kernel behind each of those names.
        units_take_float32: Whether the matrix units speed float32 up just as they do float16.
    """
    best = {name: min(times) for name, times in rounds.items()}

    # Each kernel's time, as a multiple of what the cost model expects.
    paces = {name: t / microseconds(kernels[name], layer("float16")) for name, t in best.items()}

    def slowness(prefix: str, heavy: bool, expected: float = 1) -> float:
        """Return the factor for a kind of tile, or 1 if the model is right about it or none ran."""
        names = [n for n in best if n.startswith(prefix) and is_heavy(tile_of(kernels[n])) == heavy]
        mean = statistics.geometric_mean([paces[name] for name in names]) if names else None
        factor = mean / paces["float16 light"] / expected if mean else 1
        return 1.0 if 1 / MODEL_ERROR <= factor <= MODEL_ERROR else float(f"{factor:.2g}")

    on_units = min((t for name, t in best.items() if name.startswith("matrix")), default=None)
    tiled = min(best["float16 light"], best.get("float16 heavy", best["float16 light"]))
    wins_plain = LEAST_GAIN * best["float16 chosen"] < best["float32 chosen"]
    beats_float32 = on_units is not None and LEAST_GAIN * on_units < best["float32 chosen"]
    return Verdict(
        has_units=on_units is not None,
        units_win=on_units is not None and LEAST_GAIN * on_units < tiled,
        float16_wins_plain=wins_plain,
        float16_wins_on_units=wins_plain or (beats_float32 and not units_take_float32),
        slowness=Slowness(
            heavy_plain=slowness("float16 heavy", heavy=True),
            matrix=(matrix := slowness("matrix", heavy=False)),
            heavy_matrix=slowness("matrix", heavy=True, expected=matrix),
        ),
        is_provisional=any(statistics.median(t) > MOST_SPREAD * min(t) for t in rounds.values()),
        microseconds={f"{name}: {kernels[name]}": round(t * 1e6, 1) for name, t in best.items()},
    )
