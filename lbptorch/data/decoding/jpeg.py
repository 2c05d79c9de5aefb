"""JPEG, by libjpeg-turbo through imagecodecs."""

import struct

import imagecodecs
import numpy as np

from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.orientation import exif_orientation, upright
from lbptorch.data.decoding.rgbx import empty_rgbx, rgbx_planes
from lbptorch.data.decoding.stored import Array, Colours, Stored, bands_first, declared_white

_START, _END = b"\xff\xd8", b"\xff\xd9"
# libjpeg fills what is missing with grey, but fails on a second start marker, which only a cut-off file lets it reach.
# There are enough of them to outlast a table that the cut falls in.
_TRIPWIRE = _START * 256
_FILL = (127, 128)  # mid-grey, which is inverted in inks
_RGBX, _CMYK = imagecodecs.JPEG8.CS.EXT_RGBX, imagecodecs.JPEG8.CS.CMYK
_COLOURS: dict[int, Colours] = {1: "grey", 3: "rgb", 4: "inverted cmyk"}
_MARKER, _FRAME = struct.Struct(">xBH"), struct.Struct(">4xBHHB")
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BARE_MARKERS = frozenset((0x00, 0x01, 0xFF, *range(0xD0, 0xD9)))
_EXIF_MARKER, _SCAN_MARKER = 0xE1, 0xDA


def open_jpeg(content: bytes) -> Stored:
    """Of an MPO file this reads the first picture."""
    try:
        (depth, height, width, bands), exif = _header(content)
    except struct.error as error:
        raise CutOffError from error
    colours = _COLOURS.get(bands, "bands") if depth == 8 or bands != 4 else "bands"
    shape = (height, width, bands)
    orientation = exif_orientation(exif)
    stored = Stored(height, width, bands, lambda _: _read(content, shape, depth, orientation), colours)
    stored.maximum, stored.is_8_bit = declared_white(depth), depth == 8
    stored.reads_as_opencv = depth == 8 and orientation < 2  # OpenCV misses a rotation in untidy EXIF
    return stored


def _header(content: bytes) -> tuple[tuple[int, ...], bytes]:
    """Pillow's header reader would add a quarter to the time of a small file, and refuses 12 bits."""
    at, frame, exif = len(_START), None, b""
    while True:
        if (at := content.find(0xFF, at)) < 0:
            raise CutOffError
        marker, length = _MARKER.unpack_from(content, at)
        if marker == _SCAN_MARKER:
            if frame is None:
                raise ValueError("its size is missing")
            return frame, exif
        if marker in _FRAME_MARKERS:
            frame = frame or _FRAME.unpack_from(content, at)
        elif marker == _EXIF_MARKER and not exif and content.startswith(b"Exif", at + 4):
            exif = content[at + 4 : at + 2 + length]
        at += 1 if marker in _BARE_MARKERS else 2 + length


def _read(content: bytes, shape: tuple[int, int, int], depth: int, orientation: int) -> Array:
    is_rgbx = shape[2] == 3 and depth == 8
    pixels = _decoded(content, shape, is_rgbx)
    # Some programs close a cut-off file with an end marker. Only then does more data change the picture.
    last = pixels.item(-1) if pixels.ndim == 2 else pixels.item(-2)
    if last in _FILL and (pixels.ndim == 2 or pixels.item(-3) == last) and content.endswith(_END):
        longer = content.removesuffix(_END) + bytes(64) + _END
        if not np.array_equal(pixels, _decoded(longer, shape, is_rgbx)):
            raise CutOffError
    return rgbx_planes(pixels, orientation) if is_rgbx else upright(bands_first(pixels), orientation)


def _decoded(content: bytes, shape: tuple[int, int, int], is_rgbx: bool) -> Array:
    height, width, bands = shape
    space, out = (_RGBX, empty_rgbx(height, width)) if is_rgbx else (_CMYK if bands == 4 else None, None)
    is_closed = content.endswith(_END)
    try:
        return imagecodecs.jpeg8_decode(content if is_closed else content + _TRIPWIRE, outcolorspace=space, out=out)
    except imagecodecs.Jpeg8Error as error:
        if not is_closed:
            raise CutOffError from error
        raise
