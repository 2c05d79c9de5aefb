"""Every retrieval metric from one search."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import Metric

from lbptorch._utils.checks import check_count
from lbptorch._utils.devices import sparing_float64
from lbptorch.functional.distance import Neighbours
from lbptorch.functional.labels import Labels, as_labels
from lbptorch.retrieval.groups import relevant_elsewhere
from lbptorch.retrieval.index import Index

Search = Callable[[Tensor, int], Neighbours]  # from the numbers of some queries, and k

_HITS_AT_ONCE = 2**20
_HITS_FOR_TIES = 4


class RetrievalMetrics(Metric):
    """A torchmetrics metric of how well a search finds rows of the query's class.

    It gives precision, recall and F1 at k, the average retrieval rate (ARR, the recall at the number of relevant rows),
    the mean average precision, their curves and a confusion matrix. :func:`evaluate_retrieval` does all of it in one
    call.

    A gallery row is relevant if it has the query's class, and a query with nothing relevant scores 0. Hits at equal
    distances score the mean over all their orders, so the order of the gallery changes nothing.

    Args:
        num_classes: How many classes there are. Labels run from 0 to one less.
        k: The number of hits at which precision, recall, F1 and the confusion matrix are taken.
        depth: How many hits are looked at, which is at least ``k`` and by default ``k``. Relevant rows past it count as
            not found.
        sync_on_compute: Whether ``compute`` adds up the queries of all distributed processes.

    Example:
        >>> metrics = RetrievalMetrics(num_classes=2, k=1, depth=2)
        >>> metrics.update(torch.tensor([[0, 0], [0, 0]]), torch.tensor([0, 1]), torch.tensor([2, 2]))
        >>> metrics.compute()["map"].item()
        0.5
    """

    full_state_update = False
    queries: Tensor
    found: Tensor
    recalled: Tensor
    arr: Tensor
    average_precision: Tensor
    confusion: Tensor

    def __init__(self, num_classes: int, k: int = 10, depth: int | None = None, sync_on_compute: bool = True) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        self.num_classes, self.k, self.depth = num_classes, k, depth or k
        for name in ("num_classes", "k", "depth"):
            check_count(name, getattr(self, name))
        if k > self.depth:
            raise ValueError(f"k={k} is beyond the gallery, or the depth of {self.depth} hits")
        columns = {"found": (self.depth,), "recalled": (self.depth,), "confusion": (num_classes,)}
        for name in ("queries", "arr", "average_precision", *columns):
            zeros = torch.zeros(num_classes, *columns.get(name, ()), dtype=torch.float64)
            self.add_state(name, zeros, dist_reduce_fx="sum")

    def update(self, hit_labels: Tensor, labels: Tensor, relevant: Tensor, distances: Tensor | None = None) -> None:
        """Add the hits of some queries.

        Args:
            hit_labels: (N, depth): the classes of each query's hits, nearest first.
            labels: (N,): the class of each query.
            relevant: (N,): how many gallery rows have that class.
            distances: The distances of the hits, which show those that tie. With them, more than ``depth`` hits may be
                given, to show where the last tie ends.
        """
        width = self.depth if distances is None else max(distances.shape[-1], self.depth)
        if hit_labels.shape != (len(labels), width) or relevant.shape != labels.shape:
            raise ValueError(
                f"expected ({len(labels)}, {width}) hit labels and {len(labels)} counts, "
                f"got {tuple(hit_labels.shape)} and {tuple(relevant.shape)}"
            )
        order = torch.arange(width).expand(len(labels), -1) if distances is None else distances
        step = max(_HITS_AT_ONCE // width, 1)
        for part in zip(*(values.split(step) for values in (hit_labels, labels, relevant, order)), strict=True):
            self._add(*(values.to(self.found.device) for values in part))

    def search(self, index: Index, queries: Tensor | None = None, labels: Labels | None = None) -> None:
        """Search an index, and add the hits.

        Args:
            index: A fitted index that has labels.
            queries: Features to search for, in the shape that the index was fitted on. With None, each gallery row asks
                with itself and its group left out.
            labels: The class of each query.

        Example:
            >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
            >>> metrics = RetrievalMetrics(num_classes=2, k=1)
            >>> metrics.search(Index().fit(rows, [0, 0, 1, 1]))
            >>> metrics.compute()["precision"].item()
            1.0
        """
        if index.is_fitted and not len(index.labels):
            raise ValueError("scoring needs an index with labels")
        if queries is None:
            groups = index.groups if len(index.groups) else None
            self.leave_out(lambda rows, k: index.leave_one_out(k, rows), index.labels, groups)
            return
        truth = as_labels([] if labels is None else labels, queries)
        relevant = index.labels.long().bincount(minlength=self.num_classes)[truth]
        self._ask(lambda rows, k: index.search(queries[rows], k), index.labels, truth, relevant, len(index.labels))

    def leave_out(self, search: Search, labels: Tensor, groups: Tensor | None) -> None:
        """Use each row of any gallery as a query, and add the hits.

        Args:
            search: A function of some row numbers and k, which gives the k nearest rows outside each one's group.
            labels: The class of each gallery row.
            groups: The group of each, or None if each stands alone.
        """
        self._ask(search, labels, labels, relevant_elsewhere(labels, groups), len(labels) - 1)

    def compute(self) -> dict[str, Tensor]:
        """Work out the metrics of all queries so far.

        ``precision``, ``recall``, ``f1``, ``arr`` and ``map`` are single numbers from 0 to 1. ``precision_curve``,
        ``recall_curve`` and ``f1_curve`` are (depth,), for 1 to ``depth`` hits. Each also comes with ``class_`` in
        front and a row per class, which is 0 for a class without queries. ``confusion`` counts the classes (columns)
        among the first k hits of each class's queries (rows).

        Returns:
            The tensors, by those names.
        """
        sums = self.queries, self.found, self.recalled, self.arr, self.average_precision
        overall = self._means(*(values.sum(0) for values in sums))
        by_class = {f"class_{name}": values for name, values in self._means(*sums).items()}
        return overall | by_class | {"confusion": self.confusion.round().long()}

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> torch.nn.Module:
        return super()._apply(sparing_float64(fn), exclude_state)

    def _ask(self, search: Search, gallery: Tensor, truth: Tensor, relevant: Tensor, available: int) -> None:
        """Where a tie runs past the last hit, the query asks for more."""
        rows, k = torch.arange(len(truth), device=truth.device), self.depth + _HITS_FOR_TIES
        while len(rows):
            k, unfinished = max(min(k, available), self.depth), []
            for part in rows.split(max(_HITS_AT_ONCE // k, 1)):
                distances, indices = search(part, k)
                last = distances[:, -1]
                is_done = (distances[:, self.depth - 1] < last) | last.isinf() | (k == available)
                done = part[is_done]
                self.update(gallery[indices[is_done]], truth[done], relevant[done], distances[is_done])
                unfinished.append(part[~is_done])
            rows, k = torch.cat(unfinished), 8 * k

    def _add(self, hit_labels: Tensor, labels: Tensor, relevant: Tensor, distances: Tensor) -> None:
        """Each place holds what it would hold on average, were the hits of its tie shuffled."""
        is_real, wanted = distances.isfinite(), relevant.clamp(min=1)[:, None]
        totals = F.pad(((hit_labels == labels[:, None]) & is_real).cumsum(1, dtype=torch.float64), (1, 0))
        starts, ends = _ties(distances)
        near = int((starts < self.k).sum(1).max()) if len(starts) else 0  # the hits that can be among the first k
        weights = ((self.k - starts[:, :near]) / (ends - starts)[:, :near].double()).clamp(0, 1) * is_real[:, :near]
        pairs = labels[:, None] * self.num_classes + hit_labels[:, :near]
        self.confusion.view(-1).index_add_(0, pairs.flatten(), weights.flatten())

        starts, ends = starts[:, : self.depth], ends[:, : self.depth]
        before, sizes, earlier = totals.gather(1, starts), ends - starts, self._ranks() - 1 - starts
        tied = totals.gather(1, ends) - before
        found = before + (earlier + 1) * tied / sizes
        found_if_hit = before + 1 + earlier * (tied - 1) / (sizes - 1).clamp(min=1)
        self.queries += labels.bincount(minlength=self.num_classes)
        self.found.index_add_(0, labels, found)
        self.recalled.index_add_(0, labels, found / wanted)
        self.arr.index_add_(0, labels, (found.gather(1, wanted.clamp(max=self.depth) - 1) / wanted)[:, 0])
        self.average_precision.index_add_(0, labels, (tied / sizes * found_if_hit / self._ranks() / wanted).sum(1))

    def _ranks(self) -> Tensor:
        return torch.arange(1, self.depth + 1, device=self.found.device)

    def _means(self, queries: Tensor, found: Tensor, recalled: Tensor, arr: Tensor, ap: Tensor) -> dict[str, Tensor]:
        queries = queries.clamp(min=1)
        precision, recall = found / self._ranks() / queries[..., None], recalled / queries[..., None]
        curves = {
            "precision": precision,
            "recall": recall,
            "f1": (2 * precision * recall / (precision + recall)).nan_to_num(),
        }
        at_k = {name: curve[..., self.k - 1] for name, curve in curves.items()}
        return at_k | {"arr": arr / queries, "map": ap / queries} | {f"{name}_curve": c for name, c in curves.items()}


def _ties(distances: Tensor) -> tuple[Tensor, Tensor]:
    """For each of the rising distances, where the run of its equals starts and ends."""
    runs = F.pad(distances[:, 1:] != distances[:, :-1], (1, 0)).cumsum(1)
    sizes = torch.zeros_like(runs).scatter_add_(1, runs, runs.new_ones(()).expand_as(runs))
    ends = sizes.cumsum(1).gather(1, runs)
    return ends - sizes.gather(1, runs), ends


def evaluate_retrieval(
    index: Index, queries: Tensor | None = None, labels: Labels | None = None, *, k: int = 10, depth: int | None = None
) -> dict[str, Tensor]:
    """Measure how well an index finds rows of the query's class.

    Args:
        index: A fitted index that has labels.
        queries: Features to search for, in the shape that the index was fitted on. With None, each gallery row asks
            with itself and its group left out.
        labels: The class of each query.
        k: The number of hits at which precision, recall and F1 are taken.
        depth: How many hits are looked at for ARR, mAP and the curves. None is the whole gallery.

    Returns:
        Tensors named ``precision``, ``recall``, ``f1``, ``arr`` and ``map``, each from 0 to 1, and the curves and
            figures by class that :meth:`RetrievalMetrics.compute` lists.

    Example:
        >>> rows = torch.tensor([[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.1, 0.9]])
        >>> evaluate_retrieval(Index().fit(rows, [0, 0, 1, 1]), k=2)["precision"].item()
        0.5
    """
    index.check_fitted()
    asked = [] if queries is None or labels is None else as_labels(labels, queries).tolist()
    classes = max([*index.labels.unique().tolist(), *asked], default=0) + 1
    available = max(len(index.gallery) - (queries is None), k)
    metrics = RetrievalMetrics(classes, k, min(depth or available, available), sync_on_compute=False)
    metrics.to(index.gallery.device).search(index, queries, labels)
    return metrics.compute()


def headline(results: dict[str, Tensor], k: int) -> dict[str, Tensor]:
    """The single numbers among the results, under the names that are logged and printed."""
    at_k = {f"{name}_at_{k}": results[name] for name in ("precision", "recall", "f1")}
    return at_k | {"arr": results["arr"], "map": results["map"]}
