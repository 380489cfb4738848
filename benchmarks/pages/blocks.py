"""The tables and sentences that the pages take from saved runs, each named after its marker."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from ..contenders import DAWN, FAST, OURS
from ..goals import FOR_MATRIX_UNITS
from ..workloads.conv import CONVOLUTIONS, Conv
from ..workloads.pad import PADS
from ..workloads.scatter import SCATTERS
from .saved import NETWORKS, RIVALS, SavedRuns, three_digits

PAD_NAMES = [pad.name for pad in PADS if pad.margin]


def headlines(runs: SavedRuns) -> str:
    """Return the README's table, which compares each network with its fastest peer."""
    ours, nnunet = runs.entries[OURS.title, "ct"], runs.entries["nnU-Net", "ct"]
    ct_times = (
        f"**{ours['seconds']:.1f} s**, {ours['host_bytes'] / 2**30:.1f} GiB of RAM",
        f"nnU-Net: {_span(nnunet['seconds_range'])} s, {nnunet['host_gib']:.0f} GiB",
    )
    job = "A 512 × 512 × 300 CT through one fold of an nnU-Net without mirroring, file to file"
    rows = [[job, *ct_times, "", ""]]
    for name, job in (
        ("net_nnunet", "Its 3D U-Net on 128³"),
        ("scan", "That U-Net in windows over 420 × 256 × 256, from array to labels"),
        ("net_nnunet2d", "nnU-Net's 2D U-Net on 8 × 512²"),
        ("net_vit", "ViT-B/16 on eight images"),
    ):
        float32, tf32 = _race(runs, name, OURS.title, "TF32")
        float16, compiled = _race(runs, name, DAWN.title, "compiled_half")
        library = "MONAI" if name == "scan" else "PyTorch"
        rows.append([job, float32, f"{library} in TF32: {tf32}", float16, compiled])
    direct = _mean(runs, CONVOLUTIONS, OURS.title, "PyTorch")
    fast = _mean(runs, CONVOLUTIONS, FAST.title, "PyTorch")
    job = f"Convolution, mean of {len(CONVOLUTIONS)} layers"
    speedups = f"{direct:.2f}× as fast, or {fast:.2f}× with `fast_math`"
    rows.append([job, speedups, "cuDNN in strict float32", "", ""])
    ordered = [scatter.name for scatter in SCATTERS if scatter.deterministic]
    for job, names in ("Pad", PAD_NAMES), ("Deterministic scatter", ordered):
        speedups = _speedups(runs.speedup(OURS.title, "PyTorch", name) for name in names)
        rows.append([job, f"{speedups} as fast", "PyTorch", "", ""])
    card = _distinct(run["card"] for run in runs.measured)
    in_half = "wgpu-ops in float16, on matrix units", "`torch.compile` in half"
    corner = f"On an {card} ([all figures and the method](docs/performance.md))"
    return _table([corner, "wgpu-ops", "With CUDA", *in_half], rows)


def cudnn_tf32(runs: SavedRuns) -> str:
    """Return how many times faster cuDNN in TF32 is than `fast_math` on wide layers."""
    return f"{1 / _mean(runs, FOR_MATRIX_UNITS, FAST.title, 'TF32'):.1f}"


def cudnn_float16(runs: SavedRuns) -> str:
    """Return how many times faster cuDNN in float16 is than Dawn on wide layers."""
    return f"{1 / _mean(runs, FOR_MATRIX_UNITS, DAWN.title, 'PyTorch', '_float16'):.1f}"


def machine(runs: SavedRuns) -> str:
    """Return the hardware, versions and dates of the measured runs."""
    card, backend, driver, host, date = (
        _distinct(run[key] for run in runs.measured)
        for key in ("card", "backend", "driver", "host", "date")
    )
    torch = _distinct(run["versions"]["torch"] for run in runs.measured)
    return f"{card} ({backend}, driver {driver}; {host}), beside PyTorch {torch}, on {date}"


def ct(runs: SavedRuns) -> str:
    """Return the table of the CT's times and memory."""
    rows = []
    for name in "ct", "ct_mirrored":
        ours = runs.entries[OURS.title, name]
        figures = ours["seconds"], ours["host_bytes"] / 2**30, ours["device_bytes"] / 2**30
        rows.append([name, "wgpu-ops", *(f"{figure:.2f}" for figure in figures)])
    nnunet = runs.entries["nnU-Net", "ct"]
    memory = three_digits(nnunet["host_gib"]), three_digits(nnunet["device_gib"])
    rows.append(["ct", "nnU-Net on CUDA", _span(nnunet["seconds_range"]), *memory])
    return _table(["Workload", "Program", "Seconds", "Host GiB", "Card GiB"], rows)


