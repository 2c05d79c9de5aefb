"""WebP: the header and animations by Pillow's binding of libwebp, still pictures by imagecodecs."""

from functools import cache

import imagecodecs
import numpy as np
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
    animation = cache(lambda: _all_frames(content))

    def read(frame: int) -> Array:
        if frames > 1:
            return bands_first(np.frombuffer(animation()[frame], np.uint8).reshape(height, width, 4))[:bands]
        return bands_first(imagecodecs.webp_decode(content, hasalpha=bands == 4))

    orientation = exif_orientation(header.get_chunk("EXIF"))
    return grey_or_rgb(height, width, bands, read, pages=frames, orientation=orientation, is_8_bit=True)


def _all_frames(content: bytes) -> list[bytes]:
    decoder = _webp.WebPAnimDecoder(content)
    _, _, _, frames, _ = decoder.get_info()
    return [decoder.get_next()[0] for _ in range(frames)]
