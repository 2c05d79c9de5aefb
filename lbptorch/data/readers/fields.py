"""Which field of a record, such as a Parquet row or a dict, holds the image, its name, label, split and group."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from lbptorch.data.columns import NO_GROUP, NO_LABEL, choose_columns, header_key, path_headers, point_out_columns
from lbptorch.data.items import Item
from lbptorch.data.locations import LayoutError
from lbptorch.data.split_names import split_among_words

_IMAGE_FIELDS = ("image", "img", "jpg", "jpeg", "png", "webp", "pixelvalues", "imagebytes")
_NAME_FIELDS = ("key", *path_headers({}))


class Fields:
    """Chooses among a source's fields as among a list's columns, once for each set of them."""

    def __init__(self, source: str, named: Mapping[str, str] | None) -> None:
        self.source, self.named = source, dict(named or {})
        self.class_names: Mapping[str, Sequence[str]] = {}  # of the fields that hold class numbers
        self.is_quiet = False
        self._chosen: dict[tuple[str, ...], dict[str, list[str]]] = {}

    @property
    def classes(self) -> list[str]:
        """The names that the source gives to the numbers in its field of labels."""
        labels = [field for chosen in self._chosen.values() for field in chosen["label"]]
        return [name for field in labels for name in self.class_names.get(field, ())]

    def image(self, candidates: Sequence[str]) -> str:
        """Among the fields that could hold one."""
        wanted = [header_key(self.named["image"])] if "image" in self.named else _IMAGE_FIELDS
        fitting = [name for key in wanted for name in candidates if header_key(name) == key]
        if not fitting and (len(candidates) != 1 or "image" in self.named):
            raise LayoutError(
                f"{self.source} needs one column of images, and has {', '.join(map(repr, candidates)) or 'none'}; "
                "name it with --image-column or columns="
            )
        return (fitting or candidates)[0]

    def chosen(self, names: tuple[str, ...]) -> dict[str, list[str]]:
        """The fields for each purpose. A sample may lack one that was named, as it may lack a label."""
        if names not in self._chosen:
            keys = {*map(header_key, names), ""}
            named = {to: name if header_key(name) in keys else "" for to, name in self.named.items() if to != "image"}
            try:
                columns = choose_columns(names, [[]] * len(names), {"path": ""} | named)
            except ValueError as error:
                raise LayoutError(f"{self.source} {error}") from None
            chosen = {purpose: [names[column] for column in own] for purpose, own in columns.items()}
            if not chosen["label"] and "label" not in named and len(self.class_names) == 1:
                chosen["label"] = [name for name in names if name in self.class_names]
            if not self._chosen:
                self._check_named(names, keys)
                if names and not self.is_quiet and self.named.get("label") != "":
                    point_out_columns(self.source, names, chosen)
            if "path" not in named:
                fitting = [name for key in _NAME_FIELDS for name in names if header_key(name) == key]
                chosen["path"] = fitting[:1]
            self._chosen[names] = chosen
        return self._chosen[names]

    def item(self, record: Mapping[str, Any], name: str | None, otherwise: str, position: int) -> Item:
        """Its path is the field that the user named for it, or ``name``, or any that fits, or ``otherwise``."""
        chosen = self.chosen(tuple(record))
        path, label, split, group = [_text(record[own[0]]) if own else None for own in chosen.values()]
        if len(chosen["group"]) > 1:
            raise LayoutError(  # linking rows by any of them, as in a list, would take all rows at once
                f"{self.source} has more than one column for the group, {' and '.join(chosen['group'])}; "
                "name the widest with --group-column or columns="
            )
        if label is not None and (names := self.class_names.get(chosen["label"][0])):
            label = class_named(record[chosen["label"][0]], names)
        if split is not None and (split := split_among_words(given := split)[0]) is None:
            raise LayoutError(f"{self.source}: the split must be train, val or test, got {given!r}")
        path = (path or name if self.named.get("path") else name or path) or otherwise
        label, group = None if label in NO_LABEL else label, None if group in NO_GROUP else group
        return Item(path, label, split, group, position=position)

    def _check_named(self, names: tuple[str, ...], keys: set[str]) -> None:
        for purpose, name in self.named.items():
            if purpose != "image" and header_key(name) not in keys:
                raise LayoutError(f"{self.source} has no column {name!r}; it has {', '.join(map(repr, names))}")


def class_named(label: Any, names: Sequence[str]) -> str | None:
    """Where classes have names, a negative number is the mark of an image without one."""
    value = label.tolist() if hasattr(label, "tolist") else label
    if names and isinstance(value, int) and value < len(names):
        return str(names[value]) if value >= 0 else None
    return _text(value)


def with_json_spread(record: Mapping[str, Any]) -> dict[str, Any]:
    """WebDataset keeps most of what it knows about a sample in the field ``json``."""
    inner = record.get("json")
    if isinstance(inner, bytes):
        with suppress(ValueError):
            inner = json.loads(inner)
    own = {name: value for name, value in record.items() if name != "json"}
    return {**inner, **own} if isinstance(inner, Mapping) else own


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape").strip("\ufeff \t\r\n")
    return None if value is None else str(value.tolist() if hasattr(value, "tolist") else value)
