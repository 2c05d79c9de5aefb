"""The files in an archive as samples. As in WebDataset, neighbours whose names agree up to the first dot are one."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from lbptorch.data.images import is_image_name
from lbptorch.data.locations import is_litter
from lbptorch.data.readers.base import Sample, refusal
from lbptorch.data.readers.fields import Fields, with_json_spread

_MOST_FIELD_BYTES, _MOST_IMAGES_IN_A_SAMPLE = 2**20, 64
_LINK = refusal("it is a link, which cannot be followed in an archive; pack the file itself")


class Member(NamedTuple):
    name: str
    position: int
    content: bytes | None  # None for a link


def tidy_name(name: str) -> str | None:
    """None for litter, such as the ``._`` files of macOS."""
    if "/" not in name and "\\" not in name:
        return None if is_litter(name) else name
    steps = [step for step in name.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    return None if any(map(is_litter, steps)) else "/".join(steps)


def is_needed(name: str, size: int, with_images: bool) -> bool:
    """Whether a member's content must be read: that of an image, or of a small file that may hold a label."""
    return with_images if is_image_name(name) else size <= _MOST_FIELD_BYTES


def samples_of(members: Iterable[Member], fields: Fields) -> Iterator[Sample]:
    wanted = fields.named.get("image", "").lower().lstrip(".")
    for key, neighbours in groupby(members, _key):
        images, record = list[Member](), dict[str, object]()
        for member in neighbours:
            field = member.name[len(key) + 1 :].lower()
            if not is_image_name(member.name):
                record[field] = member.content
            elif not wanted or field == wanted:
                images.append(member)
            if len(images) > _MOST_IMAGES_IN_A_SAMPLE:  # these are photos with names like "frame.0001.jpg"
                yield from _samples(images, {}, fields)
                images = []
        yield from _samples(images, with_json_spread(record) if "json" in record else record, fields)


def _samples(images: list[Member], record: dict[str, object], fields: Fields) -> Iterator[Sample]:
    for name, position, content in images:
        item = fields.item(record, name, name, position)
        yield Sample(item, _LINK) if content is None else Sample(item, content, len(content))


def _key(member: Member) -> str:
    name = member.name
    dot = name.find(".", name.rfind("/") + 1)
    return name if dot < 0 else name[:dot]
