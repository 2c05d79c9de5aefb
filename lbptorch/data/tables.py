"""Text files as people save them: any line ending, separator and header case, blank rows and title rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

from lbptorch._utils.paths import PathLike, write_atomically
from lbptorch.data.columns import header_key
from lbptorch.data.locations import read_bytes

_SEPARATORS, _LONGEST_HEADER = ",;\t|", 2**24
_FORMULA = re.compile(r"[\t\r\n]|\s*(?:[=+@＝＋＠－]|-(?!\d+\Z))")  # noqa: RUF001 (Excel takes the wide signs too)


def read_text(path: PathLike) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(str(path))), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_table(path: PathLike, wanted: Sequence[str]) -> tuple[list[str], list[int], list[list[str]]]:
    """The header, the line number of each filled row below it, and the cells by column.

    The header is the first row that has a cell whose ``header_key`` is ``wanted``, and is no title above a wider one.
    """
    text, headers = read_text(path), []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            header = next((row for row in reader if _has_header(row, wanted)), None)
        except csv.Error:
            continue
        if header is not None:
            headers.append((reader, [cell.strip() for cell in header]))
    if not headers:
        raise ValueError(f"{path} needs a header row with a column named {wanted[0]!r}; or name its path column")
    reader, header = max(headers, key=lambda found: len(found[1]))
    lines: list[int] = []
    rows: list[list[str]] = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not rows and sum(map(bool, header)) == 1 < sum(map(bool, cells)) and _has_header(cells, wanted):
                header = cells
            elif any(cells[len(header) :]):
                raise csv.Error("more cells than the header has; quote text that holds the separator")
            elif any(cells) and (cells[0].lower() != header[0].lower() or _keys(cells) != _keys(header)):
                lines.append(reader.line_num)
                rows.append(cells + [""] * (len(header) - len(cells)))
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}") from error
    return header, lines, [[row[column] for row in rows] for column in range(len(header))]


def read_counted(path: Path, record: str) -> list[tuple[str, ...]]:
    """The groups of ``record`` in each line of a file that begins with their count. A space in it is any separator."""
    pattern = re.compile(record.replace(" ", rf"[\s{_SEPARATORS}]+"))
    lines = [line.replace('"', "").strip(_SEPARATORS + " ") for line in read_text(path).splitlines()]
    start = next((number for number, line in enumerate(lines) if line.isdecimal() and len(line) < 10), None)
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


def first_row(path: Path) -> list[str]:
    """Of a CSV file as it is written here."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            return next(csv.reader([file.readline(_LONGEST_HEADER)]), [])
        except csv.Error:
            return []


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(csv_lines(chain([header], rows)))


def csv_lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    # The writer quotes only the line breaks that its own line ending has, and returns what ``write`` returns.
    writer = csv.writer(SimpleNamespace(write=lambda line: line.removesuffix("\r\n") + "\n"), lineterminator="\r\n")
    for row in rows:
        yield writer.writerow([f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row])


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_atomically(path, csv_text(header, rows).encode(errors="surrogateescape"))


def _keys(row: list[str]) -> list[str]:
    return [header_key(cell) for cell in row]


def _has_header(row: list[str], wanted: Sequence[str]) -> bool:
    return any(key in wanted for key in _keys(row))
