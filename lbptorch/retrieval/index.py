"""A gallery that can be searched."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from lbptorch._utils.checks import check_choice
from lbptorch._utils.paths import PathLike
from lbptorch.functional.distance import Neighbours, Weights, checked_exclusions, nearest, pairwise_distance
from lbptorch.functional.labels import Labels, as_labels, group_numbers
from lbptorch.kernels.metrics import METRICS
from lbptorch.kernels.top_k import least, tiled_top_k
from lbptorch.learn import storage
from lbptorch.learn.base import Fitted
from lbptorch.retrieval.groups import Apart

Exclude = Tensor | Sequence[int] | Apart | None

_PAIRS_AT_ONCE = 2**22


class Index(Fitted):
    """Exact search under a metric of :func:`pairwise_distance`, with optional weights per histogram.

    ``gallery`` holds the rows, ``labels`` their classes and ``groups`` their groups, if any were given.

    >>> index = Index("l1").fit(torch.tensor([[1.0, 0.0], [0.0, 1.0]])).add(torch.tensor([[0.8, 0.2]]))
    >>> index.leave_one_out(1).indices.flatten().tolist()
    [2, 2, 0]
    """

    gallery: Tensor
    labels: Tensor
    groups: Tensor

    def __init__(self, metric: str = "intersection", weights: Weights = None) -> None:
        super().__init__("gallery", "labels", "groups")
        check_choice("metric", metric, METRICS)
        self.metric = metric
        self.weights = (
            None if weights is None else tuple(torch.as_tensor(weights, dtype=torch.float64, device="cpu").tolist())
        )

    def fit(self, x: Tensor, y: Labels | None = None, groups: Labels | None = None) -> Self:
        """Store the rows. Those of one group, such as crops of one photo, are later left out together."""
        super().fit(x, y)
        self.groups = self.labels[:0] if groups is None else group_numbers(groups, self.gallery, None)
        return self

    def add(self, x: Tensor, y: Labels | None = None) -> Self:
        """Append rows, which are numbered on from the last."""
        if not self.is_fitted:
            return self.fit(x, y)
        if (y is None) != (len(self.labels) == 0):
            raise ValueError(f"this index has {'labels' if y is None else 'no labels'}, and new rows must match it")
        rows = self._embed(self._like_fitted(x).detach())
        labels = None if y is None else torch.cat([self.labels, as_labels(y, rows)])
        self._store(torch.cat([self.gallery, rows]), labels)
        if len(self.groups):  # each new row is a group of its own
            self.groups = torch.cat([self.groups, torch.arange(len(self.groups), len(self.gallery)).to(self.groups)])
        return self

    def search(self, x: Tensor, k: int, exclude: Exclude = None) -> Neighbours:
        """The k nearest rows for each query, as :func:`nearest`."""
        return self._search(self._embed(self._like_fitted(x)), k, exclude)

    def forward(self, x: Tensor, k: int, exclude: Exclude = None) -> Neighbours:
        return self.search(x, k, exclude)

    def leave_one_out(self, k: int, rows: slice | Tensor = slice(None)) -> Neighbours:
        """For each of the gallery's own ``rows``, the k nearest others that are not of its group.

        If there are fewer, rows of its group follow at an infinite distance.
        """
        self.check_fitted()
        own = torch.arange(len(self.gallery), device=self.gallery.device)[rows]
        checked_exclusions(own, k, own, len(self.gallery))
        return self._search(self.gallery[rows], k, Apart(self.groups[rows], self.groups) if len(self.groups) else own)

    def save(self, path: PathLike) -> None:
        storage.save(self, path)

    @classmethod
    def load(cls, path: PathLike, device: torch.device | str = "cpu") -> Self:
        index = storage.load(path, device)
        if not isinstance(index, cls):
            raise TypeError(f"{path} holds a {type(index).__name__}, not a {cls.__name__}")
        return index

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self._store(x.clone(memory_format=torch.contiguous_format), y)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        state_dict.setdefault(f"{prefix}groups", torch.empty(0, dtype=torch.int64))  # earlier releases kept none
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _embed(self, x: Tensor) -> Tensor:
        """Features in the form in which the gallery holds them."""
        return x

    def _store(self, rows: Tensor, labels: Tensor | None) -> None:
        pairwise_distance(rows[:0], rows, metric=self.metric, weights=self.weights)  # refuses bad rows now
        self.gallery = rows
        self.labels = rows.new_empty(0, dtype=torch.int64) if labels is None else labels.clone()
        self._note_constants()

    def _note_constants(self) -> None:
        self.class_count = int(self.labels.max()) + 1 if len(self.labels) else 0

    def _search(self, rows: Tensor, k: int, exclude: Exclude) -> Neighbours:
        if isinstance(exclude, Apart):
            return exclude.hits(lambda wanted: Index._search(self, rows, wanted, None), k)
        return nearest(
            rows, self.gallery, k, metric=self.metric, exclude=exclude, weights=self.weights, check_gallery=False
        )

    def _search_by(self, distances: Callable[[Tensor], Tensor], rows: Tensor, k: int, exclude: Exclude) -> Neighbours:
        """Search under any function from some queries to their distances from the whole gallery."""
        if isinstance(exclude, Apart):
            return exclude.hits(lambda wanted: self._search_by(distances, rows, wanted, None), k)
        left_out = checked_exclusions(exclude, k, rows, len(self.gallery))
        if left_out is None and torch.compiler.is_compiling():
            return Neighbours(*least(distances(rows), k))
        step = max(_PAIRS_AT_ONCE // len(self.gallery), 1)
        hits = tiled_top_k(rows.detach(), k, left_out, lambda some, wanted: [least(distances(some), wanted)], step)
        return Neighbours(*hits)
