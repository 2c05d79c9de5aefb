"""``predict --window``."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

import lbptorch
from lbptorch.cli.map_files import MapFolder
from lbptorch.cli.output import check_replaceable, finish_table, is_table_of
from lbptorch.data.images import ImageError
from lbptorch.workflows.maps import ClassMap, map_files

_COLUMNS = "path", "top", "left", "label", "probability", "novelty"


def predict(options: Namespace, model: lbptorch.ImageClassifier) -> int:
    check_replaceable(options.out, "predictions for windows", is_table_of(_COLUMNS), options.images)
    maps, failures = options.maps and MapFolder(options.maps), list[dict[str, str]]()
    how = options.window, options.stride, options.device, True
    found = map_files(model, options.images, *how, reject=options.reject, **options.opening)

    def rows() -> Iterator[tuple[Any, ...]]:
        for one in found:
            if isinstance(one, ImageError):
                failures.append(one.failure)
                continue
            classes = model.classes or [str(number) for number in range(int(one.labels.max()) + 1)]
            if maps:
                _save(maps, one, classes)
            yield from _rows(one, classes)

    return finish_table(options, _COLUMNS, rows(), failures)


def _rows(found: ClassMap, classes: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    down, across = (slide.stride for slide in found.windows)
    for row, labels in enumerate(found.labels):
        numbers = (repeat(None) if one is None else one[row].tolist() for one in (found.probability, found.novelty))
        for column, (label, *own) in enumerate(zip(labels.tolist(), *numbers, strict=False)):
            yield found.path, row * down, column * across, None if label < 0 else classes[label], *own


def _save(maps: MapFolder, found: ClassMap, classes: Sequence[str]) -> None:
    window, stride = [slide.size for slide in found.windows], [slide.stride for slide in found.windows]
    picture = lbptorch.plot.class_map(found.overview(), found.labels, classes, window, stride, found.size)
    numbers = found.labels.numpy().astype(np.min_scalar_type(len(classes)))  # so that -1 becomes the largest value
    notes = {"classes": list(classes), "rejected": np.iinfo(numbers.dtype).max, "window": window, "stride": stride}
    maps.save(found.path, picture, "classes", numbers, notes)
