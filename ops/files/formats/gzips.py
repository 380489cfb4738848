"""The fastest gzip that the platform has."""

import struct
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

if sys.platform == "emscripten":
    import gzip
    import zlib
else:
    from isal import igzip as gzip  # which is several times as fast, and compiled
    from isal import isal_zlib as zlib

__all__ = ["Block", "deflated", "gzip", "joined", "zipping"]

# ISA-L's default level, and a fast one of zlib's.
COMPRESSION = 2
# A header without a name or a date, and deflate's empty last block.
START, LAST_BLOCK = b"\x1f\x8b\x08\0\0\0\0\0\0\xff", b"\x03\0"


class Block(NamedTuple):
    """A block of bytes that is compressed once, and can then be reused in any gzip file."""

    data: memoryview
    deflated: bytes

    @classmethod
    def of(cls, data: Any) -> Self:
        """Compress bytes or a dense array."""
        view, compressor = memoryview(data).cast("B"), zlib.compressobj(COMPRESSION, wbits=-15)
        return cls(view, compressor.compress(view) + compressor.flush(zlib.Z_FULL_FLUSH))


def joined(blocks: Iterable[Block]) -> bytes:
    """Concatenate compressed blocks into one gzip file."""
    parts, checksum, size = [START], 0, 0
    for data, packed in blocks:
        parts.append(packed)
        checksum, size = zlib.crc32(data, checksum), size + len(data)
    return b"".join([*parts, LAST_BLOCK, struct.pack("<2I", checksum, size % 2**32)])


def deflated(data: Any) -> bytes:
    """Compress bytes or a dense array in zlib's format."""
    return bytes(zlib.compress(data, COMPRESSION))


def zipping(file: Any) -> Any:
    """Return a file that compresses into `file`, without a name or a date, so that runs agree."""
    return gzip.GzipFile("", "wb", COMPRESSION, file, mtime=0)
