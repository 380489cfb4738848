"""Collects the rows of the cases' labels, and writes them as one CSV or JSON file."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.vocabulary import invalid
from ..files import formats
from ..files.axes import as_stack
from ..files.labels import MAX_LABEL
from ..streaming.blocks import blockwise
from ..streaming.statistics import extremes
from ..transforms.instances import Objects
from .prediction import Prediction

COLUMNS = "label", "name", "voxels", "volume_ml", "mean", "std"
# Spreadsheets take a cell that starts with one of these for a formula.
FORMULA_STARTS = tuple("=+-@\t\r")
# They rewrite these as numbers or dates: 007, 3-4, 1e5 and MAR1. A plain 7 stays as it looks.
REWRITTEN = re.compile(
    r"(?!(0|[1-9]\d{0,10})$)[.,]?\d[\d.,/:%-]*(e[+-]?\d+)?"
    r"|(jan|feb|mar|march|apr|may|jun|jul|aug|sept?|oct|nov|dec)[ /-]?\d+",
    re.IGNORECASE,
)
Row = dict[str, Any]


def check_suffix_of_table(path: Path) -> None:
    """Refuse a table whose suffix names no format for one."""
    if path.suffix.lower() not in (".csv", ".json"):
        raise invalid("table", path, "a .csv or a .json")


def write_table(path: Path, rows: list[Row], has_cases: bool, titles: Iterable[str] = ()) -> None:
    """Write the rows of `Result.table`, which have a "case" too if `has_cases`.

    The cases may differ in their columns, as they do in their channels. Those in `titles` are
    written even if no row has them.
    """
    lists = tuple(titles), *dict.fromkeys(map(tuple, rows))
    found = dict.fromkeys(name for names in lists for name in names)
    own = [x for x in found if x not in ("case", "frame")] or COLUMNS
    columns = [*["case"] * has_cases, *["frame"] * ("frame" in found), *own]
    blank = dict.fromkeys(columns) | {"frame": 0}
    rows = [blank | row for row in rows]
    if path.suffix.lower() == ".json":
        plain = [{name: _finite(row[name]) for name in columns} for row in rows]
        path.write_text(json.dumps(plain, indent=1) + "\n", encoding="utf-8")
        return
    writer = csv.writer(text := io.StringIO())
    writer.writerows([columns, *([_cell(row[name], name) for name in columns] for row in rows)])
    # Without a byte order mark, Excel takes UTF-8 for a local code page.
    encoding = "utf-8" if text.getvalue().isascii() else "utf-8-sig"
    path.write_bytes(text.getvalue().encode(encoding, "replace"))


def read_back(path: Path, placeholder: Prediction, max_gib: float) -> Prediction:
    """Return the labels in a result that was written earlier, with any corrections made since."""
    labels, image = as_stack(formats.read(path, max_gib, lazily=True)), placeholder.image
    assert image is not None
    array, is_turned = labels.array, len({labels.orientation, image.orientation} - {None}) > 1
    if is_turned or array.squeeze().shape != image.array.squeeze().shape:
        raise ValidationError(
            f"{path} no longer lies on the scan's grid, so it cannot be measured."
        )
    most = np.iinfo(np.int32).max if placeholder.objects else MAX_LABEL

    def as_labels(values: Array) -> Array:
        if not np.array_equal(whole := np.nan_to_num(values).clip(0, most).astype(dtype), values):
            raise ValidationError(f"{path} no longer holds labels, so it cannot be measured.")
        return np.asarray(whole)

    dtype = np.min_scalar_type(most)
    array = blockwise(as_labels, array, dtype).reshape(image.array.shape)
    found = placeholder.objects and Objects(tuple(int(extremes(frame)[1]) for frame in array))
    return replace(placeholder, data=replace(image, array=array), objects=found)


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: object, column: str) -> object:
    """Return a value as a CSV holds it, with an apostrophe before text that would not stay text.

    A case such as 001 is left as it is, since scripts match it with the names of their files.
    """
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, tuple):  # the labels of a region
        return "+".join(map(str, value))
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip(" ").startswith(FORMULA_STARTS)
    is_rewritten = column == "name" and REWRITTEN.fullmatch(value.strip())
    return f"'{value}" if is_formula or is_rewritten else value
