"""Where the commands' results go: data to standard output and files, remarks to standard error."""

import io
import json
import logging
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import RLock
from typing import IO, Any

from tqdm import tqdm

from lbptorch._utils.paths import replacing, writable_file, writable_folder
from lbptorch._utils.remarks import LOGGER

_BYTES_IN_MEMORY = 2**25


@contextmanager
def speaking() -> Iterator[None]:
    """Sends remarks to standard error, and lets any text be printed.

    Files and pipes get UTF-8, whatever the code page. What a terminal cannot show, or is not text, is escaped.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    tqdm.set_lock(RLock())  # its own is a semaphore, which Python reports as leaked after Ctrl-C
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


def check_training_outputs(options: Namespace, columns: Sequence[str]) -> None:
    check_replaceable(options.out, "model", _is_model, options.data)
    check_replaceable(options.predictions, "test predictions", is_table_of(columns), [*options.data, options.out])


def save_training(
    options: Namespace, model: Any, origin: str, columns: Sequence[str], predictions: Iterable[Sequence[object]]
) -> None:
    """Write ``--out`` and ``--predictions``. ``origin`` tells the user what the model has learnt from."""
    from lbptorch.data.tables import write_csv
    from lbptorch.learn.storage import save

    if options.out:
        save(model, options.out)
        say(f"saved {options.out}, {origin}")
    else:
        say("The model is not saved; --out saves it.")
    if options.predictions:
        write_csv(options.predictions, columns, predictions)


def _is_model(path: Path) -> bool:
    from lbptorch._utils.files import read_header

    try:
        return bool(read_header(path, "model", sys.maxsize))
    except ValueError:
        return False


def is_table_of(columns: Sequence[str]) -> Callable[[Path], bool]:
    """Those of earlier releases may lack columns that follow the probability."""
    from lbptorch.data.tables import first_row

    start = list(columns[: columns.index("probability") + 1] if "probability" in columns else columns)
    return lambda path: first_row(path)[: len(start)] == start


def finish(options: Namespace, summary: dict[str, Any], text: str, failures: Sequence[dict[str, str]] = ()) -> int:
    """Print the summary or the text, and give the exit status."""
    _report(failures)
    if options.json or text:
        print(json.dumps(summary, default=list) if options.json else text.rstrip("\n"), flush=True)
    return 1 if failures else 0


def finish_table(
    options: Namespace,
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    failures: Sequence[dict[str, str]],
    **notes: Any,
) -> int:
    """Predictions as CSV, in ``--out`` or printed, or as JSON. There may be millions, so they wait on disk."""
    from lbptorch.data.tables import csv_lines

    def rounded(rows: Iterable[Sequence[Any]], entries: IO[str]) -> Iterator[Sequence[Any]]:
        for number, row in enumerate(rows):
            if options.json:
                entries.write(", " * bool(number) + json.dumps(dict(zip(columns, row, strict=True))))
            yield [round(cell, 4) if isinstance(cell, float) else cell for cell in row]

    with _spool() as table, _spool() as entries:
        for line in csv_lines(chain([columns], rounded(rows, entries))):
            table.write(line)
        table.seek(0)
        entries.seek(0)
        if options.out:
            with replacing(options.out) as file:
                file.writelines(line.encode(errors="surrogateescape") for line in table)
        _report(failures)
        if options.json:
            sys.stdout.write('{"predictions": [')
            shutil.copyfileobj(entries, sys.stdout)
            print("], " + json.dumps({"failures": failures} | notes).removeprefix("{"))
        elif not options.out:
            shutil.copyfileobj(table, sys.stdout)
    sys.stdout.flush()
    return 1 if failures else 0


def refuse(options: Namespace, names: Sequence[str], user: str) -> None:
    """Options that would be ignored."""
    for name in names:
        if (value := getattr(options, name)) is not None and value is not False:
            raise ValueError(f"{user} has no use for --{name.replace('_', '-')}")


def save_figure(figure: Any, folder: Path, name: str) -> None:
    folder = writable_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (re.sub(r"\W+", "-", name.lower()) + ".png")
    figure.savefig(path, dpi=120)
    say(f"saved {path}")


def say(text: str) -> None:
    print(text, file=sys.stderr)


def _report(failures: Sequence[dict[str, str]]) -> None:
    for failure in failures:
        say(f"failed: {failure['path']}: {failure['cause']}")


def _spool() -> IO[str]:
    return SpooledTemporaryFile(_BYTES_IN_MEMORY, "w+", encoding="utf-8", errors="surrogatepass", newline="")
