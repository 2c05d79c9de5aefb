"""The least values of each row, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from lbptorch.kernels.cpu.runtime import Array, kernel, run_in_slices
from lbptorch.kernels.reference import select as reference

_MOST_BY_INSERTION = 128


def least(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if k > _MOST_BY_INSERTION:
        return reference.least(values, k)
    rows = values.contiguous().numpy()
    best, columns = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int64)
    run_in_slices(lambda start, stop: _insert(rows, start, stop, best, columns), len(rows), 2**18 // rows.shape[1])
    return torch.from_numpy(best), torch.from_numpy(columns)


@kernel
def _insert(rows: Array, start: int, stop: int, all_best: Array, all_columns: Array) -> None:
    k = all_best.shape[1]
    for row in range(start, stop):
        values, best, columns, worst = rows[row], all_best[row], all_columns[row], rows[row, 0]
        for column in range(len(values)):
            if column < k or values[column] < worst:
                place = min(column, k - 1)
                while place and values[column] < best[place - 1]:
                    best[place], columns[place] = best[place - 1], columns[place - 1]
                    place -= 1
                best[place], columns[place] = values[column], column
                worst = best[k - 1]
