"""How an axis is extended by a border and cut into cells."""

import torch
from torch import Tensor

BORDERS = ("valid", "zeros", "reflect", "replicate", "circular")


def source_indices(length: int, padding: int, border: str, device: torch.device | str = "cpu") -> Tensor:
    """For each position of the padded axis, the position that it copies; -1 stands for a zero.

    >>> source_indices(3, 1, "reflect").tolist()
    [1, 0, 1, 2, 1]
    """
    positions = torch.arange(-padding, length + padding, device=device)
    if border == "reflect":
        return length - 1 - (length - 1 - positions.abs()).abs()
    if border == "circular":
        return torch.where(positions < 0, positions + length, positions - length * (positions >= length))
    inside = positions.clamp(0, length - 1)
    return inside if border == "replicate" else torch.where(inside == positions, positions, -1)


def cell_edges(length: int, cells: int, cell_size: int = 0) -> list[int]:
    """Where cells begin and end: evenly spread, or ``cell_size`` apart with the remainder left out.

    >>> cell_edges(10, 3), cell_edges(10, 2, cell_size=4)
    ([0, 3, 6, 10], [0, 4, 8])
    """
    covered = cells * cell_size if cell_size else length
    return [cell * covered // cells for cell in range(cells + 1)]
