"""Cuts the images of a call into pieces of work: parts of a batch, or images of any sizes in one buffer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Chunk(NamedTuple):
    """``pixels`` and ``sizes`` are as in a :class:`Batch`, and the ``mask`` is like the pixels, with one channel."""

    pixels: Tensor
    mask: Tensor | None
    sizes: NDArray[np.int64] | None = None

    def only(self, images: NDArray[np.int64]) -> "Chunk":
        if self.sizes is not None:
            return self._replace(sizes=self.sizes[images])
        chosen = torch.from_numpy(images)
        return Chunk(self.pixels[chosen], None if self.mask is None else self.mask[chosen])


def parts_of(batch: Tensor, mask: Tensor | None, most_pixels: int) -> list[Chunk]:
    count, _, height, width = batch.shape
    if count * height * width <= most_pixels:
        return [Chunk(batch, mask)]
    parts = -(-count // max(most_pixels // (height * width), 1))
    return list(map(Chunk, batch.tensor_split(parts), [None] * parts if mask is None else mask.tensor_split(parts)))


def runs_of(
    images: Sequence[Tensor], masks: Sequence[Tensor], sizes: NDArray[np.int64], most_pixels: int, alone_from: int
) -> Iterator[Chunk]:
    """Of (C, H, W) images of one kind, whose shapes are ``sizes``.

    One of ``alone_from`` pixels is not worth copying, and stays by itself.
    """
    areas, first, pixels = (sizes[:, 1] * sizes[:, 2]).tolist(), 0, 0
    for last, area in enumerate(areas, 1):
        pixels += area
        if last == len(areas) or pixels + areas[last] > most_pixels or max(area, areas[last]) >= alone_from:
            yield _joined(images[first:last], masks[first:last], sizes[first:last])
            first, pixels = last, 0


def _joined(images: Sequence[Tensor], masks: Sequence[Tensor], sizes: NDArray[np.int64]) -> Chunk:
    if len(images) == 1:
        return Chunk(images[0][None], masks[0][None] if masks else None)
    flat, areas = [image.flatten(1) for image in images], sizes[:, 1] * sizes[:, 2]
    # Channels-last images stay so, since reordering them costs as much as LBP.
    pixels = torch.cat([image.T for image in flat]).T if flat[0].stride(0) == 1 else torch.cat(flat, dim=1)
    mask = torch.cat([one.flatten() for one in masks])[None, None, None] if masks else None
    return Chunk(pixels[None, :, None], mask, np.column_stack([areas.cumsum() - areas, sizes[:, 1:]]))
