"""Parquet files with a column of images: bytes, or ``{"bytes", "path"}`` as Hugging Face writes them."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, groupby, islice
from typing import Any

from lbptorch._utils.extras import needing_extra
from lbptorch.data.locations import joined_location, opened_anywhere, split_location
from lbptorch.data.readers.base import Sample, refusal
from lbptorch.data.readers.fields import Fields
from lbptorch.data.readers.files import read_file

SUFFIXES = (".parquet", ".pq")

_ROWS_AT_ONCE, _BUFFER_BYTES = 64, 2**20
_EMPTY = refusal("its cell holds no image")


def scan(location: str, fields: Fields, with_images: bool) -> Iterator[Sample]:
    with _opened(location, scattered=False) as table:
        yield from _samples(location, table, fields, range(table.num_row_groups), 0, with_images)


def read(location: str, fields: Fields, positions: Sequence[int], scattered: bool) -> Iterator[Sample]:
    with _opened(location, scattered) as table:
        sizes = (table.metadata.row_group(group).num_rows for group in range(table.num_row_groups))
        starts = [0, *accumulate(sizes)]
        for group, own in groupby(positions, lambda position: bisect_right(starts, position) - 1):
            samples = _samples(location, table, fields, [group], starts[group], with_images=True)
            for position in own:
                yield from islice((sample for sample in samples if sample.item.position == position), 1)


@contextmanager
def _opened(location: str, scattered: bool) -> Iterator[Any]:
    with needing_extra("parquet", "reading Parquet"):
        from pyarrow.parquet import ParquetFile

    with opened_anywhere(location, scattered) as file:  # a row group may hold gigabytes, so it is read in pieces
        yield ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)


def _samples(
    location: str, table: Any, fields: Fields, groups: Sequence[int], position: int, with_images: bool
) -> Iterator[Sample]:
    schema = table.schema_arrow
    image = fields.image([field.name for field in schema if _holds_images(field.type)])
    fields.class_names = _class_names(schema)
    others = tuple(name for name in schema.names if name != image)
    used = [name for own in fields.chosen(others).values() for name in own]
    inner = [field.name for field in schema.field(image).type] if schema.field(image).type.num_fields else []
    columns = [image] if with_images else [f"{image}.path"] if "path" in inner else []
    unused, folder = dict.fromkeys(others), split_location(location)[0]
    for batch in table.iter_batches(_ROWS_AT_ONCE, list(groups), [*columns, *used], use_threads=False):
        for record in batch.to_pylist() or [{}] * batch.num_rows:
            cell = record.pop(image, None)
            content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            item = fields.item(unused | record, path, str(position), position)
            if content is not None:
                yield Sample(item, content, len(content))
            else:  # Hugging Face leaves local files where they are
                yield Sample(item, partial(read_file, joined_location(folder, path)) if path else _EMPTY)
            position += 1


def _holds_images(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def _class_names(schema: Any) -> dict[str, list[str]]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: kind["names"] for name, kind in described.items() if isinstance(kind, dict) and "names" in kind}
