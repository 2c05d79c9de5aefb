"""Choosing whole histograms, on training data alone."""

import torch
from torch import Tensor

from lbptorch._utils.checks import check_choice, check_count
from lbptorch.functional.labels import group_numbers, sample_by_class
from lbptorch.functional.scores import as_shares, histogram_scores, selection_curve, separation_scores
from lbptorch.learn.base import Fitted
from lbptorch.learn.transforms import Standardize, quick_root

_SCORES = {"similarity": histogram_scores, "separation": separation_scores, "greedy": separation_scores}
_ROWS_FOR_CURVE, _ROWS_FOR_GREEDY = 8000, 1000
_NEIGHBOUR_SHARPNESS = 20.0


class HistogramSelector(Fitted):
    """Ranks a descriptor's histograms by how well they tell the classes apart, and keeps the best.

    ``fit(x, y)`` takes (N, histograms, bins) and class numbers, and looks at no more than 8,000 rows, or 1,000 when
    greedy. Afterwards, ``descriptor.select(selector.kept)`` computes only the histograms that are kept.

    Args:
        keep: How many to keep; a float below 1 is a share of them. ``"auto"`` takes the smallest count with the best
            leave-one-out accuracy on the training rows.
        method: ``"similarity"`` ranks by :func:`histogram_scores`, as Porebski et al. do, and ``"separation"`` by
            :func:`separation_scores`. ``"greedy"`` adds whichever histogram helps those chosen most, so it avoids
            duplicates.

    Attributes:
        scores: The (histograms,) score of each.
        ranking: The numbers of the histograms, best first.
        curve: The leave-one-out accuracy of the first 1, 2, … histograms of the ranking.
        kept: The numbers of those that are kept.

    Example:
        >>> x = torch.tensor([[[1.0, 0], [1, 0]], [[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, 1], [0, 1]]])
        >>> HistogramSelector().fit(x, [0, 0, 1, 1]).kept.tolist()
        [0]
    """

    scores: Tensor
    ranking: Tensor
    curve: Tensor
    kept: Tensor

    def __init__(self, keep: int | float | str = "auto", method: str = "similarity") -> None:
        super().__init__("scores", "ranking", "curve", "kept")
        check_choice("method", method, _SCORES)
        if isinstance(keep, str):
            check_choice("keep", keep, ("auto",))
        elif not 0 < keep < 1:
            check_count("keep", keep)
        self.keep, self.method = keep, method

    def forward(self, x: Tensor) -> Tensor:
        """Pick out the histograms that are kept.

        Args:
            x: (N, histograms, bins), as was fitted.

        Returns:
            (N, kept, bins), with the best histogram first.
        """
        return self._like_fitted(x)[:, self.kept]

    def _fit(self, x: Tensor, y: Tensor | None, groups: Tensor | None) -> None:
        labels, count = self._required(y), self._most_kept(x.shape[1])
        rows = sample_by_class(labels, _ROWS_FOR_GREEDY if self.method == "greedy" else _ROWS_FOR_CURVE)
        sample = x[rows], labels[rows]
        apart = None if groups is None else groups[rows]

        scores = _SCORES[self.method](*sample)
        if self.method == "greedy":
            ranking = _greedy_ranking(*sample, group_numbers(apart, *sample), count)
        else:
            ranking = scores.argsort(descending=True, stable=True)
        curve = selection_curve(*sample, ranking, groups=apart).to(x)
        self.scores, self.ranking, self.curve = scores, ranking, curve
        self.kept = ranking[: int(curve.argmax()) + 1 if self.keep == "auto" else count].clone()

    def _note_constants(self) -> None:
        self.kept_positions: list[int] = self.kept.tolist()

    def _most_kept(self, total: int) -> int:
        if isinstance(self.keep, str):
            return total
        if self.keep > total:
            raise ValueError(f"keep={self.keep} is more than the {total} histograms there are")
        return max(int(self.keep * total), 1) if self.keep < 1 else int(self.keep)


def _greedy_ranking(x: Tensor, y: Tensor, groups: Tensor, count: int) -> Tensor:
    """Forward selection. A set is as good as the chance that a random near neighbour is a classmate, which,
    unlike accuracy, changes with every histogram. Distances are those that the heads use.
    """
    roots = quick_root(as_shares(x))
    by_histogram = Standardize().fit(roots)(roots).transpose(0, 1)
    distances = torch.cdist(by_histogram, by_histogram).square_()
    means = distances.mean((1, 2))
    classmates = (y[:, None] == y).to(x.dtype)
    chosen_sum = torch.zeros_like(classmates).masked_fill_(groups[:, None] == groups, torch.inf)
    is_chosen, chosen, together = torch.zeros_like(means, dtype=torch.bool), [], 4 if x.is_cpu else 64

    for _ in range(count):
        sharpness = _NEIGHBOUR_SHARPNESS / (means + (means * is_chosen).sum()).clamp(min=1e-12)
        fitness = []
        for candidates, factors in zip(distances.split(together), sharpness.split(together), strict=True):
            near = (chosen_sum + candidates).mul_(-factors[:, None, None]).softmax(2)
            fitness.append((near.mul_(classmates).sum(2) + 0.01).log().mean(1))
        chosen.append(best := torch.cat(fitness).masked_fill_(is_chosen, -torch.inf).argmax(0, keepdim=True))
        is_chosen.index_fill_(0, best, True)
        chosen_sum += distances[best][0]
    return torch.cat(chosen)
