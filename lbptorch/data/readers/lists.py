"""A CSV list of images."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from lbptorch._utils.checks import check_choice
from lbptorch._utils.paths import is_url
from lbptorch._utils.remarks import first_few
from lbptorch.data.collection import Collection, collect
from lbptorch.data.columns import (
    NO_GROUP,
    NO_LABEL,
    PURPOSES,
    choose_columns,
    path_headers,
    point_out_columns,
    splits_in,
)
from lbptorch.data.copies import joined
from lbptorch.data.images import find_images, is_image_name
from lbptorch.data.items import Item
from lbptorch.data.labels import name_key, tidied
from lbptorch.data.locations import origin_of, public, split_location
from lbptorch.data.readers.files import Files
from lbptorch.data.split_names import split_among_words
from lbptorch.data.tables import read_table


def read_list(location: str, named: Mapping[str, str] | None = None) -> Collection:
    """Paths relative to the list, and optionally labels, splits and groups. ``named`` gives their columns' headers."""
    path, folder = public(location), split_location(location)[0]
    if is_image_name(path):
        raise ValueError(f"{path} is one image; give a folder of images, or a CSV list")
    for purpose in (named := named or {}):
        check_choice("purpose of a column", purpose, PURPOSES)
    header, lines, cells = read_table(location, path_headers(named))
    if not lines:
        raise ValueError(f"{path} lists no images")
    try:
        chosen = choose_columns(header, cells, named)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    used = {purpose: [header[column] for column in columns] for purpose, columns in chosen.items()}
    columns = point_out_columns(path, header, used)

    files, labels, given = (cells[chosen[p][0]] if chosen[p] else [""] * len(lines) for p in ("path", "label", "split"))
    splits = splits_in((used["split"] or [""])[0], given)
    groups = _groups([cells[column] for column in chosen["group"]] or [[""] * len(lines)])
    items = [
        Item(file.replace("\\", "/").removeprefix("./"), None if label in NO_LABEL else label, split, group)
        for file, label, split, group in zip(files, labels, splits, groups, strict=True)
    ]
    if not is_url(location) and not any("://" in item.path for item in items):
        items = _located(Path(location), items)
    _check_rows(path, origin_of(folder), lines, items, given)
    if is_url(location):
        return replace(collect(public(folder), items, "list"), columns=columns, reader=Files(folder))
    return replace(collect(Path(folder), items, "list"), columns=columns)


def _groups(columns: list[list[str]]) -> list[str | None]:
    """Rows that any of the columns links, as a patient's or a lesion's do, are one group."""
    names = [[None if cell in NO_GROUP else cell for cell in cells] for cells in columns]
    if len(names) == 1:
        return names[0]
    numbers, first = joined(*([name and name_key(name) for name in own] for own in names)), dict[int, str]()
    return [
        first.setdefault(number, " ".join(name or "-" for name in row)) if any(row) else None
        for number, *row in zip(numbers, *names, strict=True)
    ]


def _check_rows(path: str, folder: str, lines: list[int], items: list[Item], given_splits: list[str]) -> None:
    has_splits = any(given_splits)
    first_lines: dict[str, int] = {}
    cases: dict[str, str] = {}
    for line, item, split in zip(lines, items, given_splits, strict=True):
        where = f"{path}, line {line}"
        if not item.path:
            raise ValueError(f"{where}: the path is empty")
        if (first := first_lines.setdefault(os.path.normpath(Path(folder, item.path)), line)) != line:
            raise ValueError(f"{where}: {item.path} is already listed on line {first}")
        if has_splits and item.split is None:
            raise ValueError(f"{where}: the split must be train, val or test, got {split!r}")
        if item.label and tidied(other := cases.setdefault(name_key(item.label), item.label)) != tidied(item.label):
            raise ValueError(f"{where}: are {item.label!r} and {other!r} one class? Spell them alike")


def _located(path: Path, items: list[Item]) -> list[Item]:
    """Public lists often give only an image's name, without its folder or its suffix."""
    if any(os.path.isfile(os.path.join(path.parent, item.path)) for item in items):  # noqa: PTH113, PTH118 (faster)
        return items
    known = defaultdict(list)
    for file in find_images(path.parent):
        name = file.rpartition("/")[2]
        for key in {name, name.rpartition(".")[0], file.rpartition(".")[0]}:
            known[key].append(file)
    return [item._replace(path=_the_file(path, item, known.get(item.path, [item.path]))) for item in items]


def _the_file(path: Path, item: Item, candidates: list[str]) -> str:
    """Among files of one name, that in the folder of the row's class or split. A list's name can give the split."""
    split = item.split or split_among_words(path.stem)[0]
    for fits in (lambda folder: folder == item.label, lambda folder: split and split_among_words(folder)[0] == split):
        if len(candidates) > 1:
            candidates = [file for file in candidates if any(map(fits, file.split("/")[:-1]))] or candidates
    if len(candidates) > 1:
        raise ValueError(f"{path}: {item.path!r} could be any of {first_few(candidates)}; list its whole path")
    return candidates[0]
