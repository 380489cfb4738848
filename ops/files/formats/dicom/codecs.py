"""A plugin for pydicom that decodes compressed pixels with imagecodecs.

pydicom's own plugins need a package for each codec, and that for lossless JPEG is under the GPL.
"""

import struct
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid

LOSSLESS_JPEG = uid.JPEGLossless, uid.JPEGLosslessSV1
LOSSY_JPEG = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit
SYNTAXES = (
    *(*LOSSLESS_JPEG, *LOSSY_JPEG, uid.RLELossless),
    *(*uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes),
)
# The start of a JPEG 2000 codestream, and of the segment that gives its size.
JPEG_2000_START = b"\xff\x4f\xff\x51"
# The markers of the segment that gives the size of a JPEG or a JPEG-LS.
START_OF_FRAME = 0xC0, 0xC1, 0xC2, 0xC3, 0xF7


def is_available(syntax: str) -> bool:
    """Return whether a transfer syntax can be decoded, as pydicom asks of a plugin."""
    return syntax in SYNTAXES


def decode(data: bytes, runner: Any) -> bytes:
    """Return the samples of one compressed frame. pydicom's `runner` describes it."""
    syntax, width = runner.transfer_syntax, -(-runner.bits_allocated // 8)
    if syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        size = runner.rows * runner.columns * runner.samples_per_pixel * width
        return bytes(imagecodecs.dicomrle_decode(data, f"<u{width}", out=size))
    if _size_of(data, syntax) != (runner.rows, runner.columns):  # before memory is taken for them
        raise ValueError("its compressed pixels have another size than its header says")
    if syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(data)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        pixels = imagecodecs.jpeg2k_decode(data)
    else:
        # DICOM's tags say what the colours are, and pydicom converts them.
        space = "GRAYSCALE" if runner.samples_per_pixel == 1 else "RGB"
        pixels = imagecodecs.jpeg_decode(data, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return bytes(np.asarray(pixels, f"<{pixels.dtype.kind}{width}").tobytes())


def _size_of(data: bytes, syntax: str) -> tuple[int, int]:
    """Return the rows and columns that compressed pixels claim."""
    if syntax in uid.JPEG2000TransferSyntaxes:
        right, bottom, left, top = struct.unpack_from(">4I", data, data.index(JPEG_2000_START) + 8)
        return bottom - top, right - left
    at = 2  # Each segment has 0xFF, a marker, and its length. A further 0xFF is filling.
    while data[at + 1] not in START_OF_FRAME:
        at += 1 if data[at + 1] == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4])
    rows, columns = struct.unpack_from(">2H", data, at + 5)
    return rows, columns
