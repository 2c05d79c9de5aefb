"""BMP, GIF and Sun raster, by Pillow. ``Image.open`` is avoided: its size limit belongs to the user's program."""

from io import BytesIO

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.SunImagePlugin import SunImageFile

from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.stored import Array, Stored, bands_first, grey_or_rgb

_PIXEL_BYTES = {"BGR": 3, "BGRX": 4, "L": 1}
# OpenCV leaves the low bits of a 16-bit BMP's colours at zero, where Pillow fills them.
_STORED_BITS = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}


class StrictStream(BytesIO):
    """Refuses a cut-off file even in a program that has set Pillow's ``LOAD_TRUNCATED_IMAGES``."""

    def read(self, size: int | None = -1, /) -> bytes:
        piece = super().read(size)
        if size and not piece:
            raise CutOffError
        return piece


def open_bmp(content: bytes) -> Stored:
    stored = _open_rows(BmpImageFile(StrictStream(content)), content)
    if stored.alpha == "straight":
        stored.alpha = "straight unless empty"
    return stored


def open_sun_raster(content: bytes) -> Stored:
    return _open_rows(SunImageFile(StrictStream(content)), content)


def open_gif(content: bytes) -> Stored:
    image = GifImageFile(StrictStream(content))
    return from_pillow(image, image.n_frames)


def _open_rows(image: ImageFile, content: bytes) -> Stored:
    """Uncompressed rows in the usual layouts are viewed in place, which saves two copies."""
    stored = from_pillow(image)
    codec, _, offset, arguments = image.tile[0]
    if codec != "raw" or not isinstance(arguments, tuple):
        return stored
    layout, stride, direction = (*arguments, 1)[:3]
    if offset + stride * stored.height > len(content):
        raise CutOffError
    step, read = _PIXEL_BYTES.get(layout), stored.read
    if step and stride >= step * stored.width:
        rows = np.ndarray((stored.bands, stored.height, stored.width), np.uint8, content, offset, (1, stride, step))
        stored.read = lambda _: rows[::-1, ::direction]
    elif layout in _STORED_BITS:
        stored.read = lambda _: read(0) & np.array(_STORED_BITS[layout], np.uint8)[:, None, None]
    return stored


def from_pillow(image: ImageFile, frames: int = 1) -> Stored:
    is_grey = image.mode in ("1", "L") and frames == 1
    mode = "RGBA" if image.has_transparency_data else "L" if is_grey else "RGB"

    def read(frame: int) -> Array:
        image.seek(frame)
        return bands_first(np.asarray(image if image.mode == mode else image.convert(mode)))

    return grey_or_rgb(image.height, image.width, len(mode), read, pages=frames)
