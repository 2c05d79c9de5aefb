"""Hard codes and counts on the CPU, one tile at a time."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.bins import as_histograms, mapped, normalized, to_shares
from lbptorch.kernels.cpu.counters import COUNTERS, collect_counts, count_byte_codes
from lbptorch.kernels.cpu.encode import byte_bins, long_bins, place_neighbours
from lbptorch.kernels.cpu.gather import (
    centre_place,
    drop_zeros,
    load_mask,
    load_tile,
    mask_view,
    paste_tile,
    to_grey_levels,
)
from lbptorch.kernels.cpu.runtime import Array, View, flat_view, helper, kernel
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.cpu.tiles import Plan, Tiling, plan, tile
from lbptorch.patterns.pattern import Pattern

__all__ = ["codes", "histograms", "mapped", "normalized", "strip_histograms"]

_COMPARISONS_WORTH_A_THREAD = 2**23
_CODE_DTYPES = {torch.uint8: np.uint8, torch.int32: np.int32, torch.int64: np.int64}
_NO_SPILL = np.empty((0, 0), np.int32)

Size = tuple[int, int]
Setup = tuple[Plan, Size, np.dtype[Any], np.dtype[Any]]  # with the cells, and the types of scratch memory and of sums


class _Job(NamedTuple):
    setup: Setup
    parts: int  # into which each image is cut for threads
    grain: int  # how many parts are worth a thread
    shape: tuple[int, int]  # of the histograms of one image


def codes(planes: Tensor, pattern: Pattern) -> Tensor:
    (count, _, *size), images = planes.shape, flat_view(planes)
    # NumPy asks for huge pages, which are several times as quick to touch for the first time.
    out = np.empty((count, pattern.pair_count, *pattern.map_size(*size)), _CODE_DTYPES[pattern.code_dtype])
    setup, parts, grain, _ = _job(pattern, images[0].dtype, *size)
    run_in_slices(lambda *items: _write(images, tuple(size), setup, parts, *items, out), count * parts, grain)
    return torch.from_numpy(out)


def histograms(planes: Tensor, mask: Tensor | None, normalize: bool, pattern: Pattern) -> Tensor:
    (count, _, height, width), images, selected = planes.shape, flat_view(planes), mask_view(mask)
    setup, parts, grain, shape = _job(pattern, images[0].dtype, height, width)
    totals, spills = np.zeros((count, *shape), np.int32), []

    def count_slice(start: int, stop: int) -> None:
        # Another thread may be counting the cell in which this slice begins, so that cell is added later.
        spill = np.zeros((pattern.pair_count, shape[1]), np.int32) if start % parts else _NO_SPILL
        cell = _count(images, selected, (height, width), setup, parts, start, stop, normalize, spill, totals)
        if cell >= 0:
            spills.append((start // parts, cell, spill))

    run_in_slices(count_slice, count * parts, grain)
    for image, cell, spill in spills:
        totals[image, cell :: shape[0] // len(spill)] += spill
    return normalized(torch.from_numpy(totals)) if normalize and parts > 1 else as_histograms(totals, normalize)


def strip_histograms(strip: Tensor, mask: Tensor | None, layout: Array, normalize: bool, pattern: Pattern) -> Tensor:
    images, selected, count = flat_view(strip), mask_view(mask), len(layout)
    setup, _, grain, shape = _job(pattern, images[0].dtype, 1, strip.shape[3] // count)
    totals = np.zeros((count, *shape), np.int32)
    run_in_slices(lambda *items: _count_strip(images, selected, layout, setup, *items, normalize, totals), count, grain)
    return as_histograms(totals, normalize)


@lru_cache(maxsize=1024)
def _job(pattern: Pattern, dtype: np.dtype[Any], height: int, width: int) -> _Job:
    scratch = np.dtype(np.float64) if dtype.kind == "f" and pattern.interpolates else dtype
    sums, cells = np.dtype(np.uint32 if scratch.itemsize == 1 else np.float64), pattern.cells(height, width)
    threads_worth = height * width * pattern.pair_count * pattern.points / _COMPARISONS_WORTH_A_THREAD
    return _Job(
        (plan(pattern, scratch.itemsize), cells, scratch, sums),
        math.ceil(threads_worth),
        int(1 / threads_worth),
        (pattern.pair_count * cells[0] * cells[1], pattern.bins),
    )


@kernel
def _write(images: View, size: Size, setup: Setup, parts: int, start: int, stop: int, out: Array) -> None:
    tiling, scratch, wide, places, byte, long = _workspace(size, setup)
    keep, tiles = np.full(tiling.area, 255, np.uint8), len(tiling.tiles)
    for item in range(start * tiles // parts, stop * tiles // parts):
        image, index = divmod(item, tiles)
        length = _load(images, tiling, image, index, scratch)
        for order in range(len(tiling.pairs)):
            pair, centre = _begin_pair(scratch, wide, tiling, order, length, places)
            if len(tiling.taps) > 8:
                long_bins(scratch, tiling, centre, places, length, keep, byte, long)
                paste_tile(long, tiling, index, out[image, pair])
            else:
                byte_bins(scratch, tiling, centre, places, length, keep, byte)
                paste_tile(byte, tiling, index, out[image, pair])


@kernel
def _count(
    images: View,
    mask: View,
    size: Size,
    setup: Setup,
    parts: int,
    start: int,
    stop: int,
    normalize: bool,
    spill: Array,
    out: Array,
) -> int:
    """Returns the cell whose counts went to ``spill``, or -1. Images in several parts are not normalised."""
    tiling, scratch, wide, places, byte, long = _workspace(size, setup)
    selected, counters = np.zeros(tiling.area, np.uint8), np.zeros(COUNTERS, np.uint32)
    keep, tiles = np.zeros(tiling.area, np.uint8) if tiling.skip_zero else selected, len(tiling.tiles)
    first, kept, selected_size = start * tiles // parts, 0, (0, 0)
    index, bins, rows = first % tiles, tiling.bins, out.reshape(len(out), len(tiling.pairs), -1)
    shared = tiling.tiles[index, 4] if index and tiling.tiles[index - 1, 4] == tiling.tiles[index, 4] else -1
    for item in range(first, stop * tiles // parts):
        image, index = divmod(item, tiles)
        _, _, height, width, cell = tiling.tiles[index]
        length = _load(images, tiling, image, index, scratch)
        if len(mask[0]) or selected_size != (height, width):
            kept = load_mask(*mask, tiling, image, index, length, selected)
            selected_size = height, width
        for order in range(len(tiling.pairs)):
            pair, centre = _begin_pair(scratch, wide, tiling, order, length, places)
            if tiling.skip_zero:
                kept = drop_zeros(scratch, centre, length, selected, keep)
            counts = spill[pair] if cell == shared and image == first // tiles else rows[image, pair, cell * bins :]
            if len(tiling.taps) > 8:
                long_bins(scratch, tiling, centre, places, length, keep, byte, long)
                if tiling.small_cells:
                    _add_to_cells(long, keep, tiling, index, counts)
                    continue
                for i in range(uint64(length)):
                    counts[long[i]] += keep[i] & 1
            elif tiling.small_cells:
                byte_bins(scratch, tiling, centre, places, length, keep, byte)
                _add_to_cells(byte, keep, tiling, index, counts)
            else:
                count_byte_codes(scratch, centre, places, tiling.adjacent, length, keep, byte, counters)
                collect_counts(counters, kept, tiling, counts)
        if normalize and parts == 1 and index == tiles - 1:  # while the counts are in the cache
            to_shares(out[image])
    return shared


@kernel
def _count_strip(
    strip: View, mask: View, layout: Array, setup: Setup, start: int, stop: int, normalize: bool, out: Array
) -> None:
    (_, plane, _, step), no_spill = strip[1], out[0, :0]
    for image in range(start, stop):
        first, height, width = layout[image]
        pixels, selected = (strip[0][first * step :], (0, plane, width * step, step)), (mask[0][first:], (0, width, 1))
        _count(pixels, selected, (height, width), setup, 1, image, image + 1, normalize, no_spill, out)


@kernel
def _workspace(size: Size, setup: Setup) -> tuple[Any, ...]:
    tiling = tile(setup[0], size[0], size[1], setup[1])
    return (
        tiling,
        np.empty((len(tiling.planes) + tiling.interpolated) * tiling.area, setup[2]),
        np.empty(tiling.area if tiling.interpolated else 0, setup[3]),
        np.zeros(len(tiling.taps) + 8, np.int64),
        np.empty(tiling.area, np.uint8),
        np.empty(tiling.area, np.uint64),
    )


@helper(forceinline=True)
def _load(images: View, tiling: Tiling, image: int, index: int, scratch: Array) -> int:
    length = load_tile(*images, tiling, image, index, scratch)
    if isinstance(scratch[0], np.float64) and tiling.interpolated:
        to_grey_levels(scratch[: len(tiling.planes) * tiling.area])
    return length


@helper(forceinline=True)
def _begin_pair(scratch: Array, wide: Array, tiling: Tiling, order: int, length: int, places: Array) -> tuple[int, int]:
    pair, centre, neighbour = tiling.pairs[order]
    if order == 0 or neighbour != tiling.pairs[order - 1, 2]:
        place_neighbours(scratch, wide, tiling, neighbour, length, places)
    return pair, centre_place(tiling, centre)


@helper
def _add_to_cells(bins: Array, keep: Array, tiling: Tiling, index: int, counts: Array) -> None:
    """Count one by one, in steps of 8, since equal bins in a row would wait on each other."""
    _, left, height, width, _ = tiling.tiles[index]
    starts = tiling.cell_starts[left:]
    origin = starts[0]
    for y in range(height):
        row, kept = bins[y * tiling.pitch :], keep[y * tiling.pitch :]
        for start in range(8):
            for step in range(uint64((width - start + 7) >> 3)):
                x = uint64(start) + uint64(8) * step
                counts[uint64(starts[x] - origin) + uint64(row[x])] += kept[x] & 1
