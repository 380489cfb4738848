"""The speed goals. They are meant for a real GPU, and are not installed with the package."""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from .. import host
from ..contenders import DAWN, FAST, MONAI, NNUNET, OURS, TOTALSEGMENTATOR
from ..report import print_table
from ..runner import Results, speedup, speedup_of_type
from ..scaling import FACTOR, Scaling
from ..workloads.base import Workload
from ..workloads.call_table import CALLS
from ..workloads.components import CT_COMPONENTS
from ..workloads.conv import CONVOLUTIONS, NEIGHBOURS, SMALL_VOLUME, Conv
from ..workloads.jobs import COLD, FILTER, LARGE_SCAN, LONG_SCAN, SCAN, WARM
from ..workloads.microscopy import NUCLEI
from ..workloads.networks import COMPILED, QUANTIZED
from ..workloads.pad import PADS
from ..workloads.segmentation import CT, MIRRORED_CT
from ..workloads.totalsegmentator import FAST_TOTAL, MASKS, ORGANS_IN_ONE, TOTAL

# How many times faster than PyTorch.
SPEEDUPS = {
    "c2_56": 1.0,
    "c3_64": 0.95,
    "c3_mesh": 4.0,
    "c2_depth": 0.9,
    "t3_kernel2": 1.0,
    "t3_kernel3": 1.0,
    "pad_constant": 1.6,
    "pad_reflect": 1.6,
    "points_ordered": 4.0,
    "rows_ordered": 1.0,
    "hot_ordered": 5.0,
    "points_any": 1.0,
    "rows_any": 1.0,
    "hot_any": 10.0,
    "net_mesh_uint8": 1.5,
    "net_resnet18_1": 0.8,
    "net_resnet18_32": 0.8,
    "net_unet3d": 1.0,
    "net_vit": 1.0,
    "new_sizes": 0.4,
    "linear_4096": 0.9,
    "linear_4096_float16": 0.5,
    "attention_float16": 0.4,
}
ORT_SPEEDUPS = {"net_mesh_int64": 3.0, "net_resnet18_1": 2.0, "net_resnet18_32": 2.0}
# Against PyTorch as it is really run: the workload, our column, the peer's, and how many times.
REAL_SPEEDUPS = [
    (SCAN.name, OURS.title, "autocast", 1.0),
    ("net_nnunet", OURS.title, "TF32", 1.6),
    ("net_nnunet", DAWN.title, "compiled_half", 1.1),
    ("net_nnunet2d", OURS.title, "TF32", 1.1),
    ("net_vit", DAWN.title, "half", 0.7),
    ("net_resnet50", DAWN.title, "half", 1.0),
    ("net_efficientnet", OURS.title, "TF32", 1.0),
    ("net_swinunetr", OURS.title, "TF32", 1.3),
]
PORTABLE_PEERS = ("ORT", "ncnn", "tinygrad")
WIDE = [layer for layer in CONVOLUTIONS if min(layer.channels, layer.columns) >= 64]
# c2_depth is bound by memory, and c2_single by the cost of a dispatch.
FOR_MATRIX_UNITS = [layer for layer in WIDE if layer.name not in ("c2_depth", "c2_single")]
# What splitting or growing may cost beyond proportion.
SPARE = 1.15
# The relative noise in a time, and in the sampled memory of a process.
NOISE = 0.02

# Maps a workload's name to a speedup, or to None unless both sides have a time.
Ratio = Callable[[str], float | None]


class Goal(NamedTuple):
    """A measured figure and its bound, which is a minimum unless `is_ceiling`."""

    name: str
    measured: float
    bound: float
    is_ceiling: bool = False

    @property
    def is_met(self) -> bool:
        """Whether the measured figure is within its bound."""
        return self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound


def host_goals() -> list[Goal]:
    """Measure transfer speeds and the host's overheads, and return their goals."""
    upload, download = host.transfer_speeds()
    return [
        Goal("Upload, GB/s", upload, 4.5),
        Goal("Download, GB/s", download, 4.5),
        Goal("Host time of run(), µs a dispatch", host.run_microseconds(), 20, is_ceiling=True),
        Goal("First call of a new layer, s", host.first_call_seconds(), 0.5, is_ceiling=True),
        Goal("A small conv2d, array to array, ms", host.call_milliseconds(), 0.6, is_ceiling=True),
    ]


