"""Reads a part of a TIFF page, from just the tiles or strips that hold it."""

import mmap
from functools import lru_cache
from itertools import product

import numpy as np
from tifffile import TiffPage

from lbptorch.data.decoding.stored import Array

_CACHED_BYTES = 2**27  # neighbouring parts share tiles, and a whole row of them shares its strips


class TiffParts:
    def __init__(self, content: mmap.mmap, page: TiffPage) -> None:
        self._content, self._page = content, page
        self._planes, _, self._height, self._width, self._samples = page.shaped
        self._side = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, self._width)
        self._dtype = np.dtype(page.dtype).newbyteorder("=")
        size = self._side[0] * self._side[1] * self._samples * self._dtype.itemsize
        self._segment = lru_cache(max(_CACHED_BYTES // size, self._planes))(self._decoded)

    def read(self, rows: slice, columns: slice) -> Array:
        """(bands, height, width)."""
        shape = self._planes, rows.stop - rows.start, columns.stop - columns.start, self._samples
        part, page = np.empty(shape, np.uint8 if self._dtype.kind == "b" else self._dtype), self._page
        if page.is_final:  # plain values, which may all be one strip
            dtype = self._dtype.newbyteorder(page.parent.byteorder)
            part[:] = np.ndarray(page.shaped, dtype, self._content, page.dataoffsets[0])[:, 0, rows, columns]
        else:
            self._fill(part, rows, columns)
        return np.moveaxis(part, 3, 1).reshape(-1, *shape[1:3])

    def _fill(self, part: Array, rows: slice, columns: slice) -> None:
        height, width = self._side
        down, across = -(-self._height // height), -(-self._width // width)
        tops = range(rows.start // height * height, rows.stop, height)
        lefts = range(columns.start // width * width, columns.stop, width)
        for plane, top, left in product(range(self._planes), tops, lefts):
            segment = self._segment((plane * down + top // height) * across + left // width)
            y, x = max(top, rows.start), max(left, columns.start)
            target = part[plane, y - rows.start : top + height - rows.start]
            target = target[:, x - columns.start : left + width - columns.start]
            is_empty = segment is None  # as a sparse file leaves it
            target[:] = (
                self._page.nodata if is_empty else segment[0, y - top :, x - left :][: len(target), : target.shape[1]]
            )

    def _decoded(self, number: int) -> Array:
        page = self._page
        start, size = page.dataoffsets[number], page.databytecounts[number]
        content = self._content[start : start + size] if start and size else None
        return page.decode(content, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]  # type: ignore[return-value]
