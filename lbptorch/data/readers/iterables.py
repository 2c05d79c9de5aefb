"""Samples that come one after the other, from a generator or an ``IterableDataset``."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lbptorch.data.excluding import Patterns
from lbptorch.data.readers.base import Part, Sample, Stream
from lbptorch.data.readers.datasets import classes_of, fields_of
from lbptorch.data.readers.values import as_sample
from lbptorch.learn.resizing import steps_in


class IterableStream(Stream):
    """A source that may allow only one pass. Whatever it raises ends the job, since the rest of it is unknown."""

    layout = "iterable"

    def __init__(self, values: Iterable[Any], exclude: Patterns, columns: Mapping[str, str] | None) -> None:
        super().__init__(exclude)
        self._values, self._fields = values, fields_of(values, columns)
        self.classes, self.resizing = classes_of(values), steps_in(values)

    def parts(self) -> list[Part]:
        return [Part(None)]

    def bytes_to_hold(self) -> int:
        return 0

    def _scan(self, parts: Sequence[Part], with_images: bool) -> Iterator[Iterator[Sample]]:
        for _ in parts:
            yield (as_sample(one, n, None, self._fields, self.classes) for n, one in enumerate(self._values))