def workload_goals(results: Results) -> Iterator[Goal]:
    """Yield the goals for single workloads: speedups over peers, narrow types, and bandwidth."""
    for name, ours, peer, bound in REAL_SPEEDUPS:
        if (ratio := speedup(results, peer, name, ours)) is not None:
            yield Goal(f"{name}, {ours} over PyTorch's {peer}", ratio, bound)
    for peer, bounds in ("PyTorch", SPEEDUPS), ("ORT", ORT_SPEEDUPS):
        for name, bound in bounds.items():
            if (ratio := speedup(results, peer, name)) is not None:
                yield Goal(f"{name}, times {peer}'s speed", ratio, bound)

    for dtype, layers, bound in (("float16", CONVOLUTIONS, 1.0), ("int8", WIDE, 1.5)):
        ratios = {layer.name: speedup_of_type(results, layer.name, dtype) for layer in layers}
        if measured := [(ratio, name) for name, ratio in ratios.items() if ratio is not None]:
            ratio, name = min(measured)
            yield Goal(f"{dtype} at its worst ({name}), times our float32", ratio, bound)

    for name in "points", "rows", "hot":
        if ratio := speedup(results, "defaults", f"{name}_ordered", "defaults", f"{name}_any"):
            yield Goal(f"{name}_any without float atomics, times {name}_ordered", ratio, 1 - NOISE)

    copy, *pads = PADS
    times = [result.get(copy.name) for result in results.values()]
    fastest_copy = min((time for time in times if isinstance(time, float)), default=None)
    for pad in pads:
        seconds = results["wgpu-ops"].get(pad.name)
        if fastest_copy and isinstance(seconds, float):
            share = (pad.amount / seconds) / (copy.amount / fastest_copy)
            bound = 0.6 if pad.is_channels_last or pad.dtype == "uint8" else 0.8
            yield Goal(f"{pad.name}, share of the fastest copy's bandwidth", share, bound)


def job_goals(results: Results) -> Iterator[Goal]:
    """Yield the goals for whole jobs: their time, memory and agreement with other libraries."""
    ours = results[OURS.title]

    def seconds(workload: Workload) -> float | None:
        return time if isinstance(time := ours.get(workload.name), float) else None

    def figure(
        workload: Workload, name: str, factor: float = 1, of: str = OURS.title
    ) -> float | None:
        value = getattr(results.get(of, {}).get(workload.name), "figures", {}).get(name)
        return None if value is None else float(value * factor)

    def growth(measure: Callable[[Workload], float | None]) -> float | None:
        short, long = measure(LARGE_SCAN), measure(LONG_SCAN)
        return long / short if short and long else None

    def in_all(workload: Workload) -> float | None:
        return (figure(workload, "device_bytes") or 0) + (figure(workload, "host_bytes") or 0)

    def beside(workload: Workload) -> float | None:
        return speedup(results, TOTALSEGMENTATOR.title, workload.name)

    def over(workload: Workload, name: str) -> float | None:
        own, other = seconds(workload), figure(workload, name)
        return own / other if own and other else None

    first, second = figure(MIRRORED_CT, "first_run"), seconds(MIRRORED_CT)
    first_over_second = first / second if first and second else None
    mirrored_speedup = speedup(results, NNUNET.title, MIRRORED_CT.name)
    masks_over_ml = speedup(results, OURS.title, MASKS.name, on=ORGANS_IN_ONE.name)
    not_monais, not_nnunets = (
        None if share is None else (1 - share) * 1e6
        for share in (figure(SCAN, "agreement"), figure(CT, "strict_agreement", of=NNUNET.title))
    )
    for name, measured, bound, is_ceiling in (
        ("scan, the network's share of the time", figure(SCAN, "share"), 0.85, False),
        ("scan, labels in a million that are not MONAI's", not_monais, 100, True),
        ("scan_large, GiB on the device", figure(LARGE_SCAN, "device_bytes", 2**-30), 8, True),
        ("scan_large, GiB on the host", figure(LARGE_SCAN, "host_bytes", 2**-30), 1, True),
        ("scan_long, times scan_large's time", growth(seconds), 11, True),
        ("scan_long, times scan_large's memory", growth(in_all), 1 + NOISE, True),
        ("ct, times nnU-Net's speed", speedup(results, NNUNET.title, CT.name), 20, False),
        ("ct, labels in a million that are not nnU-Net's", not_nnunets, 1000, True),
        ("ct, GiB on the host", figure(CT, "host_bytes", 2**-30), 2, True),
        ("ct, GiB on the card", figure(CT, "device_bytes", 2**-30), 8, True),
        ("ct_mirrored, times nnU-Net's speed", mirrored_speedup, 28, False),
        ("ct_mirrored, its first run over its second", first_over_second, 1.5, True),
        ("total, times TotalSegmentator's speed", beside(TOTAL), 25, False),
        ("total_fast, times TotalSegmentator's speed", beside(FAST_TOTAL), 12, False),
        ("total_masks, times the time of --ml", masks_over_ml, 1.5, True),
        ("total, GiB on the host", figure(TOTAL, "host_bytes", 2**-30), 2, True),
        ("total, GiB on the card", figure(TOTAL, "device_bytes", 2**-30), 4, True),
        ("nuclei, times MONAI's speed", speedup(results, MONAI.title, NUCLEI.name), 5, False),
        ("torch_nnunet, times a Model's time", over(COMPILED, "model_seconds"), 1.15, True),
        ("torch_nnunet, times the CPU's speed", speedup(results, "CPU", COMPILED.name), 40, False),
        ("int8_resnet50, times float32's time", over(QUANTIZED, "float32_seconds"), 1 / 1.6, True),
        ("start_cold, s", seconds(COLD), 3.5, True),
        ("start_warm, s", seconds(WARM), 2, True),
        ("correlate, times CuPy's speed", speedup(results, "CuPy", FILTER.name), 1.5, False),
        *(
            (f"{each.name}, times CuPy's speed", speedup(results, "CuPy", each.name), 1, False)
            for each in CT_COMPONENTS
        ),
    ):
        if measured is not None:
            yield Goal(name, measured, bound, is_ceiling)


