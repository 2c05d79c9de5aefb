"""TIFF, by tifffile with imagecodecs."""

from functools import cache, partial

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from lbptorch.data.decoding.errors import CutOffError
from lbptorch.data.decoding.orientation import ORIENTATION_TAG, upright
from lbptorch.data.decoding.stored import Array, Stored, bands_first
from lbptorch.data.decoding.tiff_colours import declared_maximum, meaning, palette
from lbptorch.data.decoding.tiff_pages import full_pages

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)


def open_tiff(content: bytes) -> Stored:
    if len(content) < 16:
        raise CutOffError
    file, pages = full_pages(content)
    first = pages[0]
    if first.dtype is None or first.dtype.kind == "c":
        raise NotImplementedError(f"{first.bitspersample}-bit samples of format {first.sampleformat!r}")
    stored = Stored(
        first.imagelength,
        first.imagewidth,
        first.samplesperpixel,
        lambda number: _read(content, pages[number]),
        *meaning(first),
        pages=len(pages),
        pages_are_called="pages",
        pages_are_alike=len({(page.shaped, page.dtype) for page in pages}) == 1,
        maximum=None if needs_libtiff(first) else declared_maximum(file, first),
        is_8_bit=first.dtype == np.uint8,
        orientation=int(first.tags.valueof(ORIENTATION_TAG, 1)),
    )
    if first.imagedepth > 1:  # a volume in one page
        volume = cache(lambda: first.asarray(squeeze=False, maxworkers=1))
        stored.pages, stored.read = first.imagedepth, lambda number: _planes(volume()[:, number])
        stored.pages_are_alike = len(pages) == 1
    elif file.is_ome or file.is_imagej or file.is_shaped or file.is_stk:
        _apply_series(file, first, stored)
    if stored.colours == "palette":
        stored.palette, stored.maximum = palette(first), None
    return stored


def _apply_series(file: TiffFile, first: TiffPage, stored: Stored) -> None:
    """Microscopes keep channels in pages, and ImageJ may list only the first page of a stack."""
    series = file.series[0]
    if stored.pages == 1 and series.is_truncated:
        stack = cache(lambda: series.asarray(maxworkers=1).reshape(-1, *first.shaped))
        stored.pages, stored.read = series.size // first.size, lambda number: _planes(stack()[number, :, 0])
    if series.axes == "CYX" and series.shape[0] == stored.pages and stored.bands == 1 and stored.pages_are_alike:
        stored.pages_are_called = "channels"
        if stored.pages == 3:
            stored.read = partial(lambda read, _: np.concatenate([read(page) for page in range(3)]), stored.read)
            stored.pages, stored.bands, stored.colours = 1, 3, "rgb"


def _read(content: bytes, page: TiffPage) -> Array:
    if needs_libtiff(page):
        planes = bands_first(imagecodecs.tiff_decode(content, index=page.index, asrgb=True))
        mirrored_by_libtiff = (int(page.tags.valueof(ORIENTATION_TAG, 1)) - 1) % 4 + 1
        return upright(planes[: page.samplesperpixel], mirrored_by_libtiff)
    return _planes(page.asarray(squeeze=False, maxworkers=1)[:, 0])


def needs_libtiff(page: TiffPage) -> bool:
    """tifffile converts to RGB only the YCbCr of a JPEG."""
    is_converted = page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    return page.photometric == PHOTOMETRIC.YCBCR and not is_converted


def _planes(pixels: Array) -> Array:
    """From tifffile's (separate samples, height, width, interleaved samples)."""
    planes = pixels[..., 0] if len(pixels) > 1 else bands_first(pixels[0])
    return planes.astype(np.uint8) if planes.dtype == bool else planes
