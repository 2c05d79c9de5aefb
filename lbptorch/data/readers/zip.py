"""Zip files."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from lbptorch.data.locations import opened_anywhere
from lbptorch.data.readers.base import Sample
from lbptorch.data.readers.fields import Fields
from lbptorch.data.readers.members import Member, is_needed, samples_of, tidy_name

SUFFIXES = (".zip",)

_SAYS_UTF_8 = 0x800


def scan(location: str, fields: Fields, with_images: bool) -> Iterator[Sample]:
    with opened_anywhere(location) as file, zipfile.ZipFile(file) as archive:
        yield from samples_of(_members(archive, range(len(archive.infolist())), with_images), fields)


def read(location: str, fields: Fields, positions: Sequence[int], scattered: bool) -> Iterator[Sample]:
    with opened_anywhere(location, scattered) as file, zipfile.ZipFile(file) as archive:
        yield from samples_of(_members(archive, positions, with_images=True), fields)


def _members(archive: zipfile.ZipFile, positions: Iterable[int], with_images: bool) -> Iterator[Member]:
    entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
    for position in positions:
        entry = entries[position]
        if not entry.is_dir() and (name := tidy_name(_name(entry))):
            yield Member(name, position, archive.read(entry) if is_needed(name, entry.file_size, with_images) else b"")


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so."""
    if not entry.flag_bits & _SAYS_UTF_8:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename
