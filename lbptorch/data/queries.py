"""The images that a model or a store is asked about."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from lbptorch._utils.devices import Device
from lbptorch._utils.paths import is_url
from lbptorch._utils.remarks import progress_bar
from lbptorch.data.collection import Collection
from lbptorch.data.describe import cause_of, describe_samples
from lbptorch.data.excluding import Patterns, kept_rows
from lbptorch.data.images import ImageError, Transform, is_image_name, pending_item
from lbptorch.data.items import Item
from lbptorch.data.large_files import LargeImageFile
from lbptorch.data.locations import file_name, is_pattern, joined_location, location_of, public
from lbptorch.data.readers.base import Sample, Stream
from lbptorch.data.readers.files import Files
from lbptorch.data.readers.lists import read_list
from lbptorch.data.readers.shards import Shards
from lbptorch.data.recognize import LIST_SUFFIXES, Columns, Source, are_paths, files_at, open_source
from lbptorch.data.survey import images_in_doubt, with_band_numbers
from lbptorch.learn.large_images import InParts, as_stored
from lbptorch.learn.reading import Bands, Reading
from lbptorch.learn.resizing import Step, check_repeatable, resized

Result = TypeVar("Result")

_ONLY_PATHS = {"label": "", "split": "", "group": ""}


def describe_queries(
    given: Source,
    reading: Reading,
    resizing: Sequence[Step],
    features: nn.Module,
    device: Device,
    progress: bool = False,
    **choices: Any,
) -> Iterator[tuple[str, Tensor] | ImageError]:
    """For each image of one source, or of a list of paths, in order: its name and features, or why it has none."""
    sources, reading = _opened(given, reading, **choices)
    transform, total = _transform(sources[0], resizing), _total(sources)
    is_remote = any(source.source.is_remote for source in sources if isinstance(source, Collection))
    samples = chain.from_iterable(map(_named_in_full, sources))
    for item, outcome in describe_samples(samples, reading, transform, features, device, progress, total, is_remote):
        yield ImageError(item.name, str(outcome.cause)) if outcome.row is None else (item.name, outcome.row)


def each_query(
    given: Source,
    reading: Reading,
    resizing: Sequence[Step],
    work: Callable[[str, Tensor], Result],
    progress: bool,
    **choices: Any,
) -> Iterator[Result | ImageError]:
    """As :func:`describe_queries`, with what ``work`` makes of each name and image."""
    sources, reading = _opened(given, reading, **choices)
    transform = _transform(sources[0], resizing)

    def result(sample: Sample) -> Result:
        return work(sample.item.name, pending_item(sample.item, sample.load(), reading, transform).decode())

    yield from _each(sources, result, progress)


def each_large_query(
    given: Source, reading: Reading, work: Callable[[str, InParts], Result], progress: bool, **choices: Any
) -> Iterator[Result | ImageError]:
    """The same for images that are read in parts, where they can be. None is decoded to survey the others."""
    reading = reading.with_choices(choices.pop("bands", None), choices.pop("value_range", None))
    sources = _sources(given, **choices)
    are_files = all(isinstance(one, Collection) and isinstance(one.source, Files) for one in sources)

    def result(sample: Sample) -> Result:
        item = sample.item
        if are_files and item.crop is None and not is_url(item.path):
            return work(item.name, LargeImageFile(item.path).in_parts(reading))
        return work(item.name, as_stored(pending_item(item, sample.load(), reading, None).decode()))

    yield from _each(sources, result, progress)


def query_images(given: Source, names: Iterable[str], reading: Reading, **choices: Any) -> Iterator[tuple[str, Tensor]]:
    """The images that :func:`describe_queries` gave these names."""
    (sources, reading), wanted = _opened(given, reading, **choices), set(names)
    for sample in chain.from_iterable(map(_named_in_full, sources)):
        if sample.item.name in wanted:
            wanted.remove(sample.item.name)
            yield sample.item.name, pending_item(sample.item, sample.load(), reading, None).decode()


def _each(
    sources: list[Collection | Stream], work: Callable[[Sample], Result], progress: bool
) -> Iterator[Result | ImageError]:
    samples = chain.from_iterable(map(_named_in_full, sources))
    for sample in progress_bar(samples, _total(sources), progress):
        try:
            yield work(sample)
        except (OSError, ValueError, MemoryError, RuntimeError) as error:
            yield ImageError(sample.item.name, cause_of(error))


def _transform(source: Collection | Stream, resizing: Sequence[Step]) -> Transform | None:
    steps = () if list(source.resizing) == list(resizing) else resizing  # a Dataset may have them itself
    check_repeatable(steps)
    own = getattr(source, "transform", None)
    return (lambda image: resized(own(image) if own else image, steps)) if steps else own


def _total(sources: list[Collection | Stream]) -> int | None:
    collections = [source for source in sources if isinstance(source, Collection)]
    return sum(map(len, collections)) if len(collections) == len(sources) else None


def _sources(
    given: Source, *, exclude: Patterns = (), columns: Columns = None, workers: int | None = None
) -> list[Collection | Stream]:
    given = [given] if isinstance(given, (str, os.PathLike)) else given
    if are_paths(given):
        return _at_paths([location_of(one) for one in given], exclude, columns)  # type: ignore[union-attr]
    return [open_source(given, exclude=exclude, columns=columns, workers=workers)]


def _opened(
    given: Source, reading: Reading, *, bands: Bands = None, value_range: Sequence[float] | None = None, **choices: Any
) -> tuple[list[Collection | Stream], Reading]:
    sources = _sources(given, **choices)
    reading = with_band_numbers(reading.with_choices(bands, value_range), sources[0])
    return sources, reading.among(images_in_doubt(sources[0], reading.bands))


def _at_paths(locations: list[str], exclude: Patterns, columns: Columns) -> list[Collection | Stream]:
    """Files that follow each other are one collection. No labels are looked for, so no layout is refused."""
    found = [one for location in locations for one in _at_path(location, exclude, _ONLY_PATHS | dict(columns or {}))]
    if not found:
        raise FileNotFoundError(f"there are no image files in {', '.join(map(public, locations)) or 'an empty list'}")
    sources: list[Any] = []
    for are_files, run in groupby(found, lambda one: isinstance(one, str)):
        if are_files:
            items = [Item(str(file)) for file in run]
            sources.append(
                Collection(Path(), items, [], reader=Files("", None, any("://" in one.path for one in items)))
            )
        else:
            sources += run
    return sources


def _at_path(location: str, exclude: Patterns, columns: dict[str, str]) -> Sequence[str | Stream]:
    is_folder = Path(location).is_dir()
    if file_name(location).endswith(LIST_SUFFIXES) and not is_folder:
        listed = read_list(location, columns)
        root, names = listed.source.root, [item.path for item in listed.items]
    elif is_image_name(file_name(location)) and not is_folder and not is_pattern(location):
        return [location]
    else:
        try:
            files = files_at(location)
        except FileNotFoundError:
            return [] if is_folder else [location]  # reading it will report the cause
        if files is None:
            return [location]
        if files[2]:
            return [Shards(files[0] or ".", files[2], exclude, columns)]
        root, names = files[0], list(files[1])
    return [joined_location(root, names[row]).removeprefix("./") for row in kept_rows(names, exclude)]


def _named_in_full(source: Collection | Stream) -> Iterator[Sample]:
    if isinstance(source, Collection):
        root, samples = public(source.source.root), source.samples()
    else:
        root, samples = public(source.root), chain.from_iterable(source.scan(source.parts()))
    for sample in samples:
        name = joined_location(root, sample.item.path).removeprefix("./")
        yield sample._replace(item=sample.item._replace(path=name)) if root else sample
