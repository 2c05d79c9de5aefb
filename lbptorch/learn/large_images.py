"""Images that are read a part at a time."""

import math
import mmap
from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from lbptorch.color.convert import CHANNELS_LAST_HINT
from lbptorch.engine.tiles import LargeImage
from lbptorch.learn.reading import Reading

_OVERVIEW, _PIXELS_AT_ONCE = 1024, 2048  # a side


class InParts(NamedTuple):
    height: int
    width: int
    read: Callable[[slice, slice], Tensor]  # (C, H, W), of some rows and columns

    def overview(self) -> Tensor:
        """Every so many pixels, so that at most 1,024 a side are left."""
        step = math.ceil(max(self.height, self.width) / _OVERVIEW)
        side = step * math.ceil(_PIXELS_AT_ONCE / step)

        def part(top: int, left: int) -> Tensor:
            rows, columns = slice(top, min(top + side, self.height)), slice(left, min(left + side, self.width))
            return self.read(rows, columns)[:, ::step, ::step].clone()

        lefts = range(0, self.width, side)
        return torch.cat([torch.cat([part(top, x) for x in lefts], 2) for top in range(0, self.height, side)], 1)

    def scaled(self, reading: Reading, is_stretched: bool = False) -> "InParts":
        """Scale all parts alike, since each alone could be taken for an image of another depth."""
        scale: Callable[[Tensor], Tensor] = reading.forward
        if self.read(slice(0, 1), slice(0, 1)).dtype != torch.uint8:
            scale = reading.scale_of(self.overview(), is_stretched)
        return self._replace(read=lambda rows, columns: reading.as_picture(scale(self.read(rows, columns))))


@runtime_checkable
class OpensInParts(Protocol):
    def in_parts(self, reading: Reading) -> InParts: ...


def as_stored(image: LargeImage) -> InParts:
    """Read parts of a tensor, an array or whatever else can be sliced like one, with their values unchanged."""
    if len(getattr(image, "shape", ())) != 3:
        given = tuple(image.shape) if hasattr(image, "shape") else type(image).__name__
        raise ValueError(f"expected one (C, H, W) image, or a LargeImageFile for a path; got {given}")
    if image.shape[2] in (3, 4) and image.shape[0] > 4:
        raise ValueError(
            f"an image of shape {tuple(image.shape)} is {image.shape[2]} pixels wide; {CHANNELS_LAST_HINT}"
        )

    def read(rows: slice, columns: slice) -> Tensor:
        if isinstance(part := image[:, rows, columns], Tensor):
            return part
        pixels = torch.from_numpy(np.array(part, part.dtype.newbyteorder("=")))
        if isinstance(image, np.memmap) and image.mode != "c":  # or its changes would be lost
            release(image._mmap)  # type: ignore[attr-defined]
        return pixels

    return InParts(image.shape[1], image.shape[2], read)


def in_parts(image: LargeImage, reading: Reading) -> InParts:
    """Read parts of any large image, with their values scaled as a model describes them."""
    if isinstance(image, OpensInParts):
        return image.in_parts(reading)
    stored = as_stored(image)
    dtype = stored.read(slice(0, 1), slice(0, 1)).dtype
    if dtype in (torch.uint8, torch.uint16) or reading.value_range is not None or reading.bands is not None:
        return stored.scaled(reading)
    return stored


def release(mapped: mmap.mmap | None) -> None:
    """Pages that were read would otherwise count as this process's memory, until the whole file does."""
    if mapped is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapped.madvise(mmap.MADV_DONTNEED)
