"""Tells apart the classes that differ only in what an invariant fit ignores, such as orientation or shade."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch.functional.labels import sample_rows
from lbptorch.learn.base import Fitted, Head

_OFTEN, _AT_LEAST = 0.2, 0.75  # of the rows of two classes, and in rows, that are taken for the other
_FEWER = 3  # times as many errors
_MOST_ROWS = 2048

Judge = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # fits on rows, labels and groups; gives left-out logits


class LookAlikes(Fitted):
    """Sets of classes, within each of which an ``exact`` head divides the probability. Make it with :meth:`among`.

    Other classes keep their probabilities, and each set its total, so these stay as robust as they were.
    """

    members: Tensor  # (sets, largest) classes; a smaller set ends in the number of classes
    set_of: Tensor  # of each class, or -1

    def __init__(self, exact: Head) -> None:
        super().__init__("members", "set_of")
        self.exact = exact

    @classmethod
    def among(
        cls, x: Tensor, y: Tensor, groups: Tensor | None, left_out: Tensor, exact: Head, judge: Judge
    ) -> "LookAlikes | None":
        """Of the pairs that the invariant ``left_out`` logits confuse, those that ``exact`` does not; or None."""
        is_scored = y.bincount()[y] > 1
        errors, sizes = _confusions(left_out[is_scored], y[is_scored])
        is_confused = (errors >= _AT_LEAST) & (errors >= _OFTEN * sizes)
        rows = (is_confused.any(1)[y] & is_scored).nonzero()[:, 0]
        if not len(rows):
            return None
        rows = rows[sample_rows(len(rows), _MOST_ROWS, x.device)]
        logits = judge(x[rows], y[rows], None if groups is None else groups[rows])
        is_scored = y[rows].bincount()[y[rows]] > 1
        logits = F.pad(logits, (0, len(errors) - logits.shape[1]), value=-torch.inf)
        exact_errors, exact_sizes = _confusions(logits[is_scored], y[rows][is_scored])
        is_told = is_confused & (exact_sizes > 0) & (_FEWER * exact_errors * sizes <= errors * exact_sizes)
        if not is_told.any():
            return None
        found, sets = cls(exact), _connected(is_told)
        found.members = torch.full((len(sets), max(map(len, sets))), len(errors), device=x.device)
        found.set_of = torch.full((len(errors),), -1, device=x.device)
        for number, classes in enumerate(sets):
            found.members[number, : len(classes)], found.set_of[classes] = torch.tensor(classes), number
        rows = (found.set_of[y] >= 0).nonzero()[:, 0]
        judge(x[rows], y[rows], None if groups is None else groups[rows])
        found.template = x.new_empty(0, *x.shape[1:])
        return found

    def forward(self, x: Tensor, logits: Tensor) -> Tensor:
        def by_set(values: Tensor) -> Tensor:
            return F.pad(values, (0, 1), value=-torch.inf)[:, self.members].logsumexp(2)[:, self.set_of.clamp(min=0)]

        exact = self.exact(x)
        exact = F.pad(exact, (0, logits.shape[1] - exact.shape[1]))
        return torch.where(self.set_of >= 0, by_set(logits) + exact - by_set(exact), logits)


def _confusions(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """For each pair of classes with rows: how many are expected to be taken for the other, and of how many."""
    classes = logits.shape[1]
    one_way = logits.new_zeros(classes, classes).index_add_(0, y, (logits - logits.gather(1, y[:, None])).sigmoid())
    counts = y.bincount(minlength=classes)
    is_pair = ((counts[:, None] > 0) & (counts > 0)).fill_diagonal_(False)
    return (one_way + one_way.T) * is_pair, (counts[:, None] + counts) * is_pair


def _connected(is_linked: Tensor) -> list[list[int]]:
    sets: dict[int, set[int]] = {}
    for one, other in is_linked.triu().nonzero().tolist():
        joined = sets.get(one, {one}) | sets.get(other, {other})
        sets |= dict.fromkeys(joined, joined)
    return sorted(map(list, {tuple(sorted(classes)) for classes in sets.values()}))
