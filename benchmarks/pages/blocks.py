"""The tables and sentences that the pages take from saved runs, each named after its marker."""

import itertools
import re
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from ..contenders import DAWN, FAST, MONAI, NNUNET, OURS, TOTALSEGMENTATOR
from ..goals import FOR_MATRIX_UNITS
from ..workloads.call_table import CALLS
from ..workloads.conv import CONVOLUTIONS, Conv
from ..workloads.files import FILES, SUFFIXES
from ..workloads.pad import PADS
from ..workloads.scatter import SCATTERS
from ..workloads.totalsegmentator import TOTALS
from .saved import NETWORKS, RIVALS, SavedRuns, three_digits

PAD_NAMES = [pad.name for pad in PADS if pad.margin]


def headlines(runs: SavedRuns) -> str:
    """Return the README's table, which compares each network with its fastest peer."""
    rows = []
    for name, peer, job in (
        ("total", TOTALSEGMENTATOR, "TotalSegmentator's `--ml` on a 512 × 512 × 300 CT"),
        ("total_fast", TOTALSEGMENTATOR, "The same with `--fast`"),
        ("ct_mirrored", NNUNET, "That CT through one fold of an nnU-Net, with mirroring"),
    ):
        ours, theirs = (runs.entries[each.title, name] for each in (OURS, peer))
        own = f"**{ours['seconds']:.1f} s**, {ours['host_bytes'] / 2**30:.1f} GiB of RAM"
        other = f"{peer.title}: {theirs['seconds']:.0f} s, {theirs['host_bytes'] / 2**30:.0f} GiB"
        card = runs.cards[name]
        where = "" if card == runs.cards["net_nnunet"] else f", on an {card}"
        rows.append([job + where, own, other, "", ""])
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
    card = runs.cards["net_nnunet"]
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
    card = _distinct(runs.cards.values())
    backend, host, date = (
        _distinct(run[key] for run in runs.measured) for key in ("backend", "host", "date")
    )
    # Each runtime words the driver's version in its own way.
    driver = _distinct(re.findall(r"\d[\d.]*", run["driver"])[0] for run in runs.measured)
    torch = _distinct(run["versions"]["torch"] for run in runs.measured)
    return f"{card} ({backend}, driver {driver}; {host}), beside PyTorch {torch}, on {date}"


def ct(runs: SavedRuns) -> str:
    """Return the table of the CT's times and memory, through nnU-Net."""
    return _jobs(runs, ["ct", "ct_mirrored"], NNUNET.title)


def ct_details(runs: SavedRuns) -> str:
    """Return the sentences on a first run, on nnU-Net's time, and on how well the labels agree."""
    ours, nnunet = (runs.entries[each.title, "ct_mirrored"] for each in (OURS, NNUNET))
    return (
        f"With an empty shader cache, `ct_mirrored` takes {ours['first_run']:.1f} s. nnU-Net "
        f"spends {nnunet['network']:.0f} s on the network, and {nnunet['labelling']:.0f} s on "
        f"resampling and labelling the scores.\nOf its labels in strict float32, "
        f"{nnunet['strict_agreement']:.3%} equal ours in float32, "
        f"{nnunet['auto_with_strict']:.2%} our default ones, and "
        f"{nnunet['stock_with_strict']:.2%} its own default ones"
    )


def totals(runs: SavedRuns) -> str:
    """Return the table of the times and memory of TotalSegmentator's command."""
    return _jobs(runs, [each.name for each in TOTALS], TOTALSEGMENTATOR.title)


def totals_agreement(runs: SavedRuns) -> str:
    """Return the shares of our labels that equal TotalSegmentator's."""
    full, fast = (runs.entries[TOTALSEGMENTATOR.title, n] for n in ("total", "total_fast"))
    return f"{full['agreement']:.2%} of the labels agree, and {fast['agreement']:.2%} with `--fast`"


def _jobs(runs: SavedRuns, workloads: Sequence[str], peer: str) -> str:
    """Format the time and memory of whole processes, with the peer's wherever it was timed."""
    rows = []
    for name, title in itertools.product(workloads, (OURS.title, peer)):
        if "seconds" in (entry := runs.entries.get((title, name), {})):
            time = three_digits(entry["seconds"])
            time += f" ({runs.speedup(OURS.title, peer, name):.1f}×)" if title == peer else ""
            sizes = (f"{entry[kind] / 2**30:.1f}" for kind in ("host_bytes", "device_bytes"))
            rows.append([name, title, time, *sizes])
    return _table([_corner(runs, workloads[0]), "Program", "Seconds", "Host GiB", "Card GiB"], rows)


def nuclei(runs: SavedRuns) -> str:
    """Return the table of the times from an OME-Zarr to a table of nuclei."""
    rows = []
    for name, image in ("nuclei", "16,384²"), ("nuclei_small", "2,048²"):
        entry, peer = runs.entries[OURS.title, name], runs.seconds(MONAI.title, name)
        beside = f"{three_digits(peer)} ({runs.speedup(OURS.title, MONAI.title, name):.2f}×)"
        whole = f"{three_digits(entry['process'])}, {entry['host_bytes'] / 2**30:.1f} GiB"
        rows.append(
            [name, image, f"{entry['objects']:,}", three_digits(entry["seconds"]), beside, whole]
        )
    columns = "Image", "Nuclei", "wgpu-ops", "MONAI and scikit-image", "As a whole process"
    return _table([_corner(runs, "nuclei"), *columns], rows)


