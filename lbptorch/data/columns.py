"""Which column of a list holds what."""

import re
from collections.abc import Mapping, Sequence

from lbptorch._utils.remarks import remark
from lbptorch.data.copies import joined
from lbptorch.data.split_names import split_among_words, split_name

# For each purpose, the headers that it goes by, from the surest to the least sure.
_HEADERS = {
    "path": (
        "path file filename filepath image imagepath",
        "paths filepaths imagepaths imgpath files filenames imagefile imagefilename relativepath fname",
        "imagename imgname images img",
        "imageid imgid fileid imageindex isicid idcode",
        "id",
    ),
    "label": (
        "label class category cls",
        "labels classname labelname categoryname classes target",
        "classid labelid categoryid",
        "dx diagnosis",
    ),
    "split": ("split",),
    "group": (
        "group groupid groups groupname patient patientid subject subjectid participant participantid personid "
        "caseid slideid specimenid lesionid studyid videoid sceneid sourceid",
    ),
}
PURPOSES = tuple(_HEADERS)
NO_LABEL = ("", "nan", "NaN", "N/A", "#N/A", "<NA>", "NULL")  # as pandas, spreadsheets and databases export it
NO_GROUP = (*NO_LABEL, "NA", "None", "null", "unknown")

_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}


def header_key(header: str) -> str:
    return re.sub(r"[\s_.-]", "", header).casefold()


def path_headers(named: Mapping[str, str]) -> list[str]:
    return [header_key(named["path"])] if "path" in named else " ".join(_HEADERS["path"]).split()


def choose_columns(
    header: Sequence[str], cells: Sequence[Sequence[str]], named: Mapping[str, str]
) -> dict[str, list[int]]:
    """The column, if any, for each purpose, and all that name a group.

    ``cells`` are by column, and an empty name in ``named`` means no column.
    """
    keys, chosen = [header_key(name) for name in header], {purpose: list[int]() for purpose in PURPOSES}
    for purpose, name in named.items():
        if name and keys.count(header_key(name)) != 1:
            raise ValueError(f"has no single column {name!r}; its columns are {', '.join(map(repr, header))}")
        chosen[purpose] = [keys.index(header_key(name))] if name else []
    for purpose in [purpose for purpose in PURPOSES if purpose not in named]:
        free = [column for column in range(len(keys)) if not any(column in taken for taken in chosen.values())]
        ranks = [[column for column in free if keys[column] in rank.split()] for rank in _HEADERS[purpose]]
        if purpose == "split":  # whatever else it is called, its cells show it
            ranks.append([column for column in free if _holds_a_split(header[column], cells[column])])
        candidates = next(filter(None, ranks), [])
        chosen[purpose] = (
            candidates if purpose == "group" or not candidates else [_the_one(purpose, candidates, header, cells)]
        )
    return chosen


def point_out_columns(source: object, header: Sequence[str], chosen: Mapping[str, list[str]]) -> dict[str, object]:
    """Says, and gives, the headers that are ``"used"`` for each purpose, and those that are ``"unused"``."""
    used = {purpose: names for purpose, names in chosen.items() if names}
    unused = [name for name in header if name and not any(name in names for names in used.values())]
    purposes = ", ".join(f"{' and '.join(map(repr, names))} as the {purpose}" for purpose, names in used.items())
    said = [f"used {purposes}"] * bool(used) + [f"did not use {', '.join(map(repr, unused))}"] * bool(unused)
    remark(f"{source}: {'; '.join(said)}")
    return {"used": used, "unused": unused}


def splits_in(header: str, cells: Sequence[str]) -> list[str | None]:
    """The split of each cell, which names it or, under a header such as ``is_valid``, says yes or no."""
    (flagged, words), values = split_among_words(header), set(cells)
    is_flag = flagged is not None and (words == ("is",) or (not words and flagged != "val"))
    if is_flag and {value.lower() for value in values} <= _TRUTHS.keys():
        sides = {True: flagged, False: "test" if flagged == "train" else "train"}
        return [sides[_TRUTHS[cell.lower()]] for cell in cells]
    if header_key(header) == "partition" and values == _NUMBERED_SPLITS.keys():  # as CelebA has it
        return [_NUMBERED_SPLITS[cell] for cell in cells]
    names = {value: split_among_words(value)[0] for value in values}
    return [names[cell] for cell in cells]


def _holds_a_split(header: str, cells: Sequence[str]) -> bool:
    """If some cells say just train or test, the others must say which they are."""
    values = list(set(cells))
    splits = set(splits_in(header, values))
    return "train" in splits and (None not in splits or len(set(map(split_name, values)) - {None}) > 1)


def _the_one(purpose: str, candidates: list[int], header: Sequence[str], cells: Sequence[Sequence[str]]) -> int:
    """Labels may come both as numbers and as names, and then the names are taken."""
    says_the_same = purpose == "label" and len({tuple(joined(cells[column])) for column in candidates}) == 1
    if len(candidates) > 1 and not says_the_same:
        names = " and ".join(repr(header[column]) for column in candidates)
        raise ValueError(
            f"has more than one column for the {purpose}, {names}; name one with --{purpose}-column or columns="
        )
    return min(candidates, key=lambda column: all(cell.isdecimal() for cell in cells[column]))
