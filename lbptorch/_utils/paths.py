"""Where results may be written, and a write that is whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

PathLike = str | os.PathLike[str]

_URL = re.compile(r"[a-z][a-z0-9+.-]+:(/|:[a-z])", re.IGNORECASE)  # a Path keeps only one of the slashes


def is_url(text: str) -> bool:
    return ":" in text and _URL.match(text) is not None


def local_path(path: PathLike) -> Path:
    """The path with ``~`` expanded. A URL is refused, since it would otherwise become a folder of that name."""
    if is_url(Path(path).as_posix()):
        raise ValueError(f"{path} looks like a URL, and only local paths can be used")
    return Path(path).expanduser()


def write_atomically(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Whatever happens, ``path`` holds either all that it held or all that is written within the block."""
    path = writable_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def writable_file(path: PathLike) -> Path:
    """The path, if a file can be written there. A device or a pipe is refused, since a rename would replace it."""
    path = local_path(path)
    writable_folder(path.parent)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}; give a file's name")
    return path


def writable_folder(path: PathLike) -> Path:
    """The path, if files can be written in that folder once it is made. The check leaves nothing behind."""
    path = local_path(path)
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"{nearest} is a file, and this takes a folder there")
    try:
        tempfile.TemporaryFile(prefix=".", dir=nearest).close()
    except OSError as error:
        raise ValueError(f"nothing can be written in {nearest}: {error.strerror}") from error
    return path
