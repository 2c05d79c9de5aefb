"""Sums of a term between one query and each row of a gallery, given up once they pass a limit.

One query waits for memory, so it gains only by reading less. The sums are in no fixed order, and only rule rows out.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch._utils.once import once
from lbptorch.kernels.cpu.intrinsics import prefetch
from lbptorch.kernels.cpu.runtime import Array, helper, kernel
from lbptorch.kernels.cpu.select import insert
from lbptorch.kernels.cpu.terms import NUDGE, term_part
from lbptorch.kernels.cpu.threads import run_in_slices

_BINS_AT_ONCE = 128  # between looks at the limit
_LANES = 8  # rows that are read in turns, so that each one's next bins are on their way
_TERMS_WORTH_A_THREAD = 2**21


def possible_hits(query: Tensor, y: Tensor, k: int, term: str, factor: float, slack: float) -> Tensor:
    """The rows whose sum of the term is within the limit, in rising order.

    The limit is ``factor`` times a sum that k rows stay within, whichever side the query is on, plus ``slack``.
    """
    rows, limit = y.numpy(), np.full(1, np.inf)
    sums, stride = np.zeros(len(y), rows.dtype), int(0.382 * len(y))
    while math.gcd(stride, len(y)) > 1:  # rows are visited in strides, so that some near ones come early in any gallery
        stride += 1
    arguments = query.numpy(), rows, sums, limit, k, factor, slack, rows.dtype.type(NUDGE[y.dtype]), stride
    run_in_slices(partial(_kernel(term), *arguments), len(y), _TERMS_WORTH_A_THREAD // y.shape[1] + 32 * k)
    return torch.from_numpy(np.flatnonzero(~((sums > limit[0]) & (sums < np.inf))))  # an overflow says nothing


@once
def _kernel(term: str) -> Any:
    @kernel
    def add_terms(
        query: Array,
        y: Array,
        sums: Array,
        limit: Array,
        k: int,
        factor: float,
        slack: float,
        nudge: float,
        stride: int,
        start: int,
        stop: int,
    ) -> None:
        """Threads share the ``limit``. Any value that it has held is right, so a lost update only costs time."""
        above, below = term_part(term, 0), term_part(term, 1)
        values, width, line = y.reshape(-1), y.shape[1], 64 // y.itemsize
        best, best_rows = np.full(k, np.inf), np.zeros(k, np.int64)
        rows, reached = np.full(_LANES, -1), np.zeros(_LANES, np.int64)
        waiting, is_busy = start, True
        while is_busy:
            is_busy = False
            for lane in range(_LANES):
                row, end = rows[lane], min(reached[lane] + _BINS_AT_ONCE, width)
                if row >= 0:
                    sums[row] += _sum(above, below, query, y[row], nudge, reached[lane], end)
                    if end == width and sums[row] < best[k - 1]:
                        larger = max(sums[row], _sum(above, below, y[row], query, nudge, 0, width))
                        if larger < best[k - 1]:
                            insert(best, best_rows, k - 1, larger, row)
                            limit[0] = min(limit[0], best[k - 1] * factor + slack)
                if row < 0 or end == width or sums[row] > limit[0]:
                    row, end, waiting = waiting * stride % len(y) if waiting < stop else -1, 0, waiting + 1
                rows[lane], reached[lane] = row, end
                if row >= 0:
                    is_busy = True
                    for ahead in range(end, min(end + _BINS_AT_ONCE, width), line):
                        prefetch(values, row * width + ahead)

    return add_terms


@helper(forceinline=True, fastmath={"reassoc", "contract", "nsz"})
def _sum(top: Any, bottom: Any, x: Array, y: Array, nudge: float, first: int, last: int) -> float:
    total = x.dtype.type(0)
    for k in range(uint64(first), uint64(last)):
        total += top(x[k], y[k]) if bottom is None else top(x[k], y[k]) / bottom(x[k], y[k], nudge, nudge)
    return total
