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
    """A gallery of feature rows that is searched exactly for those nearest to a query.

    ``fit`` stores the rows, ``add`` appends more, and ``search`` finds them. It is a module, so it moves between
    devices and can be saved.

    Args:
        metric: One of the metrics that :func:`pairwise_distance` defines.
        weights: A weight of 0 or more for each histogram, as for :func:`pairwise_distance`.

    Attributes:
        gallery: The rows, numbered from 0 in the order in which they were given.
        labels: The class of each row. It is empty if none were given.
        groups: The group of each row. It is empty if none were given.

    Example:
        >>> index = Index("l1").fit(torch.tensor([[1.0, 0.0], [0.0, 1.0]]))
        >>> index.search(torch.tensor([[0.2, 0.8]]), k=2).indices
        tensor([[1, 0]])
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
        """Store the rows of the gallery, in place of any earlier ones.

        Args:
            x: The features, as (N, histograms, bins) or (N, features).
            y: The class of each row, as (N,) integers from 0. It is needed only to score the index or to classify with
                it.
            groups: A number for each row, which is equal for rows that are not independent, such as crops of one photo.
                :meth:`leave_one_out` leaves them out together.

        Returns:
            The index itself, on the device of ``x``.

        Example:
            >>> len(Index().fit(torch.eye(3), [0, 0, 1]).gallery)
            3
        """
        super().fit(x, y)
        self.groups = self.labels[:0] if groups is None else group_numbers(groups, self.gallery, None)
        return self

    def add(self, x: Tensor, y: Labels | None = None) -> Self:
        """Append rows to the gallery. They are numbered on from the last, and each is a group of its own.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).
            y: Their classes, which must be given if and only if the index has labels.

        Returns:
            The index itself.

        Example:
            >>> len(Index().fit(torch.eye(3)).add(torch.ones(2, 3)).gallery)
            5
        """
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
        """Find the ``k`` nearest gallery rows for each query. Equal distances rank by lower row number.

        Args:
            x: The queries, in the shape and on the device that were fitted.
            k: How many rows to find for each query, from 1 to the size of the gallery.
            exclude: For each query, the number of one gallery row to leave out, or -1 for none.

        Returns:
            ``distances`` and int64 ``indices``, each (N, k) and nearest first.

        Example:
            >>> Index().fit(torch.eye(3)).search(torch.tensor([[0.0, 0.25, 0.75]]), 2).distances
            tensor([[0.2500, 0.7500]])
        """
        return self._search(self._embed(self._like_fitted(x)), k, exclude)

    def forward(self, x: Tensor, k: int, exclude: Exclude = None) -> Neighbours:
        """Do what :meth:`search` does, so that the index can be called and exported as any module.

        Args:
            x: The queries, in the shape and on the device that were fitted.
            k: How many rows to find for each query, from 1 to the size of the gallery.
            exclude: For each query, the number of one gallery row to leave out, or -1 for none.

        Returns:
            ``distances`` and int64 ``indices``, each (N, k) and nearest first.
        """
        return self.search(x, k, exclude)

    def leave_one_out(self, k: int, rows: slice | Tensor = slice(None)) -> Neighbours:
        """Use the gallery's own rows as queries, each with itself and its group left out.

        If fewer than ``k`` rows are left, rows of its group follow at an infinite distance.

        Args:
            k: How many rows to find for each, which is less than the size of the gallery.
            rows: Which rows ask, as a slice or as row numbers. By default all do.

        Returns:
            ``distances`` and int64 ``indices``, each (N, k) and nearest first.

        Example:
            >>> Index("l1").fit(torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.8, 0.2]])).leave_one_out(1).indices.flatten()
            tensor([2, 2, 0])
        """
        self.check_fitted()
        own = torch.arange(len(self.gallery), device=self.gallery.device)[rows]
        checked_exclusions(own, k, own, len(self.gallery))
        return self._search(self.gallery[rows], k, Apart(self.groups[rows], self.groups) if len(self.groups) else own)

    def save(self, path: PathLike) -> None:
        """Write the index, with its settings and its rows, to one safetensors file that :meth:`load` reads.

        Args:
            path: The file, which is replaced if it exists.
        """
        storage.save(self, path)

    @classmethod
    def load(cls, path: PathLike, device: torch.device | str = "cpu") -> Self:
        """Read an index that was saved. A file that holds anything but this class is a ``TypeError``.

        Args:
            path: The file.
            device: Where the index is put.

        Returns:
            The index, ready to search.

        Example:
            >>> from tempfile import TemporaryDirectory
            >>> with TemporaryDirectory() as folder:
            ...     Index().fit(torch.eye(3)).save(f"{folder}/index.safetensors")
            ...     len(Index.load(f"{folder}/index.safetensors").gallery)
            3
        """
        return storage.load(path, device, kind=cls)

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
