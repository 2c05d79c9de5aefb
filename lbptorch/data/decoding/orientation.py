"""Stored rotations, numbered 1 to 8 as in EXIF and TIFF."""

import struct
from contextlib import suppress

from lbptorch.data.decoding.stored import Array

ORIENTATION_TAG = 274
_ENTRY_BYTES = 12


def exif_orientation(exif: bytes | None) -> int:
    """Pillow's reader warns about the untidy EXIF of many cameras, and takes longer than a small JPEG does."""
    if not exif:
        return 1
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error):
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, start)
        for entry in range(entries):
            tag, value = struct.unpack_from(order + "H6xH", exif, start + 2 + entry * _ENTRY_BYTES)
            if tag == ORIENTATION_TAG:
                return value
    return 1


def upright(planes: Array, orientation: int) -> Array:
    """A view of (bands, height, width). An unknown orientation changes nothing."""
    if orientation in (5, 6, 7, 8):
        planes = planes.swapaxes(1, 2)
    if orientation in (3, 4, 7, 8):
        planes = planes[:, ::-1]
    if orientation in (2, 3, 6, 7):
        planes = planes[:, :, ::-1]
    return planes
