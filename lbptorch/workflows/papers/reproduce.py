"""Finds the papers' image sets in a folder, and reproduces what was published on each."""

from collections.abc import Iterator
from pathlib import Path

from lbptorch._utils.paths import PathLike
from lbptorch.data.readers.benchmarks import SOURCES
from lbptorch.data.recognize import open_dataset
from lbptorch.workflows.papers.palai import reproduce_fusion
from lbptorch.workflows.papers.porebski import reproduce_selection
from lbptorch.workflows.papers.report import Report

# How a set's folder name begins, its layout, and what is done with it.
_SETS = {
    "Outex": (("outex_tc_00013",), "outex", reproduce_selection),
    "VisTex": (("contrib_tc_00006", "vistex"), "outex", reproduce_selection),
    "BarkTex": (("barktex", "newbarktex"), "barktex", reproduce_selection),
    "Wang-1K": (("wang", "image.orig"), "wang", reproduce_fusion),
    "Corel": (("corel",), "corel", reproduce_fusion),
}


def reproduce(folder: PathLike, progress: bool = False) -> Iterator[Report]:
    """The tables and curves for each set that ``folder`` holds, or is."""
    root = Path(folder).resolve()
    places = [place for place in sorted(root.iterdir()) if place.is_dir()] if root.is_dir() else []
    found = _recognized(places) or _recognized([root] if root.is_dir() else [])
    if not found:
        expected = "Outex_TC_00013, Contrib_TC_00006, BarkTex, wang1k or corel…"
        sources = "; ".join(f"{name} from {address}" for name, address in SOURCES.items())
        raise FileNotFoundError(f"{folder} has no folder named {expected}. Get {sources}")
    for name, place in found:
        _, layout, run = _SETS[name]
        yield from run(name, open_dataset(place, layout), progress)


def _recognized(places: list[Path]) -> list[tuple[str, Path]]:
    return [
        (name, place)
        for name, (beginnings, _, _) in _SETS.items()
        for place in places
        if place.name.lower().replace("-", "_").startswith(beginnings)
    ]
