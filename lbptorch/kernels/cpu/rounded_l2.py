"""Lower bounds on L2 distances, from rows rounded to 16-bit integers, which a core multiplies faster than floats.

Integer products are exact, so by the triangle inequality a distance is off by at most how far rounding moved its rows.
"""

import math

import numpy as np
import torch
from llvmlite import ir
from numba import float32, int32, int64, uint64
from torch import Tensor

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.codegen.vectors import load, looping, place, store
from lbptorch.kernels.cpu.machine import BLOCK, INDEX, QUAD, Function, address_of, call_at
from lbptorch.kernels.cpu.runtime import Array, helper, kernel
from lbptorch.kernels.cpu.select import insert, least
from lbptorch.kernels.cpu.threads import run_in_slices

_LANES = BLOCK // 4  # 32-bit sums in a vector
_QUERIES, _ROWS = 2 * _LANES, 6 if BLOCK == 32 else 12  # whose sums fill most of the registers
_PANEL = 48  # rows of the gallery, which stay in the second-level cache
_LENGTH = 32_000  # of a rounded row, so that no value or sum of products overflows
_SAFE_SQUARES = 1e-30, 1e30
_PRODUCTS_WORTH_A_THREAD = 2**23


def least_bounds(x: Tensor, y: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """For each row of x, the k least lower bounds on its distances to rows of y, in rising order, and those rows."""
    rows, centre = y.numpy(), x.mean(0).numpy()  # short rows round more finely
    packed, measures = _packed(x.numpy(), centre)
    arguments, parts = (_multiply().address, packed, measures, rows, centre, k), []
    grain = _PRODUCTS_WORTH_A_THREAD // (x.numel() * _PANEL) + k
    run_in_slices(lambda *panels: parts.append(_bound_panels(*arguments, *panels)), -(-len(y) // _PANEL), grain)
    bounds, columns = (torch.from_numpy(np.concatenate(found, 1)[: len(x)]) for found in zip(*parts, strict=True))
    bounds, places = least(bounds, k)
    return bounds - torch.from_numpy(measures[2, : len(x), None]), columns.gather(1, places)


@kernel
def _packed(x: Array, centre: Array) -> tuple[Array, Array]:
    """The rounded queries as (blocks, pairs of bins, queries of a block), and what :func:`_round` says of each."""
    blocks, pairs = -(-len(x) // _QUERIES), -(-x.shape[1] // 2)
    packed, measures = np.zeros((blocks, pairs, _QUERIES), np.int32), np.zeros((3, blocks * _QUERIES), np.float32)
    rounded = np.zeros(2 * pairs, np.int16)
    in_pairs = rounded.view(np.int32)
    for i in range(len(x)):
        measures[0, i], measures[1, i], measures[2, i] = _round(x[i], centre, rounded)
        for pair in range(pairs):
            packed[i // _QUERIES, pair, i % _QUERIES] = in_pairs[pair]
    return packed, measures


@kernel
def _bound_panels(
    multiply: int, packed: Array, measures: Array, y: Array, centre: Array, k: int, start: int, stop: int
) -> tuple[Array, Array]:
    pairs, queries = packed.shape[1], measures.shape[1]
    rounded, own = np.zeros((_PANEL, 2 * pairs), np.int16), np.zeros((3, _PANEL), np.float32)
    products, bounds = np.empty((_PANEL, _QUERIES), np.int32), np.empty(_QUERIES, np.float32)
    best, columns = np.full((queries, k), np.inf, np.float32), np.zeros((queries, k), np.int64)
    worst = np.full(queries, np.inf, np.float32)
    for left in range(start * _PANEL, stop * _PANEL, _PANEL):
        count = min(_PANEL, len(y) - left)
        for j in range(count):
            own[0, j], own[1, j], own[2, j] = _round(y[left + j], centre, rounded[j])
        for block in range(len(packed)):
            some = address_of(packed) + block * packed.strides[0]
            for j in range(0, count, _ROWS):
                rows, sums = address_of(rounded) + j * rounded.strides[0], address_of(products) + j * _QUERIES * 4
                call_at(multiply, (some, rows, pairs, sums))
            _keep_least(products, measures, own, block * _QUERIES, left, count, bounds, worst, best, columns)
    return best, columns


@helper(fastmath={"reassoc", "contract", "nsz"})
def _round(row: Array, centre: Array, out: Array) -> tuple[float, float, float]:
    """Returns the size of a step, the square length of the rounded row, and at least how far rounding moved it."""
    square = row.dtype.type(0)
    for k in range(len(row)):
        square += (row[k] - centre[k]) * (row[k] - centre[k])
    if not square < _SAFE_SQUARES[1]:
        return float32(0), float32(0), float32(np.inf)
    scale = row.dtype.type(_LENGTH / math.sqrt(max(square, _SAFE_SQUARES[0])))
    steps, moved = int32(0), row.dtype.type(0)
    for k in range(len(row)):
        value = _scaled(row[k], centre[k], scale)
        whole = int32(np.rint(value))
        out[k], steps, moved = whole, int32(steps + whole * whole), moved + _square(value - row.dtype.type(whole))
    # The margins cover rounding in floats: of the scaled values, of ``moved``, and of the sum in ``_keep_least``.
    step = 1.0 / scale
    return float32(step), float32(steps * step * step * (1 - 1e-6)), float32((1.01 * math.sqrt(moved) + 0.05) * step)


@helper(forceinline=True)
def _scaled(value: float, centre: float, scale: float) -> float:
    """Apart from its caller, whose freedom to reorder could multiply before subtracting."""
    return (value - centre) * scale


@helper(forceinline=True)
def _square(value: float) -> float:
    return value * value


@helper
def _keep_least(
    products: Array,
    queries: Array,
    rows: Array,
    top: int,
    left: int,
    count: int,
    bounds: Array,
    worst: Array,
    best: Array,
    columns: Array,
) -> None:
    """Turn a block's products into bounds, which do not yet allow for the queries' own rounding, and keep the least."""
    steps, squares, limits, last = queries[0, top:], queries[1, top:], worst[top:], best.shape[1] - 1
    for j in range(uint64(count)):
        twice, square, moved, is_any_less = float32(2) * rows[0, j], rows[1, j], rows[2, j], False
        for i in range(uint64(len(bounds))):
            apart = squares[i] + square - float32(products[j, i]) * steps[i] * twice
            bounds[i] = math.sqrt(apart if apart > 0 else float32(0)) - moved
            is_any_less |= bounds[i] < limits[i]
        if is_any_less:
            for i in range(_QUERIES):
                if bounds[i] < limits[i]:
                    insert(best[top + i], columns[top + i], last, bounds[i], left + int64(j))
                    limits[i] = best[top + i, last]


@once
def _multiply() -> Function:
    """``sums[row, query]`` for a block of packed queries and ``_ROWS`` rounded rows, each of so many pairs of bins."""
    function = Function(4)
    builder, (queries, rows, pairs, sums) = function.builder, function.arguments
    vector, shorts = ir.VectorType(QUAD, _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)

    def widened(packed: ir.Value) -> ir.Value:
        return builder.sext(builder.bitcast(packed, shorts), ir.VectorType(QUAD, 2 * _LANES))

    starts = [place(builder, rows, QUAD, builder.mul(pairs, INDEX(row))) for row in range(_ROWS)]
    totals = [vector(0)] * (2 * _ROWS)
    with looping(builder, INDEX(0), pairs, 1, totals) as pair:
        first = place(builder, queries, QUAD, builder.mul(pair, INDEX(_QUERIES)))
        halves = [widened(load(builder, builder.gep(first, [INDEX(half * _LANES)]), vector)) for half in range(2)]
        for row, start in enumerate(starts):
            one = builder.insert_element(vector(ir.Undefined), load(builder, builder.gep(start, [pair]), QUAD), QUAD(0))
            everywhere = widened(builder.shuffle_vector(one, one, vector(None)))
            for half, some in enumerate(halves):  # LLVM makes one instruction of a product and the sum of its pairs
                both = builder.mul(some, everywhere)
                even, odd = (builder.shuffle_vector(both, both, vector([*range(n, 2 * _LANES, 2)])) for n in range(2))
                totals[2 * row + half] = builder.add(totals[2 * row + half], builder.add(even, odd))
    for number, total in enumerate(totals):
        store(builder, total, place(builder, sums, QUAD, INDEX(number * _LANES)))
    function.compile()
    return function
