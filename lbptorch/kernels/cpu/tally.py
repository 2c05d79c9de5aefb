"""Counts of the values themselves, on the CPU."""

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from lbptorch.kernels.cpu.gather import Strides, mask_view
from lbptorch.kernels.cpu.runtime import Array, flat_view, kernel
from lbptorch.kernels.cpu.threads import run_in_slices


def value_counts(planes: Tensor, mask: Tensor | None, bins: int) -> Tensor:
    pixels, out = planes.flatten(2), np.zeros((*planes.shape[:2], bins), np.int32)
    arguments = *flat_view(pixels), *mask_view(None if mask is None else mask.flatten(1)[:, None]), pixels.shape[2]
    run_in_slices(lambda start, stop: _count(*arguments, start, stop, out), len(planes), 2**20 // pixels[0].numel())
    return torch.from_numpy(out)


@kernel
def _count(
    pixels: Array, strides: Strides, mask: Array, mask_strides: Strides, area: int, start: int, stop: int, out: Array
) -> None:
    # Equal values in a row would wait on one counter, so they go to four copies in turn.
    copies, step = np.empty((4, 256 + 16), np.int32), uint64(strides[2])
    quads = 0 if len(mask) else area // 4
    for image in range(start, stop):
        for channel in range(out.shape[1]):
            plane = pixels[image * strides[0] + channel * strides[1] :]
            copies[:] = 0
            for quad in range(quads):
                for copy in range(4):
                    copies[copy, plane[uint64(4 * quad + copy) * step]] += 1
            for i in range(4 * quads, area):
                vote = mask[uint64(image * mask_strides[0] + i * mask_strides[2])] if len(mask) else True
                copies[i & 3, plane[uint64(i) * step]] += vote
            for value in range(256):
                total = copies[0, value] + copies[1, value] + copies[2, value] + copies[3, value]
                out[image, channel, value * out.shape[2] >> 8] += total
