"""Copies a tile of an image, and of its mask, into flat scratch memory, and results back."""

import numpy as np
from numba import int32, uint8, uint64
from torch import Tensor

from lbptorch.kernels.cpu.intrinsics import BLOCK, copy_memory
from lbptorch.kernels.cpu.runtime import Array, Strides, View, flat_view, helper
from lbptorch.kernels.cpu.tiles import Tiling

_NO_MASK = np.empty(0, np.bool_), (0, 0, 0)


def mask_view(mask: Tensor | None) -> View:
    """What :func:`load_mask` takes; no mask is an empty one."""
    return _NO_MASK if mask is None else flat_view(mask)


@helper
def load_tile(pixels: Array, strides: Strides, tiling: Tiling, image: int, index: int, scratch: Array) -> int:
    """Copy a tile and its halo into ``scratch``; return the length of a flat loop over its centres."""
    top, left, height, width, _ = tiling.tiles[index]
    rows, span, step = height + 2 * tiling.margin, width + 2 * tiling.margin, strides[3]
    inner_start = max(tiling.padding - left, 0)
    inner_stop = min(len(tiling.columns) - tiling.padding - left, span)
    origin, channels = image * strides[0], len(tiling.planes)
    if not tiling.padding and strides[2] == tiling.pitch * step and step <= 3:  # the rows follow each other
        for slot in range(channels):
            first = origin + tiling.planes[slot] * strides[1] + top * strides[2] + left * step
            copy_row(pixels, first, step, scratch, slot * tiling.area, (rows - 1) * tiling.pitch + span)
        rows = 0
    for y in range(rows):  # outermost, so that a channels-last row is fetched once
        for slot in range(channels):
            target = slot * tiling.area + y * tiling.pitch
            if tiling.rows[top + y] < 0:
                fill(scratch, target, span, 0)
                continue
            row = origin + tiling.planes[slot] * strides[1] + tiling.rows[top + y] * strides[2]
            first = row + (left + inner_start - tiling.padding) * step
            copy_row(pixels, first, step, scratch, target + inner_start, inner_stop - inner_start)
            for edge in range(inner_start + span - inner_stop):
                x = edge if edge < inner_start else edge - inner_start + inner_stop
                column = tiling.columns[left + x]
                scratch[target + x] = pixels[row + column * step] if column >= 0 else 0
    return ((height - 1) * tiling.pitch + width + BLOCK - 1) // BLOCK * BLOCK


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
def to_grey_levels(values: Array) -> None:
    """In place, as the reference's ``grey_levels``."""
    for i in range(len(values)):
        value = np.float64(values[i])
        whole = np.rint(value * 255)
        is_whole = (value == whole * (1 / 255)) | (value == np.float32(whole / 255))
        is_whole |= value == np.float32(whole) * np.float32(1 / 255)
        values[i] = whole if is_whole else value * 255


@helper
def centre_place(tiling: Tiling, slot: int) -> int:
    """Where the first centre of a plane lies in scratch memory."""
    return slot * tiling.area + tiling.margin * (tiling.pitch + 1)


# Indices are unsigned throughout: Numba's check for negative ones would keep a loop from vectorising.
@helper(forceinline=True)
def fill(target: Array, start: int, length: int, value: int) -> None:
    for i in range(uint64(length)):
        target[uint64(start) + i] = value


@helper(forceinline=True)
def copy_row(source: Array, start: int, step: int, target: Array, target_start: int, length: int) -> None:
    first, to = uint64(start), uint64(target_start)
    if step == 1 and source.itemsize == target.itemsize:
        copy_memory(source, first, target, to, length)
    elif step == 3:  # channels-last RGB; a known step vectorises
        for i in range(uint64(length)):
            target[to + i] = source[first + i * uint64(3)]
    else:
        for i in range(uint64(length)):
            target[to + i] = source[first + i * uint64(step)]
