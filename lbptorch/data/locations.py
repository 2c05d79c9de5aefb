"""Local paths and fsspec URLs alike, as strings: joining, listing and opening them."""

import glob
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

from braceexpand import braceexpand

from lbptorch._utils.extras import needing_extra
from lbptorch._utils.paths import PathLike, is_url

_LITTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf", "az": "azure", "abfs": "azure"}
# What file systems call the details that change with a file's content.
_VERSION_KEYS = ("ETag", "etag", "Last-Modified", "LastModified", "last_modified", "generation", "blob_id", "mtime")
_CHAIN = re.compile(r"((?:\w+::)*)(https?://[^?]*|.*?)(\?.*|::[a-z].*|)", re.DOTALL)
_MAGIC = re.compile(r"[*?\[]|\{.*(?:,|\.\.).*\}")
_SILENCE_SECONDS, _BUFFER_BYTES, _RANGE_BYTES, _FETCHED_WHOLE_BYTES = 120, 2**20, 2**18, 2**26


class SourceError(OSError):
    """The source failed, as when a connection drops. That says nothing about any image, so the job is run again."""


class LayoutError(ValueError):
    """The source can be read, but is not laid out as it must be."""


def location_of(given: PathLike) -> str:
    """With ``~`` expanded, ``file://`` taken off, and the slash that a ``Path`` drops from a URL put back."""
    text = os.fspath(given)
    if not is_url(text):
        return str(Path(text).expanduser())
    text = re.sub(r"^([\w+.-]+):/(?!/)", r"\1://", text) if not text.startswith("file:") else text
    return re.sub(r"^file:(//)?", "", text)


def public(location: str) -> str:
    """To be shown and stored: a URL without its password, and without the query that signs it."""
    if not is_url(location):
        return location
    return re.sub(r"(?<=://)[^/@:]*:[^/@]*@|\?.*" if _is_http(location) else r"(?<=://)[^/@:]*:[^/@]*@", "", location)


def origin_of(location: str) -> str:
    """A form of the location that is the same however the place was written."""
    return public(location).rstrip("/") if is_url(location) else str(Path(location).resolve())


def file_name(location: str) -> str:
    return _pieces(location)[1].lower()


def joined_location(root: str, name: str) -> str:
    if "://" in name or not name:
        return name or root
    if not is_url(root):
        return os.path.join(root, name)  # noqa: PTH118 (pathlib interns every name for good)
    before, path, after = _pieces(root)
    return f"{before}{path.removesuffix('/')}/{quote(name) if _is_http(path) else name}{after}"


def split_location(location: str) -> tuple[str, str]:
    """The folder above a file, or above the first part of a pattern that is not plain, and the rest."""
    before, path, after = _pieces(location)
    magic = _MAGIC.search(path, path.find("/", path.find("//") + 2) if is_url(path) else 0)
    start = path.rfind("/", 0, magic.start() if magic and is_pattern(location) else None) + 1
    return before + path[:start] + after, name_below(path[:start], path)


def name_below(root: str, location: str) -> str:
    return unquote(location.removeprefix(root)) if _is_http(root) else location.removeprefix(root)


def is_pattern(location: str) -> bool:
    path = _pieces(location)[1]
    return bool(_MAGIC.search(re.sub(r"^\w+://\[.*?\]", "", path))) and not os.path.exists(location)  # noqa: PTH110


def expanded(root: str, pattern: str) -> list[str]:
    """The names below ``root`` that a pattern stands for. Those that braces spell out are not looked for."""
    names: list[str] = []
    for one in braceexpand(pattern, escape=False):
        if not glob.has_magic(one):
            names.append(one)
        elif not is_url(root):
            names += sorted(glob.glob(one, root_dir=root or None, recursive=True))  # noqa: PTH207
        else:
            from fsspec.utils import glob_translate

            depth = None if "**" in one else one.count("/")
            names += filter(re.compile(glob_translate(one)).match, find_files(root, lambda _: True, depth))
    return list(dict.fromkeys(names))


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER_FOLDERS


def find_files(root: str, is_wanted: Callable[[str], bool], depth: int | None = None) -> dict[str, str | None]:
    """Sorted relative paths with ``/``, each with its stamp if a listing shows it. Litter is passed over."""
    if is_url(root):
        with reading_from(root):
            return dict(sorted(_walk_url(root, "", is_wanted, depth)))
    if not Path(root).is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    return dict.fromkeys(sorted(_walk(Path(root), "", is_wanted, frozenset())))


