"""The default indexes, which keep under 1 KB per image."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.devices import with_float64
from lbptorch.functional.distance import Neighbours, as_features, pairwise_distance
from lbptorch.functional.labels import Labels, as_labels, sample_rows
from lbptorch.kernels.top_k import stable_order
from lbptorch.learn.base import in_row_parts
from lbptorch.learn.invariance import Invariance
from lbptorch.learn.kernel_ridge import KernelRidge
from lbptorch.learn.transforms import Hellinger, PCAWhitening, Pipeline, Standardize
from lbptorch.retrieval.index import Exclude, Index

ROWS_FOR_EMBEDDING = 4096


class CompactIndex(Index):
    """Searches whitened principal components of the histograms' square roots. It uses no labels.

    Each query is averaged with its ``expansion`` nearest rows and asked again. A row's distance is the smaller of the
    two, but the nearest row stays first, so that a changed copy finds its original. ``add`` keeps the embedding that
    ``fit`` learnt.

    Args:
        dimensions: of the embedding.
        power: of each component's standard deviation, by which it is divided. A fit with ``changes`` halves it.
        expansion: 0 asks only once.
    """

    def __init__(self, dimensions: int = 128, power: float = 0.5, expansion: int = 5) -> None:
        super().__init__("l2")
        self.dimensions, self.power, self.expansion = dimensions, power, expansion
        self.embedding = Pipeline([Hellinger(), Standardize(), PCAWhitening(dimensions, power)])

    def fit(
        self, x: Tensor, y: Labels | None = None, groups: Labels | None = None, changes: Tensor | None = None
    ) -> Self:
        """As :meth:`Index.fit`. The embedding all but ignores the ``changes`` that :class:`Jittered` shows."""
        with self._given(changes):
            return super().fit(x, y, groups)

    def fit_in_batches(
        self, sample: Tensor, batches: Iterable[Tensor], y: Labels | None = None, changes: Tensor | None = None
    ) -> Self:
        """Fit on features too large for memory: the embedding is learnt on ``sample``, then fed the batches."""
        self._fit_embedding(sample, changes)
        rows = torch.cat([self._embed(batch.to(sample.device)) for batch in batches])
        self._store(rows, None if y is None else as_labels(y, rows))
        self.template, self.groups = sample.new_empty(0, *sample.shape[1:]), self.labels[:0]
        return self

    def add(self, x: Tensor, y: Labels | None = None) -> Self:
        self.check_fitted()  # a first small batch would fix a poor embedding for good
        return super().add(x, y)

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        self.fit_in_batches(x[sample_rows(len(x), ROWS_FOR_EMBEDDING, x.device)], [x], y, self._changes)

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
    """For a labelled gallery: ranks first the rows of the classes that the query probably belongs to.

    A row's distance is ``-log P(its class | query)``, from :class:`KernelRidge`, plus its distance in the
    embedding. The query's label is never an input.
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
