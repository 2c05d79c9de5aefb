"""BMP, GIF and Sun raster, by Pillow. ``Image.open`` is avoided: its size limit belongs to the user's program."""

from io import BytesIO

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.SunImagePlugin import SunImageFile

from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.stored import Array, Stored, bands_first, grey_or_rgb

_OLDEST_HEADER_BYTES, _PALETTE_SIZE = 12, slice(46, 50)
_AS_OPENCV = ("BGR", "BGRX", "L", "P")
_PIXEL_BYTES = {"BGR": 3, "BGRX": 4, "L": 1}
# OpenCV leaves the low bits of a 16-bit BMP's colours at zero, where Pillow fills them.
_STORED_BITS = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}


class StrictStream(BytesIO):
    """Refuses a cut-off file even in a program that has set Pillow's ``LOAD_TRUNCATED_IMAGES``."""

    def read(self, size: int | None = -1, /) -> bytes:
        piece = super().read(size)
        if not piece and self.tell() >= len(self.getvalue()):  # at the end, Pillow may ask for 0 bytes
            raise CutOffError
        return piece


def open_bmp(content: bytes) -> Stored:
    image = BmpImageFile(StrictStream(content))
    stored = _open_rows(image, content)
    depth = content[24 if content[14] == _OLDEST_HEADER_BYTES else 28]
    if (image.mode, depth) in (("1", 4), ("1", 8), ("L", 4)):  # Pillow takes the palette's size for the depth
        stored.reads_as_opencv = False
        stored.read = lambda _: _grey_indices(image, content, depth) * np.uint8(255 if image.mode == "1" else 1)
    if image.mode == "L" and content[_PALETTE_SIZE] not in (bytes(4), (256).to_bytes(4, "little")):
        stored.reads_as_opencv = False  # it paints black what lies beyond the palette
    if stored.alpha == "straight":
        stored.alpha = "straight unless empty"
    return stored


def _grey_indices(image: ImageFile, content: bytes, depth: int) -> Array:
    codec, _, offset, arguments = image.tile[0]
    if codec != "raw" or not isinstance(arguments, tuple):
        raise NotImplementedError("run-length coding with a short palette of greys")
    layout = "P" if depth == 8 else "P;4"
    return bands_first(np.asarray(Image.frombytes("P", image.size, content[offset:], "raw", layout, *arguments[1:])))


def open_sun_raster(content: bytes) -> Stored:
    image = SunImageFile(StrictStream(content))
    tile = image.tile[0]
    layout, *stride = tile.args if isinstance(tile.args, tuple) else (tile.args,)
    if layout in ("BGRX", "RGBX"):  # the spare byte comes first, which Pillow has wrong
        image.tile = [tile._replace(args=(f"X{layout[:3]}", *stride))]
    return _open_rows(image, content)


def open_gif(content: bytes) -> Stored:
    image = GifImageFile(StrictStream(content))
    return from_pillow(image, image.n_frames)


def _open_rows(image: ImageFile, content: bytes) -> Stored:
    """Uncompressed rows in the usual layouts are viewed in place, which saves two copies."""
    stored = from_pillow(image)
    codec, _, offset, arguments = image.tile[0]
    if codec != "raw" or not isinstance(arguments, tuple):
        return stored
    layout, stride, direction = arguments[0], arguments[1], arguments[2] if len(arguments) > 2 else 1
    if offset + stride * stored.height > len(content):
        raise CutOffError
    stored.reads_as_opencv = layout in _AS_OPENCV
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

    return grey_or_rgb(image.height, image.width, len(mode), read, pages=frames, is_8_bit=True)
