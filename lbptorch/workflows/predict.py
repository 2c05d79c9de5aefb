"""Classifies the images of any source."""

import math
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
from lbptorch.learn.detector import DefectDetector

_ROWS_AT_ONCE = 512


class Prediction(NamedTuple):
    """The answer of :func:`predict_files` for one image.

    Attributes:
        path: The image's path, or its key in a Dataset.
        label: The name of the likeliest class, or None if the image is rejected.
        probability: That of the likeliest class, or None if the head is not calibrated.
        novelty: How strange the image is, from 0 to 1, or None if the model cannot tell. See
            :meth:`ImageClassifier.novelty`.
    """

    path: str
    label: str | None
    probability: float | None
    novelty: float | None


def predict_files(
    model: ImageClassifier,
    paths: Source,
    device: Device = None,
    progress: bool = False,
    *,
    reject: float | None = None,
    **choices: Any,
) -> Iterator[Prediction | ImageError]:
    """Classify image files with a fitted model, going on past those that cannot be used.

    The files are read and resized as the model's training images were. The work is done as the results are taken, so
    there may be any number of them.

    Args:
        model: A fitted classifier, as from :func:`train` or :func:`load`. It stays on its own device.
        paths: An image file, any source that :func:`open_dataset` takes, or a list of paths to any of these.
        device: Where the work is done. By default that is the current CUDA device if there is one, and otherwise the
            CPU.
        progress: Whether to show a progress bar, if standard error is a terminal.
        reject: A novelty from 0 to below 1, such as 0.99. An image above it gets no label.
        **choices: ``exclude``, ``columns`` and ``workers``, as for :func:`open_dataset`; and ``bands`` and
            ``value_range``, for files that hold their pictures in another form than the earlier ones did.

    Yields:
        For each image in order, a named tuple of its ``path``, ``label``, ``probability`` and ``novelty``. For one that
        cannot be used, a ``ValueError`` with its ``name`` and the ``cause`` is yielded instead, and not raised.

    Example:
        >>> import lbptorch
        >>> model = lbptorch.train("photos", "porebski", test_fraction=0).model
        >>> [(one.path, one.label) for one in lbptorch.predict_files(model, ["photos/grass/0.png"])]
        [('photos/grass/0.png', 'grass')]
    """
    check_question(model, reject)
    model = placed(model, target := chosen_device(device))
    described = describe_queries(
        paths, model.reading, model.resizing, model.kept_features(), target, progress, **choices
    )
    while batch := list(islice(described, _ROWS_AT_ONCE)):
        rows = [one[1] for one in batch if not isinstance(one, ImageError)]
        found = iter(answers(model, torch.stack(rows).to(target), reject).tolist() if rows else ())
        for one in batch:
            if isinstance(one, ImageError):
                yield one
                continue
            number, *rates = next(found)
            label = None if number < 0 else model.classes[int(number)] if model.classes else str(int(number))
            yield Prediction(one[0], label, *map(_known, rates))


def check_question(model: ImageClassifier, reject: float | None) -> None:
    if not isinstance(model, ImageClassifier):
        other = "; inspect_files takes that" * isinstance(model, DefectDetector)
        raise ValueError(
            f"files are classified by an ImageClassifier, and this model is a {type(model).__name__}{other}"
        )
    if reject is not None:
        if not 0 <= reject < 1:
            raise ValueError(f"images are rejected above a novelty from 0 to below 1, such as 0.99; got {reject}")
        model.check_novelty()


@torch.no_grad()
def answers(model: ImageClassifier, rows: Tensor, reject: float | None = None) -> Tensor:
    """(N, 3) for rows of the kept features: the class or -1, its probability, and the novelty. NaN is unknown."""
    if model.has_novelty:
        scores, novelty = model.head.scores_and_novelty(rows.to(model.head.template.device))
    else:
        scores = model.head_scores(rows).float()
        novelty = scores.new_full(scores.shape[:1], torch.nan)
    if model.classes and scores.shape[1] > len(model.classes):
        raise ValueError(f"the model scores {scores.shape[1]} classes, and has names for {len(model.classes)}")
    labels = scores.argmax(1) if reject is None else scores.argmax(1).masked_fill(novelty > reject, -1)
    chances = scores.softmax(1).amax(1) if model.is_calibrated else torch.full_like(novelty, torch.nan)
    return torch.stack([labels.to(chances.dtype), chances, novelty], 1)


def likeliest(model: ImageClassifier, rows: Tensor) -> list[tuple[int, float | None]]:
    """The class of each row of the kept features, and its probability if the head is calibrated."""
    return [(int(number), _known(chance)) for number, chance, _ in answers(model, rows).tolist()]


def _known(rate: float) -> float | None:
    return None if math.isnan(rate) else rate
