"""Which of a TIFF's directories are pages, and whether they are whole."""

import math
import struct
from io import BytesIO
from mmap import mmap

from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffFileError, TiffPage

from lbptorch.data.decoding.errors import CutOffError, RefusedError, not_read
from lbptorch.data.decoding.formats import CAMERA_RAW, WHOLE_SLIDE

_LOOP = "its pages form a loop"
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_RAW_COMPRESSIONS = (32767, 32769, 32770, 34713, 65535)  # Sony, Epson, Samsung, Nikon and Pentax
# Depth, where strips and tiles are, palette, extra samples, sample format, JPEG tables and YCbCr levels.
_ESSENTIAL_TAGS = {258, 273, 279, 320, 324, 325, 338, 339, 347, 529, 532}


def full_pages(content: bytes) -> tuple[TiffFile, list[TiffPage]]:
    """The file, and its pages without thumbnails, overviews and masks."""
    stream = content if isinstance(content, mmap) else BytesIO(content)  # which would copy a mapped file
    try:
        file = TiffFile(stream, offset=0, _multifile=False)  # an OME header may name other files
        directories = _directories(file)
    except (TiffFileError, struct.error) as error:
        raise RefusedError(f"the TIFF file is cut off or damaged ({error})") from error
    if not directories:
        raise CutOffError
    first = directories[0]
    nested = [page.aspage() for page in first.pages or ()]
    if any(_is_raw(page) for page in directories + nested):
        raise not_read(CAMERA_RAW)
    if first.is_svs or first.is_ndpi or first.is_scn:
        raise not_read(WHOLE_SLIDE)
    # tifffile stops without an error at a link to a page that is not there, and newer ones at a loop too.
    link = memoryview(content)[file.pages.next_page_offset :][: file.tiff.offsetsize]
    if len(link) == file.tiff.offsetsize and any(link):
        (offset,) = struct.unpack(file.tiff.offsetformat, link)
        raise ValueError(_LOOP) if any(page.offset == offset for page in directories) else CutOffError
    # A file of nothing but a reduced picture is an overview that was saved alone.
    pages = [page for page in directories + nested if not (page.is_reduced or page.is_mask)] or [first]
    if pages[0] is first:
        pages = [page for page in pages if not page.is_subifd]
    for page in pages:
        _check(file, page, content)
    return file, pages


def _directories(file: TiffFile) -> list[TiffPage]:
    by_offset: dict[int, TiffPage] = {}
    for page in file.pages:
        if page.offset in by_offset:  # an older tifffile would go round for ever
            raise ValueError(_LOOP)
        by_offset[page.offset] = page.aspage()
    return list(by_offset.values())


def _is_raw(page: TiffPage) -> bool:
    return page.is_dng or page.photometric in _SENSOR_DATA or page.compression in _RAW_COMPRESSIONS


def _check(file: TiffFile, page: TiffPage, content: bytes) -> None:
    """tifffile would skip a tag that it cannot reach, and fill missing strips with zeros."""
    layout = file.tiff
    (count,) = struct.unpack_from(layout.tagnoformat, content, page.offset)
    starts = (page.offset + layout.tagnosize + entry * layout.tagsize for entry in range(count))
    listed = {struct.unpack_from(layout.byteorder + "H", content, start)[0] for start in starts}
    if any(code not in page.tags for code in listed & _ESSENTIAL_TAGS):
        raise CutOffError
    sizes = (page.nbytes,) if page.is_final and len(page.dataoffsets) == 1 else page.databytecounts
    if any(start + size > len(content) for start, size in zip(page.dataoffsets, sizes, strict=False)):
        raise CutOffError
    if min(len(page.dataoffsets), len(sizes)) < math.prod(page.chunked) and not page.is_contiguous:
        raise ValueError("strips or tiles are missing")
    if page.compression != COMPRESSION.NONE and page.compression not in TIFF.DECOMPRESSORS:
        raise NotImplementedError(f"compression {page.compression!r}")
