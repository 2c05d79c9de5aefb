"""Where the commands' results go: data to standard output and files, remarks to standard error."""

import io
import json
import logging
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lbptorch._utils.paths import writable_file, writable_folder
from lbptorch._utils.remarks import LOGGER

# What an earlier run left near the start of its file.
_MARKS = {
    "model": rb'{"lbptorch":"{\"format\": \"model\"',
    "predictions": b"path,label,probability",
    "test predictions": b"path,label,predicted,probability",
}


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


def check_replaceable(path: Path | None, kind: str, others: Sequence[Path | None]) -> None:
    """Before the work, not after it: a slip in ``--out`` must not cost an input file, or the work."""
    if path is None:
        return
    path = writable_file(path)
    if any(other and other.expanduser().resolve() == path.resolve() for other in others):
        raise ValueError(f"{path} is also an input or another output of this command; choose another name")
    if not path.exists():
        return
    with path.open("rb") as file:
        start = file.read(200)
    if start and _MARKS[kind] not in start:
        raise ValueError(f"{path} exists and holds no lbptorch {kind}; remove it or choose another name")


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
