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
    if len(numbers) and (numbers.is_floating_point() or ((numbers < 0) | (numbers.long() >= MAX_CLASSES)).any()):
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


def class_sizes(labels: Tensor, classes: int) -> Tensor:
    """The number of rows in each class. Unlike ``bincount``, it does not wait for a GPU."""
    return class_sums(torch.ones_like(labels), labels, classes)


def class_sums(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The sum of the rows of each class."""
    return rows.new_zeros(classes, *rows.shape[1:]).index_add_(0, labels, rows)


def rows_by_label(labels: Tensor) -> tuple[Tensor, ...]:
    """The row numbers of each label that occurs."""
    return labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())


def sample_rows(count: int, most: int, device: torch.device) -> Tensor:
    """At most ``most`` row numbers in rising order: always the same ones, whatever the global seed."""
    if count <= most:
        return torch.arange(count, device=device)
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu")
    return sent(order[:most].sort().values, device)


def sampled(rows: Tensor, most: int) -> Tensor:
    """The rows that :func:`sample_rows` picks. They are not copied if it picks all."""
    return rows if len(rows) <= most else rows[sample_rows(len(rows), most, rows.device)]


def sample_by_class(labels: Tensor, most: int) -> Tensor:
    """At most ``most`` row numbers. With many classes only some are used, so that rows still have classmates."""
    if len(labels) <= most:
        return torch.arange(len(labels), device=labels.device)
    return sampled(torch.isin(labels, sampled(labels.unique(), most // 8)).nonzero()[:, 0], most)


def sent(values: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the CPU to ``device``, without waiting for the work that a CUDA device has queued."""
    return values.to(device, non_blocking=device.type == "cuda")
