"""JPEG: the header by Pillow, the pixels by libjpeg-turbo through imagecodecs."""

from io import BytesIO

import imagecodecs
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from lbptorch.data.decoding.errors import CutOffError, not_read
from lbptorch.data.decoding.orientation import exif_orientation
from lbptorch.data.decoding.stored import Array, Colours, Stored, bands_first

_START, _END = b"\xff\xd8", b"\xff\xd9"
# libjpeg fills what is missing with grey, but fails on a second start marker, which only a cut-off file lets it reach.
# There are enough of them to outlast a table that the cut falls in.
_TRIPWIRE = _START * 256
_FILL = 128
_COLOURS: dict[int, Colours] = {1: "grey", 3: "rgb", 4: "inverted cmyk"}


class _Header(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """It would warn about untidy EXIF."""


def open_jpeg(content: bytes) -> Stored:
    """Of an MPO file this reads the first picture."""
    stream = BytesIO(content)
    try:
        header = _Header(stream)
    except (SyntaxError, OSError) as error:
        if stream.tell() >= len(content):
            raise CutOffError from error
        if "12-bit" in str(error) or "16-bit" in str(error):
            raise not_read("12-bit and 16-bit JPEG") from error
        raise
    colours, orientation = _COLOURS[header.layers], exif_orientation(header.info.get("exif"))
    width, height = header.size
    return Stored(height, width, header.layers, lambda _: _read(content, colours), colours, orientation=orientation)


def _read(content: bytes, colours: Colours) -> Array:
    planes = _decoded(content, colours)
    # Some programs close a cut-off file with an end marker. Only then does more data change the picture.
    may_be_filled = planes[0, -1, -1] == _FILL == planes[-1, -1, -1] and content.endswith(_END)
    if may_be_filled and not np.array_equal(planes, _decoded(content[: -len(_END)] + bytes(64) + _END, colours)):
        raise CutOffError
    return planes


def _decoded(content: bytes, colours: Colours) -> Array:
    space = "CMYK" if colours == "inverted cmyk" else None
    try:
        return bands_first(imagecodecs.jpeg8_decode(content + _TRIPWIRE, outcolorspace=space))
    except imagecodecs.Jpeg8Error as error:
        if not content.endswith(_END):
            raise CutOffError from error
        raise