def size_and_stamp(location: str) -> tuple[int, str | None]:
    """The stamp changes whenever the content may have."""
    if not is_url(location):
        status = os.stat(location)  # noqa: PTH116 (pathlib is several times slower)
        return status.st_size, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    system, path = _file_system(location)
    details = system.info(path)
    return details.get("size") or 0, _stamp(details) or (str(details["size"]) if details.get("size") else None)


def read_bytes(location: str) -> bytes:
    """A file that is not there raises ``FileNotFoundError``; any other failure of a URL, :class:`SourceError`."""
    if not is_url(location):
        with open(location, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is several times slower)
            return file.read()
    with reading_from(location):
        system, path = _file_system(location)
        try:
            return system.cat_file(path)
        except FileNotFoundError:
            pass
    raise FileNotFoundError(2, "No such file", public(location))


@contextmanager
def opened_in_order(location: str, skips_most: bool = False) -> Iterator[io.BufferedReader]:
    """Open a file to read it from start to end. Over HTTP that is one request, which any server can answer."""
    if not is_url(location):
        with open(location, "rb", buffering=-1 if skips_most else _BUFFER_BYTES) as file:  # noqa: PTH123
            yield file  # type: ignore[misc]
        return
    system, path = _file_system(location)
    with system.open(path, "rb", **({"block_size": 0, "size": -1} if _is_http(location) else {})) as file:
        yield io.BufferedReader(_Forward(file), _BUFFER_BYTES)


def opened_anywhere(location: str, scattered: bool = False) -> IO[bytes]:
    """Open a file that can ``seek``. A small remote one is fetched whole, unless only ``scattered`` bits are wanted."""
    if not is_url(location):
        return open(location, "rb")  # noqa: PTH123
    system, path = _file_system(location)
    if not scattered and (system.size(path) or 0) <= _FETCHED_WHOLE_BYTES:
        return io.BytesIO(system.cat_file(path))
    return system.open(path, "rb", block_size=_RANGE_BYTES if scattered else None)


@contextmanager
def reading_from(location: str) -> Iterator[None]:
    """Turn the errors of file systems and archive libraries, which all differ, into a :class:`SourceError`."""
    try:
        yield
    except (SourceError, LayoutError, ImportError):
        raise
    except Exception as error:
        cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
        is_missing = isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404
        detail = "it is not there" if is_missing else str(cause).replace(location, "it") or type(cause).__name__
        raise SourceError(f"{public(location)} could not be read whole ({detail}); try again once it can") from error


class _Forward(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._file.read(len(buffer))
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


def _is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def _pieces(location: str) -> tuple[str, ...]:
    """Caches that are chained in front, the URL that has the path, and its query or the archive that it lies in."""
    match = _CHAIN.fullmatch(location) if is_url(location) else None
    if match is None:
        return "", location, ""
    before, path, after = match.groups()
    return (before, path + after, "") if after.startswith("?") and not _is_http(path) else (before, path, after)


def _file_system(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    if _is_http(url):
        from aiohttp import ClientTimeout

        # aiohttp's own limit is on a whole request, which a large shard would pass.
        return url_to_fs(url, timeout=ClientTimeout(None, sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS))
    with needing_extra(_EXTRAS.get(_pieces(url)[1].partition(":")[0]), public(url)):
        return url_to_fs(url)


def _stamp(details: Mapping[str, Any]) -> str | None:
    versions = [details[key] for key in _VERSION_KEYS if details.get(key)] or [details.get("created")]
    return " ".join(map(str, (details.get("size"), *versions))) if versions[0] else None


def _walk(folder: Path, prefix: str, is_wanted: Callable[[str], bool], ancestors: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", is_wanted, ancestors | {real})
            elif is_wanted(entry.name):
                yield prefix + entry.name


def _walk_url(
    url: str, prefix: str, is_wanted: Callable[[str], bool], depth: int | None
) -> Iterator[tuple[str, str | None]]:
    """fsspec's own walk leaves out a folder whose listing fails, and its images would count as deleted."""
    system, path = _file_system(url)
    above = path.partition("?")[0].rstrip("/") if _is_http(url) else path.rstrip("/")
    system.invalidate_cache(path)
    for entry in system.ls(f"{above}/" if _is_http(url) else path, detail=True):
        name = entry["name"].removeprefix(above).strip("/")
        if not name or "/" in name or is_litter(name := unquote(name) if _is_http(url) else name):
            continue
        if entry["type"] != "directory":
            yield from [(prefix + name, _stamp(entry))] if is_wanted(name) else ()
        elif depth != 0:
            yield from _walk_url(joined_location(url, name), f"{prefix}{name}/", is_wanted, depth and depth - 1)
