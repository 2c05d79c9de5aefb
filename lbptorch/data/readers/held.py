"""A stream as a collection: gone through once to learn its items, and held in memory if it is small enough."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lbptorch._utils.paths import is_url
from lbptorch.data.collection import Collection, collect
from lbptorch.data.items import Item
from lbptorch.data.locations import public
from lbptorch.data.readers.base import Reader, Sample, Stream
from lbptorch.data.readers.folders import archive_places, folder_in_archive, placed_item
from lbptorch.data.readers.iterables import IterableStream

# Of the machine's memory. Each of its processes may hold as much.
_SHARE_FOR_SHARDS, _SHARE_FOR_AN_ITERABLE = 1 / 16, 1 / 2


class Held(Reader):
    def __init__(self, stream: Stream, samples: Sequence[Sample]) -> None:
        self.root, self.resizing = stream.root, stream.resizing
        self._samples = {(sample.item.shard, sample.item.position): sample for sample in samples}

    def read(self, items: Sequence[Item], scattered: bool = False) -> Iterator[Sample]:
        return (self._samples[item.shard, item.position]._replace(item=item) for item in items)


def collected(stream: Stream) -> Collection:
    must_hold, size = isinstance(stream, IterableStream), stream.bytes_to_hold()
    room = memory_bytes() * (_SHARE_FOR_AN_ITERABLE if must_hold else _SHARE_FOR_SHARDS)
    holds, items, samples = size is not None and size <= room, [], []
    for of_part in stream.scan(stream.parts(), with_images=holds):
        for sample in of_part:
            items.append(sample.item)
            if not holds:
                continue
            samples.append(sample)
            if (room := room - sample.size) < 0:
                if must_hold:
                    raise ValueError("the iterable would fill half of the memory; extract it into a feature store")
                holds, samples = False, []
    name = public(stream.root) or f"the {stream.layout}"
    if not items:
        raise ValueError(f"there are no images in {name}")
    if stream.labels_by_folder and all(item.label is None for item in items):
        places = archive_places(name, set(map(folder_in_archive, items)))
        items = [placed_item(item, places) for item in items]
    root = Path(name) if stream.root and not is_url(name) else name
    return replace(
        collect(root, items, stream.layout, stream.classes), reader=Held(stream, samples) if holds else stream
    )


def memory_bytes() -> int:
    import psutil

    return psutil.virtual_memory().total
