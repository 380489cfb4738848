"""Writes the figures in the README and docs/performance.md, and docs/speed.svg, from saved runs.

A page marks each figure or table as `<!-- name -->text<!-- end -->`. The function of that name in
`blocks.py` gives the text. This package is not installed with wgpu-ops.
"""

import re
from pathlib import Path

from . import blocks
from .chart import draw_chart
from .saved import SavedRuns

ROOT = Path(__file__).resolve().parents[2]
MARKED = re.compile(r"<!-- (\w+) -->.*?<!-- end -->", re.DOTALL)


def render_pages() -> dict[Path, str]:
    """Return the text that each page and the chart should have, by path."""
    runs = SavedRuns(ROOT / "benchmarks/results")

    def fill(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->{getattr(blocks, match[1])(runs)}<!-- end -->"

    pages = ROOT / "README.md", ROOT / "docs/performance.md"
    texts = {page: MARKED.sub(fill, page.read_text(encoding="utf-8")) for page in pages}
    return texts | {ROOT / "docs/speed.svg": draw_chart(runs)}
