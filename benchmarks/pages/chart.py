"""Draws the times of the scan and the networks as bar charts in SVG."""

from collections.abc import Iterator

from ..contenders import DAWN, OURS
from .saved import NETWORKS, SavedRuns

PANELS = {"scan": "Whole scan, 420 × 256 × 256", **NETWORKS}
BLUE, GREY = "#08519c", "#a6a6a6"
BARS = {
    OURS.title: ("wgpu-ops, float32", BLUE),
    "TF32": ("PyTorch, TF32", GREY),
    DAWN.title: ("wgpu-ops, float16 on Dawn", BLUE),
    "autocast": ("PyTorch, autocast", GREY),
    "compiled_half": ("PyTorch, compiled half", GREY),
}
COLUMNS = 2
# In pixels.
PANEL_WIDTH, PANEL_HEIGHT, LABEL_WIDTH, LONGEST_BAR, ROW_HEIGHT = 440, 140, 190, 180, 20


def draw_chart(runs: SavedRuns) -> str:
    """Return an SVG with a panel for each workload, each scaled to its slowest contender."""
    width, height = COLUMNS * PANEL_WIDTH, -(-len(PANELS) // COLUMNS) * PANEL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for index, workload in enumerate(PANELS):
        row, column = divmod(index, COLUMNS)
        lines.append(f'<g transform="translate({column * PANEL_WIDTH} {row * PANEL_HEIGHT})">')
        lines += [*_panel(runs, workload), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(runs: SavedRuns, workload: str) -> Iterator[str]:
    yield f'<text x="{LABEL_WIDTH}" y="{ROW_HEIGHT}" font-weight="bold">{PANELS[workload]}</text>'
    slowest = max(runs.seconds(contender, workload) for contender in BARS)
    for row, (contender, (label, colour)) in enumerate(BARS.items(), 2):
        y, length = (
            row * ROW_HEIGHT,
            round(LONGEST_BAR * runs.seconds(contender, workload) / slowest),
        )
        time = runs.milliseconds(contender, workload)
        yield f'<text x="{LABEL_WIDTH - 6}" y="{y}" text-anchor="end">{label}</text>'
        yield f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + length + 6}" y="{y}">{time} ms</text>'
