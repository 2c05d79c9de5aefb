"""PBM, PGM and PPM: the header by Pillow, whose own decoder keeps only 8 bits of a colour."""

import re

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from lbptorch.data.decoding.bitmaps import StrictStream, from_pillow
from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.stored import Array, Stored, bands_first, grey_or_rgb


def open_netpbm(content: bytes) -> Stored:
    image = PpmImageFile(StrictStream(content))
    if image.mode == "1":
        return from_pillow(image)
    codec, _, offset, arguments = image.tile[0]
    maximum = arguments[-1] if isinstance(arguments, tuple) else 65535 if image.mode == "I" else 255
    dtype = np.dtype(">u2" if maximum > 255 else "u1")
    bands = len(image.getbands())
    count = image.height * image.width * bands

    def read(_: int) -> Array:
        if codec == "ppm_plain":
            values = np.array(re.sub(rb"#[^\r\n]*", b"", content[offset:]).split()[:count]).astype(np.uint32)
        else:
            values = np.frombuffer(content, dtype, min(count, (len(content) - offset) // dtype.itemsize), offset)
        if len(values) < count:
            raise CutOffError
        if values.max() > maximum:
            raise ValueError(f"it holds values above its maximum of {maximum}")
        return bands_first(values.astype(dtype.char, copy=False).reshape(image.height, image.width, bands))

    declared = None if maximum in (255, 65535) else maximum
    return grey_or_rgb(image.height, image.width, bands, read, maximum=declared, is_8_bit=maximum < 256)
