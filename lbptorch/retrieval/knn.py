"""The nearest-neighbour head."""

import torch
from torch import Tensor

from lbptorch._utils.checks import check_count
from lbptorch.learn.base import Head
from lbptorch.retrieval.index import Index


class KNN(Head):
    """A classifier in which the k nearest training rows vote.

    Its (N, classes) scores are the shares of the votes, lowered a little so that among equal votes the class with the
    nearest row wins.

    Args:
        k: How many rows vote, from 1 to the number of training rows.
        metric: A metric of :func:`pairwise_distance`. None is ``"intersection"``, or the metric of the ``index``.
        index: The index that holds and searches the training rows, such as an :class:`LBPCWIndex`. None is
            ``Index(metric)``.

    Example:
        >>> KNN().fit(torch.eye(3), [0, 1, 2]).predict(torch.tensor([[0.1, 0.7, 0.2]])).item()
        1
    """

    def __init__(self, k: int = 1, metric: str | None = None, index: Index | None = None) -> None:
        super().__init__()
        check_count("k", k)
        if index is not None and metric not in (None, index.metric):
            raise ValueError(f"metric={metric!r} differs from the index's own, {index.metric!r}")
        self.k = k
        self.index = Index(metric or "intersection") if index is None else index
        self.metric = self.index.metric

    def _scores(self, x: Tensor) -> Tensor:
        voters = self.index.labels[self.index.search(x, self.k).indices]
        zeros = x.new_zeros(x.shape[0], self.index.class_count)
        votes = zeros.scatter_add(1, voters, torch.ones_like(voters, dtype=x.dtype))
        lateness = torch.arange(self.k, device=x.device, dtype=x.dtype).expand_as(voters) / (2 * self.k)
        return (votes - zeros.scatter_reduce(1, voters, lateness, "amin", include_self=False)) / self.k

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        if self.k > len(x):
            raise ValueError(f"k={self.k} is beyond the gallery, which has {len(x)} rows")
        self.index.fit(x, self._required(y))
