"""Where the commands' results go: data to standard output and files, remarks to standard error."""

import io
import json
import logging
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lbptorch._utils.paths import writable_file, writable_folder
from lbptorch._utils.remarks import LOGGER


@contextmanager
def speaking() -> Iterator[None]:
    """Sends remarks to standard error, and lets any text be printed.

    Files and pipes get UTF-8, whatever the code page. What a terminal cannot show, or is not text, is escaped.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    LOGGER.addHandler(handler := logging.StreamHandler())
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)


def check_replaceable(
    path: Path | None, kind: str, is_one: Callable[[Path], bool], others: Sequence[Path | str | None]
) -> None:
    """Before the work, not after it: a slip in ``--out`` must not cost an input file, or the work."""
    if path is None:
        return
    path = writable_file(path)
    if any(other and Path(other).expanduser().resolve() == path.resolve() for other in others):
        raise ValueError(f"{path} is also an input or another output of this command; choose another name")
    if path.exists() and path.stat().st_size and not is_one(path):
        raise ValueError(f"{path} exists and holds no lbptorch {kind}; remove it or choose another name")


def is_model(path: Path) -> bool:
    from lbptorch._utils.files import read_header

    try:
        return bool(read_header(path, "model", sys.maxsize))
    except ValueError:
        return False


def is_table_of(columns: Sequence[str]) -> Callable[[Path], bool]:
    """Those of earlier releases may lack columns that follow the probability."""
    from lbptorch.data.tables import first_row

    start = list(columns[: columns.index("probability") + 1])
    return lambda path: first_row(path)[: len(start)] == start


def finish(options: Namespace, summary: dict[str, Any], text: str, failures: Sequence[dict[str, str]] = ()) -> int:
    """Print the summary or the text, and give the exit status."""
    for failure in failures:
        say(f"failed: {failure['path']}: {failure['cause']}")
    if options.json or text:
        print(json.dumps(summary, default=list) if options.json else text.rstrip("\n"), flush=True)
    return 1 if failures else 0


def save_figure(figure: Any, folder: Path, name: str) -> None:
    folder = writable_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (re.sub(r"\W+", "-", name.lower()) + ".png")
    figure.savefig(path, dpi=120)
    say(f"saved {path}")


def say(text: str) -> None:
    print(text, file=sys.stderr)
