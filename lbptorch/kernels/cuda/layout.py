"""Where the images of a batch lie in the planes of a program, and how they are shared among Triton's programs.

All planes are in one buffer. In each, the images follow each other with their borders, so that a loop finds every
neighbour at a fixed distance from its centre. Each image is cut into pieces of about one size.
"""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.launch import uploaded
from lbptorch.patterns.program import Batch

RUN = tl.constexpr(8)  # every row of an image starts at a multiple of this, so its runs can be loaded whole
LARGEST_BLOCK = 1024
SIZES = ["height", "width", "parts", "padding", "origin", "plane_size", "first_row", "row_count", "row_size"]

_PIECE = 8192
_COLUMNS = tl.constexpr(7)


class Rows(NamedTuple):
    """A launch's part of the program's table. Each row is one job for every piece."""

    first: int
    jobs: int
    size: int


class Layout:
    """A loop may read up to ``reach`` pixels past an image and its border. What it makes of those is never counted."""

    def __init__(self, batch: Batch, padding: int, reach: int, table: Tensor) -> None:
        self.images, like = batch.images, batch.planes[0]
        height, width = like.shape[2:] if batch.sizes is None else batch.sizes[:, 1:].T
        pitch: Any = _rounded_up(width + 2 * padding, RUN.value)
        area = (height + 2 * padding) * pitch
        parts = -(-area // _PIECE)
        if batch.sizes is None:  # the kernels work these out, which spares a copy to the device
            self.pieces, self.area, self.fewest_parts = parts * self.images, area * self.images, parts
            self.piece_size, sizes = -(-area // parts), (table, height, width, parts)
        else:
            before = [amounts.cumsum() - amounts for amounts in (area, parts)]
            rows = np.column_stack([np.arange(self.images), batch.sizes, *before, parts]).repeat(parts, 0)
            rows[:, 5] = np.arange(len(rows)) - rows[:, 5]
            self.pieces, self.area, self.fewest_parts = len(rows), int(area.sum()), int(parts.min())
            self.piece_size, sizes = int((-(-area // parts)).max()), (uploaded(rows, like.device), 0, 0, 0)
            pitch = int(pitch.max())
        spare = _rounded_up(reach * (pitch + 1) + padding + LARGEST_BLOCK, 128)
        self.plane_size = _rounded_up(self.area, 128) + 2 * spare  # so planes of any dtype are aligned
        self.arguments = *sizes, padding, spare - padding, self.plane_size

    def blocks_per_piece(self, block: int) -> int:
        return -(-self.piece_size // block)


class Call(NamedTuple):
    """What the launches of one run of a program share."""

    batch: Batch
    layout: Layout
    work: Tensor  # the planes, as bytes
    table: Tensor
    lookups: Tensor
    out: Tensor


def _rounded_up(amount: Any, unit: int) -> Any:
    return -(-amount // unit) * unit


@triton.jit
def piece_at(piece: tl.tensor, layout: tl.tuple) -> tl.tuple:
    """Its image, that one's first pixel as given, its size and pitch, where its border starts, and part n of m."""
    pieces, height, width, parts, padding, origin = layout
    if parts > 0:
        image, given, part = (piece // parts).to(tl.int64), tl.full([], 0, tl.int64), piece % parts
        start = image * (height + 2 * padding) * _pitch(width, padding)
    else:
        row = pieces + piece.to(tl.int64) * _COLUMNS
        image, given, start = tl.load(row), tl.load(row + 1), tl.load(row + 4)
        height, width = tl.load(row + 2).to(tl.int32), tl.load(row + 3).to(tl.int32)
        part, parts = tl.load(row + 5).to(tl.int32), tl.load(row + 6).to(tl.int32)
    return image, given, height, width, _pitch(width, padding), origin + start, part, parts


@triton.jit
def _pitch(width: tl.tensor, padding: tl.tensor) -> tl.tensor:
    return (width + 2 * padding + RUN - 1) // RUN * RUN


@triton.jit
def places(first: tl.tensor, steps: tl.tensor, columns: tl.tensor) -> tl.tuple:
    """The row and column of ``first + steps``, dividing only 32 bits for each of the steps."""
    place, width = (first % columns + steps).to(tl.uint32), columns.to(tl.uint32)
    return (first // columns).to(tl.int32) + (place // width).to(tl.int32), (place % width).to(tl.int32)
