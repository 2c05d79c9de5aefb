"""Leaves out the files and folders that match a pattern."""

import re
from collections.abc import Callable, Sequence
from fnmatch import translate

from lbptorch._utils.remarks import remark

Patterns = str | Sequence[str]

_MASK = re.compile(r"([ _.-](?:mask|gt|seg|segmentation|label)s?)\.\w+$|(?:^|/)(masks?)/", re.IGNORECASE)


def as_patterns(exclude: Patterns) -> list[str]:
    return [exclude] if isinstance(exclude, str) else list(exclude)


def excluder(exclude: Patterns) -> Callable[[str], bool]:
    """A pattern may match a whole name or a run of names anywhere in a path, in any case."""
    anywhere = [translate("*/" + pattern.replace("\\", "/").strip("/") + "/*") for pattern in as_patterns(exclude)]
    matches = re.compile("|".join(anywhere), re.IGNORECASE).match
    return lambda path: bool(anywhere and matches(f"/{path}/"))


def kept_rows(paths: Sequence[str], exclude: Patterns) -> list[int]:
    if not (patterns := as_patterns(exclude)):
        return list(range(len(paths)))
    is_excluded = excluder(patterns)
    rows = [row for row, path in enumerate(paths) if not is_excluded(path)]
    if paths and not rows:
        raise ValueError(f"excluding {', '.join(patterns)} leaves none of the {len(paths)} images")
    remark(f"excluded {len(paths) - len(rows)} of {len(paths)} images, which match {', '.join(patterns)}")
    return rows


def point_out_masks(paths: Sequence[str]) -> None:
    if len(masks := [match for path in paths if (match := _MASK.search(path))]) not in (0, len(paths)):
        pattern = masks[0][2] or f"*{masks[0][1]}.*"
        remark(f"{len(masks)} images look like masks, such as {masks[0].string}; --exclude {pattern!r} leaves them out")
