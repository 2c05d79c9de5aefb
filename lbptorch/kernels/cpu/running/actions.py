"""The steps of a program on one tile. Each is compiled when a program first needs it."""

from typing import Any

import numpy as np
from numba import int32, uint64

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.gather import copy_row, fill, gather_plane
from lbptorch.kernels.cpu.machine import BLOCK, array_at
from lbptorch.kernels.cpu.running.records import ACTION, OUTPUT, TILE, VIEW, Record, point_at, run_loop
from lbptorch.kernels.cpu.runtime import Array, helper
from lbptorch.patterns import cells

cell_edge = helper(cells.cell_edge)


@once
def source(itemsize: int) -> Any:
    dtype = np.dtype(f"uint{8 * itemsize}")

    def fetch(action_address: int, tile_address: int) -> None:
        """Copy a plane, unless a loop can read it where it is."""
        action, tile = array_at(action_address, ACTION)[0], array_at(tile_address, TILE)[0]
        view, addresses = array_at(tile.views, VIEW)[action.space], array_at(tile.addresses, np.int64)
        row_stride = tile.width * view.step if tile.is_ragged else view.row_stride
        first = tile.first * view.step if tile.is_ragged else tile.image * view.image_stride
        first += action.channel * view.plane_stride
        corner, end = first + tile.top * row_stride + tile.left, view.width + (view.height - 1) * view.row_stride
        end += (view.images - 1) * view.image_stride + (view.channels - 1) * view.plane_stride
        is_inside = (
            min(tile.top, tile.left, tile.height - tile.top - tile.rows, tile.width - tile.left - tile.pitch) >= 0
        )
        if is_inside and view.step == 1 and row_stride == tile.pitch and corner + tile.rows * tile.pitch + BLOCK <= end:
            addresses[action.plane] = view.address + corner * itemsize
            return
        target = addresses[action.plane] = tile.scratch_planes + action.offset * tile.area
        image, box = (tile.height, tile.width, row_stride, view.step), (tile.top, tile.left, tile.rows, tile.pitch)
        pixels = array_at(view.address + first * itemsize, dtype)
        gather_plane(pixels, image, action.border, box, array_at(target, dtype), tile.pitch)

    return fetch


def stage(action_address: int, tile_address: int) -> None:
    action, tile = array_at(action_address, ACTION)[0], array_at(tile_address, TILE)[0]
    target = array_at(tile.addresses, np.int64)[action.plane] = tile.scratch_planes + action.offset * tile.area
    first, last = action.top * tile.pitch + action.left, (tile.rows - action.bottom) * tile.pitch - action.right
    if last > first:
        point_at(action, tile, first)
        run_loop(action.loop, tile, last - first, target + first * action.itemsize)


def store_map(action_address: int, tile_address: int) -> None:
    action, tile = array_at(action_address, ACTION)[0], array_at(tile_address, TILE)[0]
    (top, left, rows, columns), size = begin_task(action, tile), action.itemsize
    height, width = tile.height - action.top - action.bottom, tile.width - action.left - action.right
    for place in range(action.first_output, action.first_output + action.outputs if rows else 0):
        row = array_at(tile.outputs, OUTPUT)[place].row
        corner = tile.out + ((row * height + top - action.top) * width + left - action.left) * size
        if columns >= BLOCK:
            run_loop(action.loop, tile, columns, corner, 0, rows, width)
            continue
        run_loop(action.loop, tile, (rows - 1) * tile.pitch + columns, tile.keys)
        codes, target = array_at(tile.keys, np.uint8), array_at(corner, np.uint8)
        for y in range(rows):
            copy_row(codes, y * tile.pitch * size, 1, target, y * width * size, columns * size)


def add_up(action_address: int, tile_address: int) -> None:
    """Count the keys of the one cell, or sum its values if there are no keys."""
    action, tile = array_at(action_address, ACTION)[0], array_at(tile_address, TILE)[0]
    top, left, rows, columns = begin_task(action, tile)
    if not rows:
        return
    kept = _flag(action, tile, top, left, rows, columns)
    run_loop(action.loop, tile, (rows - 1) * tile.pitch + columns, tile.totals, tile.keep)
    if action.keys:
        add_totals(action, tile, 0, kept)
        return
    for place in range(action.first_output, action.first_output + action.outputs):
        array_at(tile.out, np.int64)[array_at(tile.outputs, OUTPUT)[place].row] += array_at(tile.totals, np.int64)[0]


