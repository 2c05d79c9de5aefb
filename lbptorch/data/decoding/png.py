"""PNG: the chunks by Pillow, the pixels by libpng through imagecodecs, which keeps 16 bits."""

import struct
from functools import cache
from io import BytesIO

import imagecodecs
from PIL import Image
from PIL.PngImagePlugin import PngStream

from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.orientation import exif_orientation
from lbptorch.data.decoding.stored import Array, Stored, bands_first, grey_or_rgb

_SIGNATURE_BYTES, _CHECKSUM_BYTES = 8, 4


def open_png(content: bytes) -> Stored:
    header, chunks = _header(content)
    bands = 3 if header.im_mode == "P" else Image.getmodebands(header.im_mode)
    if header.im_rawmode == "LA;16B":  # Pillow would widen it to RGBA
        bands = 2
    if b"tRNS" in chunks and bands % 2:
        bands += 1
    frames = int.from_bytes(chunks.get(b"acTL", b"")[:4]) or 1
    animation = cache(lambda: imagecodecs.apng_decode(content)) if frames > 1 else None

    def read(frame: int) -> Array:
        planes = bands_first(animation()[frame] if animation else imagecodecs.png_decode(content))
        if len(planes) != bands:  # libpng ignores an invalid tRNS chunk
            stored.alpha = "none"
        return planes

    width, height = header.im_size
    stored = grey_or_rgb(height, width, bands, read, pages=frames, orientation=exif_orientation(chunks.get(b"eXIf")))
    stored.is_8_bit = "16" not in header.im_rawmode
    stored.reads_as_opencv = stored.alpha == "none" and stored.orientation < 2
    return stored


def _header(content: bytes) -> tuple[PngStream, dict[bytes, bytes]]:
    """Pillow's own opening refuses large profiles and comments, and stops before EXIF that follows the pixels."""
    stream = BytesIO(content)
    stream.seek(_SIGNATURE_BYTES)
    header, chunks, kind = PngStream(stream), {}, b""
    while kind != b"IEND":
        if stream.tell() + struct.calcsize(">I4s") > len(content):
            raise CutOffError
        kind, start, length = header.read()
        if start + length + _CHECKSUM_BYTES > len(content):
            raise CutOffError
        if kind == b"IHDR" and not header.im_mode:
            header.chunk_IHDR(start, length)
        elif kind in (b"tRNS", b"acTL", b"eXIf"):
            chunks[kind] = stream.read(length)
        stream.seek(start + length + _CHECKSUM_BYTES)
    return header, chunks
