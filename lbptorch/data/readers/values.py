"""What a program gives as one sample: an image, (image, label, …), (key, image, label), or a dict."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image, fromarray
from torch import Tensor

from lbptorch.data.images import is_image_name
from lbptorch.data.items import Item
from lbptorch.data.locations import LayoutError, SourceError, location_of
from lbptorch.data.readers.base import Content, Sample, refusal
from lbptorch.data.readers.fields import Fields, class_named, with_json_spread
from lbptorch.data.readers.files import read_file

_BYTES = (bytes, bytearray, memoryview)
_FORMS = "an image, (image, label), (key, image, label) or a dict"


def as_sample(value: Any, position: int, name: str | None, fields: Fields, classes: Sequence[str]) -> Sample:
    """``name`` is the image's, if the source knows one. The sample owns its pixels, so ``value`` may be used again."""
    if isinstance(value, Mapping) and not _is_image(value):
        record = with_json_spread(value)
        image = record.pop(fields.image([field for field, one in record.items() if _holds_image(field, one)]))
        key = record.get("__key__")
        record = {field: one for field, one in record.items() if not field.startswith("__")}
        item = fields.item(record, _first_text(name, key, _path_in(image)), str(position), position)
    else:
        parts = list(value) if isinstance(value, (tuple, list)) else [value]
        has_key = len(parts) > 1 and isinstance(parts[0], (str, int, np.integer, os.PathLike))
        has_key = has_key and (_is_image(parts[1]) or (len(parts) > 2 and not _is_image(parts[0])))
        key, (image, label, *_) = parts.pop(0) if has_key else None, [*parts, None, None]
        path = _first_text(name, key, _path_in(image)) or str(position)
        item = Item(path, class_named(label, classes), position=position)
    return _with_content(item, image)


def cause_of(error: Exception) -> str:
    """Why a sample failed to load. A lost connection is no fault of the sample, and is raised again."""
    if isinstance(error, (LayoutError, SourceError)):
        raise error
    for kind in type(error).__mro__:  # the clients of HTTP and of buckets each have classes of their own
        if any(word in kind.__name__ for word in ("Connection", "Timeout", "URLError", "ClientError", "Incomplete")):
            raise SourceError(f"a sample could not be fetched ({type(error).__name__}: {error}); try again") from error
    return f"{type(error).__name__}: {error}"


def _with_content(item: Item, image: Any) -> Sample:
    if isinstance(image, Mapping):
        image = image.get("bytes") or image.get("path")
    if isinstance(image, (str, os.PathLike)):
        return Sample(item, partial(read_file, location_of(image)))
    try:
        content = _owned(image)
    except (OSError, ValueError, TypeError, SyntaxError) as error:  # Pillow decodes only now
        return Sample(item, refusal(cause_of(error)))
    return Sample(item, content, size_of(content))


def size_of(content: Content) -> int:
    if isinstance(content, Image):
        return 4 * content.width * content.height
    return len(content) if isinstance(content, bytes) else content.nbytes


def _owned(image: Any) -> Content:
    if isinstance(image, _BYTES):
        return bytes(image)
    if isinstance(image, Image):
        return image.copy()
    if isinstance(image, Tensor):
        return image.detach().as_subclass(Tensor).to("cpu", copy=True)
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3):
        found = f"an array of the shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise TypeError(f"a sample must be {_FORMS}, with arrays as (H, W) or (H, W, C); got {found}")
    if image.ndim == 2 and image.dtype == np.uint8:
        return fromarray(image.copy())
    planes = np.broadcast_to(image, (3, *image.shape)) if image.ndim == 2 else image.transpose(2, 0, 1)
    return torch.from_numpy(np.array(planes, planes.dtype.newbyteorder("="), order="C"))


def _is_image(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "bytes" in value and value.keys() <= {"bytes", "path"}
    is_file = isinstance(value, (str, os.PathLike)) and is_image_name(os.fspath(value))
    return is_file or isinstance(value, (Image, *_BYTES)) or getattr(value, "ndim", 0) >= 2


def _holds_image(field: str, value: Any) -> bool:
    """WebDataset leaves all fields as bytes, those of labels and captions too."""
    return (_is_image(value) and field not in ("cls", "txt", "label")) or (value is None and field == "image")


def _path_in(image: Any) -> Any:
    return image.get("path") if isinstance(image, Mapping) else image if isinstance(image, (str, os.PathLike)) else None


def _first_text(*values: Any) -> str | None:
    return next((str(value) for value in values if value is not None), None)
