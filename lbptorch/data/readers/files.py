"""Images that are each a file, on a disk or at a URL."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from lbptorch._utils.paths import is_url
from lbptorch.data.items import Item
from lbptorch.data.locations import joined_location, read_bytes, reading_from, size_and_stamp
from lbptorch.data.readers.base import Reader, Sample

# What a mounted bucket or a network disk gives when its connection drops.
_PASSING = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.ECONNRESET, errno.ECONNABORTED)


class Files(Reader):
    def __init__(self, root: str, stamps: Mapping[str, str | None] | None = None, is_remote: bool = False) -> None:
        """``stamps`` are those that the listing of a URL showed. A request for each would cost as much as its image."""
        self.root, self._stamps, self.is_remote = root, stamps or {}, is_remote or is_url(root)

    def read(self, items: Sequence[Item], scattered: bool = False) -> Iterator[Sample]:
        for item in items:
            location, size, stamp = joined_location(self.root, item.path), 0, self._stamps.get(item.path)
            if "://" not in location:
                try:  # before reading, so that a file which changes meanwhile looks changed next time
                    size, stamp = size_and_stamp(location)
                except (OSError, ValueError):
                    stamp = None  # reading it will report the cause
            yield Sample(item, partial(read_file, location), size, stamp)

    def files(self, items: Sequence[Item]) -> list[str] | None:
        return None if self.is_remote else [joined_location(self.root, item.path) for item in items]


def read_file(location: str) -> bytes:
    try:
        return read_bytes(location)
    except OSError as error:
        if error.errno not in _PASSING:
            raise
        with reading_from(location):
            raise
