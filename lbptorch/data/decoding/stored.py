"""What a reader learns from a file's header."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# "bands" make no picture. A JPEG holds its inks inverted.
Colours = Literal["grey", "inverted grey", "palette", "rgb", "lab", "cmyk", "inverted cmyk", "bands"]
# The band after the colours. A "doubtful" one is tagged as alpha, but may hold something else, such as infrared.
Alpha = Literal["none", "straight", "straight unless empty", "premultiplied", "doubtful", "doubtful unless a mask"]


@dataclass(slots=True)
class Stored:
    """``read(page)`` decodes one page to (bands, height, width), with any strides."""

    height: int
    width: int
    bands: int
    read: Callable[[int], Array]
    colours: Colours
    alpha: Alpha = "none"
    pages: int = 1
    pages_are_called: str = "frames"
    pages_are_alike: bool = True
    maximum: int | None = None  # the declared white, if the dtype could hold more
    palette: Array | None = None  # (3, entries)
    orientation: int = 1
    is_8_bit: bool = False  # if the header shows it
    reads_as_opencv: bool = False  # certainly, not just usually

    @property
    def is_plain(self) -> bool:
        return self.colours in ("rgb", "grey") and self.alpha == "none" and self.maximum is None


def grey_or_rgb(height: int, width: int, bands: int, read: Callable[[int], Array], **traits: Any) -> Stored:
    """Grey or RGB, with alpha if there is one band more."""
    traits.setdefault("alpha", "none" if bands % 2 else "straight")
    return Stored(height, width, bands, read, "grey" if bands < 3 else "rgb", **traits)


def bands_first(pixels: Array) -> Array:
    """A (bands, height, width) view of (height, width) or (height, width, bands)."""
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def declared_white(depth: int) -> int | None:
    """``Stored.maximum`` for samples of ``depth`` bits."""
    return 2**depth - 1 if depth < 16 and depth != 8 else None


@lru_cache(maxsize=16)
def stretched_levels(maximum: int, dtype: str) -> Array:
    return np.rint(np.linspace(0, np.iinfo(np.dtype(dtype)).max, maximum + 1)).astype(dtype)
