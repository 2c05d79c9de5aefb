"""Hard codes and counts on the CPU, one tile at a time."""

import threading
from typing import Any

import numpy as np
import torch
from numba import int32, uint32, uint64
from torch import Tensor

from lbptorch.kernels.cpu.encode import (
    COUNTERS,
    byte_codes,
    count_byte_codes,
    long_codes,
    place_neighbours,
    to_run_keys,
)
from lbptorch.kernels.cpu.gather import (
    Strides,
    centre_place,
    drop_zeros,
    load_mask,
    load_tile,
    mask_view,
    to_grey_levels,
)
from lbptorch.kernels.cpu.runtime import Array, flat_view, helper, kernel, run_in_slices
from lbptorch.kernels.cpu.tiles import Tiling, tile
from lbptorch.patterns.pattern import Pattern

_COMPARISONS_WORTH_A_THREAD = 2**23
_CODES_WORTH_COUNTERS = 512


def codes(planes: Tensor, pattern: Pattern) -> Tensor:
    size = pattern.map_size(*planes.shape[2:])
    maps = torch.empty(len(planes), pattern.pair_count, *size, dtype=pattern.code_dtype, device="cpu")
    job, out = _Job(planes, pattern), maps.numpy()
    run_in_slices(lambda start, stop: _write(*job.arguments(start, stop), out), job.items, job.grain)
    return maps


