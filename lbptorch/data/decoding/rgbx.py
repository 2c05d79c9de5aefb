"""Four-byte pixels to planes. NumPy narrows words several times faster than it gathers bytes."""

import numpy as np

from lbptorch.data.decoding.orientation import upright
from lbptorch.data.decoding.stored import Array

_START = 4
_TILE = 256


def empty_rgbx(height: int, width: int) -> Array:
    """Off the 32-byte grid, on which libjpeg-turbo writes past the cache, and with a spare word at the end."""
    return np.ndarray((height, width, 4), np.uint8, np.empty(4 * height * width + 2 * _START, np.uint8), _START)


def rgbx_planes(pixels: Array, orientation: int) -> Array:
    """Upright (3, H, W) from what ``empty_rgbx`` gave."""
    height, width, _ = pixels.shape
    if orientation == 1:
        return _sample_words(pixels.base, _START, height, width).astype(np.uint8, order="C")
    words = upright(pixels.view("<u4").reshape(1, height, width), orientation)[0]
    planes = np.empty((3, *words.shape), np.uint8)
    rows, columns = (_TILE, _TILE) if orientation > 4 else (_TILE**2 // width + 1, width)
    memory = np.empty(min(rows * columns, words.size) + 1, "<u4")
    for top in range(0, words.shape[0], rows):  # turned piece by piece, to stay in the cache
        for left in range(0, words.shape[1], columns):
            piece = words[top : top + rows, left : left + columns]
            memory[: piece.size].reshape(piece.shape)[:] = piece
            planes[:, top : top + rows, left : left + columns] = _sample_words(memory, 0, *piece.shape)
    return planes


def _sample_words(memory: Array | None, start: int, height: int, width: int) -> Array:
    """Overlapping words, each of which has one sample as its low byte."""
    return np.ndarray((3, height, width), "<u4", memory, start, (1, 4 * width, 4))
