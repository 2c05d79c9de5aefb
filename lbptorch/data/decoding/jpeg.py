"""JPEG, by libjpeg-turbo through imagecodecs."""

import struct

import imagecodecs
import numpy as np

from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.orientation import exif_orientation
from lbptorch.data.decoding.stored import Array, Colours, Stored, bands_first, declared_white

_START, _END = b"\xff\xd8", b"\xff\xd9"
# libjpeg fills what is missing with grey, but fails on a second start marker, which only a cut-off file lets it reach.
# There are enough of them to outlast a table that the cut falls in.
_TRIPWIRE = _START * 256
_FILL = 128
_RGBX = imagecodecs.JPEG8.CS.EXT_RGBX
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
    stored = Stored(height, width, bands, lambda _: _read(content, shape, depth), colours)
    if exif:
        stored.orientation = exif_orientation(exif)
    if depth != 8:
        stored.maximum = declared_white(depth)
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


def _read(content: bytes, shape: tuple[int, int, int], depth: int) -> Array:
    planes = _decoded(content, shape, depth)
    # Some programs close a cut-off file with an end marker. Only then does more data change the picture.
    if planes.item(0, -1, -1) == _FILL == planes.item(-1, -1, -1) and content.endswith(_END):
        longer = content.removesuffix(_END) + bytes(64) + _END
        if not np.array_equal(planes, _decoded(longer, shape, depth)):
            raise CutOffError
    return planes


def _decoded(content: bytes, shape: tuple[int, int, int], depth: int) -> Array:
    height, width, bands = shape
    try:
        if bands == 3 and depth == 8:
            return _rgb_planes(content + _TRIPWIRE, height, width)
        return bands_first(imagecodecs.jpeg8_decode(content + _TRIPWIRE, outcolorspace="CMYK" if bands == 4 else None))
    except imagecodecs.Jpeg8Error as error:
        if not content.endswith(_END):
            raise CutOffError from error
        raise


def _rgb_planes(content: bytes, height: int, width: int) -> Array:
    # The pixels start at an odd address: to an aligned one libjpeg-turbo writes past the cache, which costs up to 40%.
    memory = np.empty(4 * (height * width + 1), np.uint8)
    imagecodecs.jpeg8_decode(content, outcolorspace=_RGBX, out=memory[1:-3].reshape(height, width, 4))
    # Each sample is the low byte of a word that starts at it, and NumPy narrows words faster than it gathers bytes.
    return np.ndarray((3, height, width), "<u4", memory, 1, (1, 4 * width, 4)).astype(np.uint8, order="C")
