"""Undoes what a distributed sampler does: it deals samples out in turn, and pads the last round with repeats."""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.data import sized_len
from torch import Tensor, distributed
from torch.utils.data import DistributedSampler


class SamplePlaces:
    """Follows one pass over a loader, to know where each sample of this process stands in the dataset."""

    def __init__(self, trainer: Trainer, loader: Any) -> None:
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        self.rank, self.processes, self.seen = trainer.global_rank, trainer.world_size, 0
        self.total, self.places = sized_len(getattr(loader, "dataset", None)), None  # the total of all processes
        if isinstance(sampler, DistributedSampler):  # which Lightning shuffles for training
            without_repeats = len(range(self.rank, len(sampler.dataset), self.processes))  # type: ignore[arg-type]
            self.places = torch.tensor(list(sampler)[:without_repeats], dtype=torch.int64)

    def next(self, count: int) -> tuple[Tensor, int]:
        """The places of the next ``count`` samples that are not repeats, and how many those are."""
        start, self.seen = self.seen, self.seen + count
        if self.places is None:
            return torch.arange(start, self.seen) * self.processes + self.rank, count
        return self.places[start : self.seen], len(self.places[start : self.seen])


def gather_in_order(batches: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Join the (places, *columns) batches of all processes, and give the columns in the order of the places."""
    everyone = _of_all_processes([torch.cat(column).cpu() for column in zip(*batches, strict=True)])
    if not any(everyone):
        return []
    places, *columns = map(torch.cat, zip(*filter(None, everyone), strict=True))  # a process may have none
    return columns if len(everyone) == 1 else [column[places.argsort()] for column in columns]


def gather_objects(placed: list[tuple[int, Any]]) -> list[Any]:
    """The same for (place, value) pairs, whose values may differ in size."""
    return [value for _, value in sorted(chain(*_of_all_processes(placed)), key=itemgetter(0))]


def _of_all_processes(own: Any) -> list[Any]:
    if not (distributed.is_available() and distributed.is_initialized()):
        return [own]
    everyone = [None] * distributed.get_world_size()
    distributed.all_gather_object(everyone, own)
    return everyone
