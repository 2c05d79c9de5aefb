"""Opens a dataset whatever its layout."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import translate
from functools import partial
from pathlib import Path

from lbptorch._utils.checks import check_choice
from lbptorch._utils.paths import PathLike, local_path
from lbptorch._utils.remarks import remark
from lbptorch.data import benchmarks
from lbptorch.data.collection import Collection
from lbptorch.data.folders import read_folders
from lbptorch.data.images import find_images
from lbptorch.data.lists import read_list
from lbptorch.data.survey import surveyed
from lbptorch.learn.reading import Bands, Reading

Patterns = str | Sequence[str]

_BENCHMARKS = {"barktex": benchmarks.read_barktex, "wang": benchmarks.read_wang, "corel": benchmarks.read_corel}
# The first word of a folder's name, so that "BarkTextures" is not cut into BarkTex's crops.
_NAMED = re.compile(
    r"(?i:(?P<barktex>barktex)|(?P<wang>wang|image\.orig)|(?P<corel>corel)|(?P<outex>outex|contrib_tc))(?![a-z])"
)
_MASK = re.compile(r"([ _.-](?:mask|gt|seg|segmentation|label)s?)\.\w+$|(?:^|/)(masks?)/", re.IGNORECASE)


def open_dataset(
    path: PathLike,
    layout: str = "auto",
    *,
    exclude: Patterns = (),
    columns: Mapping[str, str] | None = None,
    bands: Bands = None,
    value_range: Sequence[float] | None = None,
    depth: int | None = 8,
    problem: str | int = "000",
) -> Collection:
    """The images at ``path`` with their labels, and their split if they have one.

    Args:
        layout: ``"folders"``, ``"list"``, ``"outex"``, ``"barktex"``, ``"wang"`` or ``"corel"``. ``"auto"`` knows a
            list and an Outex suite by their files. It takes the last three, which make labels or crops out of file
            numbers, only from the first word of the folder's name.
        exclude: patterns such as ``"*_mask.png"`` or ``"masks"``, for the files and folders to leave out.
        columns: the headers of a list's ``"path"``, ``"label"``, ``"split"`` or ``"group"``; ``""`` for none.
        bands: and the next two, as for :class:`Reading`.
        problem: of an Outex suite.
    """
    root, reading = local_path(path), Reading(bands, value_range, depth)
    check_choice("layout", layout, ("auto", "folders", "list", "outex", *_BENCHMARKS))
    layout = _recognize(root) if layout == "auto" else layout
    if columns and layout != "list":
        raise ValueError(f"columns can be named only in a list, and {root} has the layout {layout!r}")
    if layout == "folders":
        paths = find_images(root)
        found = read_folders(root, [paths[row] for row in kept_rows(paths, exclude)])
    else:
        readers = {"list": partial(read_list, named=columns), "outex": partial(benchmarks.read_outex, problem=problem)}
        found = (readers | _BENCHMARKS)[layout](root)
        if exclude:
            found = found.subset(kept_rows([item.path for item in found.items], exclude)).without_empty_classes()
    _point_out_masks([item.path for item in found.items])
    # Where the data has test images, they have no say in how values are scaled.
    files = [found.file(item) for item in found.items if item.split != "test"]
    return replace(found, reading=surveyed(reading, files or [found.file(item) for item in found.items]))


def kept_rows(paths: Sequence[str], exclude: Patterns) -> list[int]:
    """A pattern may match a whole name or a run of names anywhere in a path, in any case."""
    patterns = [exclude] if isinstance(exclude, str) else exclude
    if not patterns:
        return list(range(len(paths)))
    anywhere = (translate("*/" + pattern.replace("\\", "/").strip("/") + "/*") for pattern in patterns)
    matches = re.compile("|".join(anywhere), re.IGNORECASE).match
    rows = [row for row, path in enumerate(paths) if not matches(f"/{path}/")]
    if paths and not rows:
        raise ValueError(f"excluding {', '.join(patterns)} leaves none of the {len(paths)} images")
    remark(f"excluded {len(paths) - len(rows)} of {len(paths)} images")
    return rows


def _point_out_masks(paths: list[str]) -> None:
    if len(masks := [match for path in paths if (match := _MASK.search(path))]) not in (0, len(paths)):
        pattern = masks[0][2] or f"*{masks[0][1]}.*"
        remark(f"{len(masks)} images look like masks, such as {masks[0].string}; --exclude {pattern!r} leaves them out")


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
