"""A folder per class, with the folders of a split above or below them."""

import sys
from collections import defaultdict
from collections.abc import Collection as Names
from collections.abc import Mapping, Sequence
from pathlib import Path

from lbptorch.data.collection import UNLABELLED, Collection, collect
from lbptorch.data.items import Item
from lbptorch.data.split_names import split_among_words, split_name

Folders = tuple[str, ...]  # from the root down to an image
Places = dict[Folders, tuple[str | None, str | None]]  # the label and the split of the images there

_NO_CLASS = ("images", "imgs", "img", "data", "unknown")


def read_folders(root: Path | str, paths: list[str]) -> Collection:
    """``<class>/…``, ``<split>/<class>/…`` or ``<class>/<split>/…``. An image outside a class's folder has no label."""
    if not paths:
        raise FileNotFoundError(f"there are no image files in {root}")
    parents = {parent: tuple(map(sys.intern, parent.split("/"))) if parent else () for parent in map(_parent, paths)}
    places = _places(root, set(parents.values()))
    return collect(root, [Item(path, *places[parents[_parent(path)]]) for path in paths], "folders")


def archive_places(root: str, names: Names[str]) -> dict[str, tuple[str | None, str | None]]:
    """The label and split of each folder in some archives. Most are packed with a folder around their classes."""
    steps = {name: tuple(name.split("/")) if name else () for name in sorted(names)}
    while len({folders[0] for folders in steps.values() if folders}) == 1 and max(map(len, steps.values())) > 1:
        steps = {name: folders[1:] for name, folders in steps.items()}
    places = _places(root, set(steps.values()))
    return {name: places[folders] for name, folders in steps.items()}


def folder_in_archive(item: Item) -> str:
    return _parent(item.path[len(item.shard) + 1 :] if item.shard else item.path)


def placed_item(item: Item, places: Mapping[str, Sequence[str | None]]) -> Item:
    label, split = places[folder_in_archive(item)]
    return item._replace(label=label, split=split or item.split)


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _places(root: object, tree: set[Folders]) -> Places:
    tops = {folders[0] for folders in tree if folders}
    if splits := _splits_above_classes(root, tree, tops):
        return _by_split(tree, splits)
    inner = {folders: _split_below_class(folders) for folders in tree}
    with_a_side = {folders[0] for folders in tree if len(folders) > 1 and split_name(folders[1]) in ("train", "test")}
    if not _has_both_sides({split for split, _ in inner.values()}) and len(with_a_side) < 2:
        _check_no_side_is_a_class(root, tree, tops)
        return {folders: (folders[0] if folders else None, None) for folders in tree}
    if len(tops) == 1 and () not in tree:  # an archive that was unpacked into a folder of its own
        (top,) = tops
        return {(top, *folders): place for folders, place in _places(f"{root}/{top}", {f[1:] for f in tree}).items()}
    _check_classes_are_on_top(root, inner)
    return {folders: (folders[0] if folders else None, split) for folders, (split, _) in inner.items()}


def _splits_above_classes(root: object, tree: set[Folders], tops: set[str]) -> dict[str, str]:
    """The split of each top folder. But "train" may be a class beside "bus", and "train station" beside "test tube"."""
    named = {top: split_among_words(top) for top in tops}
    splits = {top: split for top, (split, _) in named.items() if split is not None}
    training = [top for top, split in splits.items() if split == "train"]
    holds_folders = any(len(folders) > 1 and folders[0] in training for folders in tree)
    are_alike = any(
        _has_both_sides({split for split, words in named.values() if words == named[top][1]}) for top in training
    )
    is_plain = any(split_name(top) for top in training)
    if not ((holds_folders and (is_plain or are_alike or len(tops) == 1)) or (splits.keys() == tops and are_alike)):
        return {}
    # Beside "train" and "test", "train_masks" holds no more training images.
    usual = min((named[top][1] for top in training), key=len)
    if others := sorted(top for top in tops if top not in splits or named[top][1] != usual):
        raise ValueError(
            f"{root} has a training folder, so {others[0]!r} beside it is neither a split nor a class; "
            "move it, or exclude it"
        )
    return splits


def _by_split(tree: set[Folders], splits: dict[str, str]) -> Places:
    places: Places = {(): (None, None)}
    for top, split in splits.items():
        own, depth = [folders for folders in tree if folders[:1] == (top,)], 1
        while _only_wraps({folders[depth] if len(folders) > depth else "" for folders in own}, split):
            depth += 1
        for folders in own:
            places[folders] = folders[depth] if len(folders) > depth and split != UNLABELLED else None, split
    return places


def _only_wraps(names: set[str], split: str) -> bool:
    """Whether a split holds just one folder, which is no class, as in ``seg_train/seg_train`` or ``test/unknown``."""
    return len(names) == 1 and (
        min(names).lower() in _NO_CLASS or split_among_words(min(names))[0] in (split, UNLABELLED)
    )


def _split_below_class(folders: Folders) -> tuple[str | None, Folders]:
    """The first split that is named below the top folder, and the folders below that."""
    for depth, name in enumerate(folders[1:], 2):
        if (split := split_among_words(name)[0]) is not None:
            return split, folders[depth:]
    return None, ()


def _has_both_sides(splits: Names[str | None]) -> bool:
    return "train" in splits and ("test" in splits or "val" in splits)


def _check_no_side_is_a_class(root: object, tree: set[Folders], tops: set[str]) -> None:
    for top in sorted(filter(split_name, tops)):
        elsewhere = {name for folders in tree if folders[:1] != (top,) for name in folders[:2]}
        if any(folders[:1] == (top,) and folders[1:] and folders[1] in elsewhere for folders in tree):
            raise ValueError(
                f"{top!r} in {root} holds classes, but no folder beside it is named as the training images; "
                "put those in a folder 'train', or exclude it"
            )


def _check_classes_are_on_top(root: object, inner: dict[Folders, tuple[str | None, Folders]]) -> None:
    below: defaultdict[str | None, set[Folders]] = defaultdict(set)
    for folders, (split, rest) in sorted(inner.items()):
        if split is None and folders:
            raise ValueError(
                f"the classes in {root} have training and test folders, and {'/'.join(folders)!r} is in neither; "
                "move its images, or exclude them"
            )
        below[split].add(rest[:1])
    shared = below["train"] & (below["test"] | below["val"])
    if names := sorted(name for folders in shared for name in folders if name.lower() not in _NO_CLASS):
        raise ValueError(
            f"are the classes in {root} its top folders, or those like {names[0]!r} below its training and test "
            "folders? Give one of the top folders, or a CSV list"
        )
