"""Opens a dataset whatever its layout."""

from collections.abc import Callable
from pathlib import Path

from lbptorch.data import benchmarks
from lbptorch.data.collection import Collection
from lbptorch.data.layouts import read_folders, read_list
from lbptorch.nn.storage import PathLike

_READERS: dict[str, Callable[[Path], Collection]] = {
    "folders": read_folders,
    "list": read_list,
    "outex": benchmarks.read_outex,
    "barktex": benchmarks.read_barktex,
    "wang": benchmarks.read_wang,
    "corel": benchmarks.read_corel,
}
_NAME_HINTS = {"barktex": "barktex", "wang": "wang", "image.orig": "wang", "corel": "corel"}


def open_dataset(path: PathLike, layout: str = "auto") -> Collection:
    """The images at ``path`` with their labels, and their split if they have one.

    ``layout`` is ``"folders"``, ``"list"``, ``"outex"``, ``"barktex"``, ``"wang"`` or ``"corel"``. ``"auto"`` knows a
    list and an Outex suite by their files. It takes the last three, which make labels or crops out of file
    numbers, only from the folder's name.
    """
    root = Path(path)
    if layout == "auto":
        layout = _recognize(root)
    if layout not in _READERS:
        raise ValueError(f"unknown layout {layout!r}; choose from auto, {', '.join(_READERS)}")
    return _READERS[layout](root)


def _recognize(root: Path) -> str:
    name = root.resolve().name.lower()
    hinted = next((layout for hint, layout in _NAME_HINTS.items() if name.startswith(hint)), None)
    if root.is_file():
        return "list"
    if hinted != "barktex" and (
        benchmarks.is_outex(root) or (name.startswith(("outex", "contrib_tc")) and not root.exists())
    ):
        return "outex"
    if hinted is None and not root.exists():
        raise FileNotFoundError(f"there is no file or folder {root}")
    return hinted or "folders"
