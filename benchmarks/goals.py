"""The speed goals. They are meant for a real GPU."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import host
from .runner import Results, speedup, speedup_of_type
from .scaling import FACTOR, Scaling
from .workloads.conv import CONVOLUTIONS
from .workloads.pad import PADS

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
    "points_ordered": 2.0,
    "rows_ordered": 1.0,
    "hot_ordered": 2.0,
    "points_any": 1.0,
    "rows_any": 1.0,
    "hot_any": 10.0,
    "net_mesh_uint8": 1.5,
    "net_resnet18_1": 0.8,
    "net_resnet18_32": 0.8,
    "net_unet3d": 1.0,
}
ORT_SPEEDUPS = {"net_mesh_int64": 3.0, "net_resnet18_1": 2.0, "net_resnet18_32": 2.0}
# What splitting or growing may cost beyond proportion.
SPARE = 1.15


class Goal(NamedTuple):
    name: str
    measured: float
    bound: float
    is_ceiling: bool = False

    @property
    def is_met(self) -> bool:
        return self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound


def host_goals() -> list[Goal]:
    upload, download = host.transfer_speeds()
    return [
        Goal("Upload, GB/s", upload, 4.5),
        Goal("Download, GB/s", download, 4.5),
        Goal("Host time of run(), µs a dispatch", host.run_microseconds(), 20, is_ceiling=True),
    ]


def workload_goals(results: Results) -> Iterator[Goal]:
    for peer, bounds in ("PyTorch", SPEEDUPS), ("ORT", ORT_SPEEDUPS):
        for name, bound in bounds.items():
            if (ratio := speedup(results, peer, name)) is not None:
                yield Goal(f"{name}, times {peer}'s speed", ratio, bound)

    wide = [layer for layer in CONVOLUTIONS if min(layer.channels, layer.columns) >= 64]
    for dtype, layers, bound in (("float16", CONVOLUTIONS, 1.0), ("int8", wide, 1.5)):
        ratios = {layer.name: speedup_of_type(results, layer.name, dtype) for layer in layers}
        if measured := [(ratio, name) for name, ratio in ratios.items() if ratio is not None]:
            ratio, name = min(measured)
            yield Goal(f"{dtype} at its worst ({name}), times our float32", ratio, bound)

    copy, *pads = PADS
    times = [result.get(copy.name) for result in results.values()]
    fastest_copy = min((time for time in times if isinstance(time, float)), default=None)
    for pad in pads:
        seconds = results["wgpu-ops"].get(pad.name)
        if fastest_copy and isinstance(seconds, float):
            share = (pad.amount / seconds) / (copy.amount / fastest_copy)
            bound = 0.6 if pad.is_channels_last or pad.dtype == "uint8" else 0.8
            yield Goal(f"{pad.name}, share of the fastest copy's bandwidth", share, bound)


def scaling_goals(scalings: Sequence[Scaling]) -> Iterator[Goal]:
    for title, attribute, bound in (
        (f"Time at {FACTOR}× the size", "time_growth", SPARE * FACTOR),
        (f"Memory at {FACTOR}× the size", "memory_growth", SPARE * FACTOR),
        ("Time of a split plan", "split_cost", SPARE),
    ):
        ratios = [(getattr(each, attribute), each.name) for each in scalings]
        if measured := [(ratio, name) for ratio, name in ratios if ratio is not None]:
            ratio, name = max(measured)
            yield Goal(f"{title}, at its worst ({name})", ratio, bound, is_ceiling=True)
