"""LBPCW: Algorithms 1 to 3 of Palai et al."""

import torch
from torch import Tensor

from lbptorch.functional.distance import Neighbours, paired_distance
from lbptorch.functional.labels import class_sizes, class_sums, rows_by_label
from lbptorch.kernels.search_ops import check_features, distances_op
from lbptorch.retrieval.index import Exclude, Index

PLANE_NAMES = ("green", "red", "blue", "yellow")


class LBPCWIndex(Index):
    """The index of Palai et al., which compares each class by its own two colour planes and weights.

    ``fit(x, y)`` takes the (N, 4, bins) counts of ``LBPNZ(normalize=False)`` and class numbers. A class's relevant
    plane is the one whose counts vary least over its images, and its other plane is the opposite side of the same Lab
    axis. A plane that is empty in a class is not its relevant one, and gets no weight. A query is fused once for each
    class of the gallery, so its own label is never needed.

    Args:
        metric: One of the metrics that :func:`pairwise_distance` defines.

    Attributes:
        spreads: (classes, 4): the mean standard deviation of each plane's counts.
        planes: (classes, 2): the numbers of the relevant plane and of the other.
        class_weights: (classes, 2): the weights of those two, which sum to 1.

    Example:
        >>> counts = torch.tensor([[[5.0], [1], [9], [2]], [[6], [4], [1], [8]]])
        >>> index = LBPCWIndex().fit(counts, [0, 0])
        >>> index.axes, index.plane_names, index.class_weights
        (['a*'], [('green', 'red')], tensor([[0.7500, 0.2500]]))
    """

    spreads: Tensor
    planes: Tensor
    class_weights: Tensor

    def __init__(self, metric: str = "l1") -> None:
        super().__init__(metric)
        self._declare("spreads", "planes", "class_weights")

    @property
    def plane_names(self) -> list[tuple[str, str]]:
        """For each class, the colours of its relevant plane and of its other one."""
        return [(PLANE_NAMES[relevant], PLANE_NAMES[other]) for relevant, other in self.planes.tolist()]

    @property
    def axes(self) -> list[str]:
        """For each class, the Lab axis of its two planes: ``"a*"`` or ``"b*"``."""
        return ["a*" if relevant < 2 else "b*" for relevant, _ in self.planes.tolist()]

    def fuse(self, x: Tensor, classes: Tensor | int) -> Tensor:
        """Pick and weigh the two planes of each row, as a class does.

        Args:
            x: (N, 4, bins) counts.
            classes: One class number for all rows, or (N,) with one for each.

        Returns:
            (N, 2, bins): the relevant plane and then the other, each times its weight.

        Example:
            >>> counts = torch.tensor([[[5.0], [1], [9], [2]], [[6], [4], [1], [8]]])
            >>> LBPCWIndex().fit(counts, [0, 0]).fuse(counts[:1], 0).flatten()
            tensor([3.7500, 0.2500])
        """
        return self._fused(self._like_fitted(x), classes)

    def _fused(self, x: Tensor, classes: Tensor | int) -> Tensor:
        planes = self.planes[classes].expand(x.shape[0], 2)
        return x.take_along_dim(planes[:, :, None], dim=1) * self.class_weights[classes][..., None]

    def _store(self, rows: Tensor, labels: Tensor | None) -> None:
        labels = self._required(labels)
        if rows.ndim != 3 or rows.shape[1] != 4:
            raise ValueError(f"LBPCWIndex takes the (N, 4, bins) histograms of LBPNZ, got {tuple(rows.shape)}")
        super()._store(rows, labels)
        sizes = class_sizes(labels, self.class_count)[:, None, None]
        deviations = rows - (class_sums(rows, labels, self.class_count) / sizes)[labels]
        spreads = (class_sums(deviations.square_(), labels, self.class_count) / (sizes - 1).clamp(min=1)).sqrt().mean(2)
        is_empty = class_sums(rows.abs().sum(2), labels, self.class_count) == 0
        relevant = spreads.masked_fill(is_empty, torch.inf).argmin(1)
        self.spreads, self.planes = spreads, torch.stack([relevant, relevant ^ 1], dim=1)

        own, other = spreads.gather(1, self.planes).unbind(1)
        weight = torch.where(own + other > 0, other / (own + other), 0.5)
        # The formula would give all weight to an empty other plane, and every query would match the class.
        own_is_empty, other_is_empty = is_empty.gather(1, self.planes).unbind(1)
        weight = weight.masked_fill(other_is_empty & ~own_is_empty, 1)
        self.class_weights = torch.stack([weight, 1 - weight], dim=1)

    def _search(self, rows: Tensor, k: int, exclude: Exclude) -> Neighbours:
        fused, by_class = self._fused(self.gallery, self.labels), []
        if not torch.compiler.is_compiling():
            check_features(rows, rows, None, self.metric)
            by_class = list(zip(self.labels.unique().tolist(), rows_by_label(self.labels), strict=True))

        def distances(queries: Tensor) -> Tensor:
            if torch.compiler.is_compiling():  # a graph cannot loop over the classes, so it fuses for each row
                own = queries[:, self.planes[self.labels]] * self.class_weights[self.labels][..., None]
                pairs = own.flatten(0, 1), fused.repeat(own.shape[0], 1, 1)
                return paired_distance(*pairs, metric=self.metric).view(own.shape[:2])
            result = queries.new_empty(len(queries), len(fused))
            for label, members in by_class:
                own = self._fused(queries, label).flatten(1)
                result[:, members] = distances_op(own, fused[members].flatten(1), None, self.metric, "auto", False)
            return result

        return self._search_by(distances, rows, k, exclude)
