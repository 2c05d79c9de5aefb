"""Anything with a length whose samples are taken by number: a torch or Hugging Face Dataset, a list, an array."""

import multiprocessing
import os
import sys
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

from lbptorch.data.collection import Collection
from lbptorch.data.excluding import Patterns
from lbptorch.data.items import Item
from lbptorch.data.readers.base import Part, Sample, Stream, refusal
from lbptorch.data.readers.fields import Fields
from lbptorch.data.readers.values import as_sample, cause_of
from lbptorch.learn.resizing import steps_in

PART_ROWS = 1024

_SAMPLES_PER_MESSAGE = 8
_IN_MEMORY = (TensorDataset, list, tuple, np.ndarray, Tensor)


class DatasetStream(Stream):
    """Nothing tells whether a sample has changed, so each is loaded every time, by ``workers`` processes."""

    layout = "dataset"

    def __init__(
        self, dataset: Any, exclude: Patterns, columns: Mapping[str, str] | None, workers: int | None = None
    ) -> None:
        super().__init__(exclude)
        if not len(dataset):
            raise ValueError("there are no images in the Dataset")
        self._dataset, self._fields, self._workers = dataset, fields_of(dataset, columns), workers
        self.classes, self.resizing = classes_of(dataset), steps_in(dataset)

    def parts(self) -> list[Part]:
        rows = range(len(self._dataset))
        return [Part(None, rows[start : start + PART_ROWS]) for start in rows[::PART_ROWS]]

    def read(self, items: Sequence[Item], scattered: bool = False) -> Iterator[Sample]:
        rows = [item.position or 0 for item in items]
        samples = map(self._sample, rows) if scattered else self._loaded(rows)
        return (sample._replace(item=item) for item, sample in zip(items, samples, strict=True))

    def files(self, items: Sequence[Item]) -> list[str] | None:
        places = [_innermost(self._dataset, item.position or 0) for item in items]
        return (
            [os.fspath(own.samples[row][0]) for own, row in places]
            if all(_is_folder(own) for own, _ in places)
            else None
        )

    def __getitem__(self, row: int) -> Sample | None:
        """In a worker. A failure is left to the main process, which has the error at hand and may have a GPU."""
        self._fields.is_quiet = row != 0  # or each worker would say which fields it uses
        try:
            sample = self._parsed(row)
            if isinstance(sample.content, Tensor):  # which would otherwise take a file in shared memory
                return sample._replace(content=sample.content.numpy())  # type: ignore[arg-type]
        except Exception:
            return None
        return None if callable(sample.content) else sample

    def _scan(self, parts: Sequence[Part], with_images: bool) -> Iterator[Iterator[Sample]]:
        samples = self._loaded([row for part in parts for row in part.rows])
        # The last part is all that is left, so that the workers end with it.
        return (samples if part is parts[-1] else islice(samples, len(part.rows)) for part in parts)

    def _loaded(self, rows: Sequence[int]) -> Iterator[Sample]:
        """The workers start at once: a process is best forked before there are decoding threads."""
        workers = min(self._worker_count(), len(rows))
        if not workers:
            return map(self._sample, rows)
        loader: Any = DataLoader(
            self,  # type: ignore[arg-type]
            max(min(_SAMPLES_PER_MESSAGE, len(rows) // workers), 1),
            sampler=rows,
            num_workers=workers,
            collate_fn=list,
            multiprocessing_context="fork" if sys.platform == "linux" else None,
            generator=torch.Generator(),
        )
        batches = iter(loader)
        samples = (self._received(*pair) for pair in zip(rows, chain.from_iterable(batches), strict=True))
        # Collected in a cycle, as after an error, its queues would be closed before it has stopped its workers.
        weakref.finalize(samples, batches.__del__)
        return samples

    def _worker_count(self) -> int:
        """Without ``fork``, workers would need a Dataset that pickles and a program that can be imported."""
        if self._workers is not None:
            return self._workers
        can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
        is_worth_it = torch.get_num_threads() > 1 and type(_innermost(self._dataset, 0)[0]) not in _IN_MEMORY
        return torch.get_num_threads() if can_fork and is_worth_it else 0

    def _received(self, row: int, sample: Sample | None) -> Sample:
        if sample is None:
            return self._sample(row)
        is_array = isinstance(sample.content, np.ndarray)
        return sample._replace(content=torch.from_numpy(sample.content)) if is_array else sample

    def _sample(self, row: int) -> Sample:
        try:
            return self._parsed(row)
        except Exception as error:  # each Dataset fails in its own way, and one sample must not end the run
            name = _name(*_innermost(self._dataset, row))
            return Sample(Item(name or str(row), position=row), refusal(cause_of(error)))

    def _parsed(self, row: int) -> Sample:
        own, own_row = _innermost(self._dataset, row)
        classes = getattr(own, "classes", None) if isinstance(self._dataset, ConcatDataset) else None
        return as_sample(self._dataset[row], row, _name(own, own_row), self._fields, classes or self.classes)


def as_files(dataset: Any) -> Collection | None:
    """An ``ImageFolder`` that only opens its files, or a subset of one, is those files."""
    own = dataset
    while type(own) is Subset:
        own = own.dataset
    if (
        not _is_folder(own)
        or type(own).__name__ != "ImageFolder"
        or not type(own).__module__.startswith("torchvision.")
    ):
        return None
    if own.transform or own.target_transform or own.loader is not sys.modules[type(own).__module__].default_loader:
        return None
    rows = (_innermost(dataset, row)[1] for row in range(len(dataset)))
    items = [Item(str(_name(own, row)), own.classes[own.samples[row][1]]) for row in rows]
    return Collection(Path(own.root), items, own.classes, "folders").without_empty_classes()


def classes_of(dataset: Any) -> list[str]:
    if hasattr(dataset, "classes"):
        return [str(name) for name in dataset.classes or ()]
    if isinstance(dataset, (Subset, ConcatDataset)):
        inner = [dataset.dataset] if isinstance(dataset, Subset) else dataset.datasets
        return list(dict.fromkeys(name for one in inner for name in classes_of(one)))
    named = _class_names(dataset)
    return list(next(iter(named.values()))) if len(named) == 1 else []


def fields_of(dataset: Any, columns: Mapping[str, str] | None) -> Fields:
    fields = Fields("the Dataset", columns)
    fields.class_names = _class_names(dataset) or dict.fromkeys(("label", "labels", "target"), classes_of(dataset))
    return fields


def _class_names(dataset: Any) -> dict[str, list[str]]:
    """Of the ``ClassLabel`` columns of a Hugging Face Dataset."""
    features = getattr(dataset.dataset if isinstance(dataset, Subset) else dataset, "features", None)
    kinds = features.items() if isinstance(features, Mapping) else ()
    return {name: kind.names for name, kind in kinds if getattr(kind, "names", None)}


def _innermost(dataset: Any, row: int) -> tuple[Any, int]:
    if isinstance(dataset, Subset):
        return _innermost(dataset.dataset, int(dataset.indices[row]))
    if isinstance(dataset, ConcatDataset):
        number = bisect_right(dataset.cumulative_sizes, row)
        return _innermost(dataset.datasets[number], row - (dataset.cumulative_sizes[number - 1] if number else 0))
    return dataset, row


def _is_folder(dataset: Any) -> bool:
    """Like torchvision's ``DatasetFolder``, which is slow to import."""
    return all(hasattr(dataset, name) for name in ("root", "samples", "class_to_idx", "loader"))


def _name(dataset: Any, row: int) -> str | None:
    if isinstance(dataset, Collection):
        return dataset.items[row].name
    return Path(os.path.relpath(dataset.samples[row][0], dataset.root)).as_posix() if _is_folder(dataset) else None
