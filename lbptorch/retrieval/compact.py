"""The default indexes, which keep under 1 KB per image."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.checks import check_count
from lbptorch._utils.devices import with_float64
from lbptorch.functional.distance import Neighbours, as_features, pairwise_distance
from lbptorch.functional.labels import Labels, as_labels, sampled
from lbptorch.kernels.top_k import stable_order
from lbptorch.learn.base import in_row_parts
from lbptorch.learn.invariance import Invariance
from lbptorch.learn.kernel_ridge import KernelRidge
from lbptorch.learn.transforms import Hellinger, PCAWhitening, Pipeline, Standardize
from lbptorch.retrieval.index import Exclude, Index

ROWS_FOR_EMBEDDING = 4096


class CompactIndex(Index):
    """An index that keeps a short vector for each row: whitened principal components of its square roots.

    It is the default index, takes under 1 KB an image, and uses no labels. It is searched as an :class:`Index` is, and
    its distances are L2 between unit vectors, from 0 to 2.

    Each query is averaged with its nearest rows and asked again. A row's distance is the smaller of the two, but the
    nearest row stays first, so that a changed copy finds its original.

    Args:
        dimensions: How many components are kept for each row.
        power: Each component is divided by its standard deviation to this power. A fit with ``changes`` halves it.
        expansion: How many rows a query is averaged with. With 0 it is asked only once.

    Example:
        >>> x = torch.rand(30, 2, 16)
        >>> CompactIndex(8).fit(x).search(x[:3], 1).indices.flatten().tolist()
        [0, 1, 2]
    """

    def __init__(self, dimensions: int = 128, power: float = 0.5, expansion: int = 5) -> None:
        super().__init__("l2")
        if expansion != 0:
            check_count("expansion", expansion)
        self.dimensions, self.power, self.expansion = dimensions, power, expansion
        self.embedding = Pipeline([Hellinger(), Standardize(), PCAWhitening(dimensions, power)])

    def fit(
        self, x: Tensor, y: Labels | None = None, groups: Labels | None = None, changes: Tensor | None = None
    ) -> Self:
        """Learn the embedding on at most 4,096 of the rows, and store all of them in it.

        Args:
            x: The features, as (N, histograms, bins) or (N, features). None may be negative.
            y: The class of each row, as (N,) integers from 0. It is needed only to score the index or to classify with
                it.
            groups: A number for each row, which is equal for rows that are not independent, such as crops of one photo.
                :meth:`leave_one_out` leaves them out together.
            changes: Features of some images and of changed copies of them, as (images, 1 + copies, …) from
                :class:`Jittered`. The embedding all but ignores how they differ.

        Returns:
            The index itself, on the device of ``x``.

        Example:
            >>> CompactIndex(8).fit(torch.rand(30, 2, 16)).gallery.shape
            torch.Size([30, 8])
        """
        with self._given(changes):
            return super().fit(x, y, groups)

    def fit_in_batches(
        self, sample: Tensor, batches: Iterable[Tensor], y: Labels | None = None, changes: Tensor | None = None
    ) -> Self:
        """Fit on features that are too large for memory, and so come a batch at a time.

        Args:
            sample: Some of the rows, on which the embedding is learnt. A few thousand are enough.
            batches: All rows in order, as tensors on any device.
            y: The class of each of those rows, if any.
            changes: Features of some images and of changed copies of them, as (images, 1 + copies, …) from
                :class:`Jittered`. The embedding all but ignores how they differ.

        Returns:
            The index itself, on the device of ``sample``.

        Example:
            >>> x = torch.rand(30, 2, 16)
            >>> CompactIndex(8).fit_in_batches(x[::2], x.split(10)).gallery.shape
            torch.Size([30, 8])
        """
        self._fit_embedding(sample, changes)
        rows = torch.cat([self._embed(batch.to(sample.device)) for batch in batches])
        self._store(rows, None if y is None else as_labels(y, rows))
        self.template, self.groups = sample.new_empty(0, *sample.shape[1:]), self.labels[:0]
        return self

    def add(self, x: Tensor, y: Labels | None = None) -> Self:
        """Append rows to a fitted index, in the embedding that ``fit`` learnt.

        Args:
            x: Features in the shape, and on the device, that were fitted: (N, histograms, bins) or (N, features).
            y: Their classes, which must be given if and only if the index has labels.

        Returns:
            The index itself.

        Example:
            >>> len(CompactIndex(8).fit(torch.rand(30, 16)).add(torch.rand(2, 16)).gallery)
            32
        """
        self.check_fitted()  # a first small batch would fix a poor embedding for good
        return super().add(x, y)

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self.fit_in_batches(sampled(x, ROWS_FOR_EMBEDDING), [x], y, self._changes)

    def _fit_embedding(self, sample: Tensor, changes: Tensor | None) -> None:
        roots, standardize, whitening = self.embedding.steps
        if changes is None:
            self.embedding.fit(sample)
            return
        device, sample = sample.device, as_features(sample).to(with_float64(sample.device))
        standardize.fit(roots.fit(sample)(sample))

        def scaled(x: Tensor) -> Tensor:
            return standardize(roots(x)).flatten(1)

        invariance = Invariance.of(changes, scaled, sample, None)
        milder = PCAWhitening(self.dimensions, self.power / 2).fit(invariance(scaled(sample)).view_as(sample))
        whitening.template, whitening.mean = milder.template, milder.mean
        whitening.projection = invariance(milder.projection.T).T.contiguous()  # both are linear
        self.embedding.template = sample.new_empty(0, *sample.shape[1:])
        self.embedding.to(device)

    def _embed(self, x: Tensor) -> Tensor:
        return in_row_parts(self.embedding, x)

    def _search(self, rows: Tensor, k: int, exclude: Exclude) -> Neighbours:
        if not self.expansion or len(self.gallery) <= 2 * self.expansion:
            return super()._search(rows, k, exclude)
        first = super()._search(rows, self.expansion, exclude)
        cosines = (1 - first.distances.square() / 2).clamp(min=0)
        expanded = F.normalize(rows + (self.gallery[first.indices] * cosines[..., None]).sum(1))
        again = super()._search(expanded, k, exclude)
        just_ahead = again.distances[:, 0] * (1 - 1e-4)  # an ONNX export takes a nearer factor for 1
        first.distances[:, 0] = first.distances[:, 0].minimum(just_ahead)
        return _merged(first, again)


class ClassAwareIndex(CompactIndex):
    """An index of labelled rows that ranks first the rows of the classes which a query probably belongs to.

    A row's distance is ``-log P(its class | query)``, from a :class:`KernelRidge`, plus its distance in the embedding
    of a :class:`CompactIndex`. ``fit`` needs labels, and the query's label is never an input. Since it has learnt the
    class of every gallery row, it refuses to leave one out; ask it with other images.

    Args:
        dimensions: How many components are kept for each row.
        power: Each component is divided by its standard deviation to this power. A fit with ``changes`` halves it.

    Example:
        >>> x, y = torch.eye(3).repeat(4, 1) + 0.1 * torch.rand(12, 3), torch.arange(12) % 3
        >>> y[ClassAwareIndex(2).fit(x, y).search(torch.tensor([[0.1, 1.0, 0.1]]), 3).indices]
        tensor([[1, 1, 1]])
    """

    def __init__(self, dimensions: int = 240, power: float = 0.25) -> None:
        super().__init__(dimensions, power, expansion=0)
        self.head = KernelRidge(scaling="none")

    def _store(self, rows: Tensor, labels: Tensor | None) -> None:
        self.head.fit(rows, self._required(labels))
        super()._store(rows, labels)

    def _search(self, rows: Tensor, k: int, exclude: Exclude) -> Neighbours:
        if exclude is not None:
            raise ValueError(
                "a ClassAwareIndex has learnt the label of every gallery row, so leaving one out would leak it; "
                "query with held-out images"
            )

        def distances(queries: Tensor) -> Tensor:
            surprise = -self.head.undoubted_scores(queries).log_softmax(1)
            return pairwise_distance(queries, self.gallery, metric="l2") + surprise[:, self.labels]

        return self._search_by(distances, rows, k, None)


def _merged(few: Neighbours, many: Neighbours) -> Neighbours:
    """As many hits as ``many`` has, with each row once, at the smaller of its distances."""
    distances, indices = (torch.cat(parts, dim=1) for parts in zip(few, many, strict=True))
    order = stable_order(distances)
    order = order.gather(1, stable_order(indices.gather(1, order)))
    distances, indices = distances.gather(1, order), indices.gather(1, order)
    is_repeat = indices == F.pad(indices[:, :-1], (1, 0), value=-1)
    distances = distances.masked_fill(is_repeat, torch.inf)
    best = stable_order(distances)[:, : many.indices.shape[1]]
    return Neighbours(distances.gather(1, best), indices.gather(1, best))
