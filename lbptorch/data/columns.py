"""Which column of a list holds what."""

import re
from collections.abc import Mapping, Sequence

from lbptorch.data.copies import joined
from lbptorch.data.split_names import split_name

# For each purpose, the headers that it goes by, from the surest to the least sure.
_HEADERS = {
    "path": (
        "path file filename filepath image imagepath",
        "paths filepaths imagepaths imgpath files filenames imagefile imagefilename relativepath fname",
        "imagename imgname images img",
        "imageid imgid fileid",
        "id",
    ),
    "label": (
        "label class category",
        "labels classname labelname categoryname classes target",
        "classid labelid categoryid",
    ),
    "split": ("split",),
    "group": (
        "group",
        "groupid groups groupname",
        "patient patientid subjectid participantid",
        "caseid slideid specimenid lesionid studyid videoid sceneid sourceid",
    ),
}
PURPOSES = tuple(_HEADERS)

_FLAGS = {"isvalid": "val", "isval": "val", "istest": "test", "istrain": "train", "istrainingimage": "train"}
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def header_key(header: str) -> str:
    return re.sub(r"[\s_.-]", "", header).casefold()


def path_headers(named: Mapping[str, str]) -> list[str]:
    return [header_key(named["path"])] if "path" in named else " ".join(_HEADERS["path"]).split()


def choose_columns(header: Sequence[str], cells: Sequence[Sequence[str]], named: Mapping[str, str]) -> dict[str, int]:
    """The column for each purpose that has one. ``cells`` are by column, and an empty name in ``named`` means none."""
    keys, chosen = [header_key(name) for name in header], dict[str, int]()
    for purpose, name in named.items():
        if name and keys.count(header_key(name)) != 1:
            raise ValueError(f"has no single column {name!r}; its columns are {', '.join(map(repr, header))}")
        chosen |= {purpose: keys.index(header_key(name))} if name else {}
    for purpose in [purpose for purpose in PURPOSES if purpose not in named]:
        free = [column for column in range(len(keys)) if column not in chosen.values()]
        ranks = [[column for column in free if keys[column] in rank.split()] for rank in _HEADERS[purpose]]
        if purpose == "split":  # whatever else it is called, its cells show it
            ranks.append([column for column in free if _holds_a_split(keys[column], cells[column])])
        if candidates := next(filter(None, ranks), None):
            chosen[purpose] = _the_one(purpose, candidates, header, cells)
    return chosen


def splits_in(header: str, cells: Sequence[str]) -> list[str | None]:
    """The split of each cell, which names it or, under a header such as ``is_valid``, says yes or no."""
    if (flagged := _FLAGS.get(header_key(header))) is None:
        names = {cell: split_name(cell) for cell in set(cells)}
        return [names[cell] for cell in cells]
    sides = {True: flagged, False: "test" if flagged == "train" else "train", None: None}
    return [sides[_TRUTHS.get(cell.lower())] for cell in cells]


def _holds_a_split(header: str, cells: Sequence[str]) -> bool:
    splits = set(splits_in(header, list(set(cells))))
    return "train" in splits and ("test" in splits or "val" in splits or None not in splits)


def _the_one(purpose: str, candidates: list[int], header: Sequence[str], cells: Sequence[Sequence[str]]) -> int:
    """Labels may come both as numbers and as names, and then the names are taken."""
    says_the_same = purpose == "label" and len({tuple(joined(cells[column])) for column in candidates}) == 1
    if len(candidates) > 1 and not says_the_same:
        names = " and ".join(repr(header[column]) for column in candidates)
        raise ValueError(
            f"has more than one column for the {purpose}, {names}; name one with --{purpose}-column or columns="
        )
    return min(candidates, key=lambda column: all(cell.isdecimal() for cell in cells[column]))
