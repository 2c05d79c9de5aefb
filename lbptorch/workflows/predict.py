"""Classifies the images of any source."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.devices import Device, chosen_device, placed
from lbptorch.data.images import ImageError
from lbptorch.data.queries import describe_queries
from lbptorch.data.recognize import Source
from lbptorch.learn.classifier import ImageClassifier

_ROWS_AT_ONCE = 512


class Prediction(NamedTuple):
    path: str
    label: str
    probability: float | None  # if the head is calibrated


def predict_files(
    model: ImageClassifier, paths: Source, device: Device = None, progress: bool = False, **choices: Any
) -> Iterator[Prediction | ImageError]:
    """For each image, in order: its class, or why it has none.

    ``paths`` is an image file, a source that :func:`open_dataset` takes, or a list of paths to any of these.
    Images are read as the model's training images were. The ``choices`` are ``exclude``, ``columns`` and ``workers``,
    as for :func:`open_dataset`, and ``bands`` and ``value_range`` for files that hold the pictures in another form.
    """
    if not isinstance(model, ImageClassifier):
        raise ValueError(f"files are classified by an ImageClassifier, and this model is a {type(model).__name__}")
    model = placed(model, target := chosen_device(device))
    described = describe_queries(
        paths, model.reading, model.resizing, model.kept_features(), target, progress, **choices
    )
    while batch := list(islice(described, _ROWS_AT_ONCE)):
        rows = [one[1] for one in batch if not isinstance(one, ImageError)]
        answers = iter(likeliest(model, torch.stack(rows).to(target)) if rows else ())
        for one in batch:
            if isinstance(one, ImageError):
                yield one
                continue
            number, chance = next(answers)
            yield Prediction(one[0], model.classes[number] if model.classes else str(number), chance)


def likeliest(model: ImageClassifier, rows: Tensor) -> list[tuple[int, float | None]]:
    """The class of each row of the kept features, and its probability if the head is calibrated."""
    scores = model.head_scores(rows)
    if model.classes and scores.shape[1] > len(model.classes):
        raise ValueError(f"the model scores {scores.shape[1]} classes, and has names for {len(model.classes)}")
    chances = scores.softmax(1).amax(1).tolist() if model.is_calibrated else [None] * len(scores)
    return list(zip(scores.argmax(1).tolist(), chances, strict=True))
