"""Lays a pattern out for the CPU kernels, as cache-sized tiles of an image.

A tile and its halo are copied into one flat row of scratch memory per plane. Every neighbour is then at a
fixed distance from its centre, so one flat loop, which vectorises, covers the whole tile.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lbptorch.kernels.cpu.intrinsics import BLOCK
from lbptorch.kernels.cpu.runtime import Array, helper, kernel
from lbptorch.patterns import layout
from lbptorch.patterns.pattern import MAX_BINS, Pattern

_SCRATCH_BYTES = 256 * 1024
_WIDEST_TILE = 512
_SMALL_CELL = 12  # pixels a side

_source_index, _cell_edge = helper(layout.source_index), helper(layout.cell_edge)

Plan = tuple[Any, ...]  # plain, since Numba is slow to take in a named tuple


class Tiling(NamedTuple):
    # What depends on the size of the image:
    tiles: Array  # (top, left, height, width, first cell) on the code map, ordered by cell
    small_cells: bool  # whether a tile holds whole cells side by side, not a part of one
    cell_starts: Array  # for each column of the code map, where the bins of its cell begin in a row of cells
    rows: Array  # the source of each padded row
    columns: Array
    pitch: int  # from one row of a tile to the next, in scratch memory
    area: int  # of one plane in scratch memory
    taps: Array  # (points, 4): how far each tap lies from the first pixel of the halo
    # What depends on the pattern alone:
    margin: int
    padding: int
    bins: int
    planes: Array  # the channels that the pairs use; in scratch memory the interpolated neighbours follow them
    interpolated: int
    pairs: Array  # (position in the output, centre plane, neighbour plane), ordered by neighbour plane
    weights: Array  # (points, 5): the taps' weights and the spare
    table: Array  # the bin of each key; below 8 points it repeats, so that unused bits do not matter
    outside_last_bin: Array  # the byte codes in other bins
    mapped: bool  # whether the table changes anything
    keyed_by_run: bool
    adjacent: bool  # whether the neighbours are the square of radius 1
    skip_zero: bool


@lru_cache(maxsize=256)
def plan(pattern: Pattern, itemsize: int, joins_cells: bool = True) -> Plan:
    """All that :func:`tile` needs to know of a pattern."""
    planes, slots = np.unique([pattern.centres, pattern.neighbours], return_inverse=True)
    pairs = np.column_stack([np.arange(pattern.pair_count), *slots.reshape(2, -1)])
    interpolated = sum(not sample.on_pixel for sample in pattern.samples)
    offsets = np.array([sample.offsets for sample in pattern.samples]) + pattern.margin
    pixels = min(max(_SCRATCH_BYTES // ((len(planes) + interpolated) * itemsize), 4096), 32768)
    table = np.resize(pattern.table, 256) if pattern.points < 8 else pattern.table
    fixed = (
        pattern.margin,
        pattern.padding,
        min(pattern.bins, MAX_BINS),  # code maps may have more, and do not need it
        planes,
        interpolated,
        pairs[pairs[:, 2].argsort(kind="stable")],
        np.array([(*sample.weights, sample.spare) for sample in pattern.samples], np.int32),
        table,
        np.flatnonzero(table[:256] != pattern.bins - 1).astype(np.uint8),
        pattern.mapping != "none" or pattern.points < 8,
        pattern.keyed_by_run,
        pattern.shape == "square" and pattern.radius == 1,
        pattern.skip_zero,
    )
    border = layout.BORDERS.index(pattern.border)
    return offsets, border, pattern.cell_size, pixels, _SMALL_CELL if joins_cells else 0, fixed


@kernel
def tile(plan: Plan, height: int, width: int, cells: tuple[int, int]) -> Tiling:
    offsets, border, cell_size, pixels, small_cell, fixed = plan
    margin, padding, bins = fixed[:3]
    row_edges = _edges(height - 2 * (margin - padding), cells[0], cell_size[0])
    column_edges = _edges(width - 2 * (margin - padding), cells[1], cell_size[1])
    cell_height, cell_width = _divide_up(row_edges[-1], cells[0]), _divide_up(column_edges[-1], cells[1])

    widest, small_cells = min(_WIDEST_TILE, pixels // 32), max(cell_height, cell_width) <= small_cell
    together, across = min(widest // cell_width, cells[1]) if small_cells else 1, _divide_up(cell_width, widest)
    pitch = _divide_up(together * cell_width, across) + 2 * margin
    down = 1 if small_cells else _divide_up(cell_height, max(pixels // pitch, 4 * margin))
    area = (_divide_up(cell_height, down) + 2 * margin) * pitch // BLOCK * BLOCK + 3 * BLOCK  # loops overrun

    tiles, index = np.empty((cells[0] * _divide_up(cells[1], together) * down * across, 5), np.int64), 0
    for row in range(cells[0]):
        for column in range(0, cells[1], together):
            for part in range(down * across):
                one = tiles[index]
                one[0], one[2] = _part(row_edges[row], row_edges[row + 1], part // across, down)
                last = min(column + together, cells[1])
                one[1], one[3] = _part(column_edges[column], column_edges[last], part % across, across)
                one[4] = row * cells[1] + column
                index += 1

    cell_starts, taps = np.empty(column_edges[-1], np.int64), np.empty((len(offsets), 4), np.int64)
    for column in range(cells[1]):
        cell_starts[column_edges[column] : column_edges[column + 1]] = column * bins
    for point, corner in np.ndindex(taps.shape):
        taps[point, corner] = offsets[point, corner, 0] * pitch + offsets[point, corner, 1]
    rows, columns = _sources(height, padding, border), _sources(width, padding, border)
    return Tiling(*((tiles, small_cells, cell_starts, rows, columns, pitch, area, taps) + fixed))  # noqa: RUF005


@kernel
def _edges(length: int, cells: int, cell_size: int) -> Array:
    edges = np.empty(cells + 1, np.int64)
    for cell in range(cells + 1):
        edges[cell] = _cell_edge(cell, length, cells, cell_size)
    return edges


@kernel
def _sources(length: int, padding: int, border: int) -> Array:
    sources = np.empty(length + 2 * padding, np.int64)
    for position in range(len(sources)):
        sources[position] = _source_index(position - padding, length, border)
    return sources


@helper
def _part(start: int, stop: int, part: int, parts: int) -> tuple[int, int]:
    """The start and length of one of several even parts."""
    first = (stop - start) * part // parts
    return start + first, (stop - start) * (part + 1) // parts - first


@helper
def _divide_up(top: int, bottom: int) -> int:
    return -(-top // bottom)
