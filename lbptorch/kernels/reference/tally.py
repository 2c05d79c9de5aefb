"""Counts of the values themselves: the definition."""

import torch
from torch import Tensor


def value_counts(planes: Tensor, mask: Tensor | None, bins: int) -> Tensor:
    """uint8 (N, C, H, W) to int32 (N, C, bins). ``bins`` divides 256."""
    slots = planes.flatten(2).long() // (256 // bins)
    votes = torch.ones_like(slots, dtype=torch.int32) if mask is None else mask.flatten(1)[:, None].int()
    return votes.new_zeros(planes.shape[0], planes.shape[1], bins).scatter_add(2, slots, votes.expand_as(slots))
