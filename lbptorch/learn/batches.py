"""Handles a list of tensors of any shapes in a few calls, rather than in one for each."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import torch
from torch import Tensor


def batches_by_shape(tensors: Sequence[Tensor], most: Callable[[Tensor], int]) -> Iterator[tuple[list[int], Tensor]]:
    """Stacks of tensors that are alike, each with their places in the list. ``most`` gives the size of a stack."""
    for places in _places_by([(one.shape, one.dtype, one.device) for one in tensors]):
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


def moved_together(tensors: Sequence[Tensor], devices: Sequence[torch.device]) -> list[Tensor]:
    """Each tensor on its device. Those that go the same way share one copy, since every copy waits for a GPU."""
    moved = list(tensors)
    for places in _places_by([(one.dtype, one.device, to) for one, to in zip(tensors, devices, strict=True)]):
        if tensors[places[0]].device != (device := devices[places[0]]):
            joined = torch.cat([tensors[place].flatten() for place in places]).to(device)
            for place, part in zip(places, joined.split([tensors[place].numel() for place in places]), strict=True):
                moved[place] = part.view(tensors[place].shape)
    return moved


def _places_by(keys: Sequence[Hashable]) -> list[list[int]]:
    alike: dict[Hashable, list[int]] = {}
    for place, key in enumerate(keys):
        alike.setdefault(key, []).append(place)
    return list(alike.values())
