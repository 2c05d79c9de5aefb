"""Searching with a query's whole group left out."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch.functional.distance import Neighbours


class Apart(NamedTuple):
    """The group numbers of some queries, and of all rows of the gallery."""

    queries: Tensor
    gallery: Tensor

    def hits(self, search: Callable[[int], Neighbours], k: int) -> Neighbours:
        """The k nearest rows of other groups. If there are fewer, its own follow at an infinite distance."""
        largest = int(self.gallery.bincount()[self.queries].max()) if len(self.queries) else 0
        distances, indices = search(min(k + largest, len(self.gallery)))
        is_own = self.gallery[indices] == self.queries[:, None]
        order = is_own.byte().argsort(dim=1, stable=True)[:, :k]
        return Neighbours(distances.masked_fill(is_own, torch.inf).gather(1, order), indices.gather(1, order))


def relevant_elsewhere(labels: Tensor, groups: Tensor | None) -> Tensor:
    """For each row, how many rows of other groups have its class. Without groups, each row is one."""
    if groups is None:
        return labels.bincount()[labels] - 1
    _, pairs, sizes = (groups * (labels.max() + 1) + labels).unique(return_inverse=True, return_counts=True)
    return labels.bincount()[labels] - sizes[pairs]
