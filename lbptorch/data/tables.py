"""Text files as people save them: any line ending, separator and header case, blank rows and title rows."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lbptorch.nn.files import write_atomically

_SEPARATORS = ",;\t|"
_FORMULA = re.compile(r"[=+@\t\r]|-(?!\d+\Z)")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_columns(path: Path, columns: Mapping[str, Sequence[str]]) -> list[tuple[int, dict[str, str]]]:
    """The line number and the filled cells of each row below the header.

    ``columns`` gives the names that each column may go by. The header is the first row that has the first one.
    """
    text, known = read_text(path), {alias: name for name, aliases in columns.items() for alias in aliases}
    required = next(iter(columns))
    headers = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            header = next((names for row in reader if required in (names := _names(row, known))), None)
        except csv.Error:
            continue
        if header is not None:
            headers.append((len(header), reader, header))
    if not headers:
        raise ValueError(f"{path} needs a header row with a column named {required!r}")
    _, reader, header = max(headers, key=lambda found: found[0])
    for name in columns:
        if header.count(name) > 1:
            raise ValueError(f"{path} has more than one column that could be the {name}; keep one")
    rows = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise csv.Error("more cells than the header has; quote text that holds the separator")
            if any(cells) and _names(row, known) != header:
                rows.append((reader.line_num, {k: cell for k, cell in zip(header, cells, strict=False) if k and cell}))
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}") from error
    return rows


def read_counted(path: Path, record: str) -> list[tuple[str, ...]]:
    """The groups of ``record`` in each line of a file that begins with their count. A space in it is any separator."""
    pattern = re.compile(record.replace(" ", rf"[\s{_SEPARATORS}]+"))
    lines = [line.replace('"', "").strip(_SEPARATORS + " ") for line in read_text(path).splitlines()]
    start = next((number for number, line in enumerate(lines) if line.isdecimal()), None)
    if start is None:
        raise ValueError(f"{path} must begin with the number of its entries")
    records = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        if match := pattern.fullmatch(line):
            records.append(match.groups())
        elif line:
            raise ValueError(f"{path}, line {number}: cannot read {line!r}")
    if len(records) != int(lines[start]):
        raise ValueError(f"{path} announces {lines[start]} entries and has {len(records)}")
    return records


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow([f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row])
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_atomically(path, csv_text(header, rows).encode(errors="surrogateescape"))


def _names(row: list[str], known: dict[str, str]) -> list[str | None]:
    return [known.get(re.sub(r"[\s_-]", "", cell).lower()) for cell in row]
