"""How an axis is extended by a border. The CPU kernels compile the same arithmetic."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

BORDERS = ("valid", "zeros", "reflect", "replicate", "circular")
_VALID, _ZEROS, _REFLECT, _REPLICATE, _CIRCULAR = range(len(BORDERS))

Margins = tuple[int, int, int, int]  # top, left, bottom, right


def source_index(position: Any, length: int, border: int) -> Any:
    """The position that one beyond the axis copies under ``BORDERS[border]``; -1 stands for a zero."""
    before, after = position < 0, position >= length
    if border == _REFLECT:
        position = length - 1 - abs(length - 1 - abs(position))
    elif border == _CIRCULAR:
        position = position + length * before - length * after
    elif border != _REPLICATE:
        return position - (position + 1) * (before | after)
    # The others too, since a wider border of another count may make them reach further than they can.
    return position - position * (position < 0) - (position - length + 1) * (position >= length)


def source_indices(length: int, padding: int, border: str, device: torch.device | str = "cpu") -> Tensor:
    """The source of each position of the padded axis.

    >>> source_indices(3, 1, "reflect").tolist()
    [1, 0, 1, 2, 1]
    """
    return source_index(torch.arange(-padding, length + padding, device=device), length, BORDERS.index(border))


def check_fits(size: Sequence[int], margins: Margins, border: str, least: Sequence[int]) -> None:
    """Refuse an image that cannot take this border, or that leaves fewer than ``least`` rows or columns of codes."""
    for axis, length in enumerate(size):
        before, after = margins[axis], margins[axis + 2]
        needed = least[axis] + (before + after) * (border == "valid")
        if border in ("reflect", "circular"):
            needed = max(needed, max(before, after) + (border == "reflect"))
        if length < needed:
            side = f"{margins[0] + margins[2] + 1}×{margins[1] + margins[3] + 1}"
            raise ValueError(
                f"an image of {size[0]}×{size[1]} is too small: a neighbourhood of {side} with border={border!r} "
                f"and these cells needs {needed} {('rows', 'columns')[axis]}"
            )
