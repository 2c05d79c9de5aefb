"""Sums over bins of a term of two histograms: the definition."""

from collections.abc import Callable

import torch
from torch import Tensor

_TERMS_AT_ONCE = 2**22


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    return top / bottom.where(bottom > 0, 1)  # where the bottom is 0 so is the top, and 0/0 is 0


TERMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "minimum": torch.minimum,
    "absolute": lambda x, y: (x - y).abs(),
    "squared": lambda x, y: (x - y).square(),
    "chi2": lambda x, y: _ratio(x - y, x + y) * (x - y),
    "canberra": lambda x, y: _ratio((x - y).abs(), x.abs() + y.abs()),
    "extended_canberra": lambda x, y: _ratio((x - y).abs(), (x + x.mean(-1, True)) + (y + y.mean(-1, True))),
}


def paired_sums(x: Tensor, y: Tensor, weights: Tensor | None, term: str) -> Tensor:
    """The weighted sum over the last axis, for rows that broadcast against each other."""
    terms = TERMS[term](x, y)
    return (terms if weights is None else terms * weights).sum(-1)


def pair_sums(x: Tensor, y: Tensor, weights: Tensor | None, term: str) -> Tensor:
    """(N, D) and (M, D) to (N, M)."""
    sums = x.new_empty(len(x), len(y))
    for rows, columns in tiles(x, y):
        sums[rows, columns] = paired_sums(x[rows, None], y[columns], weights, term)
    return sums


def tiles(x: Tensor, y: Tensor) -> list[tuple[slice, slice]]:
    """Rows of ``x`` and of ``y`` whose terms fit a small temporary, row by row."""
    pairs = max(_TERMS_AT_ONCE // x.shape[1], 1)
    columns = max(min(len(y), pairs), 1)
    rows = pairs // columns
    return [
        (slice(row, row + rows), slice(column, column + columns))
        for row in range(0, len(x), rows)
        for column in range(0, len(y), columns)
    ]
