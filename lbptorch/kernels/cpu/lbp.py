"""Hard codes and counts on the CPU, one tile at a time."""

from typing import Any

import numpy as np
import torch
from numba import int32, uint32, uint64
from torch import Tensor

from lbptorch.kernels.cpu.encode import (
    COUNTERS,
    byte_codes,
    count_byte_codes,
    drain_counters,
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
from lbptorch.kernels.cpu.runtime import Array, flat_view, helper, kernel
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.cpu.tiles import Tiling, tile
from lbptorch.patterns.pattern import Pattern

_COMPARISONS_WORTH_A_THREAD = 2**23
_CODES_WORTH_COUNTERS = 512


def codes(planes: Tensor, pattern: Pattern) -> Tensor:
    count, _, height, width = planes.shape
    maps = planes.new_empty((count, pattern.pair_count, *pattern.map_size(height, width)), dtype=pattern.code_dtype)
    job, out = _Job(planes, pattern), maps.numpy()
    run_in_slices(lambda start, stop: _write(*job.arguments(start, stop), out), job.items, job.grain)
    return maps


def counts(planes: Tensor, mask: Tensor | None, pattern: Pattern) -> Tensor:
    job, selected, spills = _Job(planes, pattern), mask_view(mask), []
    totals = np.zeros((planes.shape[0], pattern.pair_count, job.tiling.cells, pattern.bins), np.int32)

    def count(start: int, stop: int) -> None:
        # Another thread may be counting the cell in which this slice begins, so that cell is added later.
        spill = np.zeros((pattern.pair_count if start else 0, totals.shape[3]), np.int32)
        _count(*job.arguments(start, stop), *selected, pattern.skip_zero, spill, totals)
        if start:
            spills.append((*divmod(start, len(job.tiling.tiles)), spill))

    run_in_slices(count, job.items, job.grain)
    for image, index, spill in spills:
        totals[image, :, job.tiling.tiles[index, 4]] += spill
    return torch.from_numpy(totals)


def normalized(counts: Tensor) -> Tensor:
    """In place, in one pass."""
    rows = counts.numpy().reshape(-1, counts.shape[-1])
    run_in_slices(lambda start, stop: _normalize(rows[start:stop]), len(rows), 2**20 // rows.shape[1])
    return counts.view(torch.float32)


class _Job:
    """The tiles of all images, numbered through, and what both kernels are told about them."""

    def __init__(self, planes: Tensor, pattern: Pattern) -> None:
        count, _, height, width = planes.shape
        self.pixels, self.strides = flat_view(planes)
        self.as_levels = self.pixels.dtype.kind == "f" and pattern.interpolates
        self.dtype = np.dtype(np.float64) if self.as_levels else self.pixels.dtype
        self.tiling = tile(pattern, height, width, self.dtype.itemsize)
        self.items = count * len(self.tiling.tiles)
        self.grain = _COMPARISONS_WORTH_A_THREAD // (self.tiling.area * pattern.pair_count * pattern.points)

    def arguments(self, start: int, stop: int) -> tuple[Any, ...]:
        tiling, wide_dtype = self.tiling, np.uint32 if self.dtype.itemsize == 1 else np.float64
        scratch = np.zeros((len(tiling.planes) + tiling.interpolated) * tiling.area, self.dtype)
        wide = np.empty(tiling.area if tiling.interpolated else 0, wide_dtype)
        return self.pixels, self.strides, self.as_levels, tiling, scratch, wide, start, stop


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
    spill: Array,
    out: Array,
) -> None:
    points, table = len(tiling.taps), tiling.table
    places, selected = np.zeros(points + 8, np.int64), np.zeros(tiling.area, np.uint8)
    keep = np.zeros(tiling.area, np.uint8) if skip_zero else selected
    byte, words = np.empty(tiling.area, np.uint8), np.empty(tiling.area, np.uint64)
    counters = np.zeros(COUNTERS, np.uint32)
    kept, selected_size = 0, (0, 0)
    first_cell = start // len(tiling.tiles), tiling.tiles[start % len(tiling.tiles), 4]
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
            histogram = spill[pair] if len(spill) and (image, cell) == first_cell else out[image, pair, cell]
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
                drain_counters(counters, table, tiling.mapped, histogram)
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
