"""Tar files, plain or compressed, which WebDataset's shards are.

``tarfile`` takes a missing or damaged header for the end of the archive, so a cut-off shard would look whole, and it
spends longer on a sample's headers than decoding a small image takes. So usual headers are read here.
"""

import bz2
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import IO, Any

from lbptorch.data.locations import LayoutError, opened_anywhere, opened_in_order, public
from lbptorch.data.readers.base import Sample
from lbptorch.data.readers.fields import Fields
from lbptorch.data.readers.members import Member, is_needed, samples_of, tidy_name

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")

_BLOCK, _END, _PIECE = tarfile.BLOCKSIZE, bytes(tarfile.BLOCKSIZE), 2**20
_MOST_PADDING = 2**17 + 2 * _BLOCK  # tar pads to 10 KB unless it is told otherwise
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
_LINKS = (tarfile.LNKTYPE, tarfile.SYMTYPE)
_WITHOUT_CONTENT = (*_LINKS, tarfile.DIRTYPE)
_EXTENSIONS = (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_PAX_FIELD = re.compile(rb"(?:^|\n)\d+ (path|size)=([^\n]*)")


def scan(location: str, fields: Fields, with_images: bool) -> Iterator[Sample]:
    with _opened(location, scattered=False, skips_most=not with_images) as file:
        yield from samples_of(_members(file, 0, with_images), fields)


def read(location: str, fields: Fields, positions: Sequence[int], scattered: bool) -> Iterator[Sample]:
    with _opened(location, scattered, skips_most=True) as file:
        for position in positions:
            _skip(file, position - file.tell())
            yield from samples_of(islice(_members(file, position, with_images=True), 1), fields)


@contextmanager
def _opened(location: str, scattered: bool, skips_most: bool) -> Iterator[IO[bytes]]:
    if scattered:
        with opened_anywhere(location, scattered) as plain:
            if plain.read(3) in _COMPRESSIONS:
                raise LayoutError(
                    f"{public(location)} is compressed, and too large to hold in memory, so it cannot be read a batch "
                    "at a time; pack it without compression, or extract it into a feature store"
                )
            yield plain
    else:
        with (
            opened_in_order(location, skips_most) as file,
            _COMPRESSIONS.get(file.peek(3)[:3], nullcontext)(file) as plain,
        ):
            yield plain


def _members(file: IO[bytes], position: int, with_images: bool) -> Iterator[Member]:
    """A member's position is that of its first header in the uncompressed archive."""
    start, extended, zeros = position, dict[bytes, bytes](), 0
    while len(header := file.read(_BLOCK)) == _BLOCK:
        position += _BLOCK
        if header == _END:  # but another archive may have been joined on
            start, zeros = position, zeros + _BLOCK
            if zeros > _MOST_PADDING:
                raise EOFError("much of it is zeros, as in a download that did not finish")
            continue
        zeros = 0
        raw_name, size, kind = _parsed(header)
        if kind in _EXTENSIONS:
            text = _exactly(file, size + -size % _BLOCK)
            position += len(text)
            if kind == tarfile.XHDTYPE and (b"path=" in text or b"size=" in text):
                extended.update(_PAX_FIELD.findall(text))
            elif kind == tarfile.GNUTYPE_LONGNAME:
                extended[b"path"] = text.rstrip(b"\0")
            continue
        size = 0 if kind in _WITHOUT_CONTENT else int(extended.get(b"size", size))
        name = tidy_name(extended.get(b"path", raw_name).decode("utf-8", "surrogateescape"))
        is_file, padded, content = kind in tarfile.REGULAR_TYPES, size + -size % _BLOCK, b""
        if name and is_file and is_needed(name, size, with_images):
            content = _exactly(file, size)
            file.read(padded - size)
        else:
            _skip(file, padded)
        if name and (is_file or kind in _LINKS):
            yield Member(name, start, content if is_file else None)
        start = position = position + padded
        extended = {}
    if not zeros:
        raise EOFError("it is cut off")


def _parsed(header: bytes) -> tuple[bytes, int, bytes]:
    """The name, size and type. Adler's checksum holds the sum of the bytes, and is far faster than ``sum``."""
    total = zlib.adler32(header[156:], zlib.adler32(header[:148], 8 * ord(" "))) & 0xFFFF
    if header[148:156] != b"%06o\0 " % total or header[124] > ord("7") or header[345]:
        unusual = tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
        return unusual.name.encode("utf-8", "surrogateescape"), unusual.size, unusual.type
    return header[:100].partition(b"\0")[0], int(header[124:136].strip(b"\0 ") or b"0", 8), header[156:157]


def _exactly(file: IO[bytes], size: int) -> bytes:
    if len(content := file.read(size)) < size:
        raise EOFError("it is cut off")
    return content


def _skip(file: IO[bytes], size: int) -> None:
    if not isinstance(file, (gzip.GzipFile, bz2.BZ2File, lzma.LZMAFile)) and file.seekable():
        file.seek(size, 1)
    else:
        for start in range(0, size, _PIECE):
            _exactly(file, min(size - start, _PIECE))
