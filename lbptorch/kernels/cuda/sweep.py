"""The kernel that runs the steps of a program. Each of its programs takes one step on a part of one cell."""

import triton
import triton.language as tl

from lbptorch.kernels.cuda.instructions import evaluate, keys_of, result_dtype
from lbptorch.kernels.cuda.pieces import block_at, piece_at

# What a step's row of the table holds. Its inputs follow, and then a row and a table for each output.
FIELDS = "loop", "top", "left", "bottom", "right", "rows", "columns", "plane", "inputs", "outputs"
_INPUTS = tl.constexpr(len(FIELDS))
_MOST_LOCAL_KEYS = tl.constexpr(1024)

_SIZES = ["step_count", "step_size", "spread", "plane_size", "padding", "mean_count", "histograms", "bins"]
_AXES = [f"{axis}_{field}" for axis in "yx" for field in ("before", "cells", "step", "split")]


@triton.jit(do_not_specialize=_SIZES + _AXES)
def sweep(
    work: tl.tensor,
    pieces: tl.tensor,
    steps: tl.tensor,
    tables: tl.tensor,
    means: tl.tensor,
    out: tl.tensor,
    step_count: tl.tensor,
    step_size: tl.tensor,
    spread: tl.tensor,
    plane_size: tl.tensor,
    padding: tl.tensor,
    mean_count: tl.tensor,
    histograms: tl.tensor,
    bins: tl.tensor,
    y_before: tl.tensor,
    y_cells: tl.tensor,
    y_step: tl.tensor,
    y_split: tl.tensor,
    x_before: tl.tensor,
    x_cells: tl.tensor,
    x_step: tl.tensor,
    x_split: tl.tensor,
    LOOPS: tl.constexpr,
    RESULT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each piece has ``spread`` programs a step, so that no cell lacks one. The axes are 0 unless cells are pooled."""
    # Steps vary fastest, so that the programs which read the same pixels run together.
    step, rest = steps + tl.program_id(0) % step_count * step_size, tl.program_id(0) // step_count
    image, _, height, width, corner, part, parts = piece_at(pieces, rest // spread, padding)
    cell_rows = tl.where(y_cells > 0, y_cells, tl.load(step + 5))
    cell_columns = tl.where(x_cells > 0, x_cells, tl.load(step + 6))
    item, cells = part * spread + rest % spread, cell_rows * cell_columns
    cell, share, shares = item % cells, item // cells, parts * spread // cells
    down = tl.load(step + 1), tl.load(step + 3), y_before, cell_rows, y_step, y_split
    across = tl.load(step + 2), tl.load(step + 4), x_before, cell_columns, x_step, x_split
    top, rows = _span(cell // cell_columns, height, down)
    left, columns = _span(cell % cell_columns, width, across)
    pitch, rows = width + 2 * padding, tl.where(share < shares, rows, 0)

    given = work, plane_size, step + _INPUTS, means + image * mean_count, tables
    area = corner + top * pitch + left, pitch, rows, columns, share, shares
    spacing = tl.where(y_cells > 0, cells, 1)  # the rows of a grid are apart already
    outputs = step + _INPUTS + tl.load(step + 8), tl.load(step + 9), spacing * bins
    if RESULT == "maps":
        target = out + image * histograms * rows * columns
    else:
        target = out + (image * histograms * spacing + cell) * bins
    for loop in tl.static_range(len(LOOPS)):
        if (tl.load(step) == loop) & (rows * columns > share * BLOCK):
            _sweep(given, area, tl.load(step + 7), outputs, target, LOOPS[loop], RESULT, BLOCK)


@triton.jit
def cell_edge(cell: tl.tensor, before: tl.tensor, room: tl.tensor, axis: tl.tuple) -> tl.tensor:
    """As in ``patterns.cells``. ``room`` is what evenly spread cells cover."""
    cells, step, split = axis
    stepped = tl.where(split > 0, cell // 2 * step + cell % 2 * split, cell * step)
    return before + tl.where(step > 0, stepped, cell * room // cells)


@triton.jit
def _span(cell: tl.tensor, length: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """The start and length of a cell, without the margins."""
    margin, far_margin, before, cells, step, split = axis
    origin, room = tl.where(step > 0, before, margin), length - margin - far_margin
    start = tl.maximum(cell_edge(cell, origin, room, (cells, step, split)), margin)
    stop = tl.minimum(cell_edge(cell + 1, origin, room, (cells, step, split)), length - far_margin)
    return start, tl.maximum(stop - start, 0)


@triton.jit
def _sweep(
    given: tl.tuple,
    area: tl.tuple,
    plane: tl.tensor,
    outputs: tl.tuple,
    target: tl.tensor,
    LOOP: tl.constexpr,
    RESULT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """``plane`` is the offset of what a stage makes, or of a task's selection; or negative."""
    IS_LOCAL: tl.constexpr = RESULT == "counts" and keys_of(LOOP) <= _MOST_LOCAL_KEYS
    SLOTS: tl.constexpr = _slots(keys_of(LOOP) if IS_LOCAL else 0)
    corner, pitch, rows, columns, share, shares = area
    listed, output_count, row_size = outputs
    own_plane, first = given[0] + plane * given[1], share * BLOCK
    tallies, total = tl.zeros([SLOTS], tl.int32), tl.zeros([BLOCK], tl.int64)
    while first < rows * columns:
        y, x, counts = block_at(first, rows, columns, BLOCK)
        at = corner + y * pitch + x
        values = evaluate(given, at, pitch, LOOP)
        if RESULT == "stages":
            tl.store(own_plane.to(tl.pointer_type(result_dtype(LOOP))) + at, values, counts)
        elif RESULT == "sums":
            total += tl.where(counts, values, 0)
        else:
            if plane >= 0:
                counts &= tl.load(own_plane + at) != 0
            if IS_LOCAL:
                tallies += _tally(values, counts, SLOTS)
            else:
                output = tl.zeros_like(output_count)
                while output < output_count:
                    row = tl.load(listed + 2 * output)
                    if RESULT == "maps":
                        tl.store(target + (row * rows + y) * columns + x, values, counts)
                    else:
                        tl.atomic_add(target + row * row_size + values, counts.to(tl.int32), sem="relaxed")
                    output += 1
        first += shares * BLOCK
    if IS_LOCAL or RESULT == "sums":
        key = tl.arange(0, SLOTS)
        while output_count > 0:
            histogram, table = target + tl.load(listed) * row_size, tl.load(listed + 1)
            if RESULT == "sums":
                tl.atomic_add(histogram, tl.sum(total), sem="relaxed")
            else:
                place = tl.where(table < 0, key, tl.load(given[4] + table + key, (table >= 0) & (tallies > 0), 0))
                tl.atomic_add(histogram + place, tallies, tallies > 0, sem="relaxed")
            listed, output_count = listed + 2, output_count - 1


@triton.constexpr_function
def _slots(keys: int) -> int:
    return max(1 << (keys - 1).bit_length(), 32)


@triton.jit
def _tally(keys: tl.tensor, votes: tl.tensor, SLOTS: tl.constexpr) -> tl.tensor:
    """How many of the pixels that have a vote have each key.

    ``tl.histogram`` gets no mask, since Triton 3.5 to 3.7 may reorder that apart from the values. Those without a
    vote are counted as key 0 instead, and taken off again.
    """
    values = tl.where(votes, keys, 0) & SLOTS - 1  # & spares a range check
    left_out = tl.sum((~votes).to(tl.int32))
    return tl.histogram(values, SLOTS) - tl.where(tl.arange(0, SLOTS) == 0, left_out, 0)
