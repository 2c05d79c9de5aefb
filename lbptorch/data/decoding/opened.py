"""An image whose header has been read."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from lbptorch.data.decoding.errors import RefusedError, as_image_error
from lbptorch.data.decoding.formats import recognize
from lbptorch.data.decoding.orientation import upright
from lbptorch.data.decoding.picture import as_picture
from lbptorch.data.decoding.pillow import open_pillow
from lbptorch.data.decoding.quiet import is_decoding
from lbptorch.data.decoding.stored import Array, Stored
from lbptorch.learn.reading import Bands, checked_bands

Result = TypeVar("Result")

_MOST_PIXELS = 2**30
_MOST_VALUES = 4 * _MOST_PIXELS
_HOW_TO_CHOOSE = 'choose with bands= or --bands: "all", or numbers from 0'


class Opened:
    """``decode()`` gives ``values`` samples, from pages of ``page_values`` samples that it decodes one at a time.

    ``declares_depth`` says that the picture is stretched from a depth that the file declares. ``decode()`` withdraws
    that if the pixels exceed the declared depth.
    """

    def __init__(self, content: bytes | Image, name: object, bands: Bands = None) -> None:
        self._name, self._kind = name, "image"
        self._guarded(self._open, content, bands)

    @property
    def reads_as_opencv(self) -> bool:
        """True only if ``decode()`` gives exactly the picture that OpenCV does, which older stores were made from."""
        return self._stored.reads_as_opencv and self._bands is None

    def decode(self) -> Tensor:
        """Contiguous (C, H, W)."""
        return torch.from_numpy(self._guarded(self._picture if self._bands is None else self._chosen_bands))

    def _guarded(self, step: Callable[..., Result], *arguments: object) -> Result:
        token = is_decoding.set(True)
        try:
            return step(*arguments)
        except Exception as error:  # each library has exceptions of its own, and damage provokes any other
            raise as_image_error(error, self._name, self._kind) from error
        finally:
            is_decoding.reset(token)

    def _open(self, content: bytes | Image, bands: Bands) -> None:
        if isinstance(content, Image):
            self._stored = stored = open_pillow(content)
        else:
            self._kind, reader = recognize(content, self._name)
            self._stored = stored = reader(content)
        pixels = stored.height * stored.width
        if pixels > _MOST_PIXELS:
            raise RefusedError(f"too large: it has {stored.width} × {stored.height} pixels, and the limit is 2^30")
        if min(stored.height, stored.width, stored.bands) < 1:
            raise ValueError("it has no pixels")
        self._bands = band_numbers(stored, bands)
        self.bands = 3 if self._bands is None else len(self._bands)
        self.values, self.is_8_bit = pixels * self.bands, stored.is_8_bit
        self.page_values = pixels * stored.bands
        self.declares_depth = bands is None and stored.maximum is not None
        if max(self.values, self.page_values) > _MOST_VALUES:
            raise RefusedError("too large: the limit is 2^32 values in all bands together")

    def _picture(self) -> Array:
        stored = self._stored
        planes = stored.read(0)
        if stored.maximum is not None and planes.max() > stored.maximum:  # scaled already, as by some cameras
            stored.maximum, self.declares_depth = None, False
        return as_picture(upright(planes, stored.orientation), stored)

    def _chosen_bands(self) -> Array:
        stored, chosen = self._stored, np.empty(0)
        pages, bands = np.divmod(np.array(self._bands), stored.bands)
        for page in np.unique(pages):
            planes = upright(stored.read(int(page)), stored.orientation)
            if not chosen.size:
                chosen = np.empty((len(bands), *planes.shape[1:]), _torch_compatible(planes.dtype))
            for position in np.flatnonzero(pages == page):
                chosen[position] = planes[bands[position]]
        return chosen


def open_image(content: bytes | Image, name: object, bands: Bands = None) -> Opened:
    """Read the header, and refuse with an ``ImageError`` what it shows to be unreadable."""
    return Opened(content, name, checked_bands(bands))


def band_numbers(stored: Stored, bands: Bands) -> Sequence[int] | None:
    if bands is None and stored.pages == 1 and stored.colours != "bands":
        return None
    pages, total = f"{stored.pages} {stored.pages_are_called}", stored.pages * stored.bands
    if not stored.pages_are_alike:
        raise RefusedError(f"it has {pages} that differ in size or type, which bands= or --bands cannot join")
    if bands is None:
        holds = f"{total} bands" if stored.pages == 1 else pages if stored.bands == 1 else f"{pages} ({total} bands)"
        raise RefusedError(f"it has {holds}, which do not make one picture; {_HOW_TO_CHOOSE}")
    if isinstance(bands, str):
        return range(total)
    if max(bands) >= total:
        raise RefusedError(f"it has no band {max(bands)}: it has {total}, numbered from 0")
    return bands


def _torch_compatible(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype == np.float16 else dtype.newbyteorder("=")
