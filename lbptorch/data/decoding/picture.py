"""Stored bands to an RGB picture."""

import numpy as np

from lbptorch.data.decoding.stored import Array, Stored, bands_first, stretched_levels
from lbptorch.data.decoding.transparency import on_white, opaque_level

_STRIP_PIXELS = 2**18
_COLOUR_BANDS = {"grey": 1, "inverted grey": 1, "palette": 1, "rgb": 3, "lab": 3, "cmyk": 4, "inverted cmyk": 4}


def as_picture(planes: Array, stored: Stored) -> Array:
    """Contiguous (3, H, W)."""
    if planes.dtype == np.uint8 and stored.is_plain:  # most files, and for small ones each step below shows
        if len(planes) == 3 and planes.flags.carray:
            return planes
        picture = np.empty((3, *planes.shape[1:]), np.uint8)
        picture[:] = planes[:3]
        return picture
    colours, alpha = planes[: _COLOUR_BANDS[stored.colours]], planes[-1]
    opaque = None if stored.alpha == "none" else opaque_level(colours, alpha, stored)
    dtype = planes.dtype if stored.palette is None else stored.palette.dtype
    picture = np.empty((3, *alpha.shape), np.float32 if dtype.char == "e" else dtype.char)
    rows = _STRIP_PIXELS // alpha.shape[1] + 1
    for top in range(0, len(alpha), rows):  # in strips, so that a huge photo needs no huge temporaries
        strip = slice(top, top + rows)
        rgb = _rgb(colours[:, strip], stored)
        if opaque is not None:
            rgb = on_white(rgb, alpha[strip], opaque, stored.alpha == "premultiplied")
        picture[:, strip] = rgb
    return picture


def _rgb(colours: Array, stored: Stored) -> Array:
    """Grey stays one band."""
    if stored.palette is not None:
        return stored.palette[:, colours[0]]
    if stored.maximum is not None:
        colours = stretched_levels(stored.maximum, colours.dtype.char)[colours]
    if stored.colours == "inverted grey":
        return 1 - colours if colours.dtype.kind == "f" else ~colours
    if stored.colours == "lab":
        return _from_lab(colours)
    if stored.colours == "cmyk":
        light = (~colours).astype(np.uint32)
        return (light[:3] * light[3] // np.iinfo(colours.dtype).max).astype(colours.dtype)
    if stored.colours == "inverted cmyk":  # rounded as OpenCV does
        black = colours[3].astype(np.uint16)
        return (black - (~colours[:3] * black >> 8)).astype(np.uint8)
    return colours


def _from_lab(planes: Array) -> Array:
    from PIL import Image

    _, height, width = planes.shape
    image = Image.frombytes("LAB", (width, height), planes.transpose(1, 2, 0).tobytes())
    return bands_first(np.asarray(image.convert("RGB")))
