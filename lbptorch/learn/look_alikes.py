"""Tells apart the classes that differ only in what an invariant fit ignores, such as orientation or shade."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.devices import CPU
from lbptorch.functional.labels import class_sizes, class_sums, sampled, sent
from lbptorch.learn.base import Fitted, Head
from lbptorch.learn.leaving_out import LeftOut

# Two classes are confused if this share of their rows, and this many rows, are expected to be taken for the other.
_OFTEN, _AT_LEAST = 0.2, 0.75
_FEWER = 3  # the exact head must make this many times fewer errors
_MOST_ROWS = 2048

Judge = Callable[[Tensor, Tensor, Tensor | None], LeftOut]  # fits on rows, labels and groups; gives left-out logits


class LookAlikes(Fitted):
    """Sets of classes that look alike, and an ``exact`` head that divides each set's probability among its members.

    Other classes keep their probabilities, and each set its total, so these stay as robust as they were. Make it with
    :meth:`among`.
    """

    members: Tensor  # (sets, largest) classes; a smaller set ends in the number of classes
    set_of: Tensor  # of each class, or -1

    def __init__(self, exact: Head) -> None:
        super().__init__("members", "set_of")
        self.exact = exact

    @classmethod
    def among(
        cls, x: Tensor, y: Tensor, groups: Tensor | None, left_out: LeftOut, exact: Head, judge: Judge
    ) -> "LookAlikes | None":
        """Find the pairs of classes that an invariant fit confuses and ``exact`` does not, or None if there are none.

        ``left_out`` holds the logits of the invariant fit. ``judge`` fits ``exact``, and is last called with the rows
        of the classes found.
        """
        classes, labels = left_out.scores.shape[1], y.cpu()

        def judged(rows: Tensor) -> LeftOut:
            rows = sent(rows, x.device)
            return judge(x[rows], y[rows], None if groups is None else groups[rows])

        errors, sizes = _confusions(left_out, classes)
        is_confused = (errors >= _AT_LEAST) & (errors >= _OFTEN * sizes)
        suspects = sampled(is_confused.any(1)[labels].nonzero()[:, 0], _MOST_ROWS)
        if not len(suspects):
            return None
        exact_errors, exact_sizes = _confusions(judged(suspects), classes)
        sets = _connected(is_confused & (exact_sizes > 0) & (_FEWER * exact_errors * sizes <= errors * exact_sizes))
        if not sets:
            return None
        members = torch.full((len(sets), max(map(len, sets))), classes, device=CPU)
        set_of = torch.full((classes,), -1, device=CPU)
        for number, alike in enumerate(sets):
            members[number, : len(alike)], set_of[alike] = torch.tensor(alike, device=CPU), number
        if not torch.equal(rows := (set_of[labels] >= 0).nonzero()[:, 0], suspects):
            judged(rows)
        found = cls(exact)
        found.members, found.set_of = sent(members, x.device), sent(set_of, x.device)
        found.template = x.new_empty(0, *x.shape[1:])
        return found

    def forward(self, x: Tensor, logits: Tensor) -> Tensor:
        def by_set(values: Tensor) -> Tensor:
            return F.pad(values, (0, 1), value=-torch.inf)[:, self.members].logsumexp(2)[:, self.set_of.clamp(min=0)]

        exact = self.exact._scores(x)  # the head that calls has checked x
        exact = F.pad(exact, (0, logits.shape[1] - exact.shape[1]))
        return torch.where(self.set_of >= 0, by_set(logits) + exact - by_set(exact), logits)


def _confusions(left_out: LeftOut, classes: int) -> tuple[Tensor, Tensor]:
    """For each pair of classes, on the CPU: how many rows are expected to be taken for the other, and of how many."""
    logits, y = F.pad(left_out.scores, (0, classes - left_out.scores.shape[1]), value=-torch.inf), left_out.labels
    one_way = class_sums((logits - logits.gather(1, y[:, None])).sigmoid(), y, classes)
    one_way, counts = one_way.cpu(), class_sizes(y, classes).cpu()
    is_pair = ((counts[:, None] > 0) & (counts > 0)).fill_diagonal_(False)
    return (one_way + one_way.T) * is_pair, (counts[:, None] + counts) * is_pair


def _connected(is_linked: Tensor) -> list[list[int]]:
    sets: dict[int, set[int]] = {}
    for one, other in is_linked.triu().nonzero().tolist():
        joined = sets.get(one, {one}) | sets.get(other, {other})
        sets |= dict.fromkeys(joined, joined)
    return sorted(map(list, {tuple(sorted(classes)) for classes in sets.values()}))