def nnunet_details(runs: SavedRuns) -> str:
    """Return the sentences on where nnU-Net's time goes, and on how well our labels agree."""
    nnunet = runs.entries["nnU-Net", "ct"]
    return (
        f"It resamples and labels the scores in {_span(nnunet['labelling_seconds_range'])} s.\n"
        f"At least {nnunet['strict_agreement']:.3%} of our labels equal its labels in strict "
        f"float32, and {nnunet['stock_agreement']:.2%} equal its default ones"
    )


def starts(runs: SavedRuns) -> str:
    """Return the table of the times to a first result."""
    rows = [
        [name, caches, *(f"{runs.seconds(each, name):.2f} s" for each in (OURS.title, "PyTorch"))]
        for name, caches in (("start_cold", "Empty"), ("start_warm", "Full"))
    ]
    return _table(["Workload", "Shader caches", "wgpu-ops", "PyTorch"], rows)


def networks(runs: SavedRuns) -> str:
    """Return the table of the networks and the scan."""
    rows = []
    for name, title in (NETWORKS | {"scan": "3D U-Net, 54 windows"}).items():
        cells = [cell for ours in RIVALS for cell in _compared(runs, name, ours, *RIVALS[ours])]
        rows.append([name, title, *cells])
    columns = "float32", "TF32", "float16 on Dawn", "autocast", "compiled_half"
    return _table(["Workload", "Network", *columns], rows)


def convolutions(runs: SavedRuns) -> str:
    """Return the table of our speedups over cuDNN."""
    rows = []
    for our_title, peer_title, *pair in (
        ("float32", "strict float32", OURS.title, "PyTorch"),
        ("`fast_math`", "strict float32", FAST.title, "PyTorch"),
        ("`fast_math`", "TF32", FAST.title, "TF32"),
        ("float16", "float16", OURS.title, "PyTorch", "_float16"),
        ("float16 on Dawn", "float16", DAWN.title, "PyTorch", "_float16"),
    ):
        means = (f"{_mean(runs, each, *pair):.2f}×" for each in (CONVOLUTIONS, FOR_MATRIX_UNITS))
        rows.append([our_title, peer_title, *means, _speedups(_ratios(runs, CONVOLUTIONS, *pair))])
    return _table(["wgpu-ops", "cuDNN", "All layers", "Wide layers", "Range"], rows)


def pad_and_scatter(runs: SavedRuns) -> str:
    """Return the table of the pads and the scatters."""
    names = [*PAD_NAMES, *(scatter.name for scatter in SCATTERS)]
    rows = [[name, *_compared(runs, name, OURS.title, "PyTorch")] for name in names]
    return _table(["Workload", "wgpu-ops", "PyTorch"], rows)


def _compared(runs: SavedRuns, workload: str, ours: str, *peers: str) -> list[str]:
    """Format our milliseconds, and then each peer's with our speedup in brackets."""
    return [runs.milliseconds(ours, workload)] + [
        f"{runs.milliseconds(peer, workload)} ({runs.speedup(ours, peer, workload):.2f}×)"
        for peer in peers
    ]


def _race(runs: SavedRuns, workload: str, *contenders: str) -> list[str]:
    """Format each contender's time, with the fastest in bold."""
    fastest = min(contenders, key=lambda each: runs.seconds(each, workload))
    times = {each: f"{runs.milliseconds(each, workload)} ms" for each in contenders}
    return [f"**{time}**" if each == fastest else time for each, time in times.items()]


def _ratios(
    runs: SavedRuns, layers: Sequence[Conv], ours: str, peer: str, suffix: str = ""
) -> list[float]:
    return [runs.speedup(ours, peer, layer.name + suffix) for layer in layers]


def _mean(runs: SavedRuns, layers: Sequence[Conv], ours: str, peer: str, suffix: str = "") -> float:
    return geometric_mean(_ratios(runs, layers, ours, peer, suffix))


def _speedups(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{ordered[0]:.2f}× to {ordered[-1]:.2f}×"


def _span(bounds: Sequence[float]) -> str:
    return " to ".join(map(three_digits, bounds))


def _distinct(values: Iterable[str]) -> str:
    return " and ".join(sorted(set(values)))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join(["\n", head, "|---" * len(header) + "|", *body, "\n"])