def convolution_goals(results: Results) -> Iterator[Goal]:
    """Yield the goals for the geometric mean and the worst case over sets of convolutions.

    A mean is given only if all its layers were measured. A worst case covers those that were.
    """

    def against(*peers: str, of: str = FAST.title) -> Ratio:
        def ratio(name: str) -> float | None:
            return min(filter(None, (speedup(results, p, name, of) for p in peers)), default=None)

        return ratio

    def float16(of: str, peer: str = "PyTorch", suffix: str = "") -> Ratio:
        return lambda name: speedup(results, peer, name + suffix, of, f"{name}_float16")

    direct, fast = against("PyTorch", of=OURS.title), against("PyTorch")
    portable, volumes = against(*PORTABLE_PEERS), [c for c in CONVOLUTIONS if c.rank == 3]
    for title, ratio, layers, bound in (
        ("float32, times cuDNN's", direct, CONVOLUTIONS, 1.4),
        ("float16, times cuDNN's float32", float16(OURS.title), CONVOLUTIONS, 1.2),
        ("Dawn's float16, times cuDNN's float32", float16(DAWN.title), CONVOLUTIONS, 5),
        (
            "Dawn's float16 on wide layers, share of cuDNN's float16",
            float16(DAWN.title, suffix="_float16"),
            FOR_MATRIX_UNITS,
            0.4,
        ),
        ("fast_math, times cuDNN's float32", fast, CONVOLUTIONS, 2.3),
        ("Neighbours in float32, times cuDNN's", direct, NEIGHBOURS, 1.1),
        ("3D with fast_math, times the best portable peer", portable, volumes, 4),
    ):
        if len(ratios := _ratios(ratio, layers)) == len(layers):
            yield Goal(f"{title}, geometric mean", geometric_mean(ratios.values()), bound)
    for title, ratio, layers, bound in (
        ("fast_math, times cuDNN's float32", fast, CONVOLUTIONS, 0.9),
        ("fast_math, times the best portable peer", portable, [*CONVOLUTIONS, SMALL_VOLUME], 1),
        ("Dawn's float16, times ncnn's", float16(DAWN.title, "ncnn", "_float16"), CONVOLUTIONS, 1),
        (
            "Default limits, share of our best",
            against(FAST.title, of="defaults"),
            CONVOLUTIONS,
            0.8,
        ),
        ("Built-in rule, share of the tuned speed", against("tuned"), CONVOLUTIONS, 1 / SPARE),
    ):
        if ratios := _ratios(ratio, layers):
            name = min(ratios, key=ratios.__getitem__)
            yield Goal(f"{title}, at its worst ({name})", ratios[name], bound)


def _ratios(ratio: Ratio, layers: Sequence[Conv]) -> dict[str, float]:
    return {layer.name: value for layer in layers if (value := ratio(layer.name))}


def call_goals(results: Results) -> Iterator[Goal]:
    """Yield the goals for single calls on Tensors, over those that were timed beside PyTorch."""
    large, small = (
        {
            call: ratio
            for call in CALLS
            if call.size == size and not call.is_on_host
            if (ratio := speedup(results, "PyTorch", call.name))
        }
        for size in ("large", "small")
    )
    for size, ratios, bound in ("large", large, 1.6), ("small", small, 0.4):
        if ratios:
            title = f"{len(ratios)} {size} calls, times PyTorch's speed, geometric mean"
            yield Goal(title, geometric_mean(ratios.values()), bound)
    # Attention in float16 has a goal of its own.
    if held := [c for c in large if c.dtype == "float32" or "attention" not in c.name.lower()]:
        worst = min(held, key=large.__getitem__)
        yield Goal(f"The worst large call ({worst.name})", large[worst], 0.8)


def scaling_goals(scalings: Sequence[Scaling]) -> Iterator[Goal]:
    """Yield the goals for the worst growth in time and memory, and the worst cost of splitting."""
    for title, attribute, bound in (
        (f"Time at {FACTOR}× the size", "time_growth", SPARE * FACTOR),
        (f"Memory at {FACTOR}× the size", "memory_growth", SPARE * FACTOR),
        ("Time of a split plan", "split_cost", SPARE),
    ):
        ratios = [(getattr(each, attribute), each.name) for each in scalings]
        if measured := [(ratio, name) for ratio, name in ratios if ratio is not None]:
            ratio, name = max(measured)
            yield Goal(f"{title}, at its worst ({name})", ratio, bound, is_ceiling=True)


def print_goals(goals: Sequence[Goal]) -> None:
    """Print a table of the goals, and whether each is met."""
    rows = [
        [
            goal.name,
            f"{goal.measured:.2f}",
            f"at {'most' if goal.is_ceiling else 'least'} {goal.bound:.3g}",
            "met" if goal.is_met else "MISSED",
        ]
        for goal in goals
    ]
    print_table(["Goal on a GPU", "Measured", "Goal", ""], rows)
