"""Draws docs/speed.svg from the tables of docs/performance.md. It needs matplotlib."""

from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

DOCS = Path(__file__).resolve().parent.parent / "docs"
TICKS = 0.125, 0.25, 0.5, 1, 2, 4, 8, 16
BLUE, LIGHT_BLUE, ORANGE = "#08519c", "#9ecae1", "#e6550d"
FLOAT16_PEERS = "autocast", "half", "compiled"
# By its label: our column, the peers' columns, of which the fastest counts, and a colour.
Series = dict[str, tuple[str, tuple[str, ...], str]]
JOBS: Series = {
    "float32, over TF32": ("float32", ("TF32",), BLUE),
    "float32, over autocast": ("float32", ("autocast",), "#31a354"),
    "float16 on Dawn, over the fastest float16": ("float16 on Dawn", FLOAT16_PEERS, ORANGE),
}
LAYERS: Series = {
    "fast_math, over strict float32": ("fast_math", ("cuDNN float32",), LIGHT_BLUE),
    "fast_math, over TF32": ("fast_math", ("cuDNN TF32",), BLUE),
    "float16 on Dawn, over float16": ("float16 on Dawn", ("cuDNN float16",), ORANGE),
}
# Milliseconds by workload, then column.
Times = dict[str, dict[str, float]]


def read_times() -> Times:
    """Read the milliseconds in the tables of docs/performance.md, by workload and column."""
    times: Times = defaultdict(dict)
    header: list[str] = []
    for line in (DOCS / "performance.md").read_text(encoding="utf-8").splitlines():
        name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if name == "Workload":
            header = cells
        elif header and cells:
            for column, cell in zip(header, cells, strict=True):
                if (figure := cell.partition(" ")[0]).replace(".", "").isdecimal():
                    times[name][column] = float(figure)
        else:
            header = []
    return times


def draw(axes: Axes, title: str, series: Series, times: Times) -> None:
    """Plot each series as our speedup over its fastest peer, with a row for each workload."""
    for label, (ours, peers, colour) in series.items():
        ratios = {
            name: min(theirs) / row[ours]
            for name, row in times.items()
            if ours in row and (theirs := [row[peer] for peer in peers if peer in row])
        }
        axes.scatter(list(ratios.values()), list(ratios), 50, colour, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick}×" for tick in TICKS])
    axes.minorticks_off()
    axes.margins(y=0.6 / len(axes.get_yticks()))
    axes.invert_yaxis()
    axes.grid(axis="y", linewidth=0.3)
    axes.set_title(title, loc="left")
    axes.legend(loc="upper right", fontsize="small")


def main() -> None:
    """Draw the charts for whole jobs and for single layers, and save docs/speed.svg."""
    times = read_times()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure, (above, below) = plt.subplots(
        2, figsize=(9, 7.5), height_ratios=(2, 4), layout="constrained", sharex=True
    )
    draw(above, "A whole scan, and whole networks", JOBS, times)
    draw(below, "Single layers", LAYERS, times)
    above.tick_params(labelbottom=True)
    below.set_xlabel("Our speed over PyTorch's on CUDA, on an H200. Left of the line, we lose.")
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
