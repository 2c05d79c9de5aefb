"""Collects the features of jittered copies during a pass over the training images."""

from torch import Tensor, nn

from lbptorch.engine.inputs import Images
from lbptorch.learn.jitter import Jittered, rows_to_jitter
from lbptorch.tasks.distributed import gather_in_order

_UNKNOWN_LENGTH = 768  # the first so many of a stream get copies


class ChangedCopies:
    def __init__(self, images: int | None) -> None:
        rows, self.copies = rows_to_jitter(_UNKNOWN_LENGTH if images is None else images)
        self.wanted = set(rows)
        self.batches: list[list[Tensor]] = []

    def add(self, features: nn.Module, images: Images, places: Tensor) -> None:
        """``places`` are those of the images in the dataset. Repeats at the end have none."""
        if chosen := [number for number, place in enumerate(places.tolist()) if place in self.wanted]:
            found = Jittered(features, self.copies)([images[number] for number in chosen])
            self.batches.append([places[chosen], found.cpu()])

    def gathered(self) -> Tensor | None:
        """Of all processes."""
        batches, self.batches = self.batches, []
        return next(iter(gather_in_order(batches)), None)
