"""Finding and decoding image files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image
from torch import Tensor

from lbptorch._utils.paths import PathLike
from lbptorch._utils.remarks import first_few
from lbptorch.data.decoding.errors import ImageError as ImageError
from lbptorch.data.decoding.formats import SUFFIXES
from lbptorch.data.decoding.opened import Opened, open_image
from lbptorch.data.items import Item
from lbptorch.data.locations import find_files, location_of, read_bytes
from lbptorch.learn.reading import Bands, Reading

Transform = Callable[[Tensor], Tensor]

_AS_STORED = Reading(depth=None)
_WORKING_VALUES = 4  # scaling a value of more than 8 bits takes the memory of this many plain ones


class Pending(NamedTuple):
    """An image that is yet to be decoded."""

    decode: Callable[[], Tensor]
    values: int  # a measure of the memory that it will take
    reads_as_in_version_1: bool = False  # whether a row for it in such a store is still right


def joined_errors(errors: Sequence[ImageError]) -> ImageError:
    """The first error, naming others too, so that they need not be found one run at a time."""
    first, *others = errors
    names = first_few([error.name for error in others])
    return ImageError(first.name, f"{first.cause}; {len(others)} more cannot be used: {names}") if others else first


def read_image(path: PathLike, bands: Bands = None, value_range: Sequence[float] | None = None) -> Tensor:
    """Decode an image file to an RGB tensor.

    The format is told from the content: JPEG, PNG, TIFF, WebP, HEIC, AVIF, JPEG 2000, BMP, GIF, Netpbm or Sun raster. A
    stored rotation is applied, grey is repeated in three channels, and what is transparent reads as on white.

    Args:
        path: The path of the file, or its fsspec URL.
        bands: ``"all"``, or a list of numbers from 0, to get those bands instead of a picture. The pages of a file
            count as further bands. Without a ``value_range``, they keep their stored dtype and values.
        value_range: The values of black and white in a 16-bit, signed or float file, which are then stretched over
            uint16. A picture of floats needs it, unless they lie in [0, 1].

    Returns:
        The picture as (3, H, W): uint8, or uint16 if the file has more than 8 bits. With ``bands`` it is (C, H, W).

    Raises:
        ValueError: If the file is cut off or damaged, is of a type that is not read, has more than 2³⁰ pixels, or has
            more bands or pages than a picture and ``bands`` is not given. The message names the cause.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> image = lbptorch.read_image("query.jpg")
        >>> image.shape, image.dtype
        (torch.Size([3, 96, 112]), torch.uint8)
    """
    opened = open_image(read_bytes(location_of(path)), path, bands)
    if value_range is not None:
        return _levels(opened, Reading(value_range=value_range, depth=None), path)
    return _levels(opened, _AS_STORED, path) if bands is None else opened.decode()


def pending_item(item: Item, content: bytes | Tensor | Image, reading: Reading, transform: Transform | None) -> Pending:
    whole = pending_image(item.path, reading, content)
    if transform is None:
        return whole if item.crop is None else whole._replace(decode=lambda: item.cropped(whole.decode()))
    return whole._replace(decode=lambda: transform(item.cropped(whole.decode())))


def pending_image(path: str, reading: Reading, content: bytes | Tensor | Image) -> Pending:
    """With only its header read. A tensor is taken as a model takes it."""
    if isinstance(content, Tensor):
        return Pending(lambda: _of_tensor(content, reading), content.numel(), reads_as_in_version_1=True)
    opened = open_image(content, path, "all" if reading.band_count else reading.bands)
    check_band_count(path, reading, opened.bands)
    is_plain = opened.is_8_bit and reading.depth != 16
    values = max(opened.values, opened.page_values) * (1 if is_plain else _WORKING_VALUES)
    is_as_before = opened.reads_as_opencv and is_plain
    return Pending(lambda: reading.as_picture(_levels(opened, reading, path)), values, is_as_before)


def check_band_count(name: object, reading: Reading, count: int) -> None:
    if reading.band_count not in (None, count):
        raise ImageError(name, f"it has {count} bands, and the other images have {reading.band_count}")


def _of_tensor(image: Tensor, reading: Reading) -> Tensor:
    """A program may give all bands, or only those that were chosen."""
    if isinstance(reading.bands, tuple) and image.ndim == 3 and len(image) > max(reading.bands):
        image = image[list(reading.bands)]
    return reading.of_tensors(image)  # type: ignore[return-value]


def _levels(opened: Opened, reading: Reading, name: object) -> Tensor:
    stored = opened.decode()
    try:
        return reading.forward(stored, opened.declares_depth)
    except ValueError as error:
        raise ImageError(name, str(error)) from None


def find_images(root: Path) -> list[str]:
    """The image files under ``root``, as sorted relative paths with ``/``. Hidden files and litter are passed over."""
    return list(find_files(str(root), is_image_name))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)
