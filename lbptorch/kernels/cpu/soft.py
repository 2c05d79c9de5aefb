"""Soft counts and their gradients on the CPU. The backward pass computes the bits again, and stores none."""

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.codegen.soft import soft_loop
from lbptorch.kernels.cpu.gather import source_index
from lbptorch.kernels.cpu.machine import address_of, call_at
from lbptorch.kernels.cpu.runtime import Array, View, flat_view, kernel
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.cpu.tiles import Tiling, centre_place, drop_zeros, load_mask, load_tile, mask_view, tiling_for
from lbptorch.patterns.cells import Cells
from lbptorch.patterns.halves import leaves_a_rest
from lbptorch.patterns.neighbourhood import ring_order
from lbptorch.patterns.pattern import Pattern

_BITS_WORTH_A_THREAD = 2**19


def soft_counts(
    planes: Tensor, gain: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells
) -> Tensor:
    tiling = tiling_for(pattern, *planes.shape[2:], cells, planes.itemsize)
    by_tile = planes.new_zeros(len(planes), len(tiling.tiles), pattern.pair_count, pattern.bins).numpy()
    _run(planes, [gain, lean], mask, pattern, tiling, by_tile, np.empty((0, 0), by_tile.dtype))
    if len(tiling.tiles) > (count := tiling.tiles[-1, 4] + 1):
        by_tile = np.add.reduceat(by_tile, tiling.tiles[:, 4].searchsorted(range(count)), axis=1)
    return torch.from_numpy(by_tile).transpose(1, 2)


def soft_gradients(
    gradient: Tensor, planes: Tensor, gain: Tensor, lean: Tensor, mask: Tensor | None, pattern: Pattern, cells: Cells
) -> tuple[Tensor, Tensor]:
    tiling = tiling_for(pattern, *planes.shape[2:], cells, planes.itemsize)
    by_cell = (gradient * gain).transpose(1, 2).contiguous().numpy(force=True)
    # Tiles overlap in their halos, so each gets its own gradient, and they are added up in a fixed order.
    by_tile = planes.new_empty(len(planes) * len(tiling.tiles), len(tiling.planes) * tiling.area).numpy()
    of_lean = _run(planes, [gain, lean], mask, pattern, tiling, by_cell, by_tile)
    of_planes, grain = planes.new_empty(planes.shape), _BITS_WORTH_A_THREAD // planes[0].numel()
    out = of_planes.numpy()
    run_in_slices(lambda start, stop: _add_tiles(by_tile, tiling, start, stop, out), len(planes), grain)
    return of_planes, lean.new_tensor(of_lean.sum(dtype=np.float64) / gain.item())


def _run(
    planes: Tensor,
    logit: list[Tensor],
    mask: Tensor | None,
    pattern: Pattern,
    tiling: Tiling,
    bins: Array,
    of_tiles: Array,
) -> Array:
    """Backwards if there are ``of_tiles``. Gives the sum of the differences' gradients for each tile and pair."""
    ring, interpolated = ring_order(pattern.shape, pattern.points), tuple(not one.on_pixel for one in pattern.samples)
    loop = soft_loop(bool(len(of_tiles)), pattern.mapping, ring, interpolated, bins.dtype.name)
    of_lean = np.zeros((len(planes) * len(tiling.tiles), pattern.pair_count), bins.dtype)
    given = flat_view(planes), mask_view(mask), torch.stack(logit).numpy(force=True), tiling, loop.address

    def run(start: int, stop: int) -> None:
        scratch, selected = np.zeros(len(tiling.planes) * tiling.area, bins.dtype), np.zeros(tiling.area, np.uint8)
        memory = scratch, selected, selected.copy() if pattern.skip_zero else selected, np.empty(loop.work_bytes, "u1")
        _run_tiles(*given, leaves_a_rest(pattern.mapping), memory, start, stop, bins, of_tiles, of_lean)

    run_in_slices(run, len(of_lean), _BITS_WORTH_A_THREAD // (tiling.area * pattern.pair_count * pattern.points))
    return of_lean


@kernel
def _run_tiles(
    images: View,
    mask: View,
    logit: Array,
    tiling: Tiling,
    loop: int,
    has_rest: bool,
    memory: tuple[Array, ...],
    start: int,
    stop: int,
    bins: Array,
    of_tiles: Array,
    of_lean: Array,
) -> None:
    scratch, selected, keep, work = memory
    tables = address_of(tiling.taps), address_of(tiling.weights), address_of(logit), address_of(keep)
    for item in range(start, stop):
        image, index = divmod(item, len(tiling.tiles))
        length, shift = load_tile(*images, tiling, image, index, scratch), 0
        kept = load_mask(*mask, tiling, image, index, length, selected)
        if len(of_tiles):
            of_tiles[item].fill(0)
            shift = address_of(of_tiles[item]) - address_of(scratch)
        for pair, centre, neighbour in tiling.pairs:
            if tiling.skip_zero:
                kept = drop_zeros(scratch, centre_place(tiling, centre), length, selected, keep)
            if not kept:
                continue
            own = bins[image, tiling.tiles[index, 4] if len(of_tiles) else index, pair]
            pixels = address_of(scratch[centre_place(tiling, centre) :]), address_of(scratch[neighbour * tiling.area :])
            results = address_of(own), shift, address_of(of_lean[item, pair:])
            call_at(loop, (*pixels, *tables, length, address_of(work), *results))
            if has_rest and not len(of_tiles):
                rest = np.float64(kept)
                for count in own:
                    rest -= count
                own[-1] = rest


@kernel
def _add_tiles(by_tile: Array, tiling: Tiling, start: int, stop: int, out: Array) -> None:
    """The reverse of ``load_tile``, for whole images."""
    out[start:stop].fill(0)
    for item in range(start * len(tiling.tiles), stop * len(tiling.tiles)):
        image, index = divmod(item, len(tiling.tiles))
        top, left, height, width, _ = tiling.tiles[index]
        left, columns = left - tiling.padding, width + 2 * tiling.margin
        first = min(max(-left, 0), columns)
        inner = max(min(tiling.size[1] - left, columns) - first, 0)
        for slot, plane in enumerate(tiling.planes):
            for y in range(height + 2 * tiling.margin):
                row = source_index(top + y - tiling.padding, tiling.size[0], tiling.border)
                if row < 0:
                    continue
                source, target = by_tile[item, slot * tiling.area + y * tiling.pitch :], out[image, plane, row]
                for x in range(uint64(inner)):
                    target[uint64(left + first) + x] += source[uint64(first) + x]
                for edge in range(columns - inner):
                    beyond = edge if edge < first else edge + inner
                    column = source_index(left + beyond, tiling.size[1], tiling.border)
                    if column >= 0:
                        target[column] += source[beyond]
