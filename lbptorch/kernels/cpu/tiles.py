"""Lays a pattern out for the CPU kernels, as cache-sized tiles of an image.

A tile and its halo are copied into one flat row of scratch memory per plane. Every neighbour is then at a
fixed distance from its centre, so one flat loop, which vectorises, covers the whole tile.
"""

from functools import lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from lbptorch.kernels.cpu.intrinsics import BLOCK
from lbptorch.kernels.cpu.runtime import Array
from lbptorch.patterns.layout import source_indices
from lbptorch.patterns.pattern import Pattern

_SCRATCH_BYTES = 256 * 1024
_WIDEST_TILE = 512


class Tiling(NamedTuple):
    # What depends on the size of the image:
    tiles: Array  # (top, left, height, width, cell) on the code map, ordered by cell
    cells: int
    rows: Array  # the source of each padded row
    columns: Array
    pitch: int  # from one row of a tile to the next, in scratch memory
    area: int  # of one plane in scratch memory
    taps: Array  # (points, 4): how far each tap lies from the first pixel of the halo
    # What depends on the pattern alone:
    margin: int
    padding: int
    planes: Array  # the channels that the pairs use; in scratch memory the interpolated neighbours follow them
    interpolated: int
    pairs: Array  # (position in the output, centre plane, neighbour plane), ordered by neighbour plane
    weights: Array  # (points, 5): the taps' weights and the spare
    table: Array  # the bin of each key; below 8 points it repeats, so that unused bits do not matter
    mapped: bool  # whether the table changes anything
    keyed_by_run: bool


@lru_cache(maxsize=4096)
def tile(pattern: Pattern, height: int, width: int, itemsize: int) -> Tiling:
    offsets, scratch_planes, fixed = _for_any_size(pattern)
    pixels, margin = min(max(_SCRATCH_BYTES // (scratch_planes * itemsize), 4096), 32768), pattern.margin
    row_edges, column_edges = pattern.edges(height, width)
    across = _cut(column_edges, min(_WIDEST_TILE, pixels // 32))
    pitch = max(size for cell in across for _, size in cell) + 2 * margin
    down = _cut(row_edges, max(pixels // pitch, 4 * margin))
    tallest = max(size for cell in down for _, size in cell) + 2 * margin
    tiles = [
        (top, left, rows, columns, cell)
        for cell, spans in enumerate(product(down, across))
        for (top, rows), (left, columns) in product(*spans)
    ]
    sources = [_sources(length, pattern.padding, pattern.border) for length in (height, width)]
    area = (tallest * pitch // BLOCK + 4) * BLOCK  # loops overrun by up to three blocks
    taps = offsets[0] * pitch + offsets[1]
    return Tiling(np.array(tiles), len(down) * len(across), sources[0], sources[1], pitch, area, taps, *fixed)


@lru_cache(maxsize=256)
def _for_any_size(pattern: Pattern) -> tuple[Array, int, tuple[Any, ...]]:
    planes, slots = np.unique([pattern.centres, pattern.neighbours], return_inverse=True)
    pairs = np.column_stack([np.arange(pattern.pair_count), *slots.reshape(2, -1)])
    interpolated = sum(not sample.on_pixel for sample in pattern.samples)
    offsets = np.array([sample.offsets for sample in pattern.samples]).transpose(2, 0, 1) + pattern.margin
    fixed = (
        pattern.margin,
        pattern.padding,
        planes,
        interpolated,
        pairs[pairs[:, 2].argsort(kind="stable")],
        np.array([(*sample.weights, sample.spare) for sample in pattern.samples], np.int32),
        np.resize(pattern.table, 256) if pattern.points < 8 else pattern.table,
        pattern.mapping != "none" or pattern.points < 8,
        pattern.keyed_by_run,
    )
    return np.ascontiguousarray(offsets), len(planes) + interpolated, fixed


@lru_cache(maxsize=4096)
def _sources(length: int, padding: int, border: str) -> Array:
    return source_indices(length, padding, border).numpy()


def _cut(edges: list[int], longest: int) -> list[list[tuple[int, int]]]:
    """For each cell along an axis, its (start, length) spans of at most ``longest``."""
    cells = []
    for start, stop in pairwise(edges):
        count = -(-(stop - start) // longest)
        cuts = [start + (stop - start) * part // count for part in range(count + 1)]
        cells.append([(first, last - first) for first, last in pairwise(cuts)])
    return cells
