"""The folder in which wgpu-ops caches results, such as tuned kernel choices, and its JSON files."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

RETRIES = 200 if os.name == "nt" else 0
SECONDS_BETWEEN_RETRIES = 0.01

Result = TypeVar("Result")


def cache_folder() -> Path:
    """Return the folder that WGPU_OPS_CACHE names, or else the user's cache folder for wgpu-ops.

    The folder may not exist yet.
    """
    import platformdirs  # Not at the top, to keep the import of wgpu_ops quick.

    return Path(os.environ.get("WGPU_OPS_CACHE") or platformdirs.user_cache_dir("wgpu-ops", False))


def file_name(words: str) -> str:
    """Return the name of a JSON file, with a hyphen for each run of spaces or punctuation."""
    return re.sub(r"\W+", "-", words) + ".json"


def read_json(path: Path, header: Mapping[str, object]) -> dict[str, Any]:
    """Return the object in a JSON file. Raise ValueError unless it has the fields of `header`."""
    try:
        stored = json.loads(when_free(path.read_bytes))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(stored, dict):
        raise ValueError("it holds no JSON object")
    for field, expected in header.items():
        if stored.get(field) != expected:
            raise ValueError(f"its {field} is {stored.get(field)!r}, not {expected!r}")
    return stored


def write_json(path: Path, contents: Mapping[str, object]) -> None:
    """Replace a JSON file in one step, since others may be reading it. Writers need a lock."""
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(contents, indent=1), encoding="utf-8")
    when_free(lambda: draft.replace(path))


def when_free(action: Callable[[], Result]) -> Result:
    """Call `action`, retrying on Windows while the file is in use.

    Windows refuses to replace a file that is being read, and to read one that is being replaced.
    """
    for _ in range(RETRIES):
        with suppress(PermissionError):
            return action()
        time.sleep(SECONDS_BETWEEN_RETRIES)
    return action()
