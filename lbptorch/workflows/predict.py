"""Classifies image files."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch

from lbptorch.data.collection import Collection, Item
from lbptorch.data.describe import default_device, describe_items
from lbptorch.data.images import ImageError, find_images
from lbptorch.data.layouts import read_list
from lbptorch.nn.classifier import ImageClassifier
from lbptorch.nn.storage import PathLike

_ROWS_AT_ONCE = 512


class Prediction(NamedTuple):
    path: str
    label: str
    probability: float | None  # if the head is calibrated


def given_images(paths: PathLike | Sequence[PathLike]) -> Collection:
    """Image files, the images in folders, and those in CSV lists, in the order given."""
    paths = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    files: list[str] = []
    for path in map(Path, paths):
        if path.is_dir():
            files += [str(path / name) for name in find_images(path)]
        elif path.suffix.lower() in (".csv", ".tsv"):
            listed = read_list(path)
            files += map(listed.file, listed.items)
        else:
            files.append(str(path))
    if not files:
        raise FileNotFoundError(f"there are no image files in {', '.join(map(str, paths))}")
    return Collection(Path(), [Item(file) for file in files], [])


def predict_files(
    model: ImageClassifier, paths: Sequence[PathLike], device: torch.device | str | None = None, progress: bool = False
) -> Iterator[Prediction | ImageError]:
    """For each image in order, its class or why it has none."""
    images, target = given_images(paths), default_device() if device is None else device
    model.to(target)
    described = zip(images.items, describe_items(images, model.kept_features(), target, progress), strict=True)
    while batch := list(islice(described, _ROWS_AT_ONCE)):
        rows = [row for _, row in batch if not isinstance(row, ImageError)]
        chances, numbers = model.head(torch.stack(rows).to(target)).softmax(1).max(1) if rows else torch.empty(2, 0)
        answers = zip(numbers.tolist(), chances.tolist(), strict=True)
        for item, row in batch:
            if isinstance(row, ImageError):
                yield ImageError(item.path, row.cause)
                continue
            number, chance = next(answers)
            label = model.classes[number] if model.classes else str(number)
            yield Prediction(item.path, label, chance if model.is_calibrated else None)
