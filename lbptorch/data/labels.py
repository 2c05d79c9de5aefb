"""One spelling for each class, however it was typed or exported."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from lbptorch._utils.remarks import first_few, remark

_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)(?:[.,]0+)?")


def tidied(name: str) -> str:
    """Without what nobody can see or would mean: the Unicode form, spare spaces, and the zeros of ``01`` or ``1.0``."""
    visible = "".join(sign for sign in unicodedata.normalize("NFC", name) if sign not in "\u200b\ufeff")
    spaced = " ".join(visible.split())
    return "".join(number.groups()) if (number := _WHOLE_NUMBER.fullmatch(spaced)) else spaced


def name_key(name: str) -> str:
    """Equal for two spellings of one name. Single letters keep their case, as the classes of an alphabet need."""
    tidy = tidied(name)
    return tidy if len(tidy) == 1 else tidy.casefold()


def spellings(labels: Iterable[str | None]) -> dict[str | None, str | None]:
    """For each label that has a better spelling among the others, that spelling: a tidy one, or else the commonest."""
    counts = Counter(label for label in labels if label is not None)
    best: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (label != tidied(label), -counts[label], label)):
        best.setdefault(name_key(label), label)
    changed = {label: best[name_key(label)] for label in sorted(counts) if label != best[name_key(label)]}
    if changed:
        remark(f"taken as one class: {first_few([f'{old!a} and {new!a}' for old, new in changed.items()])}")
    return dict(changed.items())
