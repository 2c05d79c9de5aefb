"""Copies parts of an image into flat scratch memory."""

from numba import uint64

from lbptorch.kernels.cpu.intrinsics import copy_memory
from lbptorch.kernels.cpu.runtime import Array, helper
from lbptorch.patterns import borders

source_index = helper(borders.source_index)


@helper
def gather_plane(
    pixels: Array, image: tuple[int, ...], border: int, box: tuple[int, ...], target: Array, pitch: int
) -> None:
    """``image`` is its height, width and their strides. ``box`` is top, left, rows and columns, and may exceed it."""
    (height, width, row_stride, step), (top, left, rows, columns) = image, box
    inner_start, inner_stop = min(max(-left, 0), columns), max(min(width - left, columns), 0)
    inner, joined = max(inner_stop - inner_start, 0), 1
    if inner == columns and top >= 0 and top + rows <= height and row_stride == pitch * step:  # the rows follow on
        inner, joined = (rows - 1) * pitch + columns, rows
    for y in range(0, rows, joined):
        row = top + y if 0 <= top + y < height else source_index(top + y, height, border)
        if row < 0:
            fill(target, y * pitch, columns, 0)
            continue
        copy_row(pixels, row * row_stride + (left + inner_start) * step, step, target, y * pitch + inner_start, inner)
        for edge in range(columns - inner):
            x = edge if edge < inner_start else edge + inner
            column = source_index(left + x, width, border)
            target[y * pitch + x] = pixels[row * row_stride + column * step] if column >= 0 else 0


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
