"""The images that a model or a store is asked about."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from lbptorch._utils.paths import PathLike, local_path
from lbptorch.data.collection import Collection, Item
from lbptorch.data.images import find_images
from lbptorch.data.lists import read_list
from lbptorch.data.recognize import Patterns, kept_rows
from lbptorch.data.survey import images_in_doubt, with_band_numbers
from lbptorch.learn.reading import Bands, Reading
from lbptorch.learn.resizing import Step, check_repeatable, resized

_ONLY_PATHS = {"label": "", "split": "", "group": ""}


def given_images(
    paths: PathLike | Sequence[PathLike],
    reading: Reading,
    resizing: Sequence[Step],
    *,
    exclude: Patterns = (),
    columns: Mapping[str, str] | None = None,
    bands: Bands = None,
    value_range: Sequence[float] | None = None,
) -> Collection:
    """Image files, the images in folders, and those in CSV lists, in the order given and without labels."""
    check_repeatable(resizing)
    paths = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    files: list[str] = []
    for given in paths:
        if not isinstance(given, (str, os.PathLike)):
            raise TypeError(f"expected the path of an image, a folder or a CSV list, got {type(given).__name__}")
        path = local_path(given)
        if path.is_dir():
            folder, names = path, find_images(path)
        elif path.suffix.lower() in (".csv", ".tsv"):
            listed = read_list(path, {**_ONLY_PATHS, **(columns or {})})
            folder, names = listed.root, [item.path for item in listed.items]
        else:
            files.append(str(path))
            continue
        files += [str(folder / names[row]) for row in kept_rows(names, exclude)]
    if not files:
        raise FileNotFoundError(f"there are no image files in {', '.join(map(str, paths)) or 'an empty list'}")
    reading = with_band_numbers(reading.with_choices(bands, value_range), files)
    reading = reading.among(images_in_doubt(files, reading.bands))
    transform = partial(resized, steps=resizing) if resizing else None
    return Collection(Path(), [Item(file) for file in files], [], transform=transform, reading=reading)
