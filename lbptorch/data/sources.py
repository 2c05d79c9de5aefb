"""What an extraction reads: image files, or the samples of a torch Dataset."""

import os
import threading
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lbptorch.data.collection import Collection, Item
from lbptorch.data.images import Pending


class Record(NamedTuple):
    """What a shard remembers about a row, to tell whether its image has changed."""

    path: str
    label: str | None
    split: str | None
    group: str | None
    stamp: str | None  # size and times of the file: if it is the same, the file need not be read
    checksum: int | None = None  # of the content: if it is the same, the image need not be described
    content: str | None = None  # a digest of the pixels, which shows the copies


Loaded = tuple[Record, Pending]


class FileSource:
    def __init__(self, collection: Collection) -> None:
        self.collection, self.items, self.file = collection, collection.items, collection.file
        self.root, self.classes = str(collection.root.resolve()), collection.classes

    def record(self, item: Item) -> Record:
        try:
            status = os.stat(self.collection.file(item))  # noqa: PTH116 (pathlib is several times slower)
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except OSError:
            stamp = None  # reading it will report the cause
        return Record(item.name, item.label, item.split, item.group, stamp)

    def load(self, item: Item) -> Loaded:
        record = self.record(item)  # before reading, so that a file which changes meanwhile looks changed next time
        with open(self.collection.file(item), "rb", buffering=0) as file:  # noqa: PTH123
            content = file.read()
        return record._replace(checksum=zlib.crc32(content)), self.collection.pending(item, content)


class DatasetSource:
    """Samples are images or (image, label, …). Nothing tells whether one has changed, so each is loaded every time."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        if not hasattr(dataset, "__len__"):
            raise TypeError(f"extract takes a path, or a Dataset with a length, got {type(dataset).__name__}")
        self.dataset, self.items = dataset, [Item(str(index)) for index in range(len(dataset))]
        self.root = ""
        self.classes: Sequence[str] = [str(name) for name in getattr(dataset, "classes", ())]
        self._lock = threading.Lock()  # a Dataset need not be safe to use from several threads

    def file(self, item: Item) -> None:
        return None

    def record(self, item: Item) -> Record:
        return Record(item.path, None, None, None, None)

    def load(self, item: Item) -> Loaded:
        try:
            with self._lock:
                sample = self.dataset[int(item.path)]
        except Exception as error:  # each Dataset fails in its own way, and one sample must not end the run
            raise ValueError(f"{type(error).__name__}: {error}") from error
        image, *rest = sample if isinstance(sample, (tuple, list)) else (sample,)
        if not isinstance(image, Tensor):
            from torchvision.transforms.v2.functional import to_image

            image = to_image(image).as_subclass(Tensor)
        content = image.detach().cpu().contiguous().view(torch.uint8).numpy()
        checksum = zlib.crc32(content.data, zlib.crc32(f"{image.shape}{image.dtype}".encode()))
        record = Record(item.path, self._label(*rest[:1]), None, None, None, checksum)
        return record, Pending(lambda: image, image.numel(), reads_as_in_version_1=True)

    def _label(self, label: Any = None) -> str | None:
        value = label.tolist() if hasattr(label, "tolist") else label
        if isinstance(value, int) and 0 <= value < len(self.classes):
            return self.classes[value]
        return None if value is None else str(value)


Source = FileSource | DatasetSource
