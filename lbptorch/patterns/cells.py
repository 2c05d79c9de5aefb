"""How an image is cut into cells, each of which gets its own histogram. The CPU kernels compile the same arithmetic."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Axis(NamedTuple):
    """Cells that follow each other without gaps, from ``before`` pixels in to at most ``after`` from the end."""

    before: int
    after: int
    cells: int
    step: int = 0  # from one cell to the next; 0 spreads them evenly
    split: int = 0  # if not 0, each step holds two cells, of which the first has this size


Cells = tuple[Axis, Axis]  # down, and across


def cell_edge(cell: Any, length: int, axis: tuple[int, ...]) -> Any:
    """Where a cell begins. The last one may end beyond the image.

    >>> [[cell_edge(cell, 10, axis) for cell in range(4)] for axis in (Axis(0, 0, 3), Axis(1, 0, 3, 4, 1))]
    [[0, 3, 6, 10], [1, 2, 5, 6]]
    """
    before, after, cells, step, split = axis
    if split:
        return before + cell // 2 * step + cell % 2 * split
    return before + (cell * step if step else cell * (length - before - after) // cells)


def cell_map(size: tuple[int, ...], cells: Cells, device: torch.device) -> tuple[Tensor, Tensor]:
    """The number of each pixel's cell, and whether it lies in any."""
    numbers, inside = [], []
    for length, axis in zip(size, cells, strict=True):
        edges = cell_edge(torch.arange(axis.cells + 1, device=device), length, axis)
        numbers.append((torch.arange(length, device=device)[:, None] >= edges).long().sum(1) - 1)
        inside.append((numbers[-1] >= 0) & (numbers[-1] < axis.cells))
    is_inside = inside[0][:, None] & inside[1]
    return (numbers[0][:, None] * cells[1].cells + numbers[1]) * is_inside, is_inside
