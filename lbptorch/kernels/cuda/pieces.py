"""Shares a batch of any sizes among Triton's programs, by a table with a row for each piece of each image.

All planes lie in one buffer. In each, the images follow each other with their borders, so that a loop finds every
neighbour at a fixed distance from its centre.
"""

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.kernels.cuda.launch import uploaded
from lbptorch.patterns.borders import BORDERS
from lbptorch.patterns.program import Batch

_PIXELS_PER_PIECE = 8192
_COLUMNS = tl.constexpr(8)
_REFLECT, _REPLICATE, _CIRCULAR = (tl.constexpr(BORDERS.index(name)) for name in ("reflect", "replicate", "circular"))


class Pieces:
    def __init__(self, batch: Batch) -> None:
        like = batch.planes[0]
        sizes: NDArray[np.int64] = np.tile((0, *like.shape[2:]), (len(like), 1)) if batch.sizes is None else batch.sizes
        areas, sides = sizes[:, 1] * sizes[:, 2], sizes[:, 1] + sizes[:, 2]
        parts = np.maximum(-(-areas // _PIXELS_PER_PIECE), 1)
        before = [amounts.cumsum() - amounts for amounts in (areas, sides, parts)]
        rows = np.column_stack([np.arange(len(sizes)), sizes, *before, parts]).repeat(parts, 0)
        rows[:, 6] = np.arange(len(rows)) - rows[:, 6]
        self.table: Tensor = uploaded(rows, like.device)
        self.images, self.pixels, self.sides = len(sizes), int(areas.sum()), int(sides.sum())
        self.fewest_parts = int(parts.min())

    def plane_size(self, padding: int) -> int:
        """Rounded up, so that planes of any dtype are aligned."""
        return -(-(self.pixels + 2 * padding * self.sides + 4 * padding**2 * self.images) // 16) * 16


@triton.jit
def piece_at(table: tl.tensor, piece: tl.tensor, padding: tl.tensor) -> tl.tuple:
    """The image, its first pixel as it was given, its size, where its corner lies in a plane, and part n of so many."""
    row = table + piece.to(tl.int64) * _COLUMNS
    image, height, width = tl.load(row), tl.load(row + 2), tl.load(row + 3)
    start = tl.load(row + 4) + 2 * padding * (tl.load(row + 5) + 2 * padding * image)
    corner = start + padding * (width + 2 * padding + 1)
    return image, tl.load(row + 1), height, width, corner, tl.load(row + 6), tl.load(row + 7)


@triton.jit
def block_at(first: tl.tensor, rows: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """The row and column of each pixel of a block, and whether it is inside. If not, the last pixel stands in."""
    lanes, left = tl.arange(0, BLOCK), tl.minimum(rows * columns - first, BLOCK).to(tl.int32)
    place, width = (first % columns + tl.minimum(lanes, left - 1)).to(tl.uint32), columns.to(tl.uint32)
    return first // columns + place // width, (place % width).to(tl.int64), lanes < left


@triton.jit(do_not_specialize=["count", "plane_size", "padding", "image_stride", "plane_stride", "row_stride", "step"])
def gather(
    given: tl.tensor,
    work: tl.tensor,
    pieces: tl.tensor,
    sources: tl.tensor,
    count: tl.tensor,
    plane_size: tl.tensor,
    padding: tl.tensor,
    image_stride: tl.tensor,
    plane_stride: tl.tensor,
    row_stride: tl.tensor,
    step: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Copy ``count`` sources, each a channel, a border and an offset. A ragged batch has a negative row stride."""
    image, start, height, width, corner, part, parts = piece_at(pieces, tl.program_id(0) // count, padding)
    source = sources + tl.program_id(0) % count * 3
    given += image * image_stride + tl.load(source) * plane_stride + start * step
    target = (work + tl.load(source + 2) * plane_size).to(given.dtype) + corner
    border, down = tl.load(source + 1), tl.where(row_stride < 0, width * step, row_stride)
    rows, pitch, first = height + 2 * padding, width + 2 * padding, part * BLOCK
    while first < rows * pitch:
        y, x, inside = block_at(first, rows, pitch, BLOCK)
        row, column = _source_index(y - padding, height, border), _source_index(x - padding, width, border)
        values = tl.load(given + row * down + column * step, (row >= 0) & (column >= 0), 0)
        tl.store(target + (y - padding) * pitch + (x - padding), values, inside)
        first += parts * BLOCK


@triton.jit
def _source_index(position: tl.tensor, length: tl.tensor, border: tl.tensor) -> tl.tensor:
    """As ``source_index``. Further out than a border may reach, it only stays inside the image."""
    reflected = length - 1 - tl.abs(length - 1 - tl.abs(position))
    wrapped = tl.where(position < 0, position + length, tl.where(position < length, position, position - length))
    index = tl.where(border == _REFLECT, reflected, tl.where(border == _CIRCULAR, wrapped, position))
    is_zero = (border != _REFLECT) & (border != _CIRCULAR) & (border != _REPLICATE) & ((index < 0) | (index >= length))
    return tl.where(is_zero, -1, tl.minimum(tl.maximum(index, 0), length - 1))
