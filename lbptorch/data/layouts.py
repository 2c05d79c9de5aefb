"""The general layouts of a dataset: a folder per class, and a CSV list."""

import os
import re
import sys
from pathlib import Path

from lbptorch.data.collection import Collection, Item, collect
from lbptorch.data.images import find_images, is_image_name
from lbptorch.data.tables import read_columns

_COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "category"),
    "split": ("split",),
    "group": ("group",),
}
_SPLITS = re.compile(r"(?:(train)(?:ing)?|(test)(?:ing)?|(val)(?:id|idation)?)(?:[ _-]?(?:set|data))?", re.IGNORECASE)


def read_folders(root: Path, files: list[str] | None = None) -> Collection:
    """``root/<class>/…`` or ``root/{train,val,test}/<class>/…``. An image outside a class's folder has no label."""
    paths = find_images(root) if files is None else files
    if not paths:
        raise FileNotFoundError(f"there are no image files in {root}")
    splits = {folder: split_name(folder) for folder in {path.partition("/")[0] for path in paths if "/" in path}}
    # "train" may also be a class, beside "bus" and "car"; then it holds images, not folders.
    holds_classes = any(path.count("/") > 1 and splits[path.partition("/")[0]] == "train" for path in paths)
    is_split = "train" in splits.values() and (holds_classes or None not in splits.values())
    if is_split and (others := sorted(folder for folder, split in splits.items() if split is None)):
        raise ValueError(f"{root} has a training folder, so {others[0]!r} beside it is neither a split nor a class")
    items = []
    for path in paths:
        *folders, _ = path.split("/", 2)
        label = folders[is_split] if len(folders) > is_split else None
        items.append(Item(path, label and sys.intern(label), splits[folders[0]] if is_split and folders else None))
    return collect(root, items, "folders")


def read_list(path: Path) -> Collection:
    """A CSV file with a ``path`` column, relative to the file, and optionally ``label``, ``split`` and ``group``."""
    if is_image_name(path.name):
        raise ValueError(f"{path} is one image; give a folder of images, or a CSV list")
    rows, folder, items = read_columns(path, _COLUMNS), path.parent.resolve(), []
    has_splits = any("split" in cells for _, cells in rows)
    lines: dict[str, int] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        where, label, split = f"{path}, line {line}", cells.get("label"), split_name(cells.get("split", ""))
        if "path" not in cells:
            raise ValueError(f"{where}: the path is empty")
        file = cells["path"].replace("\\", "/").removeprefix("./")
        if (first := lines.setdefault(os.path.normpath(folder / file), line)) != line:
            raise ValueError(f"{where}: {file} is already listed on line {first}")
        if has_splits and split is None:
            raise ValueError(f"{where}: the split must be train, val or test, got {cells.get('split', '')!r}")
        if label is not None and spellings.setdefault(label.casefold(), label) != label:
            raise ValueError(f"{where}: are {label!r} and {spellings[label.casefold()]!r} one class? Spell them alike")
        items.append(Item(file, label, split, cells.get("group")))
    if not items:
        raise ValueError(f"{path} lists no images")
    return collect(path.parent, items, "list")


def split_name(text: str) -> str | None:
    match = _SPLITS.fullmatch(text)
    return None if match is None else "".join(match.groups("")).lower()
