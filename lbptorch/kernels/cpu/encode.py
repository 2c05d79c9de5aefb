"""Turns a tile in scratch memory into codes."""

import numpy as np
from numba import uint32, uint64

from lbptorch.kernels.cpu.intrinsics import BLOCK, count_ones, write_block
from lbptorch.kernels.cpu.runtime import Array, helper
from lbptorch.kernels.cpu.tiles import Tiling
from lbptorch.patterns.neighbourhood import WEIGHT_BITS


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


@helper(forceinline=True)
def byte_bins(scratch: Array, tiling: Tiling, centre: int, places: Array, length: int, keep: Array, out: Array) -> None:
    """The bins of codes of up to 8 points."""
    _byte_codes(scratch, centre, places, length, keep, out)
    if tiling.mapped:
        for i in range(uint64(length)):
            out[i] = tiling.table[out[i]]


@helper
def long_bins(
    scratch: Array, tiling: Tiling, centre: int, places: Array, length: int, keep: Array, byte: Array, out: Array
) -> None:
    """The bins of codes of more than 8 points. ``byte`` is working memory."""
    points = len(tiling.taps)
    for bit in range(0, points, 8):
        _byte_codes(scratch, centre, places[bit:], length, keep, byte)
        used, earlier = uint64(2 ** min(points - bit, 8) - 1), ~uint64(0) if bit else uint64(0)
        for i in range(uint64(length)):
            out[i] = out[i] & earlier | (uint64(byte[i]) & used) << uint64(bit)
    if tiling.keyed_by_run:
        _to_run_keys(out, points, length)
    if len(tiling.table):
        for i in range(uint64(length)):
            out[i] = tiling.table[out[i]]


@helper(forceinline=True)
def first_eight(places: Array) -> tuple[int, ...]:
    return places[0], places[1], places[2], places[3], places[4], places[5], places[6], places[7]


@helper
def _byte_codes(scratch: Array, centre: int, places: Array, length: int, keep: Array, out: Array) -> None:
    """The codes of the first eight ``places``; 0 where not kept."""
    eight = first_eight(places)
    for at in range(0, length, BLOCK):
        write_block(scratch, centre, eight, at, keep, out)


@helper
def _to_run_keys(codes: Array, points: int, length: int) -> None:
    one, last = uint64(1), uint64((points + 1) * points)
    for i in range(uint64(length)):
        code = codes[i]
        rises = code & ~(code << one | code >> uint64(points - 1))
        start = count_ones(rises - one) if rises else uint64(0)
        codes[i] = last if rises & (rises - one) else uint32(count_ones(code)) * uint32(points) + start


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
