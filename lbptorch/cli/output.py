"""Where the commands' results go: data to standard output and files, remarks to standard error."""

import io
import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lbptorch.nn.files import check_file_or_absent

# What an earlier run left near the start of its file.
_MARKS = {"model": rb'{"lbptorch":"{\"format\": \"model\"', "predictions": b"path,label,probability"}


def accept_any_text() -> None:
    """Files and pipes get UTF-8, whatever the code page. What a terminal cannot show, or is not text, is escaped."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def check_replaceable(path: Path | None, kind: str) -> None:
    """Before the work, not after it: a slip in ``--out`` must not cost an input file."""
    if path is None or not path.exists():
        return
    check_file_or_absent(path)
    with path.open("rb") as file:
        start = file.read(200)
    if start and _MARKS[kind] not in start:
        raise ValueError(f"{path} exists and holds no lbptorch {kind}; remove it or choose another name")


def finish(options: Namespace, summary: dict[str, Any], text: str, failures: Sequence[dict[str, str]] = ()) -> int:
    """Print the summary or the text, and give the exit status."""
    for failure in failures:
        say(f"failed: {failure['path']}: {failure['cause']}")
    if options.json or text:
        print(json.dumps(summary, default=list) if options.json else text.rstrip("\n"))
    return 1 if failures else 0


def save_figure(figure: Any, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (re.sub(r"\W+", "-", name.lower()) + ".png")
    figure.savefig(path, dpi=120)
    say(f"saved {path}")


def say(text: str) -> None:
    print(text, file=sys.stderr)
