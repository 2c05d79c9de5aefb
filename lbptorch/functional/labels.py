"""Class labels, groups, and the rows that they pick."""

from collections.abc import Sequence

import torch
from torch import Tensor

Labels = Tensor | Sequence[int]

MAX_CLASSES = 1_000_000


def as_labels(labels: Labels, rows: Tensor) -> Tensor:
    """One int64 class number per row, on the rows' device."""
    try:
        numbers = torch.as_tensor(labels, device=rows.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError("labels must be class numbers, as a tensor or a list of integers") from error
    if numbers.shape != rows.shape[:1]:
        raise ValueError(f"{len(rows)} rows need as many labels, got the shape {tuple(numbers.shape)}")
    if len(numbers) and (numbers.is_floating_point() or numbers.min() < 0 or numbers.long().max() >= MAX_CLASSES):
        raise ValueError(f"labels must be integers from 0 to {MAX_CLASSES - 1}")
    return numbers.long()


def group_numbers(groups: Labels | None, rows: Tensor, labels: Tensor | None) -> Tensor:
    """What to leave out together with each row: its group, or itself alone if there are no groups.

    The rows of a class that has only one group also stand alone, or leaving it out would leave the class out.
    """
    alone = torch.arange(len(rows), device=rows.device)
    if groups is None:
        return alone
    given = torch.as_tensor(groups, device=rows.device)
    if given.shape != rows.shape[:1]:
        raise ValueError(f"{len(rows)} rows need as many groups, got the shape {tuple(given.shape)}")
    numbers = given.unique(return_inverse=True)[1]
    if labels is None:
        return numbers
    groups_in_class = torch.stack([labels, numbers]).unique(dim=1)[0].bincount()
    return numbers.where(groups_in_class[labels] > 1, alone + len(rows))


def rows_by_label(labels: Tensor) -> tuple[Tensor, ...]:
    """The row numbers of each label that occurs."""
    return labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())


def sample_rows(count: int, most: int, device: torch.device) -> Tensor:
    """At most ``most`` row numbers in rising order: always the same ones, whatever the global seed."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu")
    return order[:most].sort().values.to(device)
