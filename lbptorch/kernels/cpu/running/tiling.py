"""Cuts images into cache-sized tiles, and performs a schedule on each."""

import numpy as np

from lbptorch.kernels.cpu.codegen.cells import WORK_BYTES
from lbptorch.kernels.cpu.codegen.queue import COUNTER_BYTES
from lbptorch.kernels.cpu.gather import fill
from lbptorch.kernels.cpu.machine import BLOCK, address_of, array_at, call_at
from lbptorch.kernels.cpu.running.records import ACTION, TILE, Record
from lbptorch.kernels.cpu.runtime import Array, helper, kernel

_ACTION_BYTES, _TILE_BYTES, _TOTAL_BYTES = ACTION.itemsize, TILE.itemsize, 4 * 256
_PLANES_OF_BYTES = 16  # that _lay_out takes beside the scratch planes


@kernel
def run_tiles(
    job: Array, views: Array, sizes: Array, means: Array, bands: Array, start: int, stop: int, shares: bool, out: Array
) -> None:
    """The items are the bands of rows of each image. ``out`` has the bytes of each image from that of ``start``."""
    limits, area, widest, parts = array_at(address_of(job), TILE)[0], 0, 0, len(bands) - 1
    for image in range(start, stop) if limits.is_ragged else range(1):
        rows, columns = _tile_size(sizes[image, 1], sizes[image, 2], limits)
        area, widest = max(area, (rows + 2 * limits.reach) * (columns + 2 * limits.reach)), max(widest, columns)
    area = (area // BLOCK + 3) * BLOCK  # loops overrun
    zeroed = (_TILE_BYTES + 8 * (limits.planes + limits.most_inputs) + _TOTAL_BYTES) // BLOCK * BLOCK + BLOCK
    size = zeroed + COUNTER_BYTES + area * (limits.scratch + _PLANES_OF_BYTES) + WORK_BYTES * (widest + 2 * BLOCK)
    memory = np.empty(size + BLOCK, np.uint8)
    address = address_of(memory) + -address_of(memory) % BLOCK
    fill(array_at(address, np.uint8), 0, zeroed + COUNTER_BYTES, 0)
    for field in range(len(job)):
        array_at(address, np.int64)[field] = job[field]
    tile = array_at(address, TILE)[0]
    _lay_out(tile, address + _TILE_BYTES, address + zeroed, area)
    tile.views = address_of(views)

    for item in range(start, stop):
        tile.image, band = divmod(item, parts)
        own = tile.image * tile.is_ragged
        tile.first, tile.height, tile.width = sizes[own, 0], sizes[own, 1], sizes[own, 2]
        tile.means = address_of(means) + tile.image * means.strides[0]
        tile.out = address_of(out) + (tile.image - start // parts) * out.strides[0]
        _perform_on_rows(tile, address, bands[band], min(bands[band + 1], tile.height))
        if shares:  # while the counts are in the cache
            _to_shares(tile.out, tile)
    memory[0] = 0  # which keeps it alive until here


@kernel
def to_shares(job: Array, out: Array) -> None:
    for image in range(len(out)):
        _to_shares(address_of(out) + image * out.strides[0], array_at(address_of(job), TILE)[0])


@helper
def _lay_out(tile: Record, lists: int, counters: int, area: int) -> None:
    tile.totals, tile.addresses = lists, lists + _TOTAL_BYTES
    tile.arguments, tile.counters, tile.area = tile.addresses + 8 * tile.planes, counters, area
    tile.keep = counters + COUNTER_BYTES + area  # after the queue
    tile.scratch_planes = tile.keep + area
    tile.keys = tile.scratch_planes + tile.scratch * area
    tile.cell_keys, tile.cell_keep, tile.edges = tile.keys + 8 * area, tile.keys + 9 * area, tile.keys + 10 * area
    tile.cell_work = tile.edges + 4 * area


@helper
def _perform_on_rows(tile: Record, address: int, upper: int, lower: int) -> None:
    most_rows, columns = _tile_size(tile.height, tile.width, tile)
    rows = _even_part(lower - upper, most_rows)
    for top in range(upper, lower, rows):
        for left in range(0, tile.width, columns):
            tile.core_top, tile.core_bottom = top, min(top + rows, lower)
            tile.core_left, tile.core_right = left, min(left + columns, tile.width)
            tile.top, tile.left = max(top - tile.reach, -tile.padding), max(left - tile.reach, -tile.padding)
            tile.rows = min(tile.core_bottom + tile.reach, tile.height + tile.padding) - tile.top
            tile.pitch = min(tile.core_right + tile.reach, tile.width + tile.padding) - tile.left
            for action in range(tile.actions, tile.actions + tile.action_count * _ACTION_BYTES, _ACTION_BYTES):
                call_at(array_at(action, ACTION)[0].function, (action, address))


@helper
def _tile_size(height: int, width: int, limits: Record) -> tuple[int, int]:
    """As wide as can be, so that rows can often be read where they are."""
    columns = _even_part(width, max(limits.most_pixels // (8 * max(limits.reach, 1)), 4 * limits.reach))
    return _even_part(height, max(limits.most_pixels // columns, 4 * limits.reach, 1)), columns


@helper
def _even_part(length: int, longest: int) -> int:
    return max(-(-length // max(-(-length // longest), 1)), 1)


@helper
def _to_shares(counts: int, job: Record) -> None:
    call_at(job.dividing, (counts, job.histograms, job.cell_count, job.normalized))
