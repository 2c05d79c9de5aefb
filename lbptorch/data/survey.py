"""Tells from a source's images what their headers do not say: how many of 16 bits are in use."""

import random
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from lbptorch.data.collection import Collection
from lbptorch.data.decoding.opened import open_image
from lbptorch.data.locations import SourceError
from lbptorch.data.readers.base import Sample, Stream
from lbptorch.learn.reading import Bands, Reading, guess_range

_NEVER_IN_DOUBT = (".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".heic", ".avif", ".ras")
_FILES_FOR_A_GLANCE, _MOST_FILES, _MOST_BYTES = 32, 1000, 2**30


def surveyed(reading: Reading, source: Collection | Stream) -> Reading:
    """With the numbers of ``"all"`` bands, and with a range for the values if none is given and they need one.

    Where the data has test images, they have no say in how values are scaled.
    """
    if isinstance(source, Collection):
        source = source.subset([row for row, item in enumerate(source.items) if item.split != "test"]) or source
    reading = with_band_numbers(reading, source)
    return guess_range(reading, images_in_doubt(source, reading.bands)) if reading.can_guess else reading


def with_band_numbers(reading: Reading, source: Collection | Stream) -> Reading:
    """``"all"`` means the bands of the first image that opens."""
    if reading.bands != "all":
        return reading
    for sample in islice(source.head(), _MOST_FILES) if isinstance(source, Stream) else source.samples():
        try:
            content = sample.load()
            count = len(content) if isinstance(content, Tensor) else open_image(content, sample.item.path, "all").bands
        except SourceError:
            raise
        except (OSError, ValueError):
            continue
        return reading.but(bands=range(count), band_count=count)
    return reading


def images_in_doubt(source: Collection | Stream, bands: Bands) -> Iterator[Tensor]:
    """From a fixed sample, or from the start of a stream. It ends early if the first images are all plain."""
    size, has_found = 0, False
    for number, sample in enumerate(_candidates(source)):
        if size > _MOST_BYTES or (number == _FILES_FOR_A_GLANCE and not has_found):
            return
        if isinstance(source, Stream) and sample.item.split == "test":
            continue
        try:
            image = _if_in_doubt(sample, bands)
        except SourceError:
            raise
        except (OSError, ValueError):  # describing it will report the cause
            continue
        size += sample.size
        if image is not None:
            has_found = True
            yield image


def _candidates(source: Collection | Stream) -> Iterator[Sample]:
    if isinstance(source, Stream):
        return islice(source.head(), _MOST_FILES)
    items = [item for item in source.items if not item.path.lower().endswith(_NEVER_IN_DOUBT)]
    chosen = random.Random(0).sample(items, min(len(items), _MOST_FILES))
    are_files = all(item.position is None for item in chosen)  # or jumping about would be slow
    return source.source.read(chosen if are_files else items[:_MOST_FILES])


def _if_in_doubt(sample: Sample, bands: Bands) -> Tensor | None:
    if isinstance(content := sample.load(), Tensor):
        return content if content.dtype == torch.uint16 else None
    opened = open_image(content, sample.item.path, bands)
    image = None if opened.is_8_bit else opened.decode()
    return image if image is not None and image.dtype != torch.uint8 and not opened.declares_depth else None
