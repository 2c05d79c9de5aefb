"""The least values of each row, on the CPU."""

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.runtime import Array, helper, kernel
from lbptorch.kernels.cpu.threads import run_in_slices
from lbptorch.kernels.reference import select as reference

_MOST_BY_INSERTION = 128
_BLOCK = 32


def least(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if k > _MOST_BY_INSERTION:
        return _by_sorting(values, k) if values.dtype == torch.float32 else reference.least(values, k)
    rows = values.contiguous().numpy()
    best, columns = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int64)
    run_in_slices(lambda start, stop: _select(rows, start, stop, best, columns), len(rows), 2**18 // rows.shape[1])
    return torch.from_numpy(best), torch.from_numpy(columns)


def _by_sorting(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """NumPy sorts plain keys with vector instructions, several times as fast as torch's stable sort."""
    keys = reference.untied_keys(values).numpy()

    def sort(start: int, stop: int) -> None:
        rows = keys[start:stop]
        if 2 * k < rows.shape[1]:
            rows.partition(k - 1)
            rows = rows[:, :k]
        rows.sort()

    run_in_slices(sort, len(keys), 2**16 // keys.shape[1])
    columns = torch.from_numpy(keys[:, :k] & 0xFFFFFFFF)
    return values.gather(1, columns), columns


@kernel
def _select(rows: Array, start: int, stop: int, all_best: Array, all_columns: Array) -> None:
    k = all_best.shape[1]
    for row in range(start, stop):
        values, best, columns, worst = rows[row], all_best[row], all_columns[row], rows[row, 0]
        for first in range(0, len(values), _BLOCK):
            if first >= k and first + _BLOCK <= len(values) and not _any_below(values[first:], worst):
                continue
            for column in range(first, min(first + _BLOCK, len(values))):
                value = values[uint64(column)]
                if column < k or value < worst:
                    insert(best, columns, min(column, k - 1), value, column)
                    worst = best[k - 1]


@helper(forceinline=True)
def insert(best: Array, columns: Array, last: int, value: float, column: int) -> None:
    """Put a value among the rising ``best``, after its equals, in place of the one at ``last``."""
    place = uint64(last)
    while place and value < best[place - uint64(1)]:
        best[place], columns[place] = best[place - uint64(1)], columns[place - uint64(1)]
        place -= uint64(1)
    best[place], columns[place] = value, column


@helper(forceinline=True)
def _any_below(values: Array, limit: float) -> bool:
    found = False
    for i in range(_BLOCK):
        found |= values[i] < limit
    return found
