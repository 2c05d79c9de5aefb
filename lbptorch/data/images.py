"""Finding and decoding image files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor

from lbptorch.data.decoding.errors import ImageError as ImageError
from lbptorch.data.decoding.formats import SUFFIXES
from lbptorch.data.decoding.opened import Bands, open_image
from lbptorch.nn.files import PathLike

_LITTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_MOST_NAMED = 10


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", …" if len(names) > _MOST_NAMED else "")


def joined_errors(errors: Sequence[ImageError]) -> ImageError:
    """The first error, naming others too, so that they need not be found one run at a time."""
    first, *others = errors
    names = first_few([error.name for error in others])
    return ImageError(first.name, f"{first.cause}; {len(others)} more cannot be used: {names}") if others else first


def read_image(path: PathLike, bands: Bands = None) -> Tensor:
    """Decode a file, by its content, to (3, H, W) RGB: uint8, or uint16 for more than 8 bits.

    A stored rotation is applied, grey is repeated and what is transparent reads as on white. ``bands="all"``, or a
    list of numbers from 0, gives (C, H, W) as stored instead. A file that is cut off, has more bands or pages than a
    picture, or has more than 2³⁰ pixels raises a ``ValueError`` that names the file and the cause.
    """
    return decode_image(Path(path).read_bytes(), path, bands)


def decode_image(content: bytes, name: object, bands: Bands = None) -> Tensor:
    return open_image(content, name, bands).decode()


def find_images(root: Path) -> list[str]:
    """The image files under ``root``, as sorted relative paths with ``/``. Hidden files and litter are passed over."""
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    return sorted(_walk(root, "", frozenset()))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LITTER_FOLDERS:
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", ancestors | {real})
            elif is_image_name(entry.name):
                yield prefix + entry.name
