"""Counts or sums the planes of keys that tasks have made. Each of Triton's programs takes a share of one cell."""

import torch
import triton
import triton.language as tl

from lbptorch.kernels.cuda.launch import launch
from lbptorch.kernels.cuda.layout import RUN, SIZES, Call, Rows, piece_at
from lbptorch.patterns.program import Task

_MOST_LOCAL_KEYS = 1024
_BLOCKS = (128, 8, 1), (4096, 64, 1), (2**62, 256, 4)  # for cells of up to so many pixels: the runs, and the warps
_OUTPUTS = tl.constexpr(9)
_AXES = [f"{axis}_{field}" for axis in "yx" for field in ("before", "cells", "step", "split")]


def slots_for(keys: int) -> int:
    """How many counters a program keeps for itself; 0 for sums, and for so many keys that it keeps none."""
    return max(triton.next_power_of_2(keys), 32) if 0 < keys <= _MOST_LOCAL_KEYS else 0


def row_of(task: Task, keys: int, selection: int) -> list[int]:
    """``keys`` and ``selection`` are the offsets of planes; the second is negative if all pixels count."""
    outputs = [number for output in task.outputs for number in output]
    return [keys, selection, *task.margins, *task.grid, len(task.outputs), *outputs]


def count(rows: Rows, dtype: torch.dtype, slots: int, grid_cells: int, call: Call) -> None:
    layout, pooled = call.layout, call.batch.pooled
    cells = call.batch.cell_count if pooled else grid_cells
    spread = -(-cells // layout.fewest_parts)
    runs, warps = next(block for most, *block in _BLOCKS if layout.area <= most * layout.images * cells)
    axes = [number for axis in pooled or [(0,) * 5] * 2 for number in (axis[0], *axis[2:])]
    launch(
        _count, layout.pieces * spread * rows.jobs, call.work, *layout.arguments, call.table, *rows, spread,
        call.work.view(dtype), call.lookups, call.out, *call.out.shape[1:], *axes,
        SLOTS=slots, RUNS=runs, num_warps=warps,
    )  # fmt: skip


@triton.jit(do_not_specialize=[*SIZES, "spread", "histograms", "bins", *_AXES])
def _count(
    work: tl.tensor,
    pieces: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    parts: tl.int32,
    padding: tl.int32,
    origin: tl.int64,
    plane_size: tl.int64,
    table: tl.tensor,
    first_row: tl.int32,
    row_count: tl.int32,
    row_size: tl.int32,
    spread: tl.int32,
    keys: tl.tensor,
    lookups: tl.tensor,
    out: tl.tensor,
    histograms: tl.int64,
    bins: tl.int64,
    y_before: tl.int32,
    y_cells: tl.int32,
    y_step: tl.int32,
    y_split: tl.int32,
    x_before: tl.int32,
    x_cells: tl.int32,
    x_step: tl.int32,
    x_split: tl.int32,
    SLOTS: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    """Each piece has ``spread`` programs a row, so that no cell lacks one. The axes are 0 unless cells are pooled."""
    row, rest = table + first_row + tl.program_id(0) % row_count * row_size, tl.program_id(0) // row_count
    layout = pieces, height, width, parts, padding, origin
    image, _, height, width, pitch, start, part, parts = piece_at(rest // spread, layout)
    cell_rows = tl.where(y_cells > 0, y_cells, _field(row, 6))
    cell_columns = tl.where(x_cells > 0, x_cells, _field(row, 7))
    item, cells = part * spread + rest % spread, cell_rows * cell_columns
    cell, share, shares = item % cells, item // cells, parts * spread // cells
    down = _field(row, 2), _field(row, 4), y_before, cell_rows, y_step, y_split
    across = _field(row, 3), _field(row, 5), x_before, cell_columns, x_step, x_split
    top, rows = _span(cell // cell_columns, height, down)
    left, columns = _span(cell % cell_columns, width, across)

    if (share < shares) & (rows > 0) & (columns > 0):
        # Offsets are in runs until the last moment, so that Triton sees the alignment.
        corner = (start + (top + padding).to(tl.int64) * pitch + padding + left) // RUN
        key_size: tl.constexpr = keys.dtype.element_ty.primitive_bitwidth // 8
        keys += (tl.load(row) * plane_size // (RUN * key_size) + corner) * RUN
        selection = work + (tl.load(row + 1) * plane_size // RUN + corner) * RUN
        spacing = tl.where(y_cells > 0, cells, 1) * bins  # the rows of a grid are apart already
        outputs = out + (image * histograms + cell) * bins, spacing, row + _OUTPUTS, _field(row, _OUTPUTS - 1)
        area = rows, left % RUN, columns, pitch // RUN
        _count_runs((keys, selection, tl.load(row + 1) >= 0), area, (share, shares), outputs, lookups, SLOTS, RUNS)


@triton.jit
def _count_runs(
    planes: tl.tuple,
    area: tl.tuple,
    turn: tl.tuple,
    outputs: tl.tuple,
    lookups: tl.tensor,
    SLOTS: tl.constexpr,
    RUNS: tl.constexpr,
) -> None:
    keys, selection, is_selective = planes
    rows, skipped, columns, pitch = area
    out, spacing, listed, output_count = outputs
    SUMS: tl.constexpr = out.dtype.element_ty == tl.int64
    across, lanes = tl.cdiv(skipped + columns, RUN).to(tl.uint32), tl.arange(0, RUN)[None, :]
    first, total = (turn[0] * RUNS).to(tl.uint32), rows.to(tl.uint32) * across
    tallies, sums = tl.zeros([SLOTS or 1], tl.int32), tl.zeros([RUNS], out.dtype.element_ty)
    while first < total:
        run = first + tl.arange(0, RUNS).to(tl.uint32)
        y, x = tl.minimum(run, total - 1) // across, tl.minimum(run, total - 1) % across
        at = (y.to(tl.int64) * pitch + x)[:, None] * RUN + lanes
        column = (x.to(tl.int32) * RUN - skipped)[:, None] + lanes
        votes = column.to(tl.uint32) < tl.where(run < total, columns, 0).to(tl.uint32)[:, None]
        if is_selective:
            votes &= tl.load(selection + at) != 0
        values = tl.where(votes, tl.load(keys + at).to(tl.int32), 0)
        if SUMS:
            sums += tl.sum(values.to(tl.int64), 1)
        elif SLOTS > 0:
            # Triton 3.5 to 3.7 may reorder a histogram's mask apart from its values. So it gets none: pixels without
            # a vote are counted as key 0, and taken off again. The & spares a range check.
            tallies += tl.histogram((values & SLOTS - 1).reshape(RUNS * RUN), SLOTS)
            sums += tl.sum(tl.where(votes, 0, 1), 1)
        else:
            output = tl.zeros_like(output_count)
            while output < output_count:
                tl.atomic_add(out + tl.load(listed + 2 * output) * spacing + values, 1, votes, sem="relaxed")
                output += 1
        first += (turn[1] * RUNS).to(tl.uint32)
    if SUMS or SLOTS > 0:
        key, whole = tl.arange(0, SLOTS or 1), tl.sum(sums)
        amounts = tl.where(key == 0, whole, 0) if SUMS else tallies - tl.where(key == 0, whole, 0)
        while output_count > 0:
            table = tl.load(listed + 1)
            place = tl.where(table < 0, key, tl.load(lookups + table + key, tl.where(table < 0, 0, amounts) != 0, 0))
            tl.atomic_add(out + tl.load(listed) * spacing + place, amounts, amounts != 0, sem="relaxed")
            listed, output_count = listed + 2, output_count - 1


@triton.jit
def _field(row: tl.tensor, NUMBER: tl.constexpr) -> tl.tensor:
    return tl.load(row + NUMBER).to(tl.int32)


@triton.jit
def cell_edge(cell: tl.tensor, before: tl.tensor, room: tl.tensor, axis: tl.tuple) -> tl.tensor:
    """As in ``patterns.cells``. ``room`` is what evenly spread cells cover."""
    cells, step, split = axis
    if step > 0:
        edge = tl.where(split > 0, cell // 2 * step + cell % 2 * split, cell * step)
    else:
        edge = (cell.to(tl.int64) * room // cells).to(step.dtype)
    return before + edge


@triton.jit
def _span(cell: tl.tensor, length: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """The start and length of a cell, without the margins."""
    margin, far_margin, before, cells, step, split = axis
    origin, room = tl.where(step > 0, before, margin), length - margin - far_margin
    start = tl.maximum(cell_edge(cell, origin, room, (cells, step, split)), margin)
    stop = tl.minimum(cell_edge(cell + 1, origin, room, (cells, step, split)), length - far_margin)
    return start, stop - start
