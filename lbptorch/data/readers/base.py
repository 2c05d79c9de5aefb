"""The protocol of all sources.

A :class:`Reader` gives the samples of items that are known. A :class:`Stream` is a reader whose items show only as it
is read: it comes in parts, each of which one process scans from start to end.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import tee
from typing import NamedTuple

from PIL.Image import Image
from torch import Tensor

from lbptorch.data.excluding import Patterns, as_patterns, excluder
from lbptorch.data.items import Item
from lbptorch.learn.resizing import Step

Content = bytes | Tensor | Image  # the bytes of a file, (C, H, W) values, or a picture that Pillow has decoded


class Sample(NamedTuple):
    item: Item
    content: Content | Callable[[], Content]  # a function is called on a decoding thread, and raises for a bad image
    size: int = 0  # of the content, in bytes
    stamp: str | None = None  # if it is as before, so is the content

    def load(self) -> Content:
        return self.content() if callable(self.content) else self.content


class Part(NamedTuple):
    name: str | None  # of a shard, relative to the root
    rows: range = range(0)  # of a Dataset


class Reader:
    root = ""  # a path or a URL, unless the images come from a program
    resizing: Sequence[Step] = ()  # that the images have been through
    is_remote = False  # whether loading a sample mostly waits

    def read(self, items: Sequence[Item], scattered: bool = False) -> Iterator[Sample]:
        """In the order given, which is one pass if that is the order of their shards and positions.

        They are ``scattered`` if they are one batch of many, for which no pass should be made.
        """
        raise NotImplementedError

    def files(self, items: Sequence[Item]) -> list[str] | None:
        """The local file of each, if all have one."""
        return None


class Stream(Reader):
    layout: str
    labels_by_folder = False  # whether images that come without labels are labelled as a folder tree is

    def __init__(self, exclude: Patterns) -> None:
        self.exclude = as_patterns(exclude)
        self.classes: list[str] = []  # in the order that the source gives them, once that is known
        self._begun: dict[Part, Iterator[Sample]] = {}

    def parts(self) -> list[Part]:
        raise NotImplementedError

    def stamps(self, parts: Sequence[Part]) -> list[str | None]:
        """Without reading them: for each, something that changes whenever its samples may have."""
        return [None] * len(parts)

    def bytes_to_hold(self) -> int | None:
        """About how much memory all samples would take, or None if holding them is no use."""
        return None

    def first_part(self) -> Part:
        """The part whose images decide how values are scaled."""
        return self.parts()[0]

    def head(self) -> Iterator[Sample]:
        """The samples of the first part. Those that are looked at are kept for :meth:`scan`, not read again."""
        part = self.first_part()
        ahead, self._begun[part] = tee(next(self.scan([part])))
        return ahead

    def scan(self, parts: Sequence[Part], with_images: bool = True) -> Iterator[Iterator[Sample]]:
        """The samples of each part in turn. Each part must be read to its end before the next."""
        begun = {part: self._begun.pop(part) for part in parts if part in self._begun}
        others = self._scan([part for part in parts if part not in begun], with_images)
        return (begun.pop(part) if part in begun else self._kept(next(others)) for part in parts)

    def _scan(self, parts: Sequence[Part], with_images: bool) -> Iterator[Iterator[Sample]]:
        raise NotImplementedError

    def _kept(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        """A name that comes again in a part gets its position, since these are two images."""
        is_excluded, seen = excluder(self.exclude), set[int]()
        for sample in samples:
            if is_excluded(path := sample.item.path):
                continue
            if hash(path) in seen:
                sample = sample._replace(item=sample.item._replace(path=f"{path}#{sample.item.position}"))
            seen.add(hash(path))
            yield sample


def refusal(cause: str) -> Callable[[], Content]:
    """The content of a sample that has no image."""

    def refuse() -> Content:
        raise ValueError(cause)

    return refuse
