"""Cuts images into cache-sized tiles for the soft and the variance kernels. A tile is part of one cell.

A tile and its halo are copied into one flat row of scratch memory per plane. Every neighbour is then at a
fixed distance from its centre, so one flat loop, which vectorises, covers the whole tile.
"""

from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numba import int32, uint8, uint64
from torch import Tensor

from lbptorch.kernels.cpu.gather import copy_row, fill, gather_plane
from lbptorch.kernels.cpu.machine import BLOCK
from lbptorch.kernels.cpu.runtime import Array, Strides, View, flat_view, helper
from lbptorch.patterns.borders import BORDERS
from lbptorch.patterns.cells import Axis, Cells, cell_edge
from lbptorch.patterns.pattern import Pattern

_SCRATCH_BYTES = 256 * 1024
_WIDEST_TILE = 512
_NO_MASK = np.empty(0, np.bool_), (0, 0, 0)


class Tiling(NamedTuple):
    tiles: Array  # (top, left, height, width, cell) on the code map, ordered by cell
    size: tuple[int, int]  # of the image
    border: int
    pitch: int  # from one row of a tile to the next, in scratch memory
    area: int  # of one plane in scratch memory
    taps: Array  # (points, 4): how far each tap lies from the first pixel of the halo
    weights: Array  # (points, 4): of the taps
    margin: int
    padding: int
    planes: Array  # the channels that the pairs use
    pairs: Array  # (position in the output, centre plane, neighbour plane)
    skip_zero: bool


@lru_cache(maxsize=64)
def tiling_for(pattern: Pattern, height: int, width: int, cells: Cells, itemsize: int) -> Tiling:
    """The ``cells`` lie on the code map."""
    planes, slots = np.unique([pattern.centres, pattern.neighbours], return_inverse=True)
    pixels, margin = min(max(_SCRATCH_BYTES // (len(planes) * itemsize), 4096), 32768), pattern.margin
    rows, columns = pattern.map_size(height, width)
    across = _spans(columns, cells[1], min(_WIDEST_TILE, pixels // 32))
    pitch = max(length for cell in across for _, length in cell) + 2 * margin
    down = _spans(rows, cells[0], max(pixels // pitch, 4 * margin))
    tallest = max(length for cell in down for _, length in cell) + 2 * margin
    by_cell = enumerate(product(down, across))
    return Tiling(
        np.array([(y[0], x[0], y[1], x[1], cell) for cell, spans in by_cell for y, x in product(*spans)]),
        (height, width),
        BORDERS.index(pattern.border),
        pitch,
        tallest * pitch // BLOCK * BLOCK + 3 * BLOCK,  # loops overrun
        (np.array([sample.offsets for sample in pattern.samples]) + margin) @ (pitch, 1),
        np.array([sample.weights for sample in pattern.samples], np.int32),
        margin,
        pattern.padding,
        planes,
        np.column_stack([np.arange(pattern.pair_count), *slots.reshape(2, -1)]),
        pattern.skip_zero,
    )


def _spans(length: int, axis: Axis, longest: int) -> list[list[tuple[int, int]]]:
    """For each cell, the start and length of its even parts."""
    cells = []
    for start, stop in pairwise(min(max(cell_edge(cell, length, axis), 0), length) for cell in range(axis.cells + 1)):
        parts = max(-(-(stop - start) // longest), 1)
        edges = [start + (stop - start) * part // parts for part in range(parts + 1)]
        cells.append([(first, last - first) for first, last in pairwise(edges)])
    return cells


def mask_view(mask: Tensor | None) -> View:
    """What :func:`load_mask` takes; no mask is an empty one."""
    return _NO_MASK if mask is None else flat_view(mask)


@helper
def load_tile(pixels: Array, strides: Strides, tiling: Tiling, image: int, index: int, scratch: Array) -> int:
    """Copy a tile and its halo into ``scratch``; return the length of a flat loop over its centres."""
    top, left, height, width, _ = tiling.tiles[index]
    box = top - tiling.padding, left - tiling.padding, height + 2 * tiling.margin, width + 2 * tiling.margin
    for slot, channel in enumerate(tiling.planes):
        plane, target = pixels[image * strides[0] + channel * strides[1] :], scratch[slot * tiling.area :]
        gather_plane(plane, tiling.size + strides[2:], tiling.border, box, target, tiling.pitch)
    return max((height - 1) * tiling.pitch + width + BLOCK - 1, 0) // BLOCK * BLOCK if width else 0


@helper
def paste_tile(flat: Array, tiling: Tiling, index: int, code_map: Array) -> None:
    """Copy a flat result for the centres of a tile to its place."""
    top, left, height, width, _ = tiling.tiles[index]
    for y in range(height):
        row = code_map[top + y]
        for x in range(uint64(width)):
            row[uint64(left) + x] = flat[uint64(y * tiling.pitch) + x]


@helper
def load_mask(
    mask: Array, strides: Strides, tiling: Tiling, image: int, index: int, length: int, selected: Array
) -> int:
    """Mark the centres that count with 255, and masked ones and the halo with 0; return how many count."""
    top, left, height, width, _ = tiling.tiles[index]
    lost = tiling.margin - tiling.padding
    fill(selected, 0, length, 0)
    for y in range(height):
        if len(mask):
            first = image * strides[0] + (top + lost + y) * strides[1] + (left + lost) * strides[2]
            copy_row(mask, first, strides[2], selected, y * tiling.pitch, width)
        else:
            fill(selected, y * tiling.pitch, width, 1)
    kept = int32(0)
    for i in range(uint64(length)):
        counts = selected[i] != 0  # a bool's byte need not be 1: Pillow's is 255
        kept, selected[i] = int32(kept + counts), 255 * counts
    return kept


@helper
def drop_zeros(scratch: Array, centre: int, length: int, selected: Array, keep: Array) -> int:
    """``keep`` becomes ``selected`` without the centres that are zero; return how many are left."""
    kept = int32(0)
    for i in range(uint64(length)):
        keep[i] = selected[i] & uint8(255 * (scratch[uint64(centre) + i] != 0))
        kept = int32(kept + (keep[i] & 1))
    return kept


@helper
def centre_place(tiling: Tiling, slot: int) -> int:
    """Where the first centre of a plane lies in scratch memory."""
    return slot * tiling.area + tiling.margin * (tiling.pitch + 1)
