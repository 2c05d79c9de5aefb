"""How an axis is extended by a border and cut into cells. The CPU kernels compile the same arithmetic."""

from typing import Any

import torch
from torch import Tensor

BORDERS = ("valid", "zeros", "reflect", "replicate", "circular")
_VALID, _ZEROS, _REFLECT, _REPLICATE, _CIRCULAR = range(len(BORDERS))


def source_index(position: Any, length: int, border: int) -> Any:
    """The position that one beyond the axis copies under ``BORDERS[border]``; -1 stands for a zero."""
    before, after = position < 0, position >= length
    if border == _REFLECT:
        return length - 1 - abs(length - 1 - abs(position))
    if border == _CIRCULAR:
        return position + length * before - length * after
    if border == _REPLICATE:
        return position - position * before - (position - length + 1) * after
    return position - (position + 1) * (before | after)


def source_indices(length: int, padding: int, border: str, device: torch.device | str = "cpu") -> Tensor:
    """The source of each position of the padded axis.

    >>> source_indices(3, 1, "reflect").tolist()
    [1, 0, 1, 2, 1]
    """
    return source_index(torch.arange(-padding, length + padding, device=device), length, BORDERS.index(border))


def cell_edge(cell: int, length: int, cells: int, cell_size: int) -> int:
    """Where a cell begins. Cells are evenly spread, or ``cell_size`` apart with the remainder left out.

    >>> [cell_edge(cell, 10, 3, 0) for cell in range(4)], [cell_edge(cell, 10, 2, 4) for cell in range(3)]
    ([0, 3, 6, 10], [0, 4, 8])
    """
    return cell * cell_size if cell_size else cell * length // cells
