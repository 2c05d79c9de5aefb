"""The formats made of boxes: AVIF by Pillow and imagecodecs, HEIC by pillow-heif, and JPEG 2000 by imagecodecs."""

import re
import struct
from io import BytesIO

import imagecodecs
import numpy as np

from lbptorch.data.decoding.bitmaps import from_pillow
from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.orientation import exif_orientation
from lbptorch.data.decoding.stored import Array, Stored, bands_first, declared_white, grey_or_rgb, stretched_levels

_CODESTREAM_START, _CODESTREAM_END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_FIRST_DEPTH_AT = 42
_TWELVE_BITS = re.compile(rb"av1C\x81.[\x60-\x7f\xe0-\xff]", re.DOTALL)


def open_avif(content: bytes) -> Stored:
    from PIL.AvifImagePlugin import AvifImageFile

    _check_length(content)
    image = AvifImageFile(BytesIO(content))
    stored = from_pillow(image, image.n_frames)
    stored.orientation = exif_orientation(image.info.get("exif"))  # Pillow puts the container's rotation there
    # Pillow refuses a phone's 48 megapixels, and imagecodecs overruns its buffer if asked for one of several frames.
    if image.n_frames == 1:
        stored.read = lambda _: _avif_still(content)
    return stored


def _avif_still(content: bytes) -> Array:
    planes = bands_first(imagecodecs.avif_decode(content))
    if planes.dtype != np.uint8:
        planes = stretched_levels(4095 if _TWELVE_BITS.search(content) else 1023, "B")[planes]
    return planes[[0, 0, 0, 1]] if len(planes) == 2 else planes  # Pillow's header calls grey with alpha RGBA


def open_heic(content: bytes) -> Stored:
    """libheif applies the container's rotation, which the EXIF only repeats."""
    import pillow_heif

    _check_length(content)
    images = list(pillow_heif.open_heif(BytesIO(content), convert_hdr_to_8bit=False, hdr_to_16bit=False))
    first = images[0]
    (width, height), depth = first.size, first.info["bit_depth"]

    def read(page: int) -> Array:
        return bands_first(np.asarray(images[page]))

    stored = grey_or_rgb(height, width, len(first.mode.partition(";")[0]), read, maximum=declared_white(depth))
    stored.pages, stored.pages_are_called, stored.is_8_bit = len(images), "pictures", depth == 8
    stored.pages_are_alike = len({(image.size, image.mode) for image in images}) == 1
    if first.premultiplied_alpha:
        stored.alpha = "premultiplied"
    return stored


def open_jpeg2000(content: bytes) -> Stored:
    start = content.find(_CODESTREAM_START)
    if start < 0 or content.rfind(_CODESTREAM_END) < start + _FIRST_DEPTH_AT:
        raise CutOffError
    if start:
        _check_length(content)
    # Pillow's header reader gives no depth, and refuses more than four bands.
    right, bottom, left, top, bands, sign_and_depth = struct.unpack_from(">8x4I16xHB", content, start)
    maximum = declared_white(sign_and_depth + 1)  # the sign is the top bit, so that signed data has none
    if start and (mode := _jp2_mode(content, bands)) in ("P", "PA"):
        bands, maximum = len(mode) + 2, None  # OpenJPEG applies the palette

    def read(_: int) -> Array:
        return bands_first(imagecodecs.jpeg2k_decode(content, planar=False))

    stored = grey_or_rgb(bottom - top, right - left, bands, read, maximum=maximum)
    if bands > 4 or (bands == 2 and b"cdef" not in content[:start]):
        stored.colours = "bands"
    elif start and mode == "CMYK":
        stored.colours, stored.alpha = "cmyk", "none"
    elif bands == 4:
        stored.alpha = "doubtful"  # aerial photos keep infrared there
    return stored


def _jp2_mode(content: bytes, bands: int) -> str:
    from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

    return Jpeg2KImageFile(BytesIO(content)).mode if bands <= 4 else ""


def _check_length(content: bytes) -> None:
    """The libraries report a cut as damage, or decode the tiles that are left."""
    start, has_pixels = 0, False
    while start + 16 <= len(content):
        size, kind, long_size = struct.unpack_from(">I4sQ", content, start)
        size = long_size if size == 1 else size
        if size < 8:  # it runs to the end of the file
            return
        if start + size > len(content):
            if has_pixels and kind not in (b"mdat", b"meta", b"moov"):  # a maker's trailer
                return
            raise CutOffError
        has_pixels |= kind in (b"mdat", b"jp2c")
        start += size
    if not has_pixels and start != len(content):
        raise CutOffError
