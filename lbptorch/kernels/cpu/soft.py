"""Soft counts and their gradients on the CPU. The backward pass computes the bits again, and stores none."""

from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu import soft_block as block
from lbptorch.kernels.cpu.gather import source_index
from lbptorch.kernels.cpu.runtime import Array, Strides, flat_view, helper, kernel
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.cpu.tiles import Tiling, centre_place, drop_zeros, load_mask, load_tile, mask_view, tiling_for
from lbptorch.patterns.cells import Cells
from lbptorch.patterns.pattern import Pattern

_BLOCK = 256
_BITS_WORTH_A_THREAD = 2**18


def soft_counts(planes: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells) -> Tensor:
    tiling, arguments, grain = _prepare(planes, lean, mask, pattern, cells)
    tiles = len(tiling.tiles)
    by_tile = np.zeros(
        (len(planes) * tiles, pattern.pair_count, len(pattern.table) if pattern.keyed_by_run else 256),
        arguments[0].dtype,
    )
    run_in_slices(lambda start, stop: _forward(*arguments, start, stop, by_tile), len(by_tile), grain)
    by_cell = by_tile.reshape(len(planes), tiles, *by_tile.shape[1:])
    if tiles > (count := tiling.tiles[-1, 4] + 1):
        by_cell = np.add.reduceat(by_cell, tiling.tiles[:, 4].searchsorted(range(count)), axis=1)
    return torch.from_numpy(by_cell[..., : len(pattern.table)]).transpose(1, 2)


def soft_gradients(
    gradient: Tensor, planes: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells
) -> tuple[Tensor, Tensor]:
    tiling, arguments, grain = _prepare(planes, lean, mask, pattern, cells)
    items, dtype = len(planes) * len(tiling.tiles), arguments[0].dtype
    # Tiles overlap in their halos, so each gets its own gradient, and they are added up in a fixed order.
    by_tile, of_lean = np.zeros((items, len(tiling.planes) * tiling.area), dtype), np.zeros(items)
    results = gradient.detach().numpy(), by_tile, of_lean
    run_in_slices(lambda start, stop: _backward(*arguments, start, stop, *results), items, grain)
    of_planes = np.zeros(planes.shape, dtype)
    run_in_slices(lambda start, stop: _add_tiles(by_tile, tiling, start, stop, of_planes), len(planes), grain)
    return torch.from_numpy(of_planes), lean.new_tensor(of_lean.sum())


def _prepare(
    planes: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells
) -> tuple[Tiling, Any, int]:
    tiling = tiling_for(pattern, *planes.shape[2:], cells, planes.itemsize)
    pixels, strides = flat_view(planes)
    arguments = pixels, strides, pixels.dtype.type(lean.item()), *mask_view(mask), tiling
    return tiling, arguments, _BITS_WORTH_A_THREAD // (tiling.area * pattern.pair_count * pattern.points)


@kernel
def _forward(
    pixels: Array,
    strides: Strides,
    lean: float,
    mask: Array,
    mask_strides: Strides,
    tiling: Tiling,
    start: int,
    stop: int,
    out: Array,
) -> None:
    scratch, selected, keep, one, zero, work = _workspace(pixels, tiling)
    points, sums = len(tiling.taps), np.empty(out.shape[2], np.float64)
    for item in range(start, stop):
        image, index = divmod(item, len(tiling.tiles))
        length = load_tile(pixels, strides, tiling, image, index, scratch)
        kept = load_mask(mask, mask_strides, tiling, image, index, length, selected)
        for pair, centre, neighbour in tiling.pairs:
            if tiling.skip_zero:
                kept = drop_zeros(scratch, centre_place(tiling, centre), length, selected, keep)
            sums[:] = 0
            for at in range(0, length, _BLOCK):
                size = _bits(scratch, tiling, centre, neighbour, lean, at, length, one, zero)
                if tiling.keyed_by_run:
                    _add_runs(one, zero, keep[at:], points, size, work, sums)
                else:
                    _add_codes(one, zero, keep[at:], size, work, sums)
            if tiling.keyed_by_run:
                sums[-1] = kept - sums.sum()
            for key in range(len(sums)):
                out[item, pair, key] = sums[key]


