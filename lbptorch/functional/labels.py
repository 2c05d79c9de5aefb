"""The check on class labels."""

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
