"""Turns a list of tensors of any shapes into batches."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor


def batches_by_shape(tensors: Sequence[Tensor], most: Callable[[Tensor], int]) -> Iterator[tuple[list[int], Tensor]]:
    """Stacks of tensors that are alike, each with their places in the list. ``most`` gives the size of a stack."""
    alike: dict[object, list[int]] = {}
    for place, one in enumerate(tensors):
        alike.setdefault((one.shape, one.dtype, one.device), []).append(place)
    for places in alike.values():
        step = most(tensors[places[0]])
        for start in range(0, len(places), step):
            some = places[start : start + step]
            yield some, torch.stack([tensors[place] for place in some]) if len(some) > 1 else tensors[some[0]][None]


def map_in_batches(
    function: Callable[[Tensor], Tensor], tensors: Sequence[Tensor], most: Callable[[Tensor], int]
) -> list[Tensor]:
    """What a function of batches gives for each tensor, in their order."""
    found: dict[int, Tensor] = {}
    for places, batch in batches_by_shape(tensors, most):
        found.update(zip(places, function(batch), strict=True))
    return [found[place] for place in range(len(tensors))]
