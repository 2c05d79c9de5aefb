"""Writes a feature store as one table, a shard at a time."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lbptorch._utils.extras import needing_extra
from lbptorch._utils.paths import PathLike, replacing, writable_file
from lbptorch.data.feature_table import column_names, without_padding
from lbptorch.data.tables import csv_lines, first_row, write_csv
from lbptorch.store.features import FeatureStore, open_store

_NAMING = ("path", "label")
_ROW_GROUP_BYTES = 2**27  # a table this wide has a large footer for each row group


class _Rows(NamedTuple):
    names: list[tuple[str, str | None]]
    values: NDArray[Any]


def export(store: PathLike | FeatureStore, out: PathLike) -> list[Path]:
    """Write a feature store as one table, for tools that do not know lbptorch.

    Each image is a row with its ``path``, its ``label`` and a column for each bin, named like ``"hsv H,H bin 3"``. The
    zeros that pad narrower histograms are left out. Memory does not grow with the store.

    Args:
        store: A :class:`FeatureStore`, or the path of its folder.
        out: The file to write, whose suffix gives the format: ``.parquet`` (which needs the extra ``parquet``),
            ``.csv`` or ``.npy``. The last holds the (rows, columns) values alone, so ``NAME.rows.csv`` and
            ``NAME.columns.csv`` are written beside it. A file that exists is replaced only if it is an earlier export.

    Returns:
        The files that were written.

    Example:
        >>> import numpy as np
        >>> import lbptorch
        >>> _ = lbptorch.extract("photos", "store", lbptorch.LBPHistogram("gray"))
        >>> [file.name for file in lbptorch.export("store", "table.npy")]
        ['table.npy', 'table.rows.csv', 'table.columns.csv']
        >>> np.load("table.npy").shape
        (27, 256)
    """
    path = writable_file(out)
    if (suffix := path.suffix.lower()) not in _FORMATS:
        raise ValueError(f"the suffix of {path} gives the format, and must be one of {', '.join(_FORMATS)}")
    store, (write, is_an_export) = open_store(store), _FORMATS[suffix]
    files = [path, *(_beside(path) if suffix == ".npy" else ())]
    if taken := [file for file in files if file.exists() and file.stat().st_size]:
        is_ours = False
        with suppress(OSError, ValueError):
            is_ours = is_an_export(path)
        if not is_ours:
            raise ValueError(f"{taken[0]} exists and holds no lbptorch export; remove it or choose another name")
    with replacing(path) as file:
        write(file, store, path)
    return files


def _rows(store: FeatureStore) -> Iterator[_Rows]:
    for items, features in store.labelled_shards():
        values = without_padding(features.float() if features.is_floating_point() else features, store.descriptor)
        yield _Rows([(item.name, item.label) for item in items], values.numpy())


def _write_parquet(file: BinaryIO, store: FeatureStore, _: Path) -> None:
    with needing_extra("parquet", "writing Parquet"):
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

    def text(cell: str | None) -> bytes | None:
        return None if cell is None else cell.encode(errors="backslashreplace")  # a file's name need not be UTF-8

    names, writer = [*_NAMING, *column_names(store.descriptor)], None
    for group in _row_groups(store):
        naming = zip(*(one for rows in group for one in rows.names), strict=True)
        by_column = np.empty((len(names) - len(_NAMING), sum(len(rows.names) for rows in group)), group[0].values.dtype)
        np.concatenate([rows.values.T for rows in group], axis=1, out=by_column)
        table = pa.table([*(pa.array(map(text, cells), pa.string()) for cells in naming), *by_column], names)
        writer = writer or ParquetWriter(file, table.schema, use_dictionary=["label"], write_statistics=list(_NAMING))
        writer.write_table(table)
    if writer is not None:
        writer.close()


def _row_groups(store: FeatureStore) -> Iterator[list[_Rows]]:
    group: list[_Rows] = []
    for rows in _rows(store):
        if sum(one.values.nbytes for one in group) >= _ROW_GROUP_BYTES:
            yield group
            group = []
        group.append(rows)
    yield group


def _write_csv(file: BinaryIO, store: FeatureStore, _: Path) -> None:
    names = column_names(store.descriptor)
    file.write(next(csv_lines([[*_NAMING, *names]])).encode())
    for rows in _rows(store):
        numbers = (",%.9g" if rows.values.dtype.kind == "f" else ",%d") * len(names)  # nine digits keep a float32
        for line, values in zip(csv_lines(rows.names), rows.values, strict=True):
            file.write(f"{line[:-1]}{numbers % tuple(values.tolist())}\n".encode(errors="surrogateescape"))


def _write_npy(file: BinaryIO, store: FeatureStore, path: Path) -> None:
    rows_path, columns_path = _beside(path)
    names = column_names(store.descriptor)
    with replacing(rows_path) as listing:
        listing.write(next(csv_lines([_NAMING])).encode())
        for number, rows in enumerate(_rows(store)):
            if number == 0:
                header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(rows.values))
                np.lib.format.write_array_header_1_0(file, header | {"shape": (len(store), len(names))})
            file.write(np.ascontiguousarray(rows.values).data)
            listing.write("".join(csv_lines(rows.names)).encode(errors="surrogateescape"))
    write_csv(columns_path, ["column"], ([name] for name in names))


def _beside(path: Path) -> tuple[Path, Path]:
    return path.with_suffix(".rows.csv"), path.with_suffix(".columns.csv")


def _is_header(names: list[str]) -> bool:
    return tuple(names[:2]) == _NAMING and len(names) > 2 and all(re.search(r" bin \d+$", name) for name in names[2:])


def _is_parquet_export(path: Path) -> bool:
    with needing_extra("parquet", "writing Parquet"):
        from pyarrow.parquet import read_schema

    return _is_header(read_schema(path).names)


def _is_npy_export(path: Path) -> bool:
    return [first_row(file) for file in _beside(path)] == [list(_NAMING), ["column"]]


_FORMATS: dict[str, tuple[Callable[[BinaryIO, FeatureStore, Path], None], Callable[[Path], bool]]] = {
    ".parquet": (_write_parquet, _is_parquet_export),
    ".npy": (_write_npy, _is_npy_export),
    ".csv": (_write_csv, lambda path: _is_header(first_row(path))),
}