def folders(runs: SavedRuns) -> str:
    """Return the table of the times of `wgpu-ops run` on many small inputs."""
    rows = [
        [name, job, *_compared(runs, name, OURS.title, "PyTorch")]
        for name, job in (
            ("folder", "A 3D U-Net on 200 scans of 64 × 64 × 48"),
            ("slices", "A 2D U-Net on the 200 slices of a scan"),
        )
    ]
    return _table([_corner(runs, "folder"), "Job", "wgpu-ops", "A loop in PyTorch"], rows)


def formats(runs: SavedRuns) -> str:
    """Return the table of the times of reading and writing each format."""
    rows = [
        [f"`{suffix}`"]
        + [
            cell
            for verb in ("read", "write")
            for cell in _compared(runs, verb + suffix, OURS.title, "libraries")
        ]
        for suffix in SUFFIXES
    ]
    corner = f"On {runs.hosts[FILES[0].name]}"
    return _table([corner, "`read_image`", "The library", "`Image.save`", "The library"], rows)


def torch_backend(runs: SavedRuns) -> str:
    """Return the sentence on the backend of `torch.compile`."""
    entry = runs.entries[OURS.title, name := "torch_nnunet"]
    return (
        f"On an {runs.cards[name]} it takes {runs.milliseconds(OURS.title, name)} ms from tensor "
        f"to tensor, and `Model` {three_digits(entry['model_seconds'] * 1e3)} ms on arrays. "
        f"That is {runs.speedup(OURS.title, 'CPU', name):.0f} times as fast as PyTorch on the "
        f"host's cores. The first result takes {entry['first_run']:.1f} s"
    )


def calls(runs: SavedRuns) -> str:
    """Return the table of our speedups on single calls, beside eager PyTorch."""
    rows = []
    for size in "large", "small":
        names = (x.name for x in CALLS if x.size == size and x.name in runs.cards)
        ratios = {name: runs.speedup(OURS.title, "PyTorch", name) for name in names}
        worst, mean = min(ratios, key=ratios.__getitem__), geometric_mean(ratios.values())
        slower = sum(ratio < 1 for ratio in ratios.values())
        figures = f"{mean:.2f}×", str(slower), f"{ratios[worst]:.2f}×, `{worst}`"
        rows.append([f"{len(ratios)} {size} calls", *figures])
    return _table([f"On an {runs.cards[worst]}", "Geometric mean", "Slower", "The worst"], rows)


def new_sizes(runs: SavedRuns) -> str:
    """Return the times to a model's first result at a new input size."""
    ours, theirs = (runs.milliseconds(each, "new_sizes") for each in (OURS.title, "PyTorch"))
    return f"{ours} ms on an {runs.cards['new_sizes']}, and PyTorch's {theirs} ms"


def starts(runs: SavedRuns) -> str:
    """Return the table of the times to a first result."""
    rows = [
        [name, caches, *(f"{runs.seconds(each, name):.2f} s" for each in (OURS.title, "PyTorch"))]
        for name, caches in (("start_cold", "Empty"), ("start_warm", "Full"))
    ]
    return _table([_corner(runs, "start_cold"), "Shader caches", "wgpu-ops", "PyTorch"], rows)


def networks(runs: SavedRuns) -> str:
    """Return the table of the networks and the scan."""
    rows = []
    for name, title in (NETWORKS | {"scan": "3D U-Net, 54 windows"}).items():
        cells = [cell for ours in RIVALS for cell in _compared(runs, name, ours, *RIVALS[ours])]
        rows.append([name, title, *cells])
    columns = "float32", "TF32", "float16 on Dawn", "autocast", "compiled_half"
    return _table([_corner(runs, "net_nnunet"), "Network", *columns], rows)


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
    corner = f"wgpu-ops, on an {runs.cards[CONVOLUTIONS[0].name]}"
    return _table([corner, "cuDNN", "All layers", "Wide layers", "Range"], rows)


def layers(runs: SavedRuns) -> str:
    """Return the table of the products, attention and connected components."""
    rows = [
        [name, title, peer, *_compared(runs, name, OURS.title, peer)]
        for name, title, peer in (
            ("linear_4096", "`linear`, 4096³", "PyTorch"),
            ("linear_4096_float16", "The same in float16", "PyTorch"),
            ("attention_float16", "`attention` on 8 × 16 × 1024 × 64 in float16", "PyTorch"),
            ("label_bone", "`label` on the CT above 300 HU", "CuPy"),
            ("label_body", "The same above −500 HU", "CuPy"),
        )
    ]
    return _table([_corner(runs, "linear_4096"), "Call", "Peer", "wgpu-ops", "The peer"], rows)


def pad_and_scatter(runs: SavedRuns) -> str:
    """Return the table of the pads and the scatters."""
    names = [*PAD_NAMES, *(scatter.name for scatter in SCATTERS)]
    rows = [[name, *_compared(runs, name, OURS.title, "PyTorch")] for name in names]
    return _table([_corner(runs, names[0]), "wgpu-ops", "PyTorch"], rows)


def _corner(runs: SavedRuns, workload: str) -> str:
    return f"On an {runs.cards[workload]}"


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


def _distinct(values: Iterable[str]) -> str:
    return " and ".join(sorted(set(values)))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join(["\n", head, "|---" * len(header) + "|", *body, "\n"])
