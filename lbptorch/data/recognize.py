"""Opens a dataset whatever its layout."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from lbptorch.data import benchmarks
from lbptorch.data.collection import Collection, Item
from lbptorch.data.images import find_images
from lbptorch.data.layouts import read_folders, read_list
from lbptorch.nn.files import PathLike
from lbptorch.patterns.options import check_choice

_READERS: dict[str, Callable[[Path], Collection]] = {
    "folders": read_folders,
    "list": read_list,
    "outex": benchmarks.read_outex,
    "barktex": benchmarks.read_barktex,
    "wang": benchmarks.read_wang,
    "corel": benchmarks.read_corel,
}
# The first word of a folder's name, so that "BarkTextures" is not cut into BarkTex's crops.
_NAMED = re.compile(
    r"(?i:(?P<barktex>barktex)|(?P<wang>wang|image\.orig)|(?P<corel>corel)|(?P<outex>outex|contrib_tc))(?![a-z])"
)


def open_dataset(path: PathLike, layout: str = "auto") -> Collection:
    """The images at ``path`` with their labels, and their split if they have one.

    ``layout`` is ``"folders"``, ``"list"``, ``"outex"``, ``"barktex"``, ``"wang"`` or ``"corel"``. ``"auto"`` knows a
    list and an Outex suite by their files. It takes the last three, which make labels or crops out of file
    numbers, only from the first word of the folder's name.
    """
    root = Path(path)
    check_choice("layout", layout, ("auto", *_READERS))
    return _READERS[_recognize(root) if layout == "auto" else layout](root)


def given_images(paths: PathLike | Sequence[PathLike]) -> Collection:
    """Image files, the images in folders, and those in CSV lists, in the order given and without labels."""
    paths = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    files: list[str] = []
    for given in paths:
        if not isinstance(given, (str, os.PathLike)):
            raise TypeError(f"expected the path of an image, a folder or a CSV list, got {type(given).__name__}")
        path = Path(given)
        if path.is_dir():
            files += [str(path / name) for name in find_images(path)]
        elif path.suffix.lower() in (".csv", ".tsv"):
            listed = read_list(path)
            files += map(listed.file, listed.items)
        else:
            files.append(str(path))
    if not files:
        raise FileNotFoundError(f"there are no image files in {', '.join(map(str, paths)) or 'an empty list'}")
    return Collection(Path(), [Item(file) for file in files], [])


def _recognize(root: Path) -> str:
    if root.is_file():
        return "list"
    match = _NAMED.match(root.resolve().name)
    named = match.lastgroup if match else None
    if named != "barktex" and benchmarks.is_outex(root):
        return "outex"
    if root.exists():
        return "folders" if named in (None, "outex") else str(named)
    if named is None:
        raise FileNotFoundError(f"there is no file or folder {root}")
    return named  # its reader says where to get the data
