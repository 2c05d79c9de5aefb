"""Turns a tile in scratch memory into codes and counts."""

import numpy as np
from numba import uint32, uint64

from lbptorch.kernels.cpu.gather import fill
from lbptorch.kernels.cpu.intrinsics import BLOCK, compare_block, count_ones
from lbptorch.kernels.cpu.runtime import Array, helper
from lbptorch.kernels.cpu.tiles import Tiling
from lbptorch.patterns.neighbourhood import WEIGHT_BITS

# Equal codes in a row would wait on one counter, so they go to copies of the histogram in turn.
# The odd spacing keeps the copies from aliasing in the cache.
_COPIES, _SPACING = 8, 256 + 16
COUNTERS = _COPIES * _SPACING


@helper
def place_neighbours(scratch: Array, wide: Array, tiling: Tiling, slot: int, length: int, places: Array) -> None:
    """Note where each neighbour's values begin in ``scratch``, interpolating those between pixels.

    ``wide`` takes a copy of the plane in the type that the weighted sums need, so that it is widened once.
    """
    plane, free = slot * tiling.area, len(tiling.planes) * tiling.area
    for i in range(uint64(len(wide))):
        wide[i] = scratch[uint64(plane) + i]
    for point in range(len(tiling.taps)):
        taps = tiling.taps[point]
        if taps[0] == taps[3]:
            places[point] = plane + taps[0]
        else:
            _interpolate(wide, taps, tiling.weights[point], length, scratch[free:])
            places[point] = free
            free += tiling.area


@helper
def byte_codes(scratch: Array, centre: int, places: Array, length: int, keep: Array, out: Array) -> None:
    """The codes of the first eight ``places``; 0 where not kept."""
    eight = _first_eight(places)
    for at in range(0, length, BLOCK):
        compare_block(scratch, centre, eight, at, keep, out)


@helper
def long_codes(
    scratch: Array, centre: int, places: Array, points: int, length: int, keep: Array, byte: Array, out: Array
) -> None:
    """Codes of more than 8 points; 0 where not kept."""
    for bit in range(0, points, 8):
        byte_codes(scratch, centre, places[bit:], length, keep, byte)
        used, earlier = uint64(2 ** min(points - bit, 8) - 1), ~uint64(0) if bit else uint64(0)
        for i in range(uint64(length)):
            out[i] = out[i] & earlier | (uint64(byte[i]) & used) << uint64(bit)


@helper
def to_run_keys(codes: Array, points: int, length: int) -> None:
    one, last = uint64(1), uint64((points + 1) * points)
    for i in range(uint64(length)):
        code = codes[i]
        rises = code & ~(code << one | code >> uint64(points - 1))
        start = count_ones(rises - one) if rises else uint64(0)
        codes[i] = last if rises & (rises - one) else uint32(count_ones(code)) * uint32(points) + start


@helper
def count_byte_codes(
    scratch: Array, centre: int, places: Array, length: int, keep: Array, words: Array, counters: Array
) -> None:
    """Add each byte code to the ``counters``. ``words`` is working memory."""
    eight, above, level, below = _first_eight(places), places[0], places[3], places[5]
    adjacent = above, above + 1, above + 2, level, level + 2, below, below + 1, below + 2
    # The same loop twice: where it sees that the neighbours lie side by side, its pointers fit in registers.
    if eight == adjacent:
        _count_blocks(scratch, centre, adjacent, length, keep, words, counters)
    else:
        _count_blocks(scratch, centre, eight, length, keep, words, counters)


@helper
def drain_counters(counters: Array, table: Array, mapped: bool, histogram: Array) -> None:
    """Move the counts into a histogram, leaving zeros."""
    for code in range(uint64(256)):
        total = counters[code]
        for copy in range(1, _COPIES):
            total += counters[uint64(copy * _SPACING) + code]
        counters[code] = total
    for code in range(uint64(256)):
        histogram[uint64(table[code]) if mapped else code] += counters[code]
    fill(counters, 0, COUNTERS, 0)


@helper(forceinline=True)
def _count_blocks(
    scratch: Array, centre: int, eight: tuple[int, ...], length: int, keep: Array, words: Array, counters: Array
) -> None:
    """A core retires about one increment a cycle, so this loop hides all else behind them: it compares two
    blocks ahead of where it counts, and takes a block of equal codes in one step.
    """
    codes = words.view(np.uint8)
    for at in range(0, 2 * BLOCK, BLOCK):
        compare_block(scratch, centre, eight, at, keep, codes)
    for block in range(length // BLOCK):
        compare_block(scratch, centre, eight, (block + 2) * BLOCK, keep, codes)
        first = block * (BLOCK // 8)
        code = words[uint64(first)] & uint64(255)
        differences = uint64(0)
        for word in range(BLOCK // 8):
            differences |= words[uint64(first + word)] ^ code * uint64(0x0101010101010101)
        if not differences:
            counters[uint64(_SPACING) + code] += BLOCK
            continue
        for word in range(BLOCK // 8):
            packed = words[uint64(first + word)]
            for byte in range(8):
                counters[uint64(byte % _COPIES * _SPACING) + (packed >> uint64(8 * byte) & uint64(255))] += 1


@helper(forceinline=True)
def _first_eight(places: Array) -> tuple[int, ...]:
    return places[0], places[1], places[2], places[3], places[4], places[5], places[6], places[7]


@helper
def _interpolate(plane: Array, taps: Array, weights: Array, length: int, out: Array) -> None:
    at_a, at_b, at_c, at_d = uint64(taps[0]), uint64(taps[1]), uint64(taps[2]), uint64(taps[3])
    weight_a, weight_b, weight_c, weight_d, spare = weights
    for i in range(uint64(length)):
        a, b, c, d = plane[at_a + i], plane[at_b + i], plane[at_c + i], plane[at_d + i]
        brightest = max(max(a, b), max(c, d))
        if isinstance(a, np.float64):
            rise = spare * (brightest - a) + weight_b * (b - a) + weight_c * (c - a) + weight_d * (d - a)
            out[i] = a + rise / 2**WEIGHT_BITS
        else:
            total = weight_a * a + weight_b * b + weight_c * c + weight_d * d + spare * brightest
            out[i] = uint32(total) >> WEIGHT_BITS
