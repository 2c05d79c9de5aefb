"""A picture that Pillow has decoded, in any mode, taken as its file would be."""

import numpy as np
from PIL.Image import Image

from lbptorch.data.decoding.orientation import exif_orientation
from lbptorch.data.decoding.stored import Stored, bands_first, grey_or_rgb


def open_pillow(image: Image) -> Stored:
    is_deep, orientation = image.mode.startswith(("I", "F")), exif_orientation(image.info.get("exif"))
    if image.mode == "CMYK":
        is_jpeg = "adobe" in image.info  # whose inks are rounded in another way
        inks = bands_first(~np.asarray(image) if is_jpeg else np.asarray(image))
        stored = Stored(image.height, image.width, 4, lambda _: inks, "inverted cmyk" if is_jpeg else "cmyk")
    else:
        plain = image if is_deep else _in_plain_mode(image)
        values = np.array(plain, np.uint16 if image.mode.startswith("I;16") else None)
        stored = grey_or_rgb(image.height, image.width, len(plain.getbands()), lambda _: bands_first(values))
    stored.orientation, stored.is_8_bit = orientation, not is_deep
    return stored


def _in_plain_mode(image: Image) -> Image:
    is_grey = image.mode in ("1", "L", "LA", "La")
    mode = ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data and image.mode != "LAB" else "")
    return image if image.mode == mode else image.convert(mode)
