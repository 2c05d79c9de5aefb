"""What the samples of a TIFF page mean."""

import re

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from lbptorch.data.decoding.stored import Alpha, Array, Colours, declared_white

_MODELS: dict[int, tuple[Colours, int]] = {
    PHOTOMETRIC.MINISWHITE: ("inverted grey", 1),
    PHOTOMETRIC.MINISBLACK: ("grey", 1),
    PHOTOMETRIC.PALETTE: ("palette", 1),
    PHOTOMETRIC.RGB: ("rgb", 3),
    PHOTOMETRIC.YCBCR: ("rgb", 3),  # converted on reading
    PHOTOMETRIC.CIELAB: ("lab", 3),
    PHOTOMETRIC.SEPARATED: ("cmyk", 4),
}


def meaning(page: TiffPage) -> tuple[Colours, Alpha]:
    if page.photometric not in _MODELS:
        raise NotImplementedError(f"colour model {getattr(page.photometric, 'name', page.photometric)}")
    colours, count = _MODELS[page.photometric]
    if colours == "inverted grey" and "PhotometricInterpretation" not in page.tags:
        colours = "grey"
    if colours == "cmyk" and page.dtype not in (np.uint8, np.uint16):
        return "bands", "none"
    if colours == "lab" and page.bitspersample != 8:
        raise NotImplementedError(f"Lab of {page.bitspersample} bits")
    last = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = last in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    if colours == "grey" and page.samplesperpixel == 3 + has_alpha:  # as GDAL writes RGB of more than 8 bits
        colours, count = "rgb", 3
    if page.samplesperpixel == count:
        return colours, "none"
    if page.samplesperpixel != count + 1 or (count == 1 and not has_alpha):
        return "bands", "none"
    if last == EXTRASAMPLE.UNSPECIFIED:
        return colours, "none"
    if last == EXTRASAMPLE.ASSOCALPHA:
        return colours, "premultiplied"
    if colours != "rgb":
        return colours, "straight"
    return colours, "doubtful unless a mask" if page.is_geotiff else "doubtful"


def declared_maximum(file: TiffFile, page: TiffPage) -> int | None:
    if page.dtype is None or page.dtype.kind not in "ub":
        return None
    if isinstance(page.bitspersample, tuple):  # such as 5-6-5, which tifffile scales
        return None
    if page.bitspersample != 16:
        return declared_white(page.bitspersample)
    significant = re.search(r'SignificantBits="(\d\d?)"', page.description) if file.is_ome else None
    maximum = 2 ** int(significant[1]) - 1 if significant else int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    # Any other MaxSampleValue is the brightest pixel, and says nothing about the depth.
    return maximum if maximum in [2**depth - 1 for depth in range(8, 16)] else None


def palette(page: TiffPage) -> Array:
    """8 bits, unless the entries really have 16."""
    colours = page.colormap
    if colours is None:
        raise ValueError("its palette is missing")
    if colours.max() < 256:  # against the standard, but common
        return colours.astype(np.uint8)
    is_widened = not (colours % 257).any() or not (colours % 256).any()
    return (colours >> 8).astype(np.uint8) if is_widened else colours
