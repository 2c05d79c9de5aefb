"""Classifies the windows of image files."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from lbptorch._utils.devices import Device, chosen_device, placed
from lbptorch.data.images import ImageError
from lbptorch.data.queries import each_large_query
from lbptorch.data.recognize import Source
from lbptorch.engine.windows import Windows
from lbptorch.learn.class_maps import Side, map_windows, sliding
from lbptorch.learn.classifier import ImageClassifier
from lbptorch.learn.large_images import InParts
from lbptorch.learn.resizing import check_repeatable
from lbptorch.workflows.predict import answers, check_question


class ClassMap(NamedTuple):
    """Each tensor is (rows, columns)."""

    path: str
    labels: Tensor  # class numbers; -1 where a window is rejected
    probability: Tensor | None  # of the likeliest class, if the head is calibrated
    novelty: Tensor | None
    windows: Windows
    size: tuple[int, int]  # of the image
    overview: Callable[[], Tensor]  # gives the image, at a size for a picture


def map_files(
    model: ImageClassifier,
    paths: Source,
    window: Side,
    stride: Side | None = None,
    device: Device = None,
    progress: bool = False,
    *,
    reject: float | None = None,
    **choices: Any,
) -> Iterator[ClassMap | ImageError]:
    """As :func:`predict_files`, for each window. Only the likeliest class is kept, to save memory."""
    check_question(model, reject)
    check_repeatable(model.resizing)
    model, windows = placed(model, target := chosen_device(device)), sliding(window, stride)

    def class_map(name: str, image: InParts) -> ClassMap:
        how = model.kept_features(), model.resizing, image, windows, target
        labels, chances, novelty = map_windows(lambda rows: answers(model, rows, reject), *how)
        known = chances if model.is_calibrated else None, novelty if model.has_novelty else None
        return ClassMap(name, labels.long(), *known, windows, (image.height, image.width), image.overview)

    return each_large_query(paths, model.reading, class_map, progress, **choices)
