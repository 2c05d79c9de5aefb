"""Counts a tile that has several cells, or keys that do not fit a byte. Its keys are stored first."""

import numpy as np
from numba import uint64

from lbptorch.kernels.cpu.codegen.loops import FEW_KEYS
from lbptorch.kernels.cpu.gather import fill
from lbptorch.kernels.cpu.intrinsics import copy_block
from lbptorch.kernels.cpu.machine import BLOCK, array_at
from lbptorch.kernels.cpu.running.actions import (
    add_totals,
    axes_of,
    begin_task,
    cell_edge,
    counts_of,
    flags_set,
    selected_from,
)
from lbptorch.kernels.cpu.running.records import ACTION, OUTPUT, TILE, Record, run_loop
from lbptorch.kernels.cpu.runtime import Array, helper

_SMALL_CELL, _SMALL_CELL_OF_FEW_KEYS = 200, 100  # pixels, up to which they are counted one by one


def count_in_cells(action_address: int, tile_address: int) -> None:
    action, tile = array_at(action_address, ACTION)[0], array_at(tile_address, TILE)[0]
    (top, left, rows, columns), (down, across) = begin_task(action, tile), axes_of(action, tile)
    if not rows:
        return
    run_loop(action.loop, tile, (rows - 1) * tile.pitch + columns, tile.keys)
    selected, edges = array_at(selected_from(action, tile, top, left), np.uint8), array_at(tile.edges, np.int32)
    first_column = _cell_of(left, tile.width, across)
    count = _cell_of(left + columns - 1, tile.width, across) + 1 - first_column
    for column in range(count + 1):
        edges[column] = min(max(cell_edge(first_column + column, tile.width, across) - left, 0), columns)
    small = _SMALL_CELL_OF_FEW_KEYS if action.keys <= FEW_KEYS else _SMALL_CELL
    starts = array_at(tile.edges + 4 * (count + 1), np.uint32)  # of the bins of each column's cell
    for column in range(count):
        fill(starts, edges[column], edges[column + 1] - edges[column], column * tile.bins)
    for row in range(_cell_of(top, tile.height, down), _cell_of(top + rows - 1, tile.height, down) + 1):
        upper, cell = max(cell_edge(row, tile.height, down) - top, 0), row * across[2] + first_column
        height, first = min(cell_edge(row + 1, tile.height, down) - top, rows) - upper, upper * tile.pitch
        if action.cell_loop and height * columns > small * count:
            for column in range(count):
                kept = _count_cell(
                    action, tile, first + edges[column], height, edges[column + 1] - edges[column], selected
                )
                add_totals(action, tile, cell + column, kept)
            continue
        for place in range(action.first_output, action.first_output + action.outputs):
            output, box = array_at(tile.outputs, OUTPUT)[place], (first, height, columns)
            if action.itemsize == 1:
                _count_each(array_at(tile.keys, np.uint8), action, tile, output, cell, box, starts, selected)
            else:
                _count_each(array_at(tile.keys, np.uint32), action, tile, output, cell, box, starts, selected)


@helper(forceinline=True)
def _count_cell(action: Record, tile: Record, first: int, rows: int, columns: int, selected: Array) -> int:
    """Lay its rows end to end, and count them into the totals; return how many pixels counted."""
    keys, joined, keep = (
        array_at(tile.keys, np.uint8),
        array_at(tile.cell_keys, np.uint8),
        array_at(tile.cell_keep, np.uint8),
    )
    pitch, length, is_selective = tile.pitch, rows * columns, action.selected >= 0
    for x in range((columns - 1) // BLOCK * BLOCK, -1, -BLOCK):  # so that what a row overruns is written again
        for y in range(rows):
            copy_block(keys, first + y * pitch + x, joined, y * columns + x)
            if is_selective:
                copy_block(selected, first + y * pitch + x, keep, y * columns + x)
    if is_selective or tile.cell_length != length:
        fill(keep, 0, 0 if is_selective else length, 255)
        fill(keep, length, BLOCK, 0)
    tile.cell_length, array_at(tile.arguments, np.int64)[0] = 0 if is_selective else length, tile.cell_keys
    run_loop(action.cell_loop, tile, length, tile.totals, tile.cell_keep)
    return flags_set(keep, length) if is_selective else length


@helper
def _count_each(
    keys: Array,
    action: Record,
    tile: Record,
    output: Record,
    cell: int,
    box: tuple[int, int, int],
    starts: Array,
    selected: Array,
) -> None:
    """A row of cells, in steps of 8 pixels, since equal keys in a row would wait on each other."""
    (first, rows, columns), counts = box, array_at(counts_of(output, tile, cell), np.int32)
    table, has_table = array_at(tile.tables + 4 * output.table, np.uint32), output.table >= 0
    is_selective, pitch = action.selected >= 0, tile.pitch
    for y in range(rows):
        row = uint64(first + y * pitch)
        for start in range(8):
            for step in range(uint64((columns - start + 7) >> 3)):
                x = uint64(start) + uint64(8) * step
                key = table[keys[row + x]] if has_table else keys[row + x]
                counts[uint64(starts[x]) + uint64(key)] += selected[row + x] & 1 if is_selective else 1


@helper
def _cell_of(position: int, length: int, axis: tuple[int, ...]) -> int:
    low, high = 0, axis[2] - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if cell_edge(middle, length, axis) <= position else (low, middle - 1)
    return low
