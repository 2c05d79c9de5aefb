"""Classifies image files."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch

from lbptorch._utils.devices import Device, chosen_device, placed
from lbptorch.data.describe import describe_items
from lbptorch.data.images import ImageError
from lbptorch.data.recognize import given_images
from lbptorch.nn.classifier import ImageClassifier
from lbptorch.nn.files import PathLike

_ROWS_AT_ONCE = 512


class Prediction(NamedTuple):
    path: str
    label: str
    probability: float | None  # if the head is calibrated


def predict_files(
    model: ImageClassifier, paths: PathLike | Sequence[PathLike], device: Device = None, progress: bool = False
) -> Iterator[Prediction | ImageError]:
    """For each image in these files, folders and CSV lists, in order: its class, or why it has none."""
    images, target = given_images(paths), chosen_device(device)
    model = placed(model, target)
    described = zip(images.items, describe_items(images, model.kept_features(), target, progress), strict=True)
    while batch := list(islice(described, _ROWS_AT_ONCE)):
        rows = [row for _, row in batch if not isinstance(row, ImageError)]
        chances, numbers = model.head(torch.stack(rows).to(target)).softmax(1).max(1) if rows else torch.empty(2, 0)
        answers = zip(numbers.tolist(), chances.tolist(), strict=True)
        for item, row in batch:
            if isinstance(row, ImageError):
                yield row
                continue
            number, chance = next(answers)
            label = model.classes[number] if model.classes else str(number)
            yield Prediction(item.path, label, chance if model.is_calibrated else None)
