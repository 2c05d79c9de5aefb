"""Sums over bins of a term of two histograms, on the CPU.

Every pair of rows is summed in the same order wherever it lies, so equal rows give equal sums.
"""

from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.gather import copy_row
from lbptorch.kernels.cpu.runtime import Array, helper, kernel
from lbptorch.kernels.cpu.terms import NUDGE, TERMS, term_part
from lbptorch.kernels.cpu.threads import run_in_slices

_BINS_AT_ONCE = 1152  # four rows of this length stay in the first-level cache,
_ROWS_AT_ONCE = 48  # and this many in the second
_TERMS_WORTH_A_THREAD = 2**22

# Two fractions share one division, so their denominators are multiplied. The nudge that keeps the product above
# zero is lost in rounding for values in this range, and other values are summed in float64.
_SAFE_RANGE = np.float32(1e-12), np.float32(1e9)

Row = tuple[Array, float]  # the bins, and what is added to a denominator


def pair_sums(x: Tensor, y: Tensor, weights: Tensor | None, term: str) -> Tensor:
    """(N, D) and (M, D) to (N, M)."""
    rows = x.numpy(), y.numpy()
    dtype = rows[0].dtype
    factors = None if weights is None else weights.numpy()
    if factors is None and term == "absolute":
        factors = np.ones(x.shape[1], dtype)  # moves the additions to the multiply-add units, which are idle
    offsets = [(r.mean(1) if term == "extended_canberra" else np.zeros(len(r), dtype)) + NUDGE[x.dtype] for r in rows]

    sums, sum_panels, safe = np.zeros((len(x), len(y)), dtype), _kernel(term), []
    panels = -(-len(x) // _ROWS_AT_ONCE) * -(-len(y) // _ROWS_AT_ONCE)
    grain = _TERMS_WORTH_A_THREAD // (min(len(x), _ROWS_AT_ONCE) * _ROWS_AT_ONCE * x.shape[1])
    run_in_slices(lambda *items: safe.append(sum_panels(*rows, *offsets, factors, *items, sums)), panels, grain)
    if not all(safe):
        return pair_sums(x.double(), y.double(), None if weights is None else weights.double(), term).float()
    return torch.from_numpy(sums)


def listed_squares(x: Tensor, y: Tensor, listed: Tensor) -> Tensor:
    """The ``"squared"`` sums of each row of x with its ``listed`` rows of y, as :func:`pair_sums` gives them."""
    sums = np.zeros(listed.shape, x.numpy().dtype)
    arguments = x.numpy(), y.numpy(), listed.numpy(), sums
    grain = _TERMS_WORTH_A_THREAD // (8 * listed.shape[1] * x.shape[1])
    run_in_slices(lambda start, stop: _sum_listed(*arguments, start, stop), len(x), grain)
    return torch.from_numpy(sums)


@kernel
def _sum_listed(x: Array, y: Array, listed: Array, out: Array, start: int, stop: int) -> None:
    square, offsets = term_part("squared", 0), np.zeros(4, x.dtype)
    rows, sums = np.zeros((4, x.shape[1]), x.dtype), np.empty((1, 4), x.dtype)
    for i in range(start, stop):
        for j in range(0, listed.shape[1], 4):
            count = min(4, listed.shape[1] - j)
            for row in range(count):
                copy_row(y[listed[i, j + row]], 0, 1, rows[row], 0, x.shape[1])
            sums[:] = 0
            for first in range(0, x.shape[1], _BINS_AT_ONCE):
                _add_block(square, None, x[i : i + 1], rows, offsets, offsets, None, 0, 0, 1, first, sums)
            for row in range(count):
                out[i, j + row] = sums[0, row]


@once
def _kernel(term: str) -> Any:
    divides = TERMS[term][1] is not None

    @kernel
    def sum_panels(
        x: Array, y: Array, x_offsets: Array, y_offsets: Array, weights: Array | None, start: int, stop: int, out: Array
    ) -> bool:
        """Returns whether the values were in the safe range. Each row is checked once, while it is in the cache."""
        above, below = term_part(term, 0), term_part(term, 1)
        x_panels, checks, safe = -(-len(x) // _ROWS_AT_ONCE), divides and x.itemsize == 4, True
        for panel in range(start, stop):
            top, left = panel % x_panels * _ROWS_AT_ONCE, panel // x_panels * _ROWS_AT_ONCE
            # Few queries wait for memory, so each of a block's four rows then walks through its quarter in order.
            quarter = -(-min(_ROWS_AT_ONCE, len(y) - left) // 4)
            together = quarter if len(x) > 16 else 1
            for group in range(left, left + quarter, together):
                for first in range(0, x.shape[1], _BINS_AT_ONCE):
                    for j in range(group, group + together):
                        for i in range(top, min(top + _ROWS_AT_ONCE, len(x)), 2):
                            _add_block(above, below, x, y, x_offsets, y_offsets, weights, i, j, quarter, first, out)
            if checks and not top:
                safe &= _is_safe(y[left : left + _ROWS_AT_ONCE])
            if checks and not left:
                safe &= _is_safe(x[top : top + _ROWS_AT_ONCE])
        return safe

    return sum_panels


@helper(forceinline=True, fastmath={"reassoc", "contract", "nsz"})
def _add_block(
    top: Any,
    bottom: Any,
    x: Array,
    y: Array,
    x_offsets: Array,
    y_offsets: Array,
    weights: Array | None,
    i: int,
    j: int,
    apart: int,
    first: int,
    out: Array,
) -> None:
    """Two rows of x against four of y, with the eight sums in registers."""
    a, b = _row(x, x_offsets, i, first), _row(x, x_offsets, i + 1, first)
    p, q = _row(y, y_offsets, j, first), _row(y, y_offsets, j + apart, first)
    r, s = _row(y, y_offsets, j + 2 * apart, first), _row(y, y_offsets, j + 3 * apart, first)
    length = min(_BINS_AT_ONCE, x.shape[1] - first)
    steps = uint64(length if bottom is None else length // 2)
    ap = aq = ar = as_ = bp = bq = br = bs = x.dtype.type(0)
    for k in range(steps):
        at = uint64(first), k, k + steps
        ap, bp = ap + _term(top, bottom, a, p, weights, at), bp + _term(top, bottom, b, p, weights, at)
        aq, bq = aq + _term(top, bottom, a, q, weights, at), bq + _term(top, bottom, b, q, weights, at)
        ar, br = ar + _term(top, bottom, a, r, weights, at), br + _term(top, bottom, b, r, weights, at)
        as_, bs = as_ + _term(top, bottom, a, s, weights, at), bs + _term(top, bottom, b, s, weights, at)
    totals = (ap, aq, ar, as_), (bp, bq, br, bs)
    for row in range(min(2, len(x) - i)):
        for column in range(4):
            if j + column * apart >= len(y):
                break
            total = totals[row][column]
            if bottom is not None and length % 2:  # the bin without a twin
                one, other = (a, b)[row], (p, q, r, s)[column]
                total += _above(top, one, other, weights, first, length - 1) / _below(bottom, one, other, length - 1)
            out[uint64(i + row), uint64(j + column * apart)] += total


@helper(forceinline=True)
def _row(rows: Array, offsets: Array, index: int, first: int) -> Row:
    """Past the end, the last row stands in."""
    row = uint64(min(index, len(rows) - 1))
    return rows[row, first:], offsets[row]


@helper(forceinline=True, fastmath={"contract"})
def _term(top: Any, bottom: Any, x: Row, y: Row, weights: Array | None, at: tuple[int, int, int]) -> float:
    """The term of one bin; for fractions, of that bin and its twin, since division is slow."""
    first, k, twin = at
    above = _above(top, x, y, weights, first, k)
    if bottom is None:
        return above
    below, twin_below = _below(bottom, x, y, k), _below(bottom, x, y, twin)
    return (above * twin_below + _above(top, x, y, weights, first, twin) * below) / (below * twin_below)


@helper(forceinline=True, fastmath={"contract"})
def _above(top: Any, x: Row, y: Row, weights: Array | None, first: int, k: int) -> float:
    return top(x[0][k], y[0][k]) if weights is None else top(x[0][k], y[0][k]) * weights[first + k]


@helper(forceinline=True)
def _below(bottom: Any, x: Row, y: Row, k: int) -> float:
    return bottom(x[0][k], y[0][k], x[1], y[1])


@kernel
def _is_safe(rows: Array) -> bool:
    unsafe, values = False, rows.reshape(-1)
    for i in range(len(values)):
        size = abs(values[i])
        unsafe |= (size > 0) & (size < _SAFE_RANGE[0]) | (size > _SAFE_RANGE[1])
    return not unsafe
