"""Finding and decoding image files."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from lbptorch._utils.paths import PathLike, local_path
from lbptorch._utils.remarks import first_few
from lbptorch.data.decoding.errors import ImageError as ImageError
from lbptorch.data.decoding.formats import SUFFIXES
from lbptorch.data.decoding.opened import Opened, open_image
from lbptorch.learn.reading import Bands, Reading

_LITTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_AS_STORED = Reading(depth=None)
_WORKING_VALUES = 4  # scaling a value of more than 8 bits takes the memory of this many plain ones


class Pending(NamedTuple):
    """An image that is yet to be decoded."""

    decode: Callable[[], Tensor]
    values: int  # a measure of the memory that it will take
    reads_as_in_version_1: bool = False  # whether a row for it in such a store is still right


def joined_errors(errors: Sequence[ImageError]) -> ImageError:
    """The first error, naming others too, so that they need not be found one run at a time."""
    first, *others = errors
    names = first_few([error.name for error in others])
    return ImageError(first.name, f"{first.cause}; {len(others)} more cannot be used: {names}") if others else first


def read_image(path: PathLike, bands: Bands = None, value_range: Sequence[float] | None = None) -> Tensor:
    """Decode a file, by its content, to (3, H, W) RGB: uint8, or uint16 for more than 8 bits.

    A stored rotation is applied, grey is repeated and what is transparent reads as on white. A file that is cut off,
    has more bands or pages than a picture, or has more than 2³⁰ pixels raises a ``ValueError`` that names the cause.

    Args:
        bands: ``"all"``, or a list of numbers from 0, gives those as (C, H, W), with the stored dtype and values.
        value_range: the values of black and white in a 16-bit, signed or float file, which are then stretched over
            uint16. Floats need one unless they lie in [0, 1].
    """
    opened = open_image(local_path(path).read_bytes(), path, bands)
    if value_range is not None:
        return _levels(opened, Reading(value_range=value_range, depth=None), path)
    return _levels(opened, _AS_STORED, path) if bands is None else opened.decode()


def pending_image(path: str, reading: Reading, content: bytes | None = None) -> Pending:
    """``content`` is that of the file, if it has been read."""
    if content is None:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is several times slower)
            content = file.read()
    opened = open_image(content, path, "all" if reading.band_count else reading.bands)
    if reading.band_count not in (None, opened.bands):
        raise ImageError(path, f"it has {opened.bands} bands, and the other images have {reading.band_count}")
    is_plain = opened.is_8_bit and reading.depth != 16
    values = max(opened.values, opened.page_values) * (1 if is_plain else _WORKING_VALUES)
    is_as_before = opened.reads_as_opencv and is_plain
    return Pending(lambda: reading.as_picture(_levels(opened, reading, path)), values, is_as_before)


def _levels(opened: Opened, reading: Reading, name: object) -> Tensor:
    stored = opened.decode()
    try:
        return reading.forward(stored, opened.declares_depth)
    except ValueError as error:
        raise ImageError(name, str(error)) from None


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
