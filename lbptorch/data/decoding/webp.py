"""WebP: the header by Pillow's binding of libwebp, the pixels by imagecodecs."""

from functools import cache

import imagecodecs
from PIL import _webp  # WebPImageFile would apply the size limit of the user's program

from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.orientation import exif_orientation
from lbptorch.data.decoding.stored import Array, Stored, bands_first, grey_or_rgb


def open_webp(content: bytes) -> Stored:
    if 8 + int.from_bytes(content[4:8], "little") > len(content):
        raise CutOffError
    header = _webp.WebPAnimDecoder(content)
    (width, height), _, _, frames, mode = header.get_info()
    bands = 4 if mode == "RGBA" else 3
    animation = cache(lambda: imagecodecs.webp_decode(content, index=None, hasalpha=bands == 4))

    def read(frame: int) -> Array:
        return bands_first(animation()[frame] if frames > 1 else imagecodecs.webp_decode(content, hasalpha=bands == 4))

    return grey_or_rgb(height, width, bands, read, pages=frames, orientation=exif_orientation(header.get_chunk("EXIF")))