@helper
def begin_task(action: Record, tile: Record) -> tuple[int, int, int, int]:
    """The top, left, rows and columns of the pixels of the tile that have codes and lie in cells; and point at them."""
    top, bottom = max(tile.core_top, action.top), min(tile.core_bottom, tile.height - action.bottom)
    left, right = max(tile.core_left, action.left), min(tile.core_right, tile.width - action.right)
    if tile.pooled:
        down, across = axes_of(action, tile)
        top, bottom = max(top, down[0]), min(bottom, cell_edge(down[2], tile.height, down))
        left, right = max(left, across[0]), min(right, cell_edge(across[2], tile.width, across))
    point_at(action, tile, (top - tile.top) * tile.pitch + left - tile.left)
    return top, left, max(bottom - top, 0) if right > left else 0, right - left


@helper(forceinline=True)
def axes_of(action: Record, tile: Record) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not tile.pooled:
        return (action.top, action.bottom, action.rows, 0, 0), (action.left, action.right, action.columns, 0, 0)
    both = array_at(tile.pooled, np.int64)
    return (both[0], both[1], both[2], both[3], both[4]), (both[5], both[6], both[7], both[8], both[9])


@helper(forceinline=True)
def selected_from(action: Record, tile: Record, top: int, left: int) -> int:
    plane = array_at(tile.addresses, np.int64)[max(action.selected, 0)]
    return plane + (top - tile.top) * tile.pitch + left - tile.left


@helper
def add_totals(action: Record, tile: Record, cell: int, kept: int) -> None:
    """To each output. Key 0 gets what the others leave of ``kept``."""
    totals, listed = array_at(tile.totals, np.int32), array_at(tile.listed, np.uint32)
    counted = totals[0] = int32(0)
    for key in range(uint64(action.keys)):
        counted = int32(counted + totals[key])
    totals[0] = kept - counted
    for place in range(action.first_output, action.first_output + action.outputs):
        output, rest = array_at(tile.outputs, OUTPUT)[place], kept
        counts = array_at(counts_of(output, tile, cell), np.int32)
        if output.table < 0:
            for key in range(uint64(action.keys)):
                counts[key] += totals[key]
            continue
        for pair in range(uint64(output.first_listed), uint64(output.first_listed + output.listed)):
            amount = totals[listed[pair * uint64(2)]]
            counts[listed[pair * uint64(2) + uint64(1)]] += amount
            rest -= amount
        counts[output.rest] += rest


@helper(forceinline=True)
def counts_of(output: Record, tile: Record, cell: int) -> int:
    return tile.out + 4 * (output.row * tile.cell_count + cell) * tile.bins


@helper
def flags_set(flags: Array, length: int) -> int:
    count = int32(0)
    for i in range(uint64(length)):
        count = int32(count + (flags[i] & 1))
    return count


@helper(forceinline=True)
def _flag(action: Record, tile: Record, top: int, left: int, rows: int, columns: int) -> int:
    """Set the flags of the pixels that count; return how many do."""
    keep, pitch, is_selective = array_at(tile.keep, np.uint8), tile.pitch, action.selected >= 0
    if not is_selective and tile.keep_rows == rows and tile.keep_columns == columns and tile.keep_pitch == pitch:
        return rows * columns
    tile.keep_rows, tile.keep_columns, tile.keep_pitch = 0 if is_selective else rows, columns, pitch
    length = (rows - 1) * pitch + columns
    if is_selective:
        copy_row(array_at(selected_from(action, tile, top, left), np.uint8), 0, 1, keep, 0, length)
    else:
        fill(keep, 0, length, 255)
    for y in range(rows):
        fill(keep, y * pitch + columns, pitch - columns if y < rows - 1 else BLOCK, 0)
    return flags_set(keep, length) if is_selective else rows * columns
