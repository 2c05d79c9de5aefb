"""The windows of an image that is too large to hold, a tile at a time."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch.engine.checks import check_planes, check_size
from lbptorch.engine.devices import chunk_histograms, chunk_sums
from lbptorch.engine.plan import Declared, declared
from lbptorch.engine.windows import Slide, Windows

LargeImage = Any  # (C, H, W): a tensor, an array, a memory map, or whatever else can be sliced like them


class _Span(NamedTuple):
    """A part of one axis."""

    windows: slice
    pixels: NDArray[np.int64]  # that they cover, with a halo
    slide: Slide  # of the same windows, among these pixels


def windows_in_tiles(
    text: str,
    image: LargeImage,
    windows: Windows,
    tile: int,
    device: torch.device | str,
    backend: str,
    prepared: Callable[[Tensor], Tensor],
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The rows and the columns of some windows, and their (histograms, rows, columns, bins) on the ``device``."""
    counts, size = declared(text), image.shape[1:]
    check_size(counts, size, windows)
    if len({count.border == "circular" for count in counts.counts}) > 1:
        raise ValueError("border='circular' cannot be mixed with other borders in tiles")

    def tiles(slides: Windows) -> Iterator[tuple[_Span, _Span, Tensor]]:
        spans = [_spans(counts, length, slide, tile) for length, slide in zip(size, slides, strict=True)]
        for down, across in product(*spans):
            pixels = _gathered(image, down.pixels, across.pixels)
            check_planes(counts, (len(pixels), *size), pixels.dtype)
            yield down, across, prepared(pixels.to(device))[None]

    sums = None
    if counts.has_means:  # which are those of the whole image, so it is read twice
        for down, across, pixels in tiles(Windows.of(tile, None, ceil_mode=True)):
            part = chunk_sums(pixels, counts, Windows(down.slide, across.slide), backend)
            sums = part if sums is None else sums + part
    for down, across, pixels in tiles(windows):
        found = chunk_histograms(pixels, None, None, sums, counts, Windows(down.slide, across.slide), backend)
        yield down.windows, across.windows, found[0]


def _spans(counts: Declared, length: int, slide: Slide, tile: int) -> list[_Span]:
    halo, wraps = max(map(max, counts.reaches)), counts.counts[0].border == "circular"
    total, together, spans = slide.windows(length), max((tile - slide.size) // slide.stride + 1, 1), []
    for first in range(0, total, together):
        last = min(first + together, total)
        start = slide.before + first * slide.stride
        stop = min(slide.before + (last - 1) * slide.stride + slide.size, length - slide.after)
        low, high = (start - halo, stop + halo) if wraps else (max(start - halo, 0), min(stop + halo, length))
        own = slide._replace(before=start - low, after=high - stop)
        spans.append(_Span(slice(first, last), np.arange(low, high) % length, own))
    return spans


def _gathered(image: LargeImage, rows: NDArray[np.int64], columns: NDArray[np.int64]) -> Tensor:
    """By slices alone. There are several only where a tile wraps around."""

    def runs(positions: NDArray[np.int64]) -> list[slice]:
        parts = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        return [slice(int(part[0]), int(part[-1]) + 1) for part in parts]

    def part(down: slice, across: slice) -> Tensor:
        pixels = image[:, down, across]
        return pixels.detach() if isinstance(pixels, Tensor) else torch.from_numpy(np.array(pixels))

    bands = [[part(down, across) for across in runs(columns)] for down in runs(rows)]
    return bands[0][0] if len(bands) == len(bands[0]) == 1 else torch.cat([torch.cat(band, 2) for band in bands], 1)
