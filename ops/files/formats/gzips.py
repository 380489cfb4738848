"""The fastest gzip that the platform has."""

import sys
from typing import Any

if sys.platform == "emscripten":
    import gzip
else:
    from isal import igzip as gzip  # which is several times as fast, and compiled

__all__ = ["gzip", "zipping"]

# ISA-L's default level, and a fast one of zlib's.
COMPRESSION = 2


def zipping(file: Any) -> Any:
    """Return a file that compresses into `file`, without a name or a date, so that runs agree."""
    return gzip.GzipFile("", "wb", COMPRESSION, file, mtime=0)
