"""Opens a source, whatever it is."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset

from lbptorch._utils.checks import check_choice
from lbptorch._utils.paths import PathLike, is_url, local_path
from lbptorch._utils.remarks import remark
from lbptorch.data.collection import Collection
from lbptorch.data.excluding import Patterns, kept_rows, point_out_masks
from lbptorch.data.images import is_image_name
from lbptorch.data.items import Item
from lbptorch.data.locations import (
    expanded,
    file_name,
    find_files,
    is_pattern,
    joined_location,
    location_of,
    name_below,
    public,
    split_location,
)
from lbptorch.data.readers import benchmarks, parquet, shards
from lbptorch.data.readers.base import Stream
from lbptorch.data.readers.datasets import DatasetStream, as_files
from lbptorch.data.readers.files import Files
from lbptorch.data.readers.folders import read_folders
from lbptorch.data.readers.held import collected
from lbptorch.data.readers.iterables import IterableStream
from lbptorch.data.readers.lists import read_list
from lbptorch.data.survey import surveyed
from lbptorch.learn.reading import Bands, Reading

Source = PathLike | Dataset[Any] | Iterable[Any]
Columns = Mapping[str, str] | None

LIST_SUFFIXES = (".csv", ".tsv")

_BENCHMARKS = {"barktex": benchmarks.read_barktex, "wang": benchmarks.read_wang, "corel": benchmarks.read_corel}
# The first word of a folder's name, so that "BarkTextures" is not cut into BarkTex's crops.
_NAMED = re.compile(
    r"(?i:(?P<barktex>barktex)|(?P<wang>wang|image\.orig)|(?P<corel>corel)|(?P<outex>outex|contrib_tc))(?![a-z])"
)


class NoSourceError(TypeError, ValueError):
    """A wrong kind of argument in a program, and a wrong value on the command line."""


def open_dataset(
    path: Source,
    layout: str = "auto",
    *,
    exclude: Patterns = (),
    columns: Columns = None,
    bands: Bands = None,
    value_range: Sequence[float] | None = None,
    depth: int | None = 8,
    problem: str | int = "000",
    workers: int | None = None,
) -> Collection:
    """List the images of a folder, a CSV file, archives or a Dataset, with their labels and any split that they have.

    Images are decoded when they are asked for. Only a sample is looked at now, to tell the range of 16-bit values.
    Archives, Datasets and iterables are gone through once to learn their labels.

    Args:
        path: The path or fsspec URL of a folder, a CSV list, or a tar, zip or Parquet file. It may also be a glob, a
            brace pattern or a list that names several such shards; a Dataset; or an iterable of
            (key, image or bytes, label).
        layout: ``"folders"`` (one for each class), ``"list"``, ``"shards"``, ``"outex"``, ``"barktex"``, ``"wang"`` or
            ``"corel"``. ``"auto"`` knows the first four by their files. The last three make labels or crops out of file
            numbers, so it takes them only if they are the first word of the folder's name.
        exclude: Patterns such as ``"*_mask.png"`` or ``"masks"``, for files and folders to leave out.
        columns: Which column of a list or a table, or which key of a dict, holds the ``"path"``, ``"label"``,
            ``"split"``, ``"group"`` or ``"image"``, as in ``{"group": "patient"}``. An empty name means none. By
            default they are told from their names.
        bands: The bands to read from each file: ``"all"``, or a list of numbers from 0. By default a file is read as an
            RGB picture. See :class:`Reading`.
        value_range: The values of black and white in 16-bit, signed or float files. By default they are guessed.
        depth: The bits that every image is brought to: 8, 16, or None to keep 8-bit and 16-bit files as they are.
        problem: Which of an Outex suite's numbered splits is taken.
        workers: The number of processes that load a Dataset. On Linux the default is one for each of torch's threads.

    Returns:
        A :class:`Collection`, which is a torch Dataset of (image, class number).

    Example:
        >>> import torch
        >>> import lbptorch
        >>> data = lbptorch.open_dataset("photos")
        >>> len(data), data.classes
        (27, ['brick', 'grass', 'gravel'])
        >>> lbptorch.open_dataset([("a", torch.zeros(3, 9, 9), "night"), ("b", torch.ones(3, 9, 9), "day")]).classes
        ['day', 'night']
    """
    reading = Reading(bands, value_range, depth)
    reading = reading.continuing(path.reading) if isinstance(path, Collection) else reading
    source = open_source(path, layout, exclude=exclude, columns=columns, problem=problem, workers=workers)
    reading = surveyed(reading, source)
    if isinstance(source, Stream):
        source = collected(source)
        point_out_masks([item.path for item in source.items])
    return replace(source, reading=reading)


def open_source(
    given: Source,
    layout: str = "auto",
    *,
    exclude: Patterns = (),
    columns: Columns = None,
    problem: str | int = "000",
    workers: int | None = None,
) -> Collection | Stream:
    """As :func:`open_dataset`, but no image is read, and a stream is not gone through."""
    check_choice("layout", layout, ("auto", "folders", "list", "shards", "outex", *_BENCHMARKS))
    if isinstance(given, (str, os.PathLike)):
        source = _at_location(location_of(given), layout, exclude, columns, problem)
    elif layout not in ("auto", "folders", "shards"):
        raise ValueError(f"the layout {layout!r} can be given only with one path")
    elif are_paths(given) and not all(is_image_name(os.fspath(one)) for one in given):  # type: ignore[union-attr]
        source = _several_shards([location_of(one) for one in given], exclude, columns)  # type: ignore[union-attr]
    else:
        source = _from_a_program(given, exclude, columns, workers)
    if isinstance(source, Collection):
        point_out_masks([item.path for item in source.items])
    return source


def open_images(images: Iterable[Any]) -> Collection:
    """A collection of bare images or their paths, with exactly one item for each and no labels."""
    if isinstance(images, (str, os.PathLike)):
        raise TypeError(f"expected a list of images or of their paths, got the one path {images}")
    # A column of a data frame has an index of its own, and a column of a table comes as (N, 1).
    table = images.to_numpy() if hasattr(images, "to_numpy") else images
    values = list(table[:, 0] if getattr(table, "shape", ())[1:] == (1,) else table)  # type: ignore[index]
    items = [Item(str(one if isinstance(one, (str, os.PathLike)) else n), position=n) for n, one in enumerate(values)]
    return Collection("", items, [], "dataset", reader=DatasetStream([(one,) for one in values], (), None))


def are_paths(given: object) -> bool:
    return isinstance(given, (list, tuple)) and all(isinstance(one, (str, os.PathLike)) for one in given)


def files_at(location: str, layout: str = "auto") -> tuple[str, dict[str, str | None], list[str]] | None:
    """The root, images and shards that a location stands for, with no shards among images. None for another file."""
    if is_pattern(location):
        root, pattern = split_location(location)
        found: dict[str, str | None] = dict.fromkeys(expanded(root, pattern))
    elif not Path(location).is_dir() and shards.format_of(location):
        return location, {}, [""]
    elif _is_file(location):
        return None
    else:
        root, found = location, find_files(location, lambda name: is_image_name(name) or _is_shard_name(name))
    images = {name: stamp for name, stamp in found.items() if layout != "shards" and is_image_name(name)}
    names = [name for name in found if _is_shard_name(name)]
    if images and names:
        remark(f"{public(location)} has images, so its {len(names)} archives are not read; --layout shards reads those")
    # Tools that write tar shards put their metadata beside each, as Parquet.
    beside = {name.removesuffix(".tar") + suffix for name in names for suffix in parquet.SUFFIXES}
    if not images and not names:
        raise FileNotFoundError(f"there are no image files in {public(location)}")
    return root, images, [] if images else [name for name in names if name not in beside]


def _at_location(
    location: str, layout: str, exclude: Patterns, columns: Columns, problem: str | int
) -> Collection | Stream:
    layout = _benchmark_at(location) or "auto" if layout == "auto" else layout
    if layout in ("auto", "folders", "shards") and (files := files_at(location, layout)):
        root, images, names = files
        if names:
            return _shards(root, names, exclude, columns)
        _check_no_columns(columns, location, "folders")
        paths = list(images)
        found = read_folders(_root(root), [paths[row] for row in kept_rows(paths, exclude)])
        return replace(found, reader=Files(root, images)) if is_url(root) else found
    if layout in ("auto", "list"):
        found = read_list(location, columns)
    elif layout in ("folders", "shards"):
        raise FileNotFoundError(f"there is no folder {public(location)}")
    else:
        _check_no_columns(columns, location, layout)
        found = ({"outex": partial(benchmarks.read_outex, problem=problem)} | _BENCHMARKS)[layout](local_path(location))
    return found.without(exclude)


def _several_shards(locations: list[str], exclude: Patterns, columns: Columns) -> Stream:
    if other := next((one for one in locations if not shards.format_of(one)), None):
        raise NoSourceError(
            f"a job takes a path to one folder or list, or several to tar, zip or Parquet files; {other} is not such"
        )
    files: dict[str, str] = {}  # by how each is shown: every URL may have a signature of its own
    for location in locations:
        root, name = split_location(location if is_url(location) else os.path.abspath(location))  # noqa: PTH100
        own = [joined_location(root, one) for one in (expanded(root, name) if is_pattern(location) else [name])]
        files |= {public(file): file for file in own}
    root = os.path.commonprefix([*files]).rpartition("/")[0] + "/"  # noqa: RUF071 (commonpath would spoil a URL)
    if root.endswith("//") or (root == "/" and any(map(is_url, files))):
        raise ValueError("the shards of one source must lie on one server, or in one bucket")
    named = {name_below(root, shown): file for shown, file in files.items()}
    return _shards(root, list(named), exclude, columns, named)


def _shards(
    root: str, names: list[str], exclude: Patterns, columns: Columns, locations: Mapping[str, str] | None = None
) -> Stream:
    if not (stream := shards.Shards(root or ".", names, exclude, columns, locations)).names:
        raise ValueError(f"excluding {', '.join(stream.exclude)} leaves none of the {len(names)} shards")
    return stream


def _from_a_program(given: Any, exclude: Patterns, columns: Columns, workers: int | None) -> Collection | Stream:
    if isinstance(given, (Mapping, bytes)) or not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        raise NoSourceError(f"a job takes a path, a Dataset or an iterable of samples, got {type(given).__name__}")
    if isinstance(given, DataLoader) and given.batch_sampler is not None:
        raise NoSourceError("a DataLoader gives batches; give its Dataset, or make it with batch_size=None")
    if (found := given if isinstance(given, Collection) else as_files(given)) is not None:
        _check_no_columns(columns, str(found.root), found.layout)
        return found.without(exclude)
    if hasattr(given, "__len__") and hasattr(given, "__getitem__") and not isinstance(given, IterableDataset):
        return DatasetStream(given, exclude, columns, workers)
    if not isinstance(given, Iterable):
        raise NoSourceError(f"a Dataset must have a length or be iterable, and {type(given).__name__} is neither")
    return IterableStream(given, exclude, columns)


def _check_no_columns(columns: Columns, location: str, layout: str) -> None:
    if columns:
        raise ValueError(f"columns can be named only in a list, and {public(location)} has the layout {layout!r}")


def _root(location: str) -> Path | str:
    return public(location) if is_url(location) else Path(location)


def _is_shard_name(name: str) -> bool:
    return name.lower().endswith(shards.SUFFIXES)


def _is_file(location: str) -> bool:
    """A server tells a file from a folder only by sending it."""
    if not is_url(location):
        return Path(location).is_file()
    return is_image_name(name := file_name(location)) or name.endswith((*LIST_SUFFIXES, ".txt"))


def _benchmark_at(location: str) -> str | None:
    root = Path(location)
    if is_url(location) or is_pattern(location) or root.is_file():
        return None
    match = None if _is_shard_name(location) and not root.exists() else _NAMED.match(root.resolve().name)
    named = match.lastgroup if match else None
    if named != "barktex" and benchmarks.is_outex(root):
        return "outex"
    if root.exists():
        has_shards = (
            named is not None and not find_files(location, is_image_name) and find_files(location, _is_shard_name)
        )
        return None if named == "outex" or has_shards else named
    if named is None:
        raise FileNotFoundError(f"there is no file or folder {root}")
    return named  # its reader says where to get the data
