"""Draws docs/speed.svg from the tables of docs/performance.md. It needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
BASELINE = "cuDNN float32"
# Each column with its marker and colour: ours are filled, and cuDNN's hollow.
SERIES = {
    "float32": ("o", "#9ecae1"),
    "fast_math": ("o", "#08519c"),
    "float16 on Dawn": ("o", "#e6550d"),
    "cuDNN TF32": ("s", "#08519c"),
    "cuDNN float16": ("s", "#e6550d"),
}


def read_layers() -> dict[str, dict[str, str]]:
    layers: dict[str, dict[str, str]] = {}
    header: list[str] = []
    for line in (DOCS / "performance.md").read_text(encoding="utf-8").splitlines():
        name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if name == "Workload":
            header = cells
        elif name.startswith(("c2_", "c3_")) and BASELINE in [*header, *layers.get(name, ())]:
            layers.setdefault(name, {}).update(zip(header, cells, strict=True))
    return layers


def main() -> None:
    layers = read_layers()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure, axes = plt.subplots(figsize=(8, 5.5), layout="constrained")
    for title, (marker, colour) in SERIES.items():
        ratios = [
            float(cells[BASELINE].split()[0]) / float(cells[title].split()[0])
            for cells in layers.values()
        ]
        is_theirs = title.startswith("cuDNN")
        face, label = ("none", title) if is_theirs else (colour, f"wgpu-ops {title}")
        axes.scatter(ratios, list(layers), 50, face, marker=marker, edgecolors=colour, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(axis="y", linewidth=0.3)
    axes.set_xlabel("Speed on an H100, over cuDNN in strict float32")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