@kernel
def _backward(
    pixels: Array,
    strides: Strides,
    lean: float,
    mask: Array,
    mask_strides: Strides,
    tiling: Tiling,
    start: int,
    stop: int,
    gradient: Array,
    of_tiles: Array,
    of_lean: Array,
) -> None:
    scratch, selected, keep, one, zero, work = _workspace(pixels, tiling)
    slopes, halves = np.empty_like(one), np.zeros((2, 16, 16), pixels.dtype)
    for item in range(start, stop):
        image, index = divmod(item, len(tiling.tiles))
        length = load_tile(pixels, strides, tiling, image, index, scratch)
        load_mask(mask, mask_strides, tiling, image, index, length, selected)
        for pair, centre, neighbour in tiling.pairs:
            if tiling.skip_zero:
                drop_zeros(scratch, centre_place(tiling, centre), length, selected, keep)
            by_key = gradient[image, pair, tiling.tiles[index, 4]]
            for code in range(0 if tiling.keyed_by_run else len(by_key)):
                halves[0, code % 16, code // 16] = halves[1, code // 16, code % 16] = by_key[code]
            for at in range(0, length, _BLOCK):
                size = _bits(scratch, tiling, centre, neighbour, lean, at, length, one, zero)
                if tiling.keyed_by_run:
                    block.run_slopes(by_key, one, zero, keep[at:], size, work, slopes)
                else:
                    _code_slopes(halves, one, zero, keep[at:], size, work, slopes)
                places = centre_place(tiling, centre) + at, neighbour * tiling.area + at
                of_lean[item] += block.spread(tiling, places[0], places[1], size, slopes, of_tiles[item])


@kernel
def _add_tiles(by_tile: Array, tiling: Tiling, start: int, stop: int, out: Array) -> None:
    """The reverse of ``load_tile``, for whole images."""
    for item in range(start * len(tiling.tiles), stop * len(tiling.tiles)):
        image, index = divmod(item, len(tiling.tiles))
        top, left, height, width, _ = tiling.tiles[index]
        for slot, plane in enumerate(tiling.planes):
            for y in range(height + 2 * tiling.margin):
                row = source_index(top + y - tiling.padding, tiling.size[0], tiling.border)
                source = by_tile[item, slot * tiling.area + y * tiling.pitch :]
                for x in range(width + 2 * tiling.margin):
                    column = left + x - tiling.padding
                    if not 0 <= column < tiling.size[1]:
                        column = source_index(column, tiling.size[1], tiling.border)
                    if row >= 0 and column >= 0:
                        out[image, plane, uint64(row), uint64(column)] += source[uint64(x)]


@kernel
def _workspace(pixels: Array, tiling: Tiling) -> tuple[Array, ...]:
    selected = np.zeros(tiling.area, np.uint8)
    # Runs wrap around the ring, so they get the bits twice. Codes get 8, of which any unused are 0.
    bits, columns = 2 * len(tiling.taps) if tiling.keyed_by_run else 8, _BLOCK + 16
    return (
        np.zeros(len(tiling.planes) * tiling.area, pixels.dtype),
        selected,
        np.zeros_like(selected) if tiling.skip_zero else selected,
        np.zeros((bits, columns), pixels.dtype),
        np.ones((bits, columns), pixels.dtype),
        np.zeros((48, columns), pixels.dtype),
    )


@helper
def _bits(
    scratch: Array,
    tiling: Tiling,
    centre: int,
    neighbour: int,
    lean: float,
    at: int,
    length: int,
    one: Array,
    zero: Array,
) -> int:
    size, points = uint64(min(_BLOCK, length - at)), len(tiling.taps)
    block.soft_bits(
        scratch, tiling, centre_place(tiling, centre) + at, neighbour * tiling.area + at, lean, size, one, zero
    )
    for point in range(points if tiling.keyed_by_run else 0):
        for i in range(size):
            one[points + point, i], zero[points + point, i] = one[point, i], zero[point, i]
    return size


@helper
def _add_codes(one: Array, zero: Array, keep: Array, size: int, work: Array, sums: Array) -> None:
    low, high = _halves(one, zero, size, work)
    for code in range(16):
        for i in range(size):
            high[code, i] *= np.float32(keep[i] & 1)
    block.add_outer_products(high, low, size, sums)


@helper
def _code_slopes(halves: Array, one: Array, zero: Array, keep: Array, size: int, work: Array, out: Array) -> None:
    low, high = _halves(one, zero, size, work)
    block.half_slopes(halves[0], low, high, one, keep, size, work[32:], out)
    block.half_slopes(halves[1], high, low, one[4:], keep, size, work[32:], out[4:])


@helper
def _halves(one: Array, zero: Array, size: int, work: Array) -> tuple[Array, Array]:
    block.half_codes(one, zero, size, work)
    block.half_codes(one[4:], zero[4:], size, work[16:])
    return work, work[16:]


@helper
def _add_runs(one: Array, zero: Array, keep: Array, points: int, size: int, work: Array, sums: Array) -> None:
    for start in range(points):
        block.runs_from(start, one, zero, keep, size, work[points + 1], work[: points + 1])
        for length in range(points + 1):
            if start == 0 or 0 < length < points:  # all zeros and all ones have no start of their own
                sums[length * points + start] += block.row_sum(work[length], size)