def counts(planes: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    job, selected = _Job(planes, pattern), mask_view(mask)
    totals = np.zeros((len(planes) * job.tiling.cells, pattern.pair_count, pattern.bins), np.int32)
    lock = threading.Lock()

    def count(start: int, stop: int) -> None:
        first, last = job.cell_of(start), job.cell_of(stop - 1)
        shares_a_cell = job.cell_of(start - 1) == first or job.cell_of(stop) == last
        target = totals[first : last + 1]
        part = np.zeros_like(target) if shares_a_cell else target
        _count(*job.arguments(start, stop), *selected, pattern.skip_zero, first, part)
        if shares_a_cell:
            with lock:
                target += part

    run_in_slices(count, job.items, job.grain)
    by_cell = totals.reshape(len(planes), job.tiling.cells, pattern.pair_count, pattern.bins)
    return torch.from_numpy(np.ascontiguousarray(by_cell.swapaxes(1, 2)))


def normalized(counts: Tensor) -> Tensor:
    """In place. Torch would wake its own threads for this, which then spin on the cores that ours need."""
    rows = counts.numpy().reshape(-1, counts.shape[-1])
    run_in_slices(lambda start, stop: _normalize(rows[start:stop]), len(rows), 2**20 // rows.shape[1])
    return counts.view(torch.float32)


class _Job:
    """The tiles of all images, numbered through, and what both kernels are told about them."""

    def __init__(self, planes: Tensor, pattern: Pattern) -> None:
        self.pixels, self.strides = flat_view(planes)
        self.interpolates = pattern.interpolates
        self.as_levels = planes.is_floating_point() and self.interpolates
        self.dtype = np.dtype(np.float64) if self.as_levels else self.pixels.dtype
        self.tiling = tile(pattern, planes.shape[2], planes.shape[3], self.dtype.itemsize)
        self.items = len(planes) * len(self.tiling.tiles)
        self.grain = _COMPARISONS_WORTH_A_THREAD // (self.tiling.area * pattern.pair_count * pattern.points)

    def cell_of(self, item: int) -> int:
        image, index = divmod(item, len(self.tiling.tiles))
        return image * self.tiling.cells + int(self.tiling.tiles[index, 4])

    def arguments(self, start: int, stop: int) -> tuple[Any, ...]:
        scratch = np.zeros(self.tiling.scratch_planes * self.tiling.area, self.dtype)
        wide = np.empty(self.interpolates * self.tiling.area, np.uint32 if self.dtype == np.uint8 else np.float64)
        return self.pixels, self.strides, self.as_levels, self.tiling, scratch, wide, start, stop


@kernel
def _write(
    pixels: Array,
    strides: Strides,
    as_levels: bool,
    tiling: Tiling,
    scratch: Array,
    wide: Array,
    start: int,
    stop: int,
    out: Array,
) -> None:
    points, table = len(tiling.taps), tiling.table
    places, keep = np.zeros(points + 8, np.int64), np.full(tiling.area, 255, np.uint8)
    byte, long = np.empty(tiling.area, np.uint8), np.empty(tiling.area, np.uint64)
    for item in range(start, stop):
        image, index = divmod(item, len(tiling.tiles))
        top, left, height, width, _ = tiling.tiles[index]
        length = _load(pixels, strides, as_levels, tiling, image, index, scratch)
        for order in range(len(tiling.pairs)):
            pair, centre = _begin_pair(scratch, wide, tiling, order, length, places)
            if points > 8:
                _long_bins(scratch, tiling, centre, places, length, keep, byte, long)
                _paste(long, tiling.pitch, out[image, pair], top, left, height, width)
                continue
            byte_codes(scratch, centre, places, length, keep, byte)
            if tiling.mapped:
                for i in range(uint64(length)):
                    byte[i] = table[byte[i]]
            _paste(byte, tiling.pitch, out[image, pair], top, left, height, width)


@kernel
def _count(
    pixels: Array,
    strides: Strides,
    as_levels: bool,
    tiling: Tiling,
    scratch: Array,
    wide: Array,
    start: int,
    stop: int,
    mask: Array,
    mask_strides: Strides,
    skip_zero: bool,
    first_cell: int,
    out: Array,
) -> None:
    points, table = len(tiling.taps), tiling.table
    places, selected = np.zeros(points + 8, np.int64), np.zeros(tiling.area, np.uint8)
    keep = np.zeros(tiling.area, np.uint8) if skip_zero else selected
    byte, words = np.empty(tiling.area, np.uint8), np.empty(tiling.area, np.uint64)
    counters = np.empty(COUNTERS, np.uint32)
    kept, selected_size = 0, (0, 0)
    for item in range(start, stop):
        image, index = divmod(item, len(tiling.tiles))
        _, _, height, width, cell = tiling.tiles[index]
        length = _load(pixels, strides, as_levels, tiling, image, index, scratch)
        if len(mask) or selected_size != (height, width):
            kept = load_mask(mask, mask_strides, tiling, image, index, length, selected)
            selected_size = height, width
        for order in range(len(tiling.pairs)):
            pair, centre = _begin_pair(scratch, wide, tiling, order, length, places)
            if skip_zero:
                kept = drop_zeros(scratch, centre, length, selected, keep)
            histogram = out[image * tiling.cells + cell - first_cell, pair]
            if points > 8:
                _long_bins(scratch, tiling, centre, places, length, keep, byte, words)
                for i in range(uint64(length)):
                    histogram[words[i]] += 1
            elif length < _CODES_WORTH_COUNTERS:
                byte_codes(scratch, centre, places, length, keep, byte)
                for i in range(uint64(length)):
                    histogram[uint32(table[byte[i]])] += 1
            else:
                count_byte_codes(scratch, centre, places, length, keep, words, counters)
                for code in range(uint64(256)):
                    histogram[uint64(table[code]) if tiling.mapped else code] += counters[code]
            histogram[0] -= length - kept  # the rest were given code 0, which every mapping puts in bin 0


@kernel
def _normalize(counts: Array) -> None:
    for row in range(len(counts)):
        total = int32(0)
        for i in range(counts.shape[1]):
            total = int32(total + counts[row, i])
        for i in range(counts.shape[1]):
            counts[row, i] = np.float32(np.float32(counts[row, i]) / np.float32(max(total, 1))).view(np.int32)


@helper
def _load(
    pixels: Array, strides: Strides, as_levels: bool, tiling: Tiling, image: int, index: int, scratch: Array
) -> int:
    length = load_tile(pixels, strides, tiling, image, index, scratch)
    if isinstance(scratch[0], np.float64) and as_levels:
        for slot in range(len(tiling.planes)):
            to_grey_levels(scratch[slot * tiling.area : (slot + 1) * tiling.area])
    return length


@helper
def _begin_pair(scratch: Array, wide: Array, tiling: Tiling, order: int, length: int, places: Array) -> tuple[int, int]:
    pair, centre, neighbour = tiling.pairs[order]
    if order == 0 or neighbour != tiling.pairs[order - 1, 2]:
        place_neighbours(scratch, wide, tiling, neighbour, length, places)
    return pair, centre_place(tiling, centre)


@helper
def _long_bins(
    scratch: Array, tiling: Tiling, centre: int, places: Array, length: int, keep: Array, byte: Array, out: Array
) -> None:
    long_codes(scratch, centre, places, len(tiling.taps), length, keep, byte, out)
    if tiling.keyed_by_run:
        to_run_keys(out, len(tiling.taps), length)
    if len(tiling.table):
        for i in range(uint64(length)):
            out[i] = tiling.table[out[i]]


@helper
def _paste(flat: Array, pitch: int, code_map: Array, top: int, left: int, height: int, width: int) -> None:
    for y in range(height):
        row = code_map[top + y]
        for x in range(uint64(width)):
            row[uint64(left) + x] = flat[uint64(y * pitch) + x]
