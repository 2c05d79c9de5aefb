"""Counts a tile that has several cells, or keys that do not fit a byte. Its keys are stored first."""

import numpy as np

from lbptorch.kernels.cpu.gather import fill
from lbptorch.kernels.cpu.intrinsics import copy_block
from lbptorch.kernels.cpu.machine import BLOCK, array_at, call_at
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


def count_in_cells(action_address: int, tile_address: int) -> None:
    action, tile = array_at(action_address, ACTION)[0], array_at(tile_address, TILE)[0]
    (top, left, rows, columns), (down, across) = begin_task(action, tile), axes_of(action, tile)
    if not rows:
        return
    run_loop(action.loop, tile, (rows - 1) * tile.pitch + columns, tile.keys)
    selected, edges = selected_from(action, tile, top, left), array_at(tile.edges, np.int32)
    first_column = _cell_of(left, tile.width, across)
    count = _cell_of(left + columns - 1, tile.width, across) + 1 - first_column
    for column in range(count + 1):
        edges[column] = min(max(cell_edge(first_column + column, tile.width, across) - left, 0), columns)
    for row in range(_cell_of(top, tile.height, down), _cell_of(top + rows - 1, tile.height, down) + 1):
        upper, cell = max(cell_edge(row, tile.height, down) - top, 0), row * across[2] + first_column
        height, first = min(cell_edge(row + 1, tile.height, down) - top, rows) - upper, upper * tile.pitch
        if action.cell_loop and height * columns > action.small_cell * count:
            for column in range(count):
                width = edges[column + 1] - edges[column]
                kept = _count_cell(action, tile, first + edges[column], height, width, array_at(selected, np.uint8))
                add_totals(action, tile, cell + column, kept)
        elif height > 0:
            keys = tile.keys + first * action.itemsize, selected + first, tile.pitch, height, columns, tile.edges, count
            for place in range(action.first_output, action.first_output + action.outputs):
                output = array_at(tile.outputs, OUTPUT)[place]
                out = counts_of(output, tile, cell), tile.bins, tile.tables + 4 * output.table, tile.cell_work
                call_at(output.loop, keys + out)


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
def _cell_of(position: int, length: int, axis: tuple[int, ...]) -> int:
    low, high = 0, axis[2] - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if cell_edge(middle, length, axis) <= position else (low, middle - 1)
    return low
